// Package autopilot decides when the automatic mode moves a replica. The planner
// says what would help now; this adds the patience. It has no clock and no I/O.
package autopilot

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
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
	// A broken hard rule is a fact and no reading, so it waits for a fraction of the time.
	rulePatienceDivisor = 5
)

// Rebalancer remembers for how long each cause has lasted.
type Rebalancer struct {
	Policy Policy
	since  map[concern]time.Time
}

// concern is a reason to take work off a node. Which replica suits it best may change from look to look.
type concern struct {
	node  string
	cause placement.Cause
}

// unrelieved stands for a node that stays over its ceiling.
const unrelieved placement.Cause = "unrelieved"

// Verdict is what one look comes to.
type Verdict struct {
	// Steps are due. Hold, if set, says why they must wait all the same.
	Steps []placement.Step
	Hold  string
	// Unrelieved lists the nodes that have long been over their ceiling, with no move to help.
	Unrelieved []placement.Warning
}

// Decide looks at the cluster once. past is the log, oldest first, and veto, if set, rules services out.
func (r *Rebalancer) Decide(ctx context.Context, now time.Time, snapshot placement.Snapshot, past []Decision, veto func(service string) bool) (Verdict, error) {
	request, spent := r.request(now, past, veto)
	plan, err := placement.Rebalance(ctx, snapshot, request, r.Policy.Options)
	if err != nil {
		return Verdict{}, err
	}
	lasting := map[concern]time.Time{}
	isDue := func(c concern) bool {
		since, seen := r.since[c]
		if !seen {
			since = now
		}
		if lasting[c] = since; c.cause == placement.CauseRule {
			return now.Sub(since) >= r.Policy.Sustain/rulePatienceDivisor
		}
		return now.Sub(since) >= r.Policy.Sustain
	}
	var verdict Verdict
	due := map[concern]bool{}
	for _, step := range plan.Steps {
		if c := (concern{step.From, step.Cause}); isDue(c) {
			due[c] = true
		}
	}
	for _, warning := range plan.Warnings {
		if warning.Kind == placement.WarnUnrelieved && isDue(concern{warning.Node, unrelieved}) {
			verdict.Unrelieved = append(verdict.Unrelieved, warning)
		}
	}
	if r.since = lasting; len(due) == 0 {
		return verdict, nil
	}

	switch request.MaxMoves = r.Policy.MovesPerHour - spent; {
	case r.Policy.Quiet.Contains(now):
		request.MaxMoves, verdict.Hold = r.Policy.MovesPerHour, "it is in the quiet hours, "+r.Policy.Quiet.String()
	case request.MaxMoves <= 0:
		request.MaxMoves, verdict.Hold = r.Policy.MovesPerHour, "the moves for this hour have been spent"
	}
	// The moves that are due must make sense without those that are not.
	allowed := request.Allow
	request.Allow = func(move placement.Move, cause placement.Cause) bool {
		return due[concern{move.From, cause}] && allowed(move, cause)
	}
	plan, err = placement.Rebalance(ctx, snapshot, request, r.Policy.Options)
	verdict.Steps = plan.Steps
	return verdict, err
}

// Acted makes the nodes of steps earn their next move afresh.
func (r *Rebalancer) Acted(steps []placement.Step) {
	maps.DeleteFunc(r.since, func(c concern, _ time.Time) bool {
		return slices.ContainsFunc(steps, func(step placement.Step) bool { return step.From == c.node })
	})
}

// request returns what the log allows, and how many automatic moves it has from the last hour.
func (r *Rebalancer) request(now time.Time, past []Decision, veto func(string) bool) (request placement.MoveRequest, spent int) {
	type visit struct{ service, node string }
	cooling, failed, left := map[string]bool{}, map[visit]bool{}, map[visit]bool{}
	for _, d := range past {
		age := now.Sub(d.At)
		if !d.wasTried() {
			continue
		}
		if d.Automatic && age < time.Hour {
			spent++
		}
		cooling[d.Service] = cooling[d.Service] || age < r.Policy.CoolDown
		if age < noReturn && d.Outcome == Failed {
			failed[visit{d.Service, d.To}] = true
		} else if age < noReturn && d.Cause != placement.CauseDrain {
			left[visit{d.Service, d.From}] = true
		}
	}
	return placement.MoveRequest{
		MinGainPercent: r.Policy.MinGainPercent, HysteresisPercent: hysteresisPercent, Seamless: true,
		Allow: func(move placement.Move, cause placement.Cause) bool {
			there := visit{move.Service, move.To}
			return !cooling[move.Service] && !failed[there] && (!left[there] || cause == placement.CauseRule) && (veto == nil || !veto(move.Service))
		},
	}, spent
}

// Hours is a stretch of every day, which may pass midnight. The zero value is none. It can be a flag.
type Hours struct{ from, until time.Duration }

const clockLayout = "15:04"

// Set reads a stretch such as "22:00-06:00". An empty text is none.
func (h *Hours) Set(text string) error {
	if text == "" {
		*h = Hours{}
		return nil
	}
	first, second, _ := strings.Cut(text, "-")
	from, fromErr := time.Parse(clockLayout, strings.TrimSpace(first))
	until, untilErr := time.Parse(clockLayout, strings.TrimSpace(second))
	if fromErr != nil || untilErr != nil || from.Equal(until) {
		return errors.New("give two different times of day, such as 08:00-18:00")
	}
	*h = Hours{sinceMidnight(from), sinceMidnight(until)}
	return nil
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

func (h *Hours) String() string {
	if *h == (Hours{}) {
		return ""
	}
	return time.Time{}.Add(h.from).Format(clockLayout) + "-" + time.Time{}.Add(h.until).Format(clockLayout)
}

// Type names the flag's value.
func (h *Hours) Type() string { return "from-until" }

// Contains goes by t's own time zone.
func (h *Hours) Contains(t time.Time) bool {
	now := sinceMidnight(t)
	if h.from > h.until {
		return now >= h.from || now < h.until
	}
	return now >= h.from && now < h.until
}
