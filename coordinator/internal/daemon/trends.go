package daemon

import (
	"slices"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/dashboard"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// A trend has a point for each half minute of the last hour, and the newest follows the samples.
	trendPoints = 120
	trendStep   = 30 * time.Second
)

// trends holds each node's recent load for the dashboard, by node ID.
type trends struct {
	mu        sync.Mutex
	nodes     map[string]dashboard.Trend
	steppedAt time.Time
}

func (t *trends) record(nodes []wire.NodeLoad) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isStep := time.Since(t.steppedAt) >= trendStep
	if isStep {
		t.steppedAt = time.Now()
	}
	// The lists are replaced and never changed, so readers need no copy.
	next := make(map[string]dashboard.Trend, len(nodes))
	for i := range nodes {
		node, trend := &nodes[i], t.nodes[nodes[i].NodeID]
		extend := func(points []int, used, capacity int64) []int {
			if !isStep && len(points) > 1 {
				points = points[:len(points)-1]
			}
			percent := dashboard.NoSample
			if node.Age <= history.FreshFor && capacity > 0 {
				percent = int(100 * float64(used) / float64(capacity))
			}
			return append(slices.Clone(points[max(0, len(points)+1-trendPoints):]), percent)
		}
		next[node.NodeID] = dashboard.Trend{
			CPU: extend(trend.CPU, node.Used.NanoCPUs, node.Capacity.NanoCPUs), Memory: extend(trend.Memory, node.Used.MemoryBytes, node.Capacity.MemoryBytes),
		}
	}
	t.nodes = next
}

func (t *trends) all() map[string]dashboard.Trend {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.nodes
}
