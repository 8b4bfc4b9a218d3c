package autoscale

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/forecast"
	"github.com/swarmplace/swarmplace/placement"
)

// DefaultShrinkAfter outlasts most of the lulls between bursts.
const DefaultShrinkAfter = 10 * time.Minute

// A step of growth may double a service, or add this many replicas if that is more. So one wild sample cannot fill the cluster.
const leastStep = 4

// Scaler adds the agent's patience: it grows a service at once, and shrinks it only to what has been enough for a while.
type Scaler struct {
	ShrinkAfter time.Duration
	// wanted has, by service, the counts of the last ShrinkAfter that no later one has reached. So the first is the largest.
	wanted map[string][]mark
}

type mark struct {
	at    time.Time
	count int
}

// Decide looks at the cluster once.
func (s *Scaler) Decide(now time.Time, snapshot placement.Snapshot) []Verdict {
	verdicts, wanted := Judge(snapshot), map[string][]mark{}
	for i := range verdicts {
		v := &verdicts[i]
		v.anticipate(now, &snapshot.Services[slices.IndexFunc(snapshot.Services, func(s placement.Service) bool { return s.Name == v.Service })])
		marks, wasWatched := s.wanted[v.Service]
		if !wasWatched {
			marks = []mark{{now, v.From}} // what it needed before is unknown
		}
		marks = slices.DeleteFunc(marks, func(m mark) bool { return m.count <= v.To || now.Sub(m.at) >= s.ShrinkAfter })
		wanted[v.Service] = append(marks, mark{now, v.To})
		if v.To > v.From {
			v.To = min(v.To, max(2*v.From, v.From+leastStep))
		} else if v.To < v.From {
			v.To = min(v.From, wanted[v.Service][0].count)
			v.Reason += fmt.Sprintf("; it has needed at most %d for %s", v.To, s.ShrinkAfter)
		}
	}
	s.wanted = wanted
	return verdicts
}

// leadTime lets new replicas start and warm up before they are needed.
const leadTime = 15 * time.Minute

// anticipate raises a verdict to the count that the service's usual day is about to call for.
func (v *Verdict) anticipate(now time.Time, s *placement.Service) {
	for _, r := range []placement.Resource{placement.CPU, placement.Network} {
		aim, usual, coming := float64(s.ScaleBy[r]), forecast.Total(s, r, now), forecast.Total(s, r, now.Add(leadTime))
		isUsualDay := v.Needed > 0 && 2*float64(v.Needed)*aim >= usual
		if !isUsualDay || aim == 0 || coming <= (1+tolerance)*usual || coming <= (1+tolerance)*aim*float64(v.To) && v.To == v.From {
			continue
		}
		if count := Clamp(s, int(min(math.Ceil(coming/aim), math.MaxInt32))); count > v.To {
			v.To, v.Reason = count, fmt.Sprintf("%s: it usually uses %s in all in the coming hour, and aims at %s a replica", r, r.Format(int64(coming)), r.Format(s.ScaleBy[r]))
		}
	}
}
