package operate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// Options are the choices about one plan or deploy.
type Options struct {
	Placement placement.Options
	backend.DeployOptions
	// Replan lets running replicas move to wherever a new plan would put them.
	Replan bool
	// MakeRoom lets other services' replicas move, or yield, so that the request fits.
	MakeRoom bool
	// Parallel is the most of those moves that are under way at once. Zero means [DefaultParallel].
	Parallel int
	// Detach returns once every task has its node, without waiting for it to run. A service with
	// replicas to move is waited for all the same, since it must run before they can.
	Detach bool
	// Explain asks for every node's verdict on every service.
	Explain bool
	// Planned, if set, sees a deploy's final plan before anything is changed.
	Planned func(Result)

	// roomBounds limits what MakeRoom may do.
	roomBounds placement.MoveRequest
}

// Result is a plan and, after a deploy, what came of it.
type Result struct {
	Plan   placement.Plan
	Review backend.Review
	// Room is set if the plan does not fit, but would with [Options.MakeRoom]. It has what the other services would do.
	Room *placement.MovePlan
	// Elapsed is the time spent deciding.
	Elapsed time.Duration
	// Warnings are those that do not come from the planner.
	Warnings []string
	Outcomes []backend.Outcome
}

// Comparison is a request beside one view of the cluster.
type Comparison struct {
	Cluster observe.Cluster
	Diff    diff.Diff
	target  backend.Target
}

// plannedDeploy is a request with the plan made for it.
type plannedDeploy struct {
	// Result has the request's own plan. room, if set, is carried out before it.
	Result
	room *placement.MovePlan
	*prepared
}

// prepared is the writes that carry out a plan.
type prepared struct {
	summary    backend.Summary
	deployment backend.Deployment
	// event is nil if there is nothing to write.
	event *logged
}

// whole returns the result, with all that is done for it.
func (d *plannedDeploy) whole() Result {
	result := d.Result
	if d.room != nil {
		result.Plan, result.Review.Services = withRoom(result.Plan, d.room), reviewsWithRoom(result.Review.Services, d.room)
		result.Warnings = slices.Concat(result.Warnings, noticedIn(d.room))
	}
	return result
}

func (e *Executor) withOptions(request backend.Request, options Options) backend.Request {
	request.DeployOptions = options.DeployOptions
	request.Images = images.NewResolver(e.Docker, options.ResolveImage, options.RegistryAuth)
	return request
}

// Compare returns how the cluster differs from a stack.
func (e *Executor) Compare(ctx context.Context, stack *compose.Stack, options Options) (Comparison, error) {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return Comparison{}, err
	}
	return e.compare(ctx, view, e.withOptions(backend.Request{Stack: stack, DryRun: true}, options), options)
}

func (e *Executor) compare(ctx context.Context, view backend.View, request backend.Request, options Options) (c Comparison, err error) {
	var stack diff.Stack
	if c.target, stack, err = view.Resolve(ctx, request); err != nil {
		return c, err
	}
	if c.Cluster, err = e.AddLoad(ctx, view); err != nil {
		return c, err
	}
	if c.Diff, err = diff.Compare(stack, c.Cluster.Snapshot, c.Cluster.Members(stack.Name)); err != nil {
		return c, err
	}
	wanted := c.Diff.Request().Services
	e.Complete(ctx, &c.Cluster, wanted, options.Placement.Strategy)
	for i := range wanted {
		if request.Scale != nil {
			autoscale.ExpectAim(&wanted[i])
		}
		c.Diff.Changes[i].Model = wanted[i]
	}
	return c, nil
}

// planDeploy is the whole flow but for the writes: observe, diff, place, and prepare.
func (e *Executor) planDeploy(ctx context.Context, view backend.View, request backend.Request, options Options) (p planned[plannedDeploy], err error) {
	c, err := e.compare(ctx, view, request, options)
	if err != nil {
		return p, err
	}
	if err := e.checkAtHome(ctx, &c); err != nil {
		return p, err
	}
	toPlace := c.Diff.Request()
	toPlace.Explain, toPlace.Diagnose, toPlace.Replan = options.Explain, true, options.Replan
	d, started := &p.result, e.Now()
	d.Plan, err = placement.Place(ctx, c.Cluster.Snapshot, toPlace, options.Placement)
	var room placement.Room
	if err == nil && !d.Plan.Fits() {
		room, err = e.findRoom(ctx, &c, request, toPlace, options)
	}
	switch {
	case err != nil || ctx.Err() != nil:
		return p, cmp.Or(context.Cause(ctx), badinput.Mark(err))
	case room.Found && options.MakeRoom:
		d.Plan, d.room = room.Then, &room.MovePlan
	case room.Found:
		d.Room = &room.MovePlan
	}
	d.Elapsed, d.prepared = e.Now().Sub(started), &prepared{}
	d.deployment, d.summary, err = c.target.Prepare(ctx, c.Diff, d.Plan)
	if err == nil && !options.AllowTwoWriters {
		err = d.summary.Diff.CheckWriters(d.Plan)
	}
	if err != nil {
		return p, err
	}
	d.review()
	d.Warnings = slices.Concat(d.summary.Warnings, c.Diff.Warnings, c.clusterWarnings(), d.gapWarnings())
	if request.Rollback != "" {
		d.Warnings = append(undoneEdits(&c.Cluster, d.summary), d.Warnings...)
	}
	for _, wanted := range toPlace.Services {
		if request.Stack != nil {
			d.Warnings = append(d.Warnings, labelWarnings(&wanted)...)
		}
	}
	if request.DryRun && c.Cluster.Inventory().Busy {
		d.Warnings = append(d.Warnings, "another operation is under way or was interrupted, so a deploy may find the cluster changed")
	}
	p.scope = backend.Scope{Stack: request.StackName(), Services: slices.Collect(maps.Keys(request.Scale))}
	p.isProvisional = c.Cluster.Inventory().Busy && !request.DryRun
	if !request.DryRun && d.Plan.Fits() && d.summary.Writes {
		p.starves = starvedBy(&c.Cluster, d.whole().Plan, toPlace.Services, "")
		p.pulls, p.steps = d.pulls(&c.Cluster), []step{applyDeployment{d.deployment}}
		if d.room != nil {
			stepsAfterRoom(&p, &c, request, options)
		}
		d.event = logDeploy(request, d, &c.Cluster, p.steps)
		p.steps = []step{d.event}
	}
	return p, nil
}

// clusterWarnings leaves out the lost holds that the deploy itself restores.
func (c *Comparison) clusterWarnings() []string {
	warnings := slices.Clone(c.Cluster.Warnings)
	for _, lost := range c.Cluster.LostHolds() {
		if slices.ContainsFunc(c.Diff.Changes, func(change diff.Change) bool { return change.Model.Name == lost.Service }) {
			warnings = slices.DeleteFunc(warnings, func(warning string) bool { return warning == lost.String() })
		}
	}
	return warnings
}

// gapWarnings names the services that go down only because the plan moves their one replica.
func (d *plannedDeploy) gapWarnings() (warnings []string) {
	for _, change := range d.summary.Diff.Changes {
		wanted := &change.Model
		if wanted.Replicas != 1 || wanted.StartFirst {
			continue
		}
		if diff.PlanOf(d.Plan, wanted.Name).Action == placement.Relocate || d.movesLater(wanted.Name) {
			warnings = append(warnings, wanted.Name+downWhileMoving)
		}
	}
	return warnings
}

// review fills in what the planner cannot see: which settings differ, and so which other services are updated.
func (d *plannedDeploy) review() {
	d.Review = backend.Review{Services: map[string]backend.ServiceReview{}, Resources: d.summary.Resources}
	for _, change := range d.summary.Diff.Changes {
		if change.Running == nil || !change.IsDue(d.Plan) {
			continue
		}
		d.Review.Services[change.Model.Name] = backend.ServiceReview{Changed: change.Settings, Restarts: change.Restarts(d.Plan), Stops: change.Stops(d.Plan)}
		if planned := diff.PlanOf(d.Plan, change.Model.Name); planned.Action == placement.None {
			planned.Action = placement.Update
		}
	}
}

func (d *plannedDeploy) pulls(cluster *observe.Cluster) (pulls []pull) {
	for _, change := range d.summary.Diff.Changes {
		for _, node := range change.LacksImage(d.Plan) {
			pulls = append(pulls, pull{image: change.Model.Image, login: d.summary.Logins[change.Model.Name], node: cluster.Node(node)})
		}
	}
	return pulls
}

// Deploy carries out a deploy, a rollback or a scaling, and waits until the services run.
// If the request is a dry run, it returns the plan and writes nothing.
func (e *Executor) Deploy(ctx context.Context, name string, request backend.Request, options Options) (Result, error) {
	request = e.withOptions(request, options)
	op := operation[plannedDeploy]{name: name, plan: func(ctx context.Context, view backend.View) (planned[plannedDeploy], error) {
		p, err := e.planDeploy(ctx, view, request, options)
		p.lacksRoom = !request.DryRun && (!p.result.Plan.Fits() || p.result.room != nil)
		return p, err
	}}
	if options.Planned != nil && !request.DryRun {
		op.announce = func(d plannedDeploy) { options.Planned(d.whole()) }
	}
	d, err := run(ctx, e, op)
	if request.DryRun {
		return d.whole(), err
	}
	return e.finishDeploy(ctx, name, d, options, err)
}

// finishDeploy waits for the services, unless their writes have failed with err, and records the outcome.
func (e *Executor) finishDeploy(ctx context.Context, name string, d plannedDeploy, options Options, err error) (Result, error) {
	if err == nil && d.Plan.Fits() {
		if d.Outcomes, err = e.verify(ctx, name, d, options); err != nil {
			d.event.fail(ctx, e)
		}
	}
	e.Agent.Count(ctx, agentapi.Count{Counter: "plans", Outcome: outcomeOf(d.Plan, err)})
	return d.whole(), err
}

func outcomeOf(plan placement.Plan, err error) string {
	switch {
	case badinput.Is(err) || err == nil && !plan.Fits():
		return "refused"
	case err != nil:
		return "failed"
	}
	return "done"
}
