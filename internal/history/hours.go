package history

import (
	"maps"
	"math"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

const (
	hoursPerDay = 24
	// minDays is how often an hour must have been seen before it predicts anything. Each day then weighs at least 1/maxDaysWeight.
	minDays, maxDaysWeight = 2, 7
	// A profile is kept for this long after its service was last seen.
	profileLife = 14 * hoursPerDay
)

// profile is a service's use per replica by hour of the day, in UTC. It learns from whole hours, so that it knows how much one day differs from the next.
type profile struct {
	Hours [hoursPerDay]hour `json:"hours"`
	// Current numbers the hour that is being watched, counting from 1970. sum and samples are of that hour.
	Current int64 `json:"current"`
	sum     figures
	samples int
}

type hour struct {
	Days     float32 `json:"days"`
	Mean     figures `json:"mean"`
	Variance figures `json:"variance"`
}

// figures has CPU, memory and network, as [placement.Resource] numbers them, and then the replica count.
type figures [4]float32

const replicasFigure = 3

// RecordHour adds the fresh reports among nodes to each service's profile.
func (b *Book) RecordHour(now time.Time, nodes []wire.NodeLoad) {
	totals := map[string]figures{}
	for i := range nodes {
		for j := range nodes[i].Containers {
			if c := &nodes[i].Containers[j]; c.Service != "" && nodes[i].Age <= FreshFor && c.Running >= WarmUp {
				total := totals[c.Service]
				for k, amount := range [...]int64{c.Used.NanoCPUs, c.Used.MemoryBytes, c.Used.NetworkBitsPerSec, 1} {
					total[k] += float32(amount)
				}
				totals[c.Service] = total
			}
		}
	}
	current := now.Unix() / int64(time.Hour.Seconds())
	for _, p := range b.profiles {
		if p.Current != current {
			p.endHour()
		}
	}
	maps.DeleteFunc(b.profiles, func(_ string, p *profile) bool { return current-p.Current > profileLife })
	for service, total := range totals {
		if p := entryIn(&b.profiles, service); p != nil {
			for k := range replicasFigure {
				p.sum[k] += total[k] / total[replicasFigure]
			}
			p.sum[replicasFigure] += total[replicasFigure]
			p.Current, p.samples = current, p.samples+1
		}
	}
}

func (p *profile) endHour() {
	if p.samples == 0 {
		return
	}
	h := &p.Hours[p.Current%hoursPerDay]
	h.Days = min(h.Days+1, maxDaysWeight)
	for k, sum := range p.sum {
		change := sum/float32(p.samples) - h.Mean[k]
		h.Mean[k] += change / h.Days
		h.Variance[k] = (1 - 1/h.Days) * (h.Variance[k] + change*change/h.Days)
	}
	p.sum, p.samples = figures{}, 0
}

// daily returns the profile, or nil unless the service's hours differ by more than its days do.
func (p *profile) daily() *wire.Daily {
	for _, h := range p.Hours {
		if h.Days < minDays {
			return nil
		}
	}
	var expected [len(figures{})][hoursPerDay]float64
	hasRhythm := false
	for k := range expected {
		var isRegular bool
		expected[k], isRegular = p.expect(k)
		hasRhythm = hasRhythm || isRegular
	}
	if !hasRhythm {
		return nil
	}
	var daily wire.Daily
	for h := range hoursPerDay {
		daily.Use[h] = metrics.Usage{NanoCPUs: int64(expected[0][h]), MemoryBytes: int64(expected[1][h]), NetworkBitsPerSec: int64(expected[2][h])}
		daily.Replicas[h] = math.Round(100*expected[replicasFigure][h]) / 100
	}
	return &daily
}

// expect returns one figure for each hour. Each is drawn towards the day's mean, by the share of the differences that chance explains.
func (p *profile) expect(k int) (expected [hoursPerDay]float64, isRegular bool) {
	// Chance may explain at most a quarter, and a rhythm under a twentieth of the mean is not worth knowing.
	const mostChance, leastSwing = 0.25, 0.05
	var mean, between, chance float64
	for _, h := range p.Hours {
		mean += float64(h.Mean[k]) / hoursPerDay
		chance += float64(h.Variance[k]/(h.Days-1)) / hoursPerDay
	}
	for _, h := range p.Hours {
		between += math.Pow(float64(h.Mean[k])-mean, 2) / hoursPerDay
	}
	isRegular = chance < mostChance*between && math.Sqrt(between) > leastSwing*mean
	for i, h := range p.Hours {
		if expected[i] = mean; isRegular {
			expected[i] += (1 - chance/between) * (float64(h.Mean[k]) - mean)
		}
	}
	return expected, isRegular
}

func (p *profile) isSane() bool {
	for _, h := range p.Hours {
		for k := range h.Mean {
			if !(h.Days >= 0 && h.Mean[k] >= 0 && h.Mean[k] < 1<<53 && h.Variance[k] >= 0) {
				return false
			}
		}
	}
	return p.Current >= 0
}

func (p *profile) days() (sum float32) {
	for _, h := range p.Hours {
		sum += h.Days
	}
	return sum
}
