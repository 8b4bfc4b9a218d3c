package coordinator

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// Plan returns what [Coordinator.Deploy] would do. It writes nothing.
func (c *Coordinator) Plan(ctx context.Context, stack *compose.Stack, options Options) (Result, error) {
	return c.executor.Deploy(ctx, "plan", backend.Request{Stack: stack, DryRun: true}, options)
}

// Deploy plans the stack, applies the plan, and waits until the stack runs. A
// plan that does not fit is returned without an error, and none of it is applied.
// If ctx ends, every service has its own spec again before Deploy returns.
func (c *Coordinator) Deploy(ctx context.Context, stack *compose.Stack, options Options) (Result, error) {
	return c.executor.Deploy(ctx, "deploy "+stack.Name, backend.Request{Stack: stack}, options)
}

// Rollback deploys the version of a stack before its last change, whatever has moved since.
func (c *Coordinator) Rollback(ctx context.Context, stack string, options Options) (Result, error) {
	if stack == "" {
		return Result{}, backend.NoEarlierVersion(`""`)
	}
	return c.executor.Deploy(ctx, "rollback "+stack, backend.Request{Rollback: stack}, options)
}

// RollbackService is [Coordinator.Rollback] for one of the stack's services, named with or without the stack's prefix.
func (c *Coordinator) RollbackService(ctx context.Context, stack, service string, options Options) (Result, error) {
	if stack == "" || service == "" || options.Prune {
		return Result{}, badinput.Errorf("name a stack and one of its services, and leave out --prune, which is for a whole stack")
	}
	view, err := c.executor.Backend.Read(ctx)
	if err != nil {
		return Result{}, err
	}
	hasPrefix := strings.HasPrefix(service, stack+"_")
	if !hasPrefix || slices.ContainsFunc(view.Inventory().Services, func(s placement.Service) bool { return s.Name == stack+"_"+service }) {
		service = stack + "_" + service
	}
	return c.executor.Deploy(ctx, "rollback "+stack, backend.Request{Rollback: stack, Only: service}, options)
}

// Autoscale plans the replica counts that load calls for and, if the options say so, applies them. Replicas
// that have no room make a plan that does not fit. Unlike with a deploy, the others are still applied.
func (c *Coordinator) Autoscale(ctx context.Context, options AutoscaleOptions) (AutoscaleResult, error) {
	return c.executor.Autoscale(ctx, options)
}

// Scale sets the replica counts of services, by name, and places the new replicas.
func (c *Coordinator) Scale(ctx context.Context, replicas map[string]uint64, options Options) (Result, error) {
	if len(replicas) == 0 {
		return Result{}, badinput.Errorf("name a service to scale")
	}
	return c.executor.Deploy(ctx, "scale", backend.Request{Scale: replicas}, options)
}

// Remove deletes a stack, as docker stack rm does, and waits until it is gone.
// It reports whether there was such a stack.
func (c *Coordinator) Remove(ctx context.Context, stack string) (found bool, err error) {
	return c.executor.Remove(ctx, stack)
}

// Move rebalances the cluster, drains a node, or makes one move. It begins no more moves once one
// fails, since the later ones may count on it. A drain that would leave something
// behind is returned without an error, as a plan that does not fit, and nothing is moved.
func (c *Coordinator) Move(ctx context.Context, options MoveOptions) (MoveResult, error) {
	return c.executor.RebalanceOrDrain(ctx, options)
}

// Maintain drains one node after another, runs the operator's command, waits for the node, and refills it. The same
// call goes on from where one has stopped. A plan with a step that cannot be taken is returned without an error, and nothing is done.
func (c *Coordinator) Maintain(ctx context.Context, options MaintainOptions) (MaintainResult, error) {
	return c.executor.Maintain(ctx, options)
}

// Prune lists the copies of volumes that moves have left. With apply, it removes those that are safe to remove.
func (c *Coordinator) Prune(ctx context.Context, apply bool) ([]PrunedCopy, error) {
	return c.executor.Prune(ctx, apply)
}

// Activate lets a node take tasks again.
func (c *Coordinator) Activate(ctx context.Context, node string) error {
	return c.executor.Activate(ctx, node)
}

// Adopt makes node the home of a service's volumes, and of every service that
// shares one, and returns their names. It waits until they run there. It refuses a node
// that they cannot run on and, unless force is set, one where they would start empty.
func (c *Coordinator) Adopt(ctx context.Context, service, node string, force bool) (adopted []string, err error) {
	return c.executor.Adopt(ctx, service, node, force)
}

// SetDefaultStrategy sets the strategy for every plan on this cluster that names none.
func (c *Coordinator) SetDefaultStrategy(ctx context.Context, strategy placement.Strategy) error {
	return c.executor.SetStrategy(ctx, strategy)
}

// Release removes what swarmplace has added to a stack or, with no name, to the whole Swarm,
// without restarting a task. It returns a pin for each service that is no longer held.
func (c *Coordinator) Release(ctx context.Context, stack string) (unheld []Pin, err error) {
	return c.executor.Release(ctx, stack)
}

// Sweep clears up after operations that died, if any have. It waits until each
// holder of the lock has shown that it lives, or is known to be dead. With deadHolder,
// from [Config.Guard], it deals with that holder at once, and keeps trying.
func (c *Coordinator) Sweep(ctx context.Context, deadHolder string) error {
	return c.executor.Sweep(ctx, deadHolder)
}

// Cluster is Docker's view of a cluster joined with the agents' samples.
type Cluster observe.Cluster

// PlanMoves returns what [Coordinator.Move] would do to the cluster.
func (c *Cluster) PlanMoves(ctx context.Context, options MoveOptions) (MoveResult, error) {
	return operate.PlanMoves(ctx, (*observe.Cluster)(c), options, time.Now)
}

// IsIn reports whether a service belongs to one of the stacks.
func (c *Cluster) IsIn(service string, stacks []string) bool {
	return (*observe.Cluster)(c).IsIn(service, stacks)
}

// StackOf returns a service's stack, if it has one.
func (c *Cluster) StackOf(service string) string { return (*observe.Cluster)(c).StackOf(service) }

// CheckStacks refuses a name that no service's stack has.
func (c *Cluster) CheckStacks(stacks []string) error {
	return (*observe.Cluster)(c).CheckStacks(stacks)
}

// Events returns what is known to have changed in the cluster, oldest first.
func (c *Cluster) Events() ([]LoggedEvent, error) { return (*observe.Cluster)(c).Events() }

// Origins says why each of a service's replicas is where it is. events is from [Cluster.Events].
func (c *Cluster) Origins(service string, events []LoggedEvent) []Origin {
	return (*observe.Cluster)(c).Origins(service, events)
}

// Observe reads the cluster. It writes nothing.
func (c *Coordinator) Observe(ctx context.Context) (Cluster, error) {
	cluster, err := c.executor.ObserveMounts(ctx)
	return Cluster(cluster), err
}

// Data lists the services that have local data or a home, in name order, and any warnings.
func (c *Coordinator) Data(ctx context.Context) ([]Data, []string, error) {
	cluster, err := c.executor.ObserveMounts(ctx)
	return cluster.Data(), cluster.Warnings, err
}

// Decisions returns the log of moves made, proposed and held back, oldest first.
func (c *Coordinator) Decisions(ctx context.Context) ([]Decision, error) {
	view, err := c.executor.Backend.Read(ctx)
	if err != nil {
		return nil, err
	}
	inventory := view.Inventory()
	return inventory.Decisions, inventory.DecisionsError
}

// Logs calls emit with what a service's tasks have printed, on all nodes.
func (c *Coordinator) Logs(ctx context.Context, service string, options LogOptions, emit func(LogLine)) error {
	return c.executor.Backend.Logs(ctx, service, options, emit)
}

// Compare returns what [Coordinator.Plan] would give the planner, for a program that calls the planner itself.
func (c *Coordinator) Compare(ctx context.Context, stack *compose.Stack, options Options) (placement.Snapshot, placement.Request, error) {
	comparison, err := c.executor.Compare(ctx, stack, options)
	return comparison.Cluster.Snapshot, comparison.Diff.Request(), err
}
