package autopilot

import (
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// limits is what the log of moves allows.
type limits struct {
	// isCooling is keyed by service.
	isCooling    map[string]bool
	failed, left map[visit]bool
	// spent counts the automatic moves of the last hour.
	spent int
	veto  Veto
}

type visit struct{ service, node string }

func readLimits(now time.Time, policy Policy, past []Decision, veto Veto) limits {
	l := limits{isCooling: map[string]bool{}, failed: map[visit]bool{}, left: map[visit]bool{}, veto: veto}
	for _, d := range past {
		age := now.Sub(d.At)
		// A drain's move was no judgement of load, and must not keep its node empty afterwards.
		if !d.wasTried() || d.Cause == placement.CauseDrain && d.Outcome == Moved {
			continue
		}
		if d.Automatic && age < time.Hour {
			l.spent++
		}
		if age < policy.CoolDown {
			l.isCooling[d.Service] = true
		}
		if age < noReturn && d.Outcome == Failed {
			l.failed[visit{d.Service, d.To}] = true
		} else if age < noReturn {
			l.left[visit{d.Service, d.From}] = true
		}
	}
	return l
}

func (l *limits) allow(move placement.Move, cause placement.Cause) bool {
	return l.whyNot(move, cause) == ""
}

// whyNot says what holds a move back, if anything does.
func (l *limits) whyNot(move placement.Move, cause placement.Cause) string {
	if reason := l.whyNever(move, cause); reason != "" {
		return reason
	}
	if l.isCooling[move.Service] {
		return "it is cooling down after its last move"
	}
	if l.left[visit{move.Service, move.To}] && cause != placement.CauseRule {
		return "it left that node within the last 24 hours"
	}
	return ""
}

// whyNever is the part of [limits.whyNot] that holds even for the sake of a task that has no node.
func (l *limits) whyNever(move placement.Move, cause placement.Cause) string {
	switch {
	case l.failed[visit{move.Service, move.To}]:
		return "its move to that node failed within the last 24 hours"
	case l.veto != nil:
		return l.veto(move.Service, cause)
	}
	return ""
}

// returnedFor is how long a node counts as having come back.
const returnedFor = 24 * time.Hour

// Returned names the nodes that the log shows to have been drained: lately, or at any time if they are still empty.
func Returned(now time.Time, snapshot placement.Snapshot, past []Decision) []string {
	isLate := map[string]bool{}
	for _, d := range past {
		if d.Cause == placement.CauseDrain && d.Outcome == Moved {
			isLate[d.From] = now.Sub(d.At) < returnedFor
		}
	}
	for _, service := range snapshot.Services {
		for _, replica := range service.Running {
			if !isLate[replica.Node] && !service.Mode.IsGlobal() {
				delete(isLate, replica.Node)
			}
		}
	}
	return slices.Sorted(maps.Keys(isLate))
}

// returned adds the nodes that earlier looks saw away.
func (r *Rebalancer) returned(now time.Time, snapshot placement.Snapshot, past []Decision) []string {
	if r.awayAt == nil {
		r.awayAt = map[string]time.Time{}
	}
	for _, node := range snapshot.Nodes {
		if node.Down || node.Availability != placement.Active {
			r.awayAt[node.Name] = now
		}
	}
	maps.DeleteFunc(r.awayAt, func(_ string, at time.Time) bool { return now.Sub(at) >= returnedFor })
	names := slices.AppendSeq(Returned(now, snapshot, past), maps.Keys(r.awayAt))
	slices.Sort(names)
	return slices.Compact(names)
}
