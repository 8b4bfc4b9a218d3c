package autopilot

import (
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// Decision is one line of the log of moves. It is stored, and printed as JSON.
type Decision struct {
	At        time.Time `json:"at"`
	Automatic bool      `json:"automatic"`
	Outcome   Outcome   `json:"outcome"`
	// Service and To are empty for a node that nothing relieves.
	Service string          `json:"service"`
	From    string          `json:"from"`
	To      string          `json:"to"`
	Cause   placement.Cause `json:"cause"`
	// Reason has the figures, and Detail what held the move up or made it fail.
	Reason string `json:"reason"`
	Detail string `json:"detail,omitempty"`
	// User and Host say who made it, and Began when a move began, on the cluster's clock.
	User  string    `json:"user,omitempty"`
	Host  string    `json:"host,omitempty"`
	Began time.Time `json:"began,omitzero"`
}

// Outcome is what came of a decision.
type Outcome string

// The outcomes.
const (
	Moved  Outcome = "moved"
	Failed Outcome = "failed"
	// Proposed would have been made, but for the mode "report".
	Proposed Outcome = "proposed"
	// Held would help, but something keeps it back, which its Detail names.
	Held       Outcome = "held"
	Unrelieved Outcome = "unrelieved"
	// Yielded is a replica that was given up, and Regained some that were given back.
	Yielded  Outcome = "yielded"
	Regained Outcome = "regained"
)

// NewDecision describes a step.
func NewDecision(at time.Time, step placement.Step, outcome Outcome) Decision {
	return Decision{
		At: at, Outcome: outcome, Service: step.Service, From: step.From, To: step.To, Cause: step.Cause,
		Reason: fmt.Sprintf("%s: %s %.0f%% to %.0f%%, %s %.0f%% to %.0f%%", step.Resource,
			step.From, step.Source.BeforePercent, step.Source.AfterPercent, step.To, step.Destination.BeforePercent, step.Destination.AfterPercent),
	}
}

// NewYield describes a yield.
func NewYield(yield placement.Yield, outcome Outcome) Decision {
	return Decision{Outcome: outcome, Service: yield.Service, From: yield.Node, Cause: placement.CauseYield, Reason: "for " + yield.For}
}

// Move returns the move that the decision is about.
func (d Decision) Move() placement.Move {
	return placement.Move{Service: d.Service, From: d.From, To: d.To}
}

const (
	// maxDecisions bounds the moves in the log, and the other entries apart from them,
	// so that talk cannot push out the moves that cool-downs rest on.
	maxDecisions = 500
	// repeatAfter is how often the log says again that it would do the same.
	repeatAfter = 6 * time.Hour
)

func (d Decision) wasTried() bool { return d.Outcome == Moved || d.Outcome == Failed }

// IsNews reports whether d says something that the log has not said lately.
func (d Decision) IsNews(log []Decision) bool {
	return d.wasTried() || !slices.ContainsFunc(log, func(e Decision) bool {
		return e.Outcome == d.Outcome && e.Service == d.Service && e.From == d.From && e.Cause == d.Cause && e.Detail == d.Detail && d.At.Sub(e.At) < repeatAfter
	})
}

// Append adds decisions to a log, and drops its oldest beyond the bound.
func Append(log []Decision, decisions ...Decision) []Decision {
	var kept []Decision
	count := map[bool]int{}
	for _, d := range slices.Backward(slices.Concat(log, decisions)) {
		if count[d.wasTried()]++; count[d.wasTried()] <= maxDecisions {
			kept = append(kept, d)
		}
	}
	slices.Reverse(kept)
	return kept
}
