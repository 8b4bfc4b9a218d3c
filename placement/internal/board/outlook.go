package board

import "math"

// LikelyDeviations above the mean is what a normal load stays under 98% of the time.
const LikelyDeviations = 2

// Outlook is how a load varies. Variance is of the part that is its own, and Together is the deviation that it shares with all other loads. Outlooks add up.
type Outlook struct{ Mean, Variance, Together Vector }

// Add adds other, or with sign -1 takes it away.
func (o *Outlook) Add(other *Outlook, sign float64) {
	for r := range Resources {
		o.Mean[r] += sign * other.Mean[r]
		o.Variance[r] += sign * other.Variance[r]
		o.Together[r] += sign * other.Together[r]
	}
}

// IsSteady reports whether resource r does not vary at all.
func (o *Outlook) IsSteady(r int) bool { return o.Variance[r] == 0 && o.Together[r] == 0 }

// Deviation returns the standard deviation of resource r.
func (o *Outlook) Deviation(r int) float64 { return deviation(o.Variance[r], o.Together[r]) }

// DeviationWith is that of the sum of two loads.
func (o *Outlook) DeviationWith(other *Outlook, r int) float64 {
	return deviation(o.Variance[r]+other.Variance[r], o.Together[r]+other.Together[r])
}

func deviation(variance, together float64) float64 {
	return math.Sqrt(max(0, variance) + together*together)
}

// Likely returns the use of resource r that is seldom passed.
func (o *Outlook) Likely(r int) float64 { return o.Mean[r] + LikelyDeviations*o.Deviation(r) }

// LikelyLoad is [Node.Load], with the bursts of the charged replicas pooled with the running ones'.
func (n *Node) LikelyLoad(r int) float64 {
	if n.burst.IsSteady(r) {
		return n.Load(r)
	}
	wider := n.Outlook.DeviationWith(&n.burst, r) - n.Outlook.Deviation(r)
	return n.Share(r, n.Used[r]+n.burst.Mean[r]+LikelyDeviations*wider)
}

// LoadAt is [Node.LikelyLoad] for so many deviations above the mean. What runs now counts in full.
func (n *Node) LoadAt(r int, deviations float64) float64 {
	if n.Outlook.IsSteady(r) && n.burst.IsSteady(r) {
		return n.Load(r)
	}
	mean, running := n.Outlook.Mean[r], n.Outlook.Deviation(r)
	lower := max(n.Now[r], mean+LikelyDeviations*running) - max(n.Now[r], mean+deviations*running)
	wider := n.Outlook.DeviationWith(&n.burst, r) - running
	return n.Share(r, n.Used[r]-lower+n.burst.Mean[r]+deviations*wider)
}
