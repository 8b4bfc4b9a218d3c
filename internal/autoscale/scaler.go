package autoscale

import (
	"fmt"
	"slices"
	"time"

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
