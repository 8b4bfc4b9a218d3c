// Package autopilot decides when the automatic mode moves a replica. The planner
// says what would help now; this adds the patience. It has no clock and no I/O.
package autopilot

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// Policy is the operator's limits on automatic moves.
type Policy struct {
	Options        placement.Options
	MinGainPercent float64
	// Sustain is how long a cause must last before it is acted on.
	Sustain time.Duration
	// CoolDown is how long a service is left alone after a move.
	CoolDown     time.Duration
	MovesPerHour int
	Quiet        Hours
}

// DefaultPolicy returns the limits that hold unless the operator says otherwise.
func DefaultPolicy() Policy {
	return Policy{MinGainPercent: 10, Sustain: 10 * time.Minute, CoolDown: time.Hour, MovesPerHour: 6}
}

const (
	hysteresisPercent = 5
	// noReturn spans a daily cycle, which would otherwise rock a replica between two nodes.
	noReturn = 24 * time.Hour
	// A broken hard rule or a pending task is a fact and no reading, so it waits for a fraction of the time.
	factPatienceDivisor = 5
	// A chain restarts replicas that were no trouble, so it waits this many times as long as a single move, which outlasts most bursts.
	chainPatienceFactor = 12
)

// Rebalancer remembers for how long each cause has lasted, and which nodes have been away.
type Rebalancer struct {
	Policy Policy
	since  map[concern]time.Time
	// awayAt is when each node was last seen down, drained or paused.
	awayAt map[string]time.Time
}

// concern is a reason to take work off a node, or to find room for a service. Which replica suits it best may change from look to look.
type concern struct {
	subject string
	cause   placement.Cause
}

// These stand for a node that stays over its ceiling, for the same since the last search for a chain, and for a service with a task that has no node.
const (
	unrelieved placement.Cause = "unrelieved"
	unchained  placement.Cause = "unchained"
	pending    placement.Cause = "pending"
)

// Verdict is what one look comes to.
type Verdict struct {
	// MovePlan has the yields and the steps that are due. Hold, if set, says why they must wait all the same.
	placement.MovePlan
	Hold string
	// Held lists the moves that have long been worth making, and that something else keeps back.
	Held []Decision
	// Unrelieved lists the nodes that have long been over their ceiling, with no move to help.
	Unrelieved []placement.Warning
}

// IsDue reports whether there is something to do now.
func (v *Verdict) IsDue() bool { return v.Hold == "" && len(v.Steps)+len(v.Yields) > 0 }

// Veto says why a service cannot move or yield, if it cannot.
type Veto func(service string, cause placement.Cause) string

// look is one call of [Rebalancer.Decide].
type look struct {
	*Rebalancer
	now      time.Time
	snapshot placement.Snapshot
	limits   limits
	lasting  map[concern]time.Time
}

// Decide looks at the cluster once. past is the log, oldest first. veto may be nil.
func (r *Rebalancer) Decide(ctx context.Context, now time.Time, snapshot placement.Snapshot, past []Decision, veto Veto) (Verdict, error) {
	l := look{Rebalancer: r, now: now, snapshot: snapshot, limits: readLimits(now, r.Policy, past, veto), lasting: map[concern]time.Time{}}
	defer func() { r.since = l.lasting }()
	verdict, err := l.rebalance(ctx, r.returned(now, snapshot, past))
	if err != nil {
		return Verdict{}, err
	}
	ahead, err := l.moveAhead(ctx)
	if err != nil {
		return Verdict{}, err
	}
	if ahead != nil && len(verdict.Steps) == 0 {
		verdict.MovePlan, verdict.Hold = *ahead, l.hold(len(ahead.Steps))
	}
	room, err := l.roomForPending(ctx)
	if room != nil {
		verdict.MovePlan, verdict.Hold = *room, l.hold(len(room.Steps))
	}
	return verdict, err
}

// isDue notes that a concern is there, and reports whether it has lasted.
func (l *look) isDue(c concern) bool {
	since, seen := l.since[c]
	if !seen {
		since = l.now
	}
	l.lasting[c] = since
	patience := l.Policy.Sustain
	switch c.cause {
	case placement.CauseRule, pending:
		patience /= factPatienceDivisor
	case unchained:
		patience *= chainPatienceFactor
	}
	return l.now.Sub(since) >= patience
}

// hold says why so many moves cannot be made now, if they cannot.
func (l *look) hold(moves int) string {
	switch {
	case l.Policy.Quiet.Contains(l.now):
		return "it is in the quiet hours, " + l.Policy.Quiet.String()
	case moves > 0 && l.limits.spent+moves > l.Policy.MovesPerHour:
		return "the moves for this hour have been spent"
	}
	return ""
}

func (l *look) rebalance(ctx context.Context, returned []string) (verdict Verdict, err error) {
	request := placement.MoveRequest{MinGainPercent: l.Policy.MinGainPercent, HysteresisPercent: hysteresisPercent, Returned: returned}
	request.MayChain = func(string) bool { return false }
	plan, err := placement.Rebalance(ctx, l.snapshot, request, l.Policy.Options)
	if err != nil {
		return verdict, err
	}
	held := l.heldOf(plan.Steps)
	if request.Seamless, request.Allow = true, l.limits.allow; len(held) > 0 {
		if plan, err = placement.Rebalance(ctx, l.snapshot, request, l.Policy.Options); err != nil {
			return verdict, err
		}
	}
	due := map[concern]bool{}
	for _, step := range plan.Steps {
		if c := (concern{step.From, step.Cause}); step.Cause != placement.CauseRoom && l.isDue(c) {
			due[c] = true
		}
	}
	for _, d := range held {
		isServed := slices.ContainsFunc(plan.Steps, func(step placement.Step) bool { return step.From == d.From && step.Cause == d.Cause })
		if !isServed && l.isDue(concern{"held on " + d.From, d.Cause}) {
			verdict.Held = append(verdict.Held, d)
		}
	}
	for _, warning := range plan.Warnings {
		if warning.Kind == placement.WarnUnrelieved && l.isDue(concern{warning.Node, unrelieved}) {
			verdict.Unrelieved = append(verdict.Unrelieved, warning)
		}
	}
	chained := l.dueForChains(verdict.Unrelieved)
	for _, node := range chained {
		due[concern{node, placement.CauseOverload}] = true
	}
	if len(due) == 0 {
		return verdict, nil
	}

	request.MayChain = func(node string) bool { return slices.Contains(chained, node) }
	if request.MaxMoves, verdict.Hold = l.Policy.MovesPerHour-l.limits.spent, l.hold(1); verdict.Hold != "" {
		request.MaxMoves = l.Policy.MovesPerHour
	}
	// The moves that are due must make sense without those that are not.
	request.Allow = func(move placement.Move, cause placement.Cause) bool {
		return (due[concern{move.From, cause}] || cause == placement.CauseRoom) && l.limits.allow(move, cause)
	}
	verdict.MovePlan, err = placement.Rebalance(ctx, l.snapshot, request, l.Policy.Options)
	if len(verdict.Steps) == 0 {
		// The wait starts again, so that a full cluster does not cost a search at every look.
		for _, node := range chained {
			l.lasting[concern{node, unchained}] = l.now
		}
		verdict.Held = append(verdict.Held, l.overBudget(plan.Steps, due, request.MaxMoves)...)
	}
	return verdict, err
}

// dueForChains picks the nodes that single moves have failed for so long that a chain is worth a search.
func (l *look) dueForChains(stuck []placement.Warning) (nodes []string) {
	for _, warning := range stuck {
		if l.isDue(concern{warning.Node, unchained}) {
			nodes = append(nodes, warning.Node)
		}
	}
	return nodes
}

// overBudget describes the due moves that help only together, and are more than may be made.
func (l *look) overBudget(steps []placement.Step, due map[concern]bool, left int) (held []Decision) {
	for _, step := range steps {
		if due[concern{step.From, step.Cause}] && len(steps) > left {
			d := NewDecision(time.Time{}, step, Held)
			d.Detail = "it takes more moves than are left for this hour"
			held = append(held, d)
		}
	}
	return held
}

// heldOf describes those of steps that the automatic mode may not make.
func (l *look) heldOf(steps []placement.Step) (held []Decision) {
	for _, step := range steps {
		d := NewDecision(time.Time{}, step, Held)
		i := slices.IndexFunc(l.snapshot.Services, func(s placement.Service) bool { return s.Name == step.Service })
		if d.Detail = l.limits.whyNot(step.Move, step.Cause); (step.Gap || step.NewAddress) && l.snapshot.Services[i].Movable != placement.MoveWithGap {
			d.Detail = `clients would notice the move, and it is not labelled swarmplace.movable: "true"`
		}
		if d.Detail != "" {
			held = append(held, d)
		}
	}
	return held
}

// Acted makes the nodes of steps, and any service with a pending task, earn their next move afresh.
func (r *Rebalancer) Acted(steps []placement.Step) {
	maps.DeleteFunc(r.since, func(c concern, _ time.Time) bool {
		return c.cause == pending || slices.ContainsFunc(steps, func(step placement.Step) bool { return step.From == c.subject })
	})
}
