package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/dashboard"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/placement"
)

// cacheFor bounds the calls to Docker, however many browsers and scrapers ask.
const cacheFor = 2 * time.Second

var errNotAManager = errors.New("this host is a worker, or its engine does not answer; a manager's agent, or the coordinator, shows the cluster")

// cache observes the cluster for the dashboard and the metrics, only when they are asked for.
type cache struct {
	*Daemon

	mu       sync.Mutex
	executor *operate.Executor
	cluster  *dashboard.Cluster
	err      error
	expires  time.Time
}

func (c *cache) get(ctx context.Context) (*dashboard.Cluster, error) {
	if !c.agent.IsManager() {
		return nil, errNotAManager
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if started := time.Now(); started.After(c.expires) {
		// Others share the answer, so this caller's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), agentapi.Timeout)
		defer cancel()
		c.cluster, c.err = c.observe(ctx)
		c.expires = time.Now().Add(max(cacheFor, 4*time.Since(started)))
	}
	return c.cluster, c.err
}

func (c *cache) observe(ctx context.Context) (_ *dashboard.Cluster, err error) {
	if c.executor == nil {
		if c.executor, err = c.connect(ctx); err != nil {
			return nil, err
		}
	}
	cluster, err := c.executor.Look(ctx)
	if err != nil {
		c.executor.Close()
		c.executor = nil // the engine may have joined or left a Swarm
		return nil, err
	}
	options := c.config.Policy.Options
	statuses, err := placement.Survey(cluster.Snapshot, options)
	return &dashboard.Cluster{
		Cluster: cluster, Statuses: statuses, Trends: c.history.trends.all(), Options: options, Mode: string(c.config.Rebalance),
	}, err
}
