package operate

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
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
	moves, mayStay, err := repairs(ctx, &cluster, d.Result, slices.DeleteFunc(slices.Clone(services), d.movesLater), options)
	for _, repair := range moves {
		p.result = append(p.result, repair.Reason+", so it moves to "+repair.To)
	}
	for _, move := range slices.Backward(d.summary.LaterMoves) {
		moves = slices.Insert(moves, 0, deployMove(move, reasonPlanned))
	}
	p.scope.Services = services
	// Whether a replica has taken room that another operation has claimed shows only under the lock.
	p.isProvisional = cluster.Inventory().Busy && slices.ContainsFunc(services, func(name string) bool {
		service := cluster.Service(name)
		return service != nil && !service.Updating && swarmrules.SetsRoomAside(service)
	})
	if len(moves) > 0 {
		p.steps = []step{&moveReplicas{cluster: &cluster, moves: moves, settle: options.Settle, areIndependent: true, mayStay: mayStay}}
	}
	return p, err
}
