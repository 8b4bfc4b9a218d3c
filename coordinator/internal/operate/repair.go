package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement"
)

// repairs returns the moves that take drifted replicas to their planned nodes, where
// the drift does harm. Any other drift is not worth a restart. mayStay says, by service, that the deploy is sound without them.
func repairs(ctx context.Context, c *observe.Cluster, result Result, drifted []string, options Options) (moves []autopilot.Decision, mayStay map[string]bool, err error) {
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
	waiting, mayStay := newWaitingTasks(c), map[string]bool{}
	for i := range c.Snapshot.Services {
		service := &c.Snapshot.Services[i]
		isMovable := service.Mode == placement.Replicated && service.Movable != placement.NeverMove && !service.OneShot
		if !slices.Contains(drifted, service.Name) || !isMovable || c.Inventory().Barred[service.Name] != "" {
			continue
		}
		planned := diff.PlanOf(result.Plan, service.Name)
		mayStay[service.Name] = !service.KeepsData() && !breakers[service.Name] && !options.Replan
		have := map[string]int{}
		for _, replica := range service.Running {
			have[replica.Node]++
		}
		allowed, _ := placement.Eligible(c.Snapshot.Nodes, service) // the planner has accepted the service
		strays := movesBack(service, planned, allowed)
		helped := waiting.makeRoom(strays, planned)
		for k, move := range strays {
			if headroom[move.From] < 0 && helped[k] == "" && !service.KeepsData() && !c.Snapshot.Plain {
				move.To = reachable(planned, allowed, move, have, headroom)
			}
			freed, taken, harm := share(c.Node(move.From), planned.Demand), share(c.Node(move.To), planned.Demand), ""
			switch {
			case service.KeepsData() && result.Review.Services[service.Name].Restarts == 0:
				continue
			case service.KeepsData():
				harm = "away from its data"
			case breakers[service.Name]:
				harm = "where it breaks a rule"
			case helped[k] != "":
				harm = "where " + helped[k] + " needs its room"
			case len(planned.Nodes) > 1 && have[move.From] == len(service.Running):
				harm = "with all the others"
			case headroom[move.From] < 0 && freed > 0 && headroom[move.To]-taken > headroom[move.From]:
				harm = "which is over its ceiling"
			case options.Replan:
				harm = "against the new plan"
			default:
				continue
			}
			moves = append(moves, deployMove(move, fmt.Sprintf("Swarm put a replica of %s on %s, %s", service.Name, move.From, harm)))
			headroom[move.From], have[move.From] = headroom[move.From]+freed, have[move.From]-1
			headroom[move.To], have[move.To] = headroom[move.To]-taken, have[move.To]+1
		}
	}
	return moves, mayStay, err
}

// movesBack pairs the replicas that are off the plan with the planned nodes that lack one and are still allowed.
func movesBack(service *placement.Service, planned *placement.ServicePlan, allowed []string) (moves []placement.Move) {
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
	for _, count := range planned.Nodes {
		for ; owed[count.Node] > 0 && len(strays) > 0 && slices.Contains(allowed, count.Node); owed[count.Node]-- {
			moves, strays = append(moves, placement.Move{Service: service.Name, From: strays[0], To: count.Node}), strays[1:]
		}
	}
	return moves
}

// reachable returns the destination if Swarm can be steered there, or else the roomiest planned node where it can.
func reachable(planned *placement.ServicePlan, allowed []string, move placement.Move, have map[string]int, headroom map[string]float64) string {
	var nodes []string
	replicas := 0
	for _, count := range have {
		replicas += count
	}
	for _, count := range planned.Nodes {
		if count.Node != move.From && slices.Contains(allowed, count.Node) && spread.CanMove(have[move.From], have[count.Node], replicas) {
			nodes = append(nodes, count.Node)
		}
	}
	if len(nodes) == 0 || slices.Contains(nodes, move.To) {
		return move.To
	}
	return slices.MaxFunc(nodes, func(a, b string) int { return cmp.Compare(headroom[a], headroom[b]) })
}

// share returns the points of a node's load that one replica makes up, on the resource of which it takes the most.
func share(node *placement.Node, demand placement.Demand) (percent float64) {
	for _, r := range placement.AllResources() {
		if capacity := node.Capacity.Get(r); capacity > 0 {
			percent = max(percent, 100*float64(demand.Get(r))/float64(capacity))
		}
	}
	return percent
}
