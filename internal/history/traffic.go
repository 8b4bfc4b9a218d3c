package history

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// trafficHalfLife follows a day's rise and fall, but no single transfer.
	trafficHalfLife = 3 * time.Hour
	// leastBitsPerSec is the traffic below which a pair is forgotten.
	leastBitsPerSec = 1000
)

// pair is the running mean of the traffic between two services.
type pair struct {
	// Seconds is the weight of its samples, each faded by its age.
	Seconds    float64 `json:"seconds"`
	BitsPerSec float64 `json:"bits_per_sec"`
}

func (p *pair) isSane() bool { return p.Seconds >= 0 && p.BitsPerSec >= 0 && p.BitsPerSec < 1<<53 }

// No service has this in its name.
const pairSeparator = " "

// TrafficNow adds up what the fresh reports among nodes say of each pair of services.
func TrafficNow(nodes []wire.NodeLoad) map[[2]string]int64 {
	rates := map[[2]string]int64{}
	for i := range nodes {
		if node := &nodes[i]; node.Traffic != nil && node.Age <= FreshFor {
			for _, pair := range node.Traffic.Pairs {
				key := [2]string{pair.A, pair.B}
				rates[key] = min(wire.MaxBitsPerSec, rates[key]+pair.BitsPerSec)
			}
		}
	}
	return rates
}

// RecordTraffic adds the fresh reports among nodes, as standing for span. A pair ages only while both its services are watched.
func (b *Book) RecordTraffic(nodes []wire.NodeLoad, span time.Duration) {
	isWatched := map[string]bool{}
	for i := range nodes {
		if node := &nodes[i]; node.Traffic != nil && node.Age <= FreshFor {
			for j := range node.Containers {
				isWatched[node.Containers[j].Service] = true
			}
		}
	}
	rates := TrafficNow(nodes)
	for names, bitsPerSec := range rates {
		if key := names[0] + pairSeparator + names[1]; bitsPerSec >= leastBitsPerSec && strings.Count(key, pairSeparator) == 1 {
			b.makeRoomFor(key, float64(bitsPerSec))
			entryIn(&b.pairs, key)
		}
	}
	kept := math.Exp2(-span.Seconds() / trafficHalfLife.Seconds())
	for key, p := range b.pairs {
		first, second, _ := strings.Cut(key, pairSeparator)
		if rate := rates[[2]string{first, second}]; rate > 0 || isWatched[first] && isWatched[second] {
			p.Seconds = p.Seconds*kept + span.Seconds()
			p.BitsPerSec += (float64(rate) - p.BitsPerSec) * span.Seconds() / p.Seconds
		}
	}
	maps.DeleteFunc(b.pairs, func(_ string, p *pair) bool { return p.BitsPerSec < leastBitsPerSec })
}

// makeRoomFor drops a pair from a full table, if a new one is much louder.
func (b *Book) makeRoomFor(key string, bitsPerSec float64) {
	if len(b.pairs) < maxDetailed || b.pairs[key] != nil {
		return
	}
	for other, p := range b.pairs {
		if p.Seconds > 0 && 2*p.BitsPerSec < bitsPerSec {
			delete(b.pairs, other)
			return
		}
	}
}

func (b *Book) traffic() (pairs []wire.Pair) {
	for _, key := range slices.Sorted(maps.Keys(b.pairs)) {
		if first, second, _ := strings.Cut(key, pairSeparator); first != "" && first < second {
			p := b.pairs[key]
			pairs = append(pairs, wire.Pair{A: first, B: second, BitsPerSec: int64(p.BitsPerSec), Watched: time.Duration(p.Seconds) * time.Second})
		}
	}
	return pairs
}
