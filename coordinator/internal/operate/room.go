package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/placement"
)

// findRoom returns what other services would have to do for a request that does not fit.
func (e *Executor) findRoom(ctx context.Context, c *Comparison, request backend.Request, toPlace placement.Request, options Options) (placement.Room, error) {
	for _, warning := range e.AskForMoves(ctx, &c.Cluster, toPlace.Services) {
		(*backend.Warnings)(&c.Cluster.Warnings).Warn(warning)
	}
	toPlace.Diagnose = false
	room, err := placement.MakeRoom(ctx, c.Cluster.Snapshot, toPlace, options.boundsOfRoom(&c.Cluster, request.Scale), options.Placement)
	for _, warning := range room.Warnings {
		if !room.Found {
			c.Cluster.Warnings = append(c.Cluster.Warnings, warning.String())
		}
	}
	return room, err
}

// boundsOfRoom keeps the services that are being scaled from yielding.
func (o Options) boundsOfRoom(cluster *observe.Cluster, scaled map[string]uint64) placement.MoveRequest {
	bounds := o.roomBounds
	bounds.Allow = func(move placement.Move, cause placement.Cause) bool {
		_, isScaled := scaled[move.Service]
		isAllowed := o.roomBounds.Allow == nil || o.roomBounds.Allow(move, cause)
		return isAllowed && whyStays(cluster, move.Service, cause) == "" && (cause != placement.CauseYield || !isScaled)
	}
	return bounds
}

// withRoom returns a deploy's plan with what the other services do for it first.
func withRoom(plan placement.Plan, room *placement.MovePlan) placement.Plan {
	plan.Services = slices.Clone(plan.Services)
	for _, other := range room.Services {
		if i := slices.IndexFunc(plan.Services, func(s placement.ServicePlan) bool { return s.Name == other.Name }); i < 0 {
			plan.Services = append(plan.Services, other)
		} else if plan.Services[i].Action == placement.None {
			plan.Services[i].Action = other.Action
		}
	}
	slices.SortFunc(plan.Services, func(a, b placement.ServicePlan) int { return cmp.Compare(a.Name, b.Name) })
	plan.Moves, plan.Yields = slices.Concat(room.Moves, plan.Moves), room.Yields
	plan.Warnings = slices.Clone(plan.Warnings)
	for _, warning := range room.Warnings {
		isSaid := func(other placement.Warning) bool {
			return other.Kind == warning.Kind && other.Node == warning.Node && other.Service == warning.Service
		}
		if !slices.ContainsFunc(plan.Warnings, isSaid) {
			plan.Warnings = append(plan.Warnings, warning)
		}
	}
	return plan
}

const downWhileMoving = " is down while it moves, until its new task runs"

// noticedIn warns of the moves that clients will notice.
func noticedIn(room *placement.MovePlan) (warnings backend.Warnings) {
	for _, step := range room.Steps {
		if step.Gap {
			warnings.Warn(step.Service + downWhileMoving)
		}
		if step.NewAddress {
			warnings.Warn("the host port of " + step.Service + " gets a new address")
		}
	}
	return warnings
}

func reviewsWithRoom(reviews map[string]backend.ServiceReview, room *placement.MovePlan) map[string]backend.ServiceReview {
	all := maps.Clone(reviews)
	for _, step := range room.Steps {
		review := all[step.Service]
		review.Restarts++
		all[step.Service] = review
	}
	for _, yield := range room.Yields {
		// A service that the deploy changes has had its stops counted.
		if _, isCounted := reviews[yield.Service]; !isCounted {
			review := all[yield.Service]
			review.Stops++
			all[yield.Service] = review
		}
	}
	return all
}

// stepsAfterRoom adds to a planned deploy all that making room takes.
func stepsAfterRoom(p *planned[plannedDeploy], c *Comparison, request backend.Request, options Options) {
	d := &p.result
	moves := &moveReplicas{cluster: &c.Cluster, moves: decisionsFor(d.room.Steps), settle: options.Settle, parallel: cmp.Or(options.Parallel, DefaultParallel)}
	p.pulls = append(p.pulls, pullsFor(&c.Cluster, moves.moves...)...)
	// Nothing is to restart or yield for an image that cannot be had.
	for _, change := range d.summary.Diff.Changes {
		if change.Running != nil {
			continue
		}
		for _, count := range diff.PlanOf(d.Plan, change.Model.Name).Nodes {
			p.pulls = append(p.pulls, pull{image: change.Model.Image, login: d.summary.Logins[change.Model.Name], node: c.Cluster.Node(count.Node)})
		}
	}
	others := namesOf(d.room.Services)
	p.scope.Services = append(p.scope.Services, others...)
	p.steps = []step{
		reserveFor{d.deployment, d.room.Services}, giveUp{yields: d.room.Yields}, moves,
		applyAfterRoom{request: request, options: options, plan: d.Plan, others: others, prepared: d.prepared},
	}
}

func namesOf(services []placement.ServicePlan) (names []string) {
	for _, service := range services {
		names = append(names, service.Name)
	}
	return names
}

// reserveFor claims a deployment's room, and the services that make it, so that nothing else takes it meanwhile.
type reserveFor struct {
	deployment backend.Deployment
	others     []placement.ServicePlan
}

func (s reserveFor) run(ctx context.Context, _ *Executor, _ backend.Lock) error {
	return s.deployment.Reserve(ctx, s.others)
}

// reserve is [reserveFor] with no deployment. drained may name a node.
type reserve struct {
	services []placement.ServicePlan
	drained  string
}

func (s reserve) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.Reserve(ctx, changedOf(s.services), s.drained)
}

func changedOf(services []placement.ServicePlan) []placement.ServicePlan {
	return slices.DeleteFunc(slices.Clone(services), func(s placement.ServicePlan) bool { return s.Action == placement.None })
}

// applyAfterRoom carries out a plan on the cluster that the others have left. It works out the writes
// afresh, but does not plan again, since the samples still show the replicas that have gone.
type applyAfterRoom struct {
	request  backend.Request
	options  Options
	plan     placement.Plan
	others   []string
	prepared *prepared
}

func (s applyAfterRoom) run(ctx context.Context, e *Executor, lock backend.Lock) error {
	if err := lock.Refresh(ctx, s.others); err != nil {
		return err
	}
	c, err := e.compare(ctx, lock, s.request, s.options)
	if err != nil {
		return err
	}
	for i, change := range c.Diff.Changes {
		before := s.prepared.summary.Diff.Changes
		if len(before) != len(c.Diff.Changes) || (change.Running == nil) != (before[i].Running == nil) {
			return fmt.Errorf("%s was created or removed while room was being made; run the command again", change.Model.Name)
		}
	}
	if s.prepared.deployment, s.prepared.summary, err = c.target.Prepare(ctx, c.Diff, s.plan); err != nil {
		return err
	}
	return s.prepared.deployment.Apply(ctx)
}
