package operate

import (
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
	// Force drains the node even if something cannot move.
	Force bool
	// Apply makes the moves. Without it nothing is written.
	Apply bool
	// Settle is how long a new task must stay up to count as running.
	Settle time.Duration
	// Planned, if set, sees the final plan before anything is changed.
	Planned func(MoveResult)
}

// MoveResult is a plan of moves, and how much of it was carried out.
type MoveResult struct {
	Plan placement.MovePlan
	// Made counts the plan's first steps that were made.
	Made int
	// Elapsed is the time spent deciding.
	Elapsed time.Duration
	// Warnings are those that do not come from the planner.
	Warnings []string
}

// PlanMoves returns the moves of a rebalance or a drain. now is for the time that it takes.
func PlanMoves(ctx context.Context, c *observe.Cluster, options MoveOptions, now func() time.Time) (result MoveResult, err error) {
	request, barred := options.Request, map[string]bool{}
	request.Allow = func(move placement.Move, cause placement.Cause) bool {
		if len(options.Stacks) > 0 && !c.IsIn(move.Service, options.Stacks) || options.Request.Allow != nil && !options.Request.Allow(move, cause) {
			return false
		}
		barred[move.Service] = c.Inventory().Barred[move.Service] != ""
		return !barred[move.Service]
	}
	started := now()
	if options.Drain != "" {
		result.Plan, err = placement.Evacuate(ctx, c.Snapshot, options.Drain, request, options.Placement)
	} else {
		result.Plan, err = placement.Rebalance(ctx, c.Snapshot, request, options.Placement)
	}
	if ctx.Err() != nil {
		return MoveResult{}, context.Cause(ctx)
	}
	result.Elapsed, result.Warnings = now().Sub(started), slices.Clone(c.Warnings)
	for _, service := range slices.Sorted(maps.Keys(barred)) {
		if barred[service] {
			result.Warnings = append(result.Warnings, service+" is not moved: "+c.Inventory().Barred[service])
		}
	}
	if len(options.Stacks) > 0 {
		result.Plan.Services = slices.DeleteFunc(result.Plan.Services, func(s placement.ServicePlan) bool { return !c.IsIn(s.Name, options.Stacks) })
	}
	return result, badinput.Mark(errors.Join(err, c.CheckStacks(options.Stacks)))
}

// drainPasses bounds how often a drain moves what Swarm has put on the node meanwhile.
const drainPasses = 4

// RebalanceOrDrain drains a node if the options name one.
func (e *Executor) RebalanceOrDrain(ctx context.Context, options MoveOptions) (MoveResult, error) {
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
		result.Made += late.Made
	}
	return result, err
}

// movePass plans moves and makes them. A drain that has none to make sets its node to drain.
func (e *Executor) movePass(ctx context.Context, options MoveOptions, pass int) (MoveResult, error) {
	var moves *moveReplicas
	op := operation[MoveResult]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[MoveResult], err error) {
		cluster, err := e.ForMoves(ctx, view)
		if err == nil {
			p.result, err = PlanMoves(ctx, &cluster, options, e.Now)
		}
		p.scope, p.isProvisional = backend.Scope{Node: options.Drain}, options.Apply && cluster.Inventory().Busy
		moves = &moveReplicas{cluster: &cluster, moves: decisionsFor(p.result.Plan.Steps), drained: options.Drain, settle: options.Settle}
		switch {
		case err != nil || !options.isDue(p.result.Plan):
		case len(moves.moves) == 0:
			p.steps = []step{setAvailability{cluster.Node(options.Drain).ID, placement.Drain}}
		case pass == 0:
			p.pulls, p.steps = pullsFor(&cluster, moves.moves...), []step{moves}
		case pass < drainPasses:
			p.steps = []step{moves}
		}
		return p, err
	}
	if pass == 0 {
		op.announce = options.Planned
	}
	result, err := run(ctx, e, op)
	if moves != nil {
		result.Made = moves.made
	}
	return result, err
}

// isDue reports whether the plan is to be carried out.
func (o MoveOptions) isDue(plan placement.MovePlan) bool {
	return o.Apply && (plan.Fits() || o.Force) && (len(plan.Steps) > 0 || o.Drain != "")
}

func (o MoveOptions) name() string {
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
