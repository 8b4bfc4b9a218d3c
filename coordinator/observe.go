package coordinator

import (
	"context"
	"time"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/placement"
)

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

// Observe reads the cluster. It writes nothing.
func (c *Coordinator) Observe(ctx context.Context) (Cluster, error) {
	cluster, err := c.executor.Look(ctx)
	return Cluster(cluster), err
}

// Data lists the services that have local data or a home, in name order, and any warnings.
func (c *Coordinator) Data(ctx context.Context) ([]Data, []string, error) {
	cluster, err := c.executor.Look(ctx)
	return cluster.Data(), cluster.Warnings, err
}

// Decisions returns the log of moves made, proposed and held back, oldest first.
func (c *Coordinator) Decisions(ctx context.Context) ([]Decision, error) {
	view, err := c.executor.Backend.Observe(ctx)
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
