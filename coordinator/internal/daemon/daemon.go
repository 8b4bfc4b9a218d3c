// Package daemon is the coordinator's part of an agent. It serves the API and the dashboard and, while the
// node is a manager, records the cluster's use, logs events, clears up after operations that died, rebalances and scales.
package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/moby/client"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/placement"
)

// ServeConfig sets up the coordinator's part of an agent.
type ServeConfig struct {
	// Agent must be run by the caller.
	Agent  *agent.Agent
	Docker client.APIClient
	// Socket defaults to /run/swarmplace/agent.sock.
	Socket string
	// StateDir holds the usage history. The default is [agent.DefaultStateDir].
	StateDir string
	// OperatorKeyPath is the agent's, and is set only where that coordinates plain engines.
	// Grace is how long such a host may be silent before its replicas start elsewhere. The default is [DefaultGrace].
	OperatorKeyPath string
	Grace           time.Duration
	// Rebalance defaults to [RebalanceOff], and Policy applies to the other modes.
	// A Policy without MovesPerHour gets the default for each limit that it leaves at zero.
	Rebalance RebalanceMode
	Policy    autopilot.Policy
	// Autoscale takes the same modes, and defaults to [RebalanceOff] too. ShrinkAfter is how
	// long fewer replicas must have been enough before some are removed. The default is 10 minutes.
	Autoscale   RebalanceMode
	ShrinkAfter time.Duration
	// RestoreHolds puts back a hold that another tool has erased, while the service is still at its home.
	RestoreHolds bool
	Web          WebConfig
	// Ready, if set, is called once requests are taken.
	Ready  func()
	Logger *slog.Logger
}

// DefaultGrace outlasts an ordinary reboot.
const DefaultGrace = time.Minute

// RebalanceMode says what the leader's agent does about a cluster that is out of balance.
type RebalanceMode string

// The modes.
const (
	RebalanceOff    RebalanceMode = "off"
	RebalanceReport RebalanceMode = "report"
	RebalanceOn     RebalanceMode = "on"
)

// Daemon is ready to run.
type Daemon struct {
	// Routes are all that a command may ask for, and readOnly those that are also on the web.
	Routes, readOnly *http.ServeMux

	config  ServeConfig
	agent   agentlink.Link
	connect connectFunc
	history *recorder
	// reading is held while a job reads the whole cluster.
	reading *semaphore.Weighted
	// hasChanged says that the engine has told of a change since the last look, and hasAutoscaled that some service has an aim.
	hasChanged, hasAutoscaled atomic.Bool
	// reconciler is nil unless the agent coordinates plain engines.
	reconciler *reconciler.Reconciler
}

type connectFunc = func(context.Context) (*operate.Executor, error)

// New returns a daemon for the agent behind link. connect reaches the cluster as a command on this host would.
func New(config ServeConfig, link agentlink.Link, connect connectFunc) (*Daemon, error) {
	config.Logger, config.Rebalance = cmp.Or(config.Logger, slog.Default()), cmp.Or(config.Rebalance, RebalanceOff)
	if policy, defaults := &config.Policy, autopilot.DefaultPolicy(); policy.MovesPerHour == 0 {
		policy.MovesPerHour, policy.MinGainPercent = defaults.MovesPerHour, cmp.Or(policy.MinGainPercent, defaults.MinGainPercent)
		policy.Sustain, policy.CoolDown = cmp.Or(policy.Sustain, defaults.Sustain), cmp.Or(policy.CoolDown, defaults.CoolDown)
	}
	d := &Daemon{Routes: http.NewServeMux(), config: config, agent: link, history: newRecorder(config, link), reading: semaphore.NewWeighted(1)}
	d.connect = d.inTurn(connect)
	registry := prometheus.NewRegistry()
	d.readOnly = d.webRoutes(registry)
	d.Routes.Handle("/", d.readOnly)
	d.handleAPI(d.Routes)
	handleCounts(d.Routes, registry)
	if config.OperatorKeyPath == "" {
		return d, nil
	}
	operator, err := keys.LoadOperator(config.OperatorKeyPath)
	if err != nil {
		return nil, err
	}
	d.reconciler, err = reconciler.New(reconciler.Config{
		Fleet: link.Fleet, Send: link.Send, Operator: operator, Grace: cmp.Or(config.Grace, DefaultGrace), Logger: config.Logger,
		Snapshot: func(inventory backend.Inventory) placement.Snapshot {
			return observe.Join(inventory, d.history.load()).Snapshot
		},
	})
	d.reconciler.Handle(d.Routes)
	return d, err
}

// Run does the daemon's jobs until ctx ends.
func (d *Daemon) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	jobs.Go(func() { d.history.run(ctx) })
	jobs.Go(func() { d.sweep(ctx) })
	jobs.Go(func() { d.watch(ctx) })
	if d.config.Rebalance != RebalanceOff {
		jobs.Go(func() { d.rebalance(ctx) })
	}
	if cmp.Or(d.config.Autoscale, RebalanceOff) != RebalanceOff {
		jobs.Go(func() { d.autoscale(ctx) })
	}
	if d.reconciler != nil {
		jobs.Go(func() { d.reconciler.Run(ctx) })
	} else {
		jobs.Go(func() { d.followEngine(ctx) })
	}
	jobs.Wait()
}

// sweepEvery, twice over and added to the lock's expiry, is the longest that a dead operation's service stays narrowed.
const sweepEvery = 2 * time.Second

// sweep runs on every manager, and not on the leader alone, which may have no agent. The lock settles who acts.
func (d *Daemon) sweep(ctx context.Context) {
	var sweeper backend.Sweeper
	d.repeat(ctx, sweepEvery, "check for interrupted operations", func(e *operate.Executor) (err error) {
		if sweeper == nil {
			sweeper = e.Backend.Sweeper("")
		}
		if sweeper != nil {
			_, err = sweeper.Sweep(ctx, false)
		}
		return err
	})
}

const (
	// A cause is looked at several times while it must last, but a look lists every task.
	looksPerSustain                 = 4
	shortestLookGap, longestLookGap = time.Second, 30 * time.Second
	// restFactor keeps the looks at a very large cluster to a small share of a core.
	restFactor = 20
)

// rebalance runs on Swarm's leader alone, so that one log is kept. The lock covers a change of leader.
func (d *Daemon) rebalance(ctx context.Context) {
	policy := d.config.Policy
	rebalancer := &autopilot.Rebalancer{Policy: policy}
	gap := min(max(policy.Sustain/looksPerSustain, shortestLookGap), longestLookGap)
	var next time.Time
	d.repeat(ctx, gap, "rebalance", func(e *operate.Executor) error {
		if !d.agent.IsLeader() {
			rebalancer = &autopilot.Rebalancer{Policy: policy} // nothing was watched meanwhile
			return nil
		}
		started := time.Now()
		if started.Before(next) {
			return nil
		}
		defer func() { next = started.Add(min(restFactor*time.Since(started), policy.Sustain/2)) }()
		return e.Automatic(ctx, rebalancer, d.config.Rebalance == RebalanceOn)
	})
}

// autoscaleEvery is a few samples.
const autoscaleEvery = 15 * time.Second

// autoscale runs on the leader alone, as rebalance does. It costs nothing until some service has an aim.
func (d *Daemon) autoscale(ctx context.Context) {
	fresh := operate.AgentScaling{
		Scaler: autoscale.Scaler{ShrinkAfter: cmp.Or(d.config.ShrinkAfter, autoscale.DefaultShrinkAfter)}, Policy: d.config.Policy,
		MayScale: d.config.Autoscale == RebalanceOn, MayMakeRoom: d.config.Rebalance == RebalanceOn,
	}
	scaling, lookedAt := fresh, time.Time{}
	d.repeat(ctx, autoscaleEvery, "scale by load", func(e *operate.Executor) error {
		if !d.agent.IsLeader() || !d.hasAutoscaled.Load() {
			return nil
		}
		if time.Since(lookedAt) > fresh.Scaler.ShrinkAfter/2+2*autoscaleEvery {
			scaling = fresh // what was needed meanwhile is unknown
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		err := e.AutoscaleOnce(ctx, &scaling)
		if err == nil {
			lookedAt = time.Now()
		}
		return err
	})
}

// repeat does a job at intervals while the node is a manager, until ctx ends. It logs when failures start and stop.
func (d *Daemon) repeat(ctx context.Context, interval time.Duration, job string, do func(*operate.Executor) error) {
	var e *operate.Executor
	attempt := func() (err error) {
		if e == nil {
			if e, err = d.connect(ctx); err != nil {
				return err
			}
		}
		return do(e)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		if d.agent.IsManager() {
			err := attempt()
			if err != nil && !failing && ctx.Err() == nil {
				d.config.Logger.Warn("cannot "+job+"; will keep trying", "error", err)
			} else if err == nil && failing {
				d.config.Logger.Info("can " + job + " again")
			}
			failing = err != nil
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	if e != nil {
		e.Close()
	}
}
