package history

import (
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// DayStep is the time that one point of a [Day] stands for.
	DayStep   = 10 * time.Minute
	dayPoints = int64(24 * time.Hour / DayStep)
	// maxDetailed bounds the days, the profiles and the pairs that talk, at some 6 MiB in all.
	maxDetailed = 2000
)

// Day is a service's use and replica count over the last 24 hours, oldest first. A point without replicas is a gap.
type Day struct {
	// Last numbers the newest point, counting from 1970.
	Last int64 `json:"last"`
	// Replicas is the most that ran. The others are the mean use of all of them together.
	Replicas  []int32   `json:"replicas"`
	CPUs      []float32 `json:"cpus"`
	MemoryMiB []float32 `json:"memory_mib"`
	// samples counts those in the newest point.
	samples int
}

func stepOf(at time.Time) int64 { return at.Unix() / int64(DayStep.Seconds()) }

// advance adds empty points up to step. It replaces the lists, so a copy of the day keeps its own.
func (d *Day) advance(step int64) {
	passed := min(step-d.Last, dayPoints)
	if passed <= 0 {
		return
	}
	d.Last, d.samples = step, 0
	d.Replicas, d.CPUs, d.MemoryMiB = shifted(d.Replicas, passed), shifted(d.CPUs, passed), shifted(d.MemoryMiB, passed)
}

func shifted[T int32 | float32](points []T, by int64) []T {
	next := make([]T, dayPoints)
	copy(next, points[min(int(by), len(points)):])
	return next
}

func (d *Day) isSane() bool {
	return d.Last > 0 && len(d.Replicas) == int(dayPoints) && len(d.CPUs) == int(dayPoints) && len(d.MemoryMiB) == int(dayPoints)
}

// RecordDay adds the fresh reports among nodes to each service's day.
func (b *Book) RecordDay(now time.Time, nodes []wire.NodeLoad) {
	type total struct {
		replicas        int32
		cpus, memoryMiB float32
	}
	totals := map[string]total{}
	for i := range nodes {
		for j := range nodes[i].Containers {
			if c := &nodes[i].Containers[j]; c.Service != "" && nodes[i].Age <= FreshFor {
				t := totals[c.Service]
				totals[c.Service] = total{t.replicas + 1, t.cpus + float32(c.Used.NanoCPUs)/1e9, t.memoryMiB + float32(c.Used.MemoryBytes)/(1<<20)}
			}
		}
	}
	step := stepOf(now)
	// A day that lies ahead was recorded by a clock that has since been put right.
	maps.DeleteFunc(b.days, func(_ string, d *Day) bool { return step-d.Last >= dayPoints || d.Last > step+1 })
	for service, t := range totals {
		d := entryIn(&b.days, service)
		if d == nil {
			continue
		}
		d.advance(step)
		d.samples++
		const last = dayPoints - 1
		d.Replicas[last] = max(d.Replicas[last], t.replicas)
		d.CPUs[last] += (t.cpus - d.CPUs[last]) / float32(d.samples)
		d.MemoryMiB[last] += (t.memoryMiB - d.MemoryMiB[last]) / float32(d.samples)
	}
}

// entryIn adds an entry if need be. It returns nil if there is none, and no room for another.
func entryIn[V any](table *map[string]*V, key string) *V {
	if *table == nil {
		*table = map[string]*V{}
	}
	if (*table)[key] == nil && len(*table) < maxDetailed {
		(*table)[key] = new(V)
	}
	return (*table)[key]
}

// Day returns a copy of a service's, which ends now.
func (b *Book) Day(service string, now time.Time) (day Day) {
	if known := b.days[service]; known != nil {
		day = Day{Last: known.Last, Replicas: slices.Clone(known.Replicas), CPUs: slices.Clone(known.CPUs), MemoryMiB: slices.Clone(known.MemoryMiB)}
	}
	day.advance(stepOf(now))
	return day
}
