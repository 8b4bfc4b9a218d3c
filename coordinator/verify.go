package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/placement"
)

// verify waits for the services to run. It then makes the moves that are still due, and repairs any drift that does harm.
func (c *Coordinator) verify(ctx context.Context, operation string, deployment backend.Deployment, result Result, options Options) ([]Outcome, error) {
	plan := result.Plan
	outcomes, moves, err := deployment.Await(ctx, plan)
	var scope backend.Scope
	for _, outcome := range outcomes {
		if outcome.Drift != "" || slices.ContainsFunc(moves, func(move placement.Move) bool { return move.Service == outcome.Service }) {
			scope.Services = append(scope.Services, outcome.Service)
		}
	}
	if err != nil || len(scope.Services) == 0 {
		return outcomes, err
	}
	// A first look without the lock spares the others a turn where there is nothing to do.
	due := func(view backend.View) ([]placement.Move, []string, error) {
		cluster, err := c.withLoad(ctx, view)
		if err != nil {
			return nil, nil, err
		}
		drifted := slices.DeleteFunc(slices.Clone(scope.Services), func(service string) bool {
			return slices.ContainsFunc(moves, func(move placement.Move) bool { return move.Service == service })
		})
		repairs, reasons, err := cluster.repairs(ctx, result, drifted, options)
		return slices.Concat(moves, repairs), reasons, err
	}
	view, err := c.backend.Observe(ctx)
	if err != nil {
		return outcomes, err
	}
	if all, _, err := due(view); err != nil || len(all) == 0 {
		return outcomes, err
	}
	moveErr := c.locked(ctx, operation, scope, func(lock backend.Lock) error {
		all, reasons, err := due(lock)
		if err != nil {
			return err
		}
		for _, reason := range reasons {
			c.notify(Event{Notice: reason})
		}
		return c.moveEach(ctx, lock, all)
	})
	outcomes, _, err = deployment.Await(ctx, plan)
	return outcomes, errors.Join(moveErr, err)
}

// moveEach tries every move. One that cannot be begun shows as a drift, and is no failure.
func (c *Coordinator) moveEach(ctx context.Context, lock backend.Lock, moves []placement.Move) error {
	if err := lock.ClaimMoves(ctx, moves, ""); err != nil {
		return err
	}
	var errs []error
	for _, move := range moves {
		c.notify(Event{Notice: "moving " + move.Service + " from " + move.From + " to " + move.To})
		if err := lock.Move(ctx, move, 0); errors.Is(err, backend.ErrNotBegun) {
			c.notify(Event{Notice: err.Error()})
		} else if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// repairs returns the moves that take drifted replicas to their planned nodes, where
// the drift does harm, and a sentence on each. Any other drift is not worth a restart.
func (c *Cluster) repairs(ctx context.Context, result Result, drifted []string, options Options) (moves []placement.Move, reasons []string, err error) {
	statuses, err := placement.Survey(c.Snapshot, options.Placement)
	if err != nil {
		return nil, nil, err
	}
	headroom := map[string]float64{}
	for _, status := range statuses {
		headroom[status.Node] = status.HeadroomPercent
	}
	// A rebalance knows which replicas break a rule, and has them go first.
	breakers := map[string]bool{}
	mending, err := placement.Rebalance(ctx, c.Snapshot, placement.MoveRequest{Allow: func(move placement.Move, cause placement.Cause) bool {
		return cause == placement.CauseRule && slices.Contains(drifted, move.Service)
	}}, options.Placement)
	for _, step := range mending.Steps {
		breakers[step.Service] = true
	}
	for i := range c.Snapshot.Services {
		service := &c.Snapshot.Services[i]
		isMovable := service.Mode == placement.Replicated && service.Movable != placement.NeverMove && !service.OneShot
		if !slices.Contains(drifted, service.Name) || !isMovable || c.inventory.Barred[service.Name] != "" {
			continue
		}
		planned := backend.PlanOf(&result.Plan, service.Name)
		for n, move := range c.movesBack(service, planned) {
			isElsewhere := func(replica placement.Replica) bool { return replica.Node != move.From }
			harm := ""
			switch {
			case service.KeepsData() && result.Review.Services[service.Name].Restarts == 0:
				continue
			case service.KeepsData():
				harm = "away from its data"
			case breakers[service.Name]:
				harm = "where it breaks a rule"
			case n == 0 && len(planned.Nodes) > 1 && !slices.ContainsFunc(service.Running, isElsewhere):
				harm = "with all the others"
			case headroom[move.From] < 0 && headroom[move.To]-c.share(move.To, planned.Demand) > headroom[move.From]:
				harm = "which is over its ceiling"
			case options.Replan:
				harm = "against the new plan"
			default:
				continue
			}
			moves = append(moves, move)
			reasons = append(reasons, fmt.Sprintf("Swarm put a replica of %s on %s, %s, so it moves to %s", service.Name, move.From, harm, move.To))
			headroom[move.From] += c.share(move.From, planned.Demand)
			headroom[move.To] -= c.share(move.To, planned.Demand)
		}
	}
	return moves, reasons, err
}

// movesBack pairs the replicas that are off the plan with the planned nodes that lack one and can take it.
func (c *Cluster) movesBack(service *placement.Service, planned *placement.ServicePlan) (moves []placement.Move) {
	owed := map[string]int{}
	for _, count := range planned.Nodes {
		owed[count.Node] = count.Replicas
	}
	var strays []string
	for _, replica := range service.Running {
		if owed[replica.Node]--; owed[replica.Node] < 0 {
			strays = append(strays, replica.Node)
		}
	}
	allowed, _ := placement.Eligible(c.Snapshot.Nodes, service) // the planner has accepted the service
	for _, count := range planned.Nodes {
		for ; owed[count.Node] > 0 && len(strays) > 0 && slices.Contains(allowed, count.Node); owed[count.Node]-- {
			moves, strays = append(moves, placement.Move{Service: service.Name, From: strays[0], To: count.Node}), strays[1:]
		}
	}
	return moves
}

// share returns the points of a node's load that one replica makes up, on the resource of which it takes the most.
func (c *Cluster) share(node string, demand placement.Demand) (percent float64) {
	for _, r := range placement.AllResources() {
		if capacity := c.node(node).Capacity.Get(r); capacity > 0 {
			percent = max(percent, 100*float64(demand.Get(r))/float64(capacity))
		}
	}
	return percent
}
