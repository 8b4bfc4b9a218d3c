package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// MoveOptions are the choices about a rebalance or a drain.
type MoveOptions struct {
	Placement placement.Options
	Request   placement.MoveRequest
	// Stacks, if any are named, are the only ones that a rebalance moves.
	Stacks []string
	// Drain names a node to empty, in place of a rebalance.
	Drain string
	// One, if it names a service, is the only move to make, in place of a rebalance.
	One placement.Move
	// WithData lets a drain, or One, take the volumes of held services along. One then needs no From.
	WithData bool
	Data     DataOptions
	// Parallel is the most moves that are under way at once. Zero means [DefaultParallel].
	Parallel int
	// Force drains the node even if something cannot move.
	Force bool
	// Apply makes the moves. Without it nothing is written.
	Apply bool
	// Settle is how long a new task must stay up to count as running.
	Settle time.Duration
	// Planned, if set, sees the final plan before anything is changed.
	Planned func(MoveResult)

	// mayStay, if set, is Force for the services that it picks.
	mayStay func(placement.Stuck) bool
}

// MoveResult is a plan of moves, and how much of it was carried out.
type MoveResult struct {
	Plan placement.MovePlan
	// Room is set if a drain does not fit, but would with [placement.MoveRequest.MakeRoom]. It has that plan.
	Room *placement.MovePlan
	// Data lists the moves of volumes, whose services are among the plan's steps.
	Data []DataMove
	// Made counts the plan's first steps that were made. WasMade says it of each, since a later one may end before an earlier one fails.
	Made    int
	WasMade []bool
	// Elapsed is the time spent deciding.
	Elapsed time.Duration
	// Warnings are those that do not come from the planner.
	Warnings []string
}

// PlanMoves returns the moves of a rebalance or a drain. now is for the time that it takes.
func PlanMoves(ctx context.Context, c *observe.Cluster, options MoveOptions, now func() time.Time) (result MoveResult, err error) {
	request, barred := options.Request, map[string]string{}
	request.Returned = slices.Concat(request.Returned, autopilot.Returned(now(), c.Snapshot, c.Inventory().Decisions))
	request.Allow = func(move placement.Move, cause placement.Cause) bool {
		if len(options.Stacks) > 0 && !c.IsIn(move.Service, options.Stacks) || options.Request.Allow != nil && !options.Request.Allow(move, cause) {
			return false
		}
		reason := whyStays(c, move.Service, cause)
		if reason != "" {
			barred[move.Service] = reason
		}
		return reason == ""
	}
	started := now()
	switch {
	case options.One.Service != "":
		result.Plan, err = planOne(ctx, c, options)
	case options.Drain != "":
		result.Plan, result.Room, err = planDrain(ctx, c, options.Drain, request, options.Placement)
	default:
		result.Plan, err = placement.Rebalance(ctx, c.Snapshot, request, options.Placement)
	}
	if ctx.Err() != nil {
		return MoveResult{}, context.Cause(ctx)
	}
	result.Elapsed, result.Warnings = now().Sub(started), slices.Clone(c.Warnings)
	for _, service := range slices.Sorted(maps.Keys(barred)) {
		result.Warnings = append(result.Warnings, service+" is not moved: "+barred[service])
	}
	if len(options.Stacks) > 0 {
		result.Plan.Services = slices.DeleteFunc(result.Plan.Services, func(s placement.ServicePlan) bool { return !c.IsIn(s.Name, options.Stacks) })
	}
	return result, badinput.Mark(errors.Join(err, c.CheckStacks(options.Stacks)))
}

func planOne(ctx context.Context, c *observe.Cluster, options MoveOptions) (placement.MovePlan, error) {
	plan, err := placement.MoveOne(ctx, c.Snapshot, options.One, options.Placement)
	for _, step := range plan.Steps {
		if reason := whyStays(c, step.Service, step.Cause); reason != "" {
			return placement.MovePlan{}, fmt.Errorf("%s cannot be moved: %s", step.Service, reason)
		}
	}
	return plan, err
}

// planDrain also returns the plan that making room would give, if only that fits.
func planDrain(ctx context.Context, c *observe.Cluster, node string, request placement.MoveRequest, options placement.Options) (plan placement.MovePlan, room *placement.MovePlan, err error) {
	plan, err = placement.Evacuate(ctx, c.Snapshot, node, request, options)
	if err != nil || plan.Fits() || request.MakeRoom {
		return plan, nil, err
	}
	request.MakeRoom = true
	if other, err := placement.Evacuate(ctx, c.Snapshot, node, request, options); err != nil || other.Fits() {
		return plan, &other, err
	}
	return plan, nil, nil
}

// drainPasses bounds how often a drain moves what Swarm has put on the node meanwhile.
const drainPasses = 4

// RebalanceOrDrain drains a node, or makes one move, if the options name one.
func (e *Executor) RebalanceOrDrain(ctx context.Context, options MoveOptions) (MoveResult, error) {
	switch {
	case options.WithData && options.One.Service != "":
		return e.moveData(ctx, options)
	case options.WithData && options.Drain != "":
		return e.drainWithData(ctx, options)
	case options.WithData:
		return MoveResult{}, badinput.Errorf("a rebalance moves no data; name a service or a node to drain")
	}
	result, err := e.movePass(ctx, options, 0)
	if options.Drain == "" || !options.isDue(result.Plan) {
		return result, err
	}
	// A drain ends with the pass that finds nothing to move.
	for pass, late := 1, result; err == nil && len(late.Plan.Steps) > 0; pass++ {
		late, err = e.movePass(ctx, options, pass)
		switch {
		case err == nil && !options.isDue(late.Plan):
			return result, fmt.Errorf("the node was not drained, because a task has arrived meanwhile, and %s", late.Plan.Stuck[0])
		case pass == drainPasses && len(late.Plan.Steps) > 0:
			return result, errors.New("the node was not drained, because tasks keep arriving on it; pause it, and run the command again")
		}
		plan := &result.Plan
		plan.Steps, plan.Moves = append(plan.Steps, late.Plan.Steps...), append(plan.Moves, late.Plan.Moves...)
		plan.Yields = append(plan.Yields, late.Plan.Yields...)
		result.Made, result.WasMade = result.Made+late.Made, append(result.WasMade, late.WasMade...)
	}
	return result, err
}

// movePass plans moves and makes them. A drain that has none to make sets its node to drain.
func (e *Executor) movePass(ctx context.Context, options MoveOptions, pass int) (MoveResult, error) {
	op := operation[plannedMoves]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[plannedMoves], err error) {
		cluster, err := e.ForMoves(ctx, view)
		if err == nil {
			p.result.MoveResult, err = PlanMoves(ctx, &cluster, options, e.Now)
		}
		if options.Apply && err == nil {
			p.lacksRoom, p.starves = lacksRoom(p.result.Plan), starvedBy(&cluster, p.result.Plan.Plan, nil, options.Drain)
		}
		p.scope, p.isProvisional = backend.Scope{Node: options.Drain}, options.Apply && cluster.Inventory().Busy
		if options.One.Service != "" {
			p.scope.Services = []string{options.One.Service}
		}
		moves := &moveReplicas{
			cluster: &cluster, moves: decisionsFor(p.result.Plan.Steps), drained: options.Drain,
			settle: options.Settle, parallel: cmp.Or(options.Parallel, DefaultParallel),
		}
		p.result.moves = moves
		switch {
		case err != nil || !options.isDue(p.result.Plan):
		case len(moves.moves) == 0:
			p.steps = []step{changeAvailability(cluster.Node(options.Drain), placement.Drain)}
		case pass == 0:
			p.pulls, p.steps = pullsFor(&cluster, moves.moves...), afterYields(p.result.Plan.Plan, moves, false)
		case pass < drainPasses:
			p.steps = afterYields(p.result.Plan.Plan, moves, false)
		}
		return p, err
	}
	if pass == 0 {
		op.announce = func(p plannedMoves) { options.announce(p.MoveResult) }
	}
	result, err := run(ctx, e, op)
	if result.WasMade = make([]bool, len(result.Plan.Steps)); result.moves != nil {
		copy(result.WasMade, result.moves.wasMade)
	}
	result.countMade()
	return result.MoveResult, err
}

// plannedMoves is a plan with the step that makes its moves.
type plannedMoves struct {
	MoveResult
	moves *moveReplicas
}

// lacksRoom reports whether a replica finds no node, or one only because others give way.
func lacksRoom(plan placement.MovePlan) bool {
	makesRoom := slices.ContainsFunc(plan.Steps, func(step placement.Step) bool { return step.Cause == placement.CauseRoom })
	return !plan.Fits() || makesRoom || len(plan.Yields) > 0
}

func (r *MoveResult) countMade() {
	if r.Made = slices.Index(r.WasMade, false); r.Made < 0 {
		r.Made = len(r.WasMade)
	}
}

func (o MoveOptions) announce(result MoveResult) {
	if o.Planned != nil {
		o.Planned(result)
	}
}

// afterYields returns the steps that make a plan's yields, if it has any, and then its moves.
func afterYields(plan placement.Plan, moves *moveReplicas, isAutomatic bool) []step {
	if len(plan.Yields) == 0 {
		return []step{moves}
	}
	return []step{reserve{plan.Services, moves.drained}, giveUp{plan.Yields, isAutomatic}, moves}
}

// isDue reports whether the plan is to be carried out.
func (o MoveOptions) isDue(plan placement.MovePlan) bool {
	mustLeave := func(stuck placement.Stuck) bool { return o.mayStay == nil || !o.mayStay(stuck) }
	isAccepted := plan.Fits() || o.Force || o.mayStay != nil && !slices.ContainsFunc(plan.Stuck, mustLeave)
	return o.Apply && isAccepted && (len(plan.Steps) > 0 || o.Drain != "")
}

func (o MoveOptions) name() string {
	if o.One.Service != "" && o.WithData {
		return "data move " + o.One.Service
	}
	if o.One.Service != "" {
		return "move " + o.One.Service
	}
	if o.Drain != "" {
		return "drain " + o.Drain
	}
	return strings.Join(append([]string{"rebalance"}, o.Stacks...), " ")
}

func decisionsFor(steps []placement.Step) (moves []autopilot.Decision) {
	for _, step := range steps {
		moves = append(moves, autopilot.NewDecision(time.Time{}, step, autopilot.Proposed))
	}
	return moves
}
