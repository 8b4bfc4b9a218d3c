package autopilot

import (
	"context"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/forecast"
	"github.com/swarmplace/swarmplace/placement"
)

// moveAhead returns the moves that relieve the nodes which the next hour will overload, or nil.
// A forecast can be wrong, so it pays only for single moves that no client notices.
func (l *look) moveAhead(ctx context.Context) (*placement.MovePlan, error) {
	peaks, err := forecast.Peaks(l.snapshot, l.Policy.Options, l.now, 1)
	peaks = slices.DeleteFunc(peaks, func(peak forecast.Peak) bool { return !l.isDue(concern{peak.Node, placement.CauseForecast}) })
	if len(peaks) == 0 || err != nil {
		return nil, err
	}
	request := placement.MoveRequest{
		MinGainPercent: l.Policy.MinGainPercent, HysteresisPercent: hysteresisPercent, Seamless: true, MaxMoves: max(1, l.Policy.MovesPerHour-l.limits.spent),
		MayChain: func(string) bool { return false },
		Allow: func(move placement.Move, cause placement.Cause) bool {
			isComing := slices.ContainsFunc(peaks, func(peak forecast.Peak) bool { return peak.Node == move.From })
			return isComing && cause == placement.CauseOverload && l.limits.allow(move, cause)
		},
	}
	plan, err := placement.Rebalance(ctx, forecast.Higher(l.snapshot, l.now.Add(time.Hour)), request, l.Policy.Options)
	if len(plan.Steps) == 0 || err != nil {
		return nil, err
	}
	for i := range plan.Steps {
		plan.Steps[i].Cause = placement.CauseForecast
	}
	plan.Warnings, plan.Stuck = nil, nil
	return &plan, nil
}
