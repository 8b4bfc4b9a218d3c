package operate

import (
	"context"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// moveData moves the service of options.One with its volumes.
//
// The services run while most of it is copied, and no lock is held then. Under the lock they are stopped, the rest is copied and
// verified, and one write changes the home. Whenever the lock ends, by a failure or a death too, they start at the home on record.
func (e *Executor) moveData(ctx context.Context, options MoveOptions) (MoveResult, error) {
	cluster, err := e.Observe(ctx)
	if err != nil {
		return MoveResult{}, err
	}
	if homeOf(&cluster, options.One.Service) == options.One.To {
		return e.finishDataMove(ctx, &cluster, options)
	}
	var t *transfer
	op := operation[dataPlan]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[dataPlan], err error) {
		if cluster, err = e.ForMoves(ctx, view); err == nil {
			p.result, err = e.planDataMove(ctx, &cluster, options, nil)
		}
		if err == nil && options.isDue(p.result.Plan) {
			t = newTransfer(e, &cluster, p.result.groups[0], options)
			p.scope.Services, p.pulls, p.steps = t.services(), pullsFor(&cluster, decisionsFor(p.result.Plan.Steps)...), []step{t.firstRecord(p.result.Data[0])}
			for i := range p.pulls {
				p.pulls[i].isHarmless = false
			}
		}
		return p, err
	}
	op.announce = func(p dataPlan) { options.announce(p.MoveResult) }
	plan, err := run(ctx, e, op)
	if err != nil || !options.isDue(plan.Plan) {
		return plan.MoveResult, err
	}
	plan.WasMade = make([]bool, len(plan.Plan.Steps))
	if err = t.copyWhileRunning(ctx); err == nil {
		plan.Data[0].Stop, err = t.switchOver(ctx)
	}
	if err != nil {
		err = t.interrupted(ctx, err)
	} else {
		err = t.confirm(ctx)
	}
	if err := t.log(ctx, err); err != nil {
		return plan.MoveResult, err
	}
	plan.Data[0].Made = true
	err = e.moveTied(ctx, &cluster, &plan, options)
	plan.countMade()
	return plan.MoveResult, err
}

// moveTied makes the plan's other moves, which are of services that a rule or a network keeps with the data.
func (e *Executor) moveTied(ctx context.Context, cluster *observe.Cluster, plan *dataPlan, options MoveOptions) (err error) {
	tied := slices.DeleteFunc(slices.Clone(plan.Plan.Steps), func(step placement.Step) bool { return plan.takesData(step.Service) })
	moves := &moveReplicas{cluster: cluster, moves: decisionsFor(tied), settle: options.Settle, parallel: DefaultParallel, wasMade: make([]bool, len(tied))}
	if len(tied) > 0 {
		var scope backend.Scope
		for _, step := range tied {
			scope.Services = append(scope.Services, step.Service)
		}
		err = e.runOne(ctx, options.name(), scope, func(backend.Inventory) (step, error) { return moves, nil })
	}
	for i, step := range plan.Plan.Steps {
		if plan.WasMade[i] = plan.takesData(step.Service); !plan.WasMade[i] {
			plan.WasMade[i], moves.wasMade = moves.wasMade[0], moves.wasMade[1:]
		}
	}
	return err
}

// finishDataMove is for a service that is at its destination, perhaps by a move that was interrupted before it had seen it run there.
func (e *Executor) finishDataMove(ctx context.Context, cluster *observe.Cluster, options MoveOptions) (MoveResult, error) {
	g, to := groupOf(cluster, options.One.Service), cluster.Node(options.One.To)
	result := MoveResult{Plan: placement.MovePlan{Plan: placement.Plan{Strategy: placement.Auto}}}
	if to == nil {
		return MoveResult{}, noSuchNode(options.One.To, cluster.Snapshot.Nodes)
	}
	if err := g.checkMovable(cluster); err != nil {
		return MoveResult{}, badinput.Mark(err)
	}
	arrived := cluster.Inventory().Copy(g.volumeNames()[0], to.ID)
	g.home = cluster.Inventory().NodeName(arrived.SourceID)
	isOpen := arrived.State == backend.CopyVerified && g.home != ""
	result.Warnings = []string{fmt.Sprintf("the data of %s is on %s already", options.One.Service, to.Name)}
	if isOpen {
		result.Warnings[0] += ", but the move has yet to see it run there"
	}
	if options.announce(result); !isOpen || !options.Apply {
		return result, nil
	}
	t := newTransfer(e, cluster, g, options)
	for i := range t.copies {
		t.copies[i].Sum = cluster.Inventory().Copy(t.copies[i].Volume, to.ID).Sum
	}
	if err := e.runOne(ctx, options.name(), backend.Scope{Services: g.services()}, func(backend.Inventory) (step, error) {
		return recordCopies(t.as(backend.CopyVerified, backend.CopyKept)), nil
	}); err != nil {
		return result, err
	}
	return result, t.log(ctx, t.confirm(ctx))
}
