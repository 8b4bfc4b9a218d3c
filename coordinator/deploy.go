package coordinator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/placement"
)

// Options are the choices about one plan or deploy.
type Options struct {
	Placement placement.Options
	DeployOptions
	// Replan lets running replicas move to wherever a new plan would put them.
	Replan bool
	// Detach returns once every task has its node, without waiting for it to run.
	Detach bool
	// Explain asks for every node's verdict on every service.
	Explain bool
	// Planned, if set, sees a deploy's final plan before anything is changed.
	Planned func(Result)
}

// Result is a plan and, after a deploy, what came of it.
type Result struct {
	Plan   placement.Plan
	Review Review
	// Elapsed is the time spent deciding.
	Elapsed time.Duration
	// Warnings are those that do not come from the planner.
	Warnings []string
	Outcomes []Outcome
}

func (c *Coordinator) complete(wish backend.Wish, options Options) backend.Wish {
	wish.DeployOptions, wish.Images = options.DeployOptions, images.NewResolver(c.config.Docker, options.ResolveImage, options.RegistryAuth)
	return wish
}

// decision is a wish, planned on one view of the cluster.
type decision struct {
	Result
	deployment backend.Deployment
	accepted   backend.Accepted
	busy       bool
}

// Plan returns what [Coordinator.Deploy] would do. It writes nothing.
func (c *Coordinator) Plan(ctx context.Context, stack *compose.Stack, options Options) (Result, error) {
	view, err := c.backend.Observe(ctx)
	if err != nil {
		return Result{}, err
	}
	d, err := c.decide(ctx, view, c.complete(backend.Wish{Stack: stack, DryRun: true}, options), options)
	if d.busy {
		d.Warnings = append(d.Warnings, "another operation is under way or was interrupted, so a deploy may find the cluster changed")
	}
	return d.Result, err
}

func (c *Coordinator) decide(ctx context.Context, view backend.View, wish backend.Wish, options Options) (decision, error) {
	deployment, err := view.Compare(ctx, wish)
	if err != nil {
		return decision{}, err
	}
	cluster, err := c.withLoad(ctx, view)
	if err != nil {
		return decision{}, err
	}
	request := deployment.Request()
	history.ApplyToServices(cluster.history, request.Services)
	warnings := slices.Concat(cluster.Warnings, c.sizeImages(ctx, cluster, request.Services, options.Placement.Strategy), c.askAboutMounts(ctx, &cluster, request.Services))
	request.Explain, request.Diagnose, request.Replan = options.Explain, true, options.Replan
	started := time.Now()
	plan, err := placement.Place(ctx, cluster.Snapshot, request, options.Placement)
	if ctx.Err() != nil {
		return decision{}, context.Cause(ctx)
	} else if err != nil {
		return decision{}, badinput.Mark(err)
	}
	elapsed := time.Since(started)
	accepted, err := deployment.Accept(ctx, &plan)
	if err != nil {
		return decision{}, err
	}
	result := Result{Plan: plan, Review: accepted.Review, Elapsed: elapsed, Warnings: slices.Concat(accepted.Warnings, warnings)}
	return decision{result, deployment, accepted, cluster.inventory.Busy}, nil
}

// Deploy plans the stack, applies the plan, and waits until the stack runs. A
// plan that does not fit is returned without an error, and nothing is changed.
// If ctx ends, every service has its own spec again before Deploy returns.
func (c *Coordinator) Deploy(ctx context.Context, stack *compose.Stack, options Options) (Result, error) {
	return c.carryOut(ctx, "deploy "+stack.Name, backend.Wish{Stack: stack}, options)
}

// Rollback deploys the version of a stack before its last change, whatever has moved since.
func (c *Coordinator) Rollback(ctx context.Context, stack string, options Options) (Result, error) {
	if stack == "" {
		return Result{}, backend.NoEarlierVersion(`""`)
	}
	return c.carryOut(ctx, "rollback "+stack, backend.Wish{Rollback: stack}, options)
}

// Scale sets the replica counts of services, by name, and places the new replicas.
func (c *Coordinator) Scale(ctx context.Context, replicas map[string]uint64, options Options) (Result, error) {
	if len(replicas) == 0 {
		return Result{}, badinput.Errorf("name a service to scale")
	}
	return c.carryOut(ctx, "scale", backend.Wish{Scale: replicas}, options)
}

func (c *Coordinator) carryOut(ctx context.Context, operation string, wish backend.Wish, options Options) (result Result, err error) {
	defer func() { c.tally(ctx, plansCounter, outcomeOf(result.Plan, err)) }()
	wish = c.complete(wish, options)
	var d decision
	announce := func() {
		if options.Planned != nil {
			options.Planned(d.Result)
		}
	}

	// A first look without the lock means that a deploy which is refused, or has
	// nothing to do, writes nothing, and that slow registries hold nobody up.
	view, err := c.backend.Observe(ctx)
	if err == nil {
		d, err = c.decide(ctx, view, wish, options)
	}
	if err == nil && d.Plan.Fits() {
		err = c.pullFirst(ctx, d.accepted.Pulls)
	}
	if err != nil {
		return Result{}, err
	}
	if d.busy || d.Plan.Fits() && d.accepted.Writes {
		err = c.locked(ctx, operation, scopeOf(wish), func(lock backend.Lock) (err error) {
			if d, err = c.decide(ctx, lock, wish, options); err != nil {
				return err
			}
			if announce(); !d.Plan.Fits() {
				return nil
			}
			return d.deployment.Apply(ctx, d.Plan)
		})
	} else {
		announce()
	}
	if err != nil || !d.Plan.Fits() || options.Detach && !options.Replan {
		return d.Result, err
	}
	d.Outcomes, err = c.verify(ctx, operation, d.deployment, d.Result, options)
	return d.Result, err
}

func scopeOf(wish backend.Wish) backend.Scope {
	if wish.Stack != nil {
		return backend.Scope{Stack: wish.Stack.Name}
	}
	return backend.Scope{Stack: wish.Rollback, Services: slices.Collect(maps.Keys(wish.Scale))}
}
