package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement"
)

// verify waits for the services to run. It then makes the moves that are still due, and repairs any drift that does harm.
func (e *Executor) verify(ctx context.Context, name string, d plannedDeploy, options Options) (outcomes []backend.Outcome, err error) {
	var awaited, unsettled []string
	for _, change := range d.summary.Diff.Changes {
		if service := change.Model.Name; !change.Model.NoWait && (!options.Detach || options.Replan) || d.movesLater(service) {
			awaited = append(awaited, service)
		}
	}
	if len(awaited) > 0 || !options.Detach {
		outcomes, err = d.deployment.Await(ctx, awaited)
	}
	e.logMovesOf(ctx, d, outcomes, err)
	for _, outcome := range outcomes {
		if outcome.Drift != "" || d.movesLater(outcome.Service) {
			unsettled = append(unsettled, outcome.Service)
		}
	}
	if err != nil || len(unsettled) == 0 {
		return outcomes, err
	}
	op := operation[[]string]{name: name, plan: func(ctx context.Context, view backend.View) (planned[[]string], error) {
		return e.planLaterMoves(ctx, view, d, unsettled, options)
	}}
	op.announce = func(repairs []string) {
		for _, reason := range repairs {
			e.noticef("%s", reason)
		}
	}
	repairs, moveErr := run(ctx, e, op)
	if len(repairs)+len(d.summary.LaterMoves) > 0 {
		outcomes, err = d.deployment.Await(ctx, awaited)
	}
	return outcomes, errors.Join(moveErr, err)
}

func (d *plannedDeploy) movesLater(service string) bool {
	return slices.ContainsFunc(d.summary.LaterMoves, func(move placement.Move) bool { return move.Service == service })
}

// causeDeploy is the log's cause for the moves that a deploy, a rollback or a scaling makes.
const causeDeploy placement.Cause = "deploy"

func deployMove(move placement.Move, reason string) autopilot.Decision {
	return autopilot.Decision{Service: move.Service, From: move.From, To: move.To, Cause: causeDeploy, Reason: reason}
}

const reasonPlanned = "the plan put it there"

// logMovesOf logs the moves that were a part of a deployment's own writes.
func (e *Executor) logMovesOf(ctx context.Context, d plannedDeploy, outcomes []backend.Outcome, awaitErr error) {
	for _, move := range d.Plan.Moves {
		if slices.Contains(d.summary.LaterMoves, move) {
			continue
		}
		failure := awaitErr
		if i := slices.IndexFunc(outcomes, func(o backend.Outcome) bool { return o.Service == move.Service }); i >= 0 {
			failure = cmp.Or(failure, errors.New(cmp.Or(outcomes[i].Drift, "it did not arrive")))
			planned := diff.PlanOf(d.Plan, move.Service)
			if replicasOn(outcomes[i].Nodes, move.To) >= replicasOn(planned.Nodes, move.To) {
				failure = nil
			}
		}
		_ = e.logMove(ctx, deployMove(move, reasonPlanned), failure) // the deploy reports it
	}
}

func replicasOn(counts []placement.NodeCount, node string) int {
	if i := slices.IndexFunc(counts, func(count placement.NodeCount) bool { return count.Node == node }); i >= 0 {
		return counts[i].Replicas
	}
	return 0
}

// planLaterMoves plans the deployment's remaining moves, and the repairs. Its result is a notice on each repair.
func (e *Executor) planLaterMoves(ctx context.Context, view backend.View, d plannedDeploy, services []string, options Options) (p planned[[]string], err error) {
	cluster, err := e.AddLoad(ctx, view)
	if err != nil {
		return p, err
	}
	moves, err := repairs(ctx, &cluster, d.Result, slices.DeleteFunc(slices.Clone(services), d.movesLater), options)
	for _, repair := range moves {
		p.result = append(p.result, repair.Reason+", so it moves to "+repair.To)
	}
	for _, move := range slices.Backward(d.summary.LaterMoves) {
		moves = slices.Insert(moves, 0, deployMove(move, reasonPlanned))
	}
	p.scope.Services = services
	if len(moves) > 0 {
		p.steps = []step{&moveReplicas{cluster: &cluster, moves: moves, settle: options.Settle, areIndependent: true}}
	}
	return p, err
}

// repairs returns the moves that take drifted replicas to their planned nodes, where
// the drift does harm. Any other drift is not worth a restart.
func repairs(ctx context.Context, c *observe.Cluster, result Result, drifted []string, options Options) ([]autopilot.Decision, error) {
	statuses, err := placement.Survey(c.Snapshot, options.Placement)
	if err != nil {
		return nil, err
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
	var moves []autopilot.Decision
	for i := range c.Snapshot.Services {
		service := &c.Snapshot.Services[i]
		isMovable := service.Mode == placement.Replicated && service.Movable != placement.NeverMove && !service.OneShot
		if !slices.Contains(drifted, service.Name) || !isMovable || c.Inventory().Barred[service.Name] != "" {
			continue
		}
		planned := diff.PlanOf(result.Plan, service.Name)
		have := map[string]int{}
		for _, replica := range service.Running {
			have[replica.Node]++
		}
		for _, move := range movesBack(c, service, planned) {
			if headroom[move.From] < 0 && !service.KeepsData() && !c.Snapshot.Plain {
				move.To = reachable(planned, move, have, headroom)
			}
			freed, taken, harm := share(c.Node(move.From), planned.Demand), share(c.Node(move.To), planned.Demand), ""
			switch {
			case service.KeepsData() && result.Review.Services[service.Name].Restarts == 0:
				continue
			case service.KeepsData():
				harm = "away from its data"
			case breakers[service.Name]:
				harm = "where it breaks a rule"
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
	return moves, err
}

// movesBack pairs the replicas that are off the plan with the planned nodes that lack one and can take it.
func movesBack(c *observe.Cluster, service *placement.Service, planned *placement.ServicePlan) (moves []placement.Move) {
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

// reachable returns the destination if Swarm can be steered there, or else the roomiest planned node where it can.
func reachable(planned *placement.ServicePlan, move placement.Move, have map[string]int, headroom map[string]float64) string {
	var nodes []string
	replicas := 0
	for _, count := range have {
		replicas += count
	}
	for _, count := range planned.Nodes {
		if count.Node != move.From && spread.CanMove(have[move.From], have[count.Node], replicas) {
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
