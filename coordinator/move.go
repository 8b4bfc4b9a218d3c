package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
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

// PlanMoves returns what [Coordinator.Move] would do to the cluster.
func (c *Cluster) PlanMoves(ctx context.Context, options MoveOptions) (result MoveResult, err error) {
	request, barred := options.Request, map[string]bool{}
	request.Allow = func(move placement.Move, cause placement.Cause) bool {
		if len(options.Stacks) > 0 && !c.IsIn(move.Service, options.Stacks) || options.Request.Allow != nil && !options.Request.Allow(move, cause) {
			return false
		}
		barred[move.Service] = c.inventory.Barred[move.Service] != ""
		return !barred[move.Service]
	}
	started := time.Now()
	if options.Drain != "" {
		result.Plan, err = placement.Evacuate(ctx, c.Snapshot, options.Drain, request, options.Placement)
	} else {
		result.Plan, err = placement.Rebalance(ctx, c.Snapshot, request, options.Placement)
	}
	if ctx.Err() != nil {
		return MoveResult{}, context.Cause(ctx)
	}
	result.Elapsed, result.Warnings = time.Since(started), slices.Clone(c.Warnings)
	for _, service := range slices.Sorted(maps.Keys(barred)) {
		if barred[service] {
			result.Warnings = append(result.Warnings, service+" is not moved: "+c.inventory.Barred[service])
		}
	}
	if len(options.Stacks) > 0 {
		result.Plan.Services = slices.DeleteFunc(result.Plan.Services, func(s placement.ServicePlan) bool { return !c.IsIn(s.Name, options.Stacks) })
	}
	return result, badinput.Mark(errors.Join(err, c.CheckStacks(options.Stacks)))
}

// IsIn reports whether a service belongs to one of the stacks.
func (c *Cluster) IsIn(service string, stacks []string) bool {
	if c.inventory.StackOf == nil {
		return slices.ContainsFunc(stacks, func(stack string) bool { return strings.HasPrefix(service, stack+"_") })
	}
	return slices.Contains(stacks, c.inventory.StackOf[service])
}

// StackOf returns a service's stack, if it has one. A cluster file has only the service's name to go by.
func (c *Cluster) StackOf(service string) string {
	if stack, _, found := strings.Cut(service, "_"); c.inventory.StackOf == nil && found {
		return stack
	}
	return c.inventory.StackOf[service]
}

// CheckStacks refuses a name that no service's stack has.
func (c *Cluster) CheckStacks(stacks []string) error {
	for i, stack := range stacks {
		if !slices.ContainsFunc(c.Snapshot.Services, func(s placement.Service) bool { return c.IsIn(s.Name, stacks[i:i+1]) }) {
			return noSuchStack(stack)
		}
	}
	return nil
}

// Move rebalances the cluster, or drains a node. It stops at the first move that
// fails, since the later ones may count on it. A drain that would leave something
// behind is returned without an error, as a plan that does not fit, and nothing is changed.
func (c *Coordinator) Move(ctx context.Context, options MoveOptions) (result MoveResult, err error) {
	var cluster Cluster
	decide := func(state backend.View) (err error) {
		if cluster, err = c.forMoves(ctx, state); err == nil {
			result, err = cluster.PlanMoves(ctx, options)
		}
		return err
	}
	isDue := func() bool {
		return options.Apply && (result.Plan.Fits() || options.Force) && (len(result.Plan.Steps) > 0 || options.Drain != "")
	}
	announce := func() {
		if options.Planned != nil {
			options.Planned(result)
		}
	}
	state, err := c.backend.Observe(ctx)
	if err == nil {
		err = decide(state)
	}
	if err == nil && isDue() {
		err = c.pullFirst(ctx, cluster.pulls(result.Plan.Steps))
	}
	if err != nil {
		return MoveResult{}, err
	}
	if !isDue() && (!options.Apply || !cluster.inventory.Busy) {
		announce()
		return result, nil
	}
	err = c.locked(ctx, strings.TrimSpace(options.operation()), backend.Scope{Node: options.Drain}, func(lock backend.Lock) (err error) {
		if err := decide(lock); err != nil {
			result = MoveResult{}
			return err
		}
		if announce(); isDue() {
			result.Made, err = c.makeMoves(ctx, lock, &cluster, result.Plan.Steps, options, false)
		}
		return err
	})
	if err == nil && isDue() && options.Drain != "" {
		err = c.finishDrain(ctx, options, &result)
	}
	return result, err
}

// finishDrain moves the tasks that a node was given while it was being emptied, and then drains it.
func (c *Coordinator) finishDrain(ctx context.Context, options MoveOptions, result *MoveResult) (err error) {
	const passes = 3
	for pass, isDrained := 0, false; !isDrained && err == nil; pass++ {
		err = c.locked(ctx, options.operation(), backend.Scope{Node: options.Drain}, func(lock backend.Lock) error {
			cluster, err := c.forMoves(ctx, lock)
			if err != nil {
				return err
			}
			late, err := cluster.PlanMoves(ctx, options)
			switch {
			case err != nil:
				return err
			case !late.Plan.Fits() && !options.Force:
				return fmt.Errorf("the node was not drained, because a task has arrived meanwhile, and %s", late.Plan.Stuck[0])
			case len(late.Plan.Steps) == 0:
				isDrained = true
				return lock.SetAvailability(ctx, cluster.node(options.Drain).ID, placement.Drain)
			case pass == passes:
				return errors.New("the node was not drained, because tasks keep arriving on it; pause it, and run the command again")
			}
			plan := &result.Plan
			plan.Steps, plan.Moves = append(plan.Steps, late.Plan.Steps...), append(plan.Moves, late.Plan.Moves...)
			made, err := c.makeMoves(ctx, lock, &cluster, late.Plan.Steps, options, false)
			result.Made += made
			return err
		})
	}
	return err
}

func (o MoveOptions) operation() string {
	if o.Drain != "" {
		return "drain " + o.Drain
	}
	return "rebalance " + strings.Join(o.Stacks, " ")
}

// forMoves is the cluster with what only its nodes know about where its services could go.
func (c *Coordinator) forMoves(ctx context.Context, state backend.View) (Cluster, error) {
	cluster, err := c.withLoad(ctx, state)
	if err == nil {
		movable := slices.DeleteFunc(slices.Clone(cluster.Snapshot.Services), func(s placement.Service) bool { return s.KeepsData() })
		cluster.Warnings = append(cluster.Warnings, c.askAboutMounts(ctx, &cluster, movable)...)
	}
	return cluster, err
}

func (c *Cluster) node(name string) *placement.Node {
	i, _ := slices.BinarySearchFunc(c.Snapshot.Nodes, name, func(n placement.Node, name string) int { return strings.Compare(n.Name, name) })
	return &c.Snapshot.Nodes[i]
}

func (c *Cluster) pulls(steps []placement.Step) (pulls []backend.Pull) {
	for _, step := range steps {
		i := slices.IndexFunc(c.Snapshot.Services, func(s placement.Service) bool { return s.Name == step.Service })
		pulls = append(pulls, backend.Pull{Image: c.Snapshot.Services[i].Image, NodeIDs: []string{c.node(step.To).ID}})
	}
	return pulls
}

// makeMoves makes and logs steps until one fails, and returns how many it made.
func (c *Coordinator) makeMoves(ctx context.Context, lock backend.Lock, cluster *Cluster, steps []placement.Step, options MoveOptions, automatic bool) (int, error) {
	var moves []placement.Move
	for _, step := range steps {
		moves = append(moves, step.Move)
	}
	if err := lock.ClaimMoves(ctx, moves, options.Drain); err != nil {
		return 0, err
	}
	for made, step := range steps {
		// The plan may have changed since the images were pulled for it.
		if _, err := c.pull(ctx, cluster.pulls(steps[made:made+1])); err != nil {
			return made, err
		}
		if err := c.checkFresh(ctx, cluster, step); err != nil {
			return made, err
		}
		c.notify(Event{Notice: fmt.Sprintf("moving %s from %s to %s", step.Service, step.From, step.To)})
		err := lock.Move(ctx, step.Move, options.Settle)
		decision := autopilot.NewDecision(time.Now(), step, autopilot.Moved)
		if decision.Automatic = automatic; err != nil {
			decision.Outcome, decision.Detail = autopilot.Failed, err.Error()
		}
		c.tally(ctx, movesCounter, string(decision.Outcome))
		if failure := c.backend.Record(ctx, decision); failure != nil && automatic {
			// The cool-downs and the budget rest on the log.
			err = errors.Join(err, failure)
		} else if failure != nil {
			c.notify(Event{Notice: "this move was not logged: " + failure.Error()})
		}
		if err != nil {
			return made, err
		}
	}
	return len(steps), nil
}

// checkFresh fails if one of a step's nodes has gone silent since the plan was made.
func (c *Coordinator) checkFresh(ctx context.Context, cluster *Cluster, step placement.Step) error {
	load, _ := c.fetchLoad(ctx) // without it, every node is silent
	for _, name := range []string{step.From, step.To} {
		node := *cluster.node(name)
		if node.Stale || name == step.From && step.Cause == placement.CauseDrain {
			continue
		}
		now := join(backend.Inventory{Nodes: []placement.Node{node}}, load)
		if now.Snapshot.Nodes[0].Stale {
			return fmt.Errorf("%s was not moved, because %s has stopped reporting; check its agent, and run the command again", step.Service, name)
		}
	}
	return nil
}

// Decision is one line of the log of moves.
type Decision = autopilot.Decision

// Decisions returns the log of moves made, proposed and held back, oldest first.
func (c *Coordinator) Decisions(ctx context.Context) ([]Decision, error) {
	state, err := c.backend.Observe(ctx)
	if err != nil {
		return nil, err
	}
	inventory := state.Inventory()
	return inventory.Decisions, inventory.DecisionsError
}
