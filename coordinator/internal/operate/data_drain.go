package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// planDrainWithData plans a drain in which held services move too. sizes, by volume, keeps what has been measured.
func (e *Executor) planDrainWithData(ctx context.Context, cluster *observe.Cluster, options MoveOptions, sizes map[string]wire.VolumeSize) (p dataPlan, err error) {
	var groups []group
	var seen, warnings []string
	closed := map[string][]string{}
	e.AskAboutBinds(ctx, cluster, heldOn(cluster, options.Drain))
	for _, service := range heldOn(cluster, options.Drain) {
		if slices.Contains(seen, service) {
			continue
		}
		g := groupOf(cluster, service)
		if seen = append(seen, g.services()...); sizes[g.volumeNames()[0]].Driver != "" {
			g.sizes = sizes
		}
		if err := cmp.Or(cluster.Inventory().CopiesError, e.checkSource(ctx, cluster, &g)); err != nil {
			warnings = append(warnings, fmt.Sprintf("the data of %s cannot move: %v", service, err))
			continue
		}
		maps.Copy(sizes, g.sizes)
		var reasons []string
		closed[g.services()[0]], reasons = g.closedNodes(cluster, options.Data.Overwrite)
		groups, warnings = append(groups, g), append(warnings, reasons...)
	}
	if p.MoveResult, err = PlanMoves(ctx, unheld(*cluster, groups, closed), options, e.Now); err != nil {
		return p, err
	}
	for _, g := range groups {
		p.add(cluster, g, g.reported)
	}
	if !p.Plan.Fits() {
		p.Warnings = append(p.Warnings, warnings...)
	}
	return p, nil
}

// closedNodes returns the IDs of the nodes that cannot take a group's volumes, and why.
func (g *group) closedNodes(cluster *observe.Cluster, overwrite bool) (ids, reasons []string) {
	mayReplace := func(c backend.Copy) bool { return overwrite && c.State == backend.CopyStale }
	for i := range cluster.Snapshot.Nodes {
		node := &cluster.Snapshot.Nodes[i]
		if node.Name == g.home {
			continue
		}
		err := g.checkDestination(cluster, node, g.reported(node), mayReplace)
		if node.Stale && cluster.Inventory().File == "" {
			err = fmt.Errorf("%s has no agent that could take a copy", node.Name)
		}
		if err != nil {
			ids, reasons = append(ids, node.ID), append(reasons, err.Error())
		}
	}
	return ids, reasons
}

// drainWithData moves the held services, one group after another, and then drains the node as usual.
func (e *Executor) drainWithData(ctx context.Context, options MoveOptions) (MoveResult, error) {
	cluster, err := e.ObserveMounts(ctx)
	if err != nil {
		return MoveResult{}, err
	}
	plan, err := e.planDrainWithData(ctx, &cluster, options, map[string]wire.VolumeSize{})
	if err != nil {
		return MoveResult{}, err
	}
	if options.announce(plan.MoveResult); !options.isDue(plan.Plan) {
		return plan.MoveResult, nil
	}
	options.Planned, plan.WasMade = e.noticeOtherMoves(slices.Clone(plan.Plan.Moves)), make([]bool, len(plan.Plan.Steps))
	err = e.makeRoomForData(ctx, &cluster, &plan, options)
	for i := 0; i < len(plan.Data) && err == nil; i++ {
		one := options
		one.Drain, one.Force, one.mayStay, one.One = "", false, nil, placement.Move{Service: plan.Data[i].Services[0], To: plan.Data[i].To}
		one.Data.Overwrite = slices.ContainsFunc(plan.Data[i].Volumes, func(v MovedVolume) bool { return v.Replaces })
		var moved MoveResult
		if moved, err = e.moveData(ctx, one); err == nil && !moved.Plan.Fits() {
			err = errors.New(moved.Plan.Stuck[0].String())
		}
		if plan.markMade(moved); len(moved.Data) > 0 {
			plan.Data[i] = moved.Data[0]
		}
	}
	if options.WithData = false; err == nil {
		var rest MoveResult
		if rest, err = e.RebalanceOrDrain(ctx, options); err == nil && !options.isDue(rest.Plan) {
			err = fmt.Errorf("the node was not drained, because %s", rest.Plan.Stuck[0])
		}
		plan.markMade(rest)
	}
	return plan.MoveResult, err
}

// noticeOtherMoves says where a part of a drain departs from the moves that were shown. Each part plans afresh, since a copy can take hours.
func (e *Executor) noticeOtherMoves(shown []placement.Move) func(MoveResult) {
	return func(part MoveResult) {
		for _, move := range part.Plan.Moves {
			if !slices.Contains(shown, move) {
				e.noticef("the load has changed since the plan was shown, so %s now goes from %s to %s", move.Service, move.From, move.To)
			}
		}
	}
}

// makeRoomForData makes all the moves that take no data along, if the data may need the room that some of them make.
func (e *Executor) makeRoomForData(ctx context.Context, cluster *observe.Cluster, plan *dataPlan, options MoveOptions) error {
	isForRoom := func(step placement.Step) bool { return step.Cause == placement.CauseRoom }
	if len(plan.Data) == 0 || len(plan.Plan.Yields) == 0 && !slices.ContainsFunc(plan.Plan.Steps, isForRoom) {
		return nil
	}
	var moves *moveReplicas
	var made MoveResult
	op := operation[struct{}]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[struct{}], err error) {
		if *cluster, err = e.ForMoves(ctx, view); err != nil {
			return p, err
		}
		if *plan, err = e.planDrainWithData(ctx, cluster, options, map[string]wire.VolumeSize{}); err != nil {
			return p, err
		}
		if plan.WasMade = make([]bool, len(plan.Plan.Steps)); !options.isDue(plan.Plan) {
			return p, fmt.Errorf("the node was not drained, because %s", plan.Plan.Stuck[0])
		}
		made.Plan.Steps = slices.DeleteFunc(slices.Clone(plan.Plan.Steps), func(step placement.Step) bool { return plan.takesData(step.Service) })
		moves = &moveReplicas{
			cluster: cluster, moves: decisionsFor(made.Plan.Steps), drained: options.Drain, settle: options.Settle, parallel: cmp.Or(options.Parallel, DefaultParallel),
		}
		others := plan.Plan.Plan
		others.Services = slices.DeleteFunc(slices.Clone(others.Services), func(s placement.ServicePlan) bool { return plan.takesData(s.Name) })
		p.scope.Node, p.pulls, p.steps = options.Drain, pullsFor(cluster, moves.moves...), afterYields(others, moves, false)
		return p, nil
	}
	_, err := run(ctx, e, op)
	if moves != nil {
		made.WasMade = moves.wasMade
		plan.markMade(made)
	}
	return err
}

// markMade takes in the moves that a part of the plan has made. Each part plans afresh, so one may have chosen another node.
func (p *dataPlan) markMade(part MoveResult) {
	for k, wasMade := range part.WasMade {
		made := part.Plan.Steps[k]
		for i, step := range p.Plan.Steps {
			if wasMade && !p.WasMade[i] && step.Service == made.Service && step.From == made.From {
				p.redirect(step.Move, made.To)
				p.Plan.Steps[i].Move, p.Plan.Moves[i], p.WasMade[i] = made.Move, made.Move, true
				break
			}
		}
	}
	p.countMade()
}

// redirect has the plan's count of a service's replicas follow a move that went to another node.
func (p *dataPlan) redirect(move placement.Move, to string) {
	planned := diff.PlanOf(p.Plan.Plan, move.Service)
	counts := map[string]int{}
	for _, count := range planned.Nodes {
		counts[count.Node] = count.Replicas
	}
	moved := 1
	if p.takesData(move.Service) {
		moved = counts[move.To]
	}
	counts[move.To] -= moved
	counts[to] += moved
	planned.Nodes = nodeCounts(counts)
}
