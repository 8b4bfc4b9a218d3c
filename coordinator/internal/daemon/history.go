package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/dashboard"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	recordEvery = 5 * time.Second
	// saveEvery is the most history that a crash can lose.
	saveEvery = 5 * time.Minute
)

// recorder keeps the usage history. Every manager's agent hears every report and
// keeps its own, so a change of leader hands nothing over. A new manager starts from a peer's.
type recorder struct {
	agent agentlink.Link
	log   *slog.Logger
	// mu guards book.
	mu   sync.Mutex
	book *history.Book
	// hasLearned says that a peer's history has been taken in since the node became a manager.
	hasLearned atomic.Bool
	// path is empty if the file there must be left as it is.
	path    string
	trends  trends
	summary atomic.Pointer[wire.History]
}

func newRecorder(config ServeConfig, link agentlink.Link) *recorder {
	r := &recorder{agent: link, log: config.Logger, path: filepath.Join(cmp.Or(config.StateDir, agent.DefaultStateDir), history.FileName)}
	var err error
	switch r.book, err = history.Load(r.path); {
	case errors.Is(err, history.ErrDamaged):
		r.log.Warn("the usage history starts afresh", "error", err)
	case err != nil:
		r.log.Error("the usage history is kept in memory alone", "error", err)
		r.path = ""
	}
	r.summary.Store(new(r.book.Summary()))
	link.ShareHistory(func() []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.book.Export()
	})
	return r
}

func (r *recorder) run(ctx context.Context) {
	recording, saving := time.NewTicker(recordEvery), time.NewTicker(saveEvery)
	defer recording.Stop()
	defer saving.Stop()
	for unsaved := false; ; {
		select {
		case <-recording.C:
			if !r.agent.IsManager() {
				r.hasLearned.Store(false)
			}
			if nodes := r.agent.Load().Nodes; len(nodes) > 0 {
				r.edit(func(book *history.Book) {
					book.Record(nodes, recordEvery)
					book.RecordDay(time.Now(), nodes)
					book.RecordHour(time.Now(), nodes)
					book.RecordTraffic(nodes, recordEvery)
				})
				r.trends.record(nodes)
				unsaved = r.path != ""
			}
			continue
		case <-saving.C:
		case <-ctx.Done():
		}
		if unsaved {
			r.mu.Lock()
			err := r.book.Save(r.path)
			r.mu.Unlock()
			if unsaved = err != nil; unsaved {
				r.log.Warn("cannot save the usage history; it is still served", "error", err)
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (r *recorder) edit(change func(*history.Book)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.book)
	r.summary.Store(new(r.book.Summary()))
}

// learnFromPeers asks the other managers for their history, until one has had some.
func (r *recorder) learnFromPeers(ctx context.Context, cluster *observe.Cluster) {
	for _, node := range cluster.Snapshot.Nodes {
		if r.hasLearned.Load() || cluster.Snapshot.Plain || !node.Manager || node.Stale || node.Name == cluster.Inventory().Self {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, agentapi.Timeout)
		answer := r.agent.Send(ctx, node.ID, wire.Order{History: true})
		if cancel(); len(answer.History) == 0 {
			continue
		}
		r.edit(func(book *history.Book) {
			if err := book.Merge(answer.History); err != nil {
				r.log.Warn("another manager's usage history cannot be used", "manager", node.Name, "error", err)
			} else {
				r.log.Info("took in another manager's usage history", "manager", node.Name)
			}
		})
		r.hasLearned.Store(true)
	}
}

func (r *recorder) day(service string) history.Day {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.book.Day(service, time.Now())
}

// load is the agent's, with the history.
func (r *recorder) load() wire.ClusterLoad {
	load := r.agent.Load()
	load.History = *r.summary.Load()
	return load
}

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
