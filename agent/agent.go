// Package agent is the process that runs on every Docker host. It measures
// the host and reports to the agent of every Swarm manager, which thereby
// holds the load of the whole cluster.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/agent/internal/copier"
	"github.com/swarmplace/swarmplace/agent/internal/runner"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// Agent measures one host. Its methods are safe for concurrent use.
type Agent struct {
	// exportHistory is nil unless a daemon runs beside the agent.
	exportHistory atomic.Pointer[func() []byte]

	config      Config
	log         *slog.Logger
	credentials *credentials
	pins        *pins
	runner      *runner.Runner
	// copier is nil if the configured engine is only a part of a Docker client.
	copier  *copier.Copier
	loads   loads
	started atomic.Bool

	swarm      latest[swarmView]
	containers latest[containerList]
	inventory  latest[*wire.Inventory]
	report     latest[*localReport]
	kills      latest[[]recentKill]
	// layerBytes is keyed by container ID.
	layerBytes latest[map[string]int64]
	// traffic is nil unless it is measured.
	traffic latest[*wire.Traffic]
	// gossip is nil while the node is in no Swarm.
	gossip atomic.Pointer[gossip]

	// managerKeys and reporterKeys hold the keys seen at the other end of streams of reports, by node ID.
	managerKeys, reporterKeys sync.Map

	// remote hands over the connections of remote commands.
	remote chan net.Conn

	askSwarm, askInventory, sampleNow signal
}

// New checks the configuration and reads the keys, making the agent's own on
// first use. It does not need the engine to be up.
func New(config Config) (*Agent, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	if docker, isWhole := config.Engine.(client.APIClient); isWhole {
		config.Engine = engineapi.New(docker, nil)
	}
	shared, err := keys.LoadAgent(config.KeyPath)
	if err != nil {
		return nil, err
	}
	own, err := keys.Node(config.StateDir)
	if err != nil {
		return nil, err
	}
	a := &Agent{config: config, log: config.Logger, remote: make(chan net.Conn), askSwarm: newSignal(), askInventory: newSignal(), sampleNow: newSignal()}
	if docker, isWhole := config.Engine.(client.APIClient); isWhole {
		a.copier = copier.New(docker)
	}
	if a.credentials, err = newCredentials(own, shared); err != nil {
		return nil, err
	}
	if err := a.credentials.loadOperator(config.OperatorKeyPath); err != nil {
		return nil, err
	}
	if a.runner, err = runner.New(config.Engine, shared.Cluster, config.StateDir, a.pull); err != nil {
		return nil, err
	}
	if a.pins, err = loadPins(config.StateDir, a.log); err != nil {
		return nil, err
	}
	return a, nil
}

// Run works until ctx ends, and then returns nil once its goroutines have
// stopped. It waits for an engine that is down or in no Swarm, and fails only
// if it cannot listen, or its configuration does not suit the engine. It may be called once.
func (a *Agent) Run(ctx context.Context) error {
	if a.started.Swap(true) {
		return errors.New("this agent has already run: make a new one")
	}
	ctx, cancel := context.WithCancel(ctx)
	var children sync.WaitGroup
	defer func() {
		cancel()
		children.Wait()
		a.swarm.set(swarmView{})
		if a.copier != nil {
			a.copier.Close()
		}
		if docker, isWrapped := a.config.Engine.(*engineapi.Client); isWrapped {
			docker.Release()
		}
	}()
	children.Go(func() { a.followSwarm(ctx) })
	for ctx.Err() == nil {
		view, changed := a.swarm.watch()
		if view.fault != nil {
			return view.fault
		}
		if view.self.nodeID == "" {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		} else if err := a.serve(ctx, view.self); err != nil {
			return err
		}
	}
	return nil
}

// serve does the agent's work for as long as the node's identity stays the same.
func (a *Agent) serve(ctx context.Context, self identity) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	receiver := a.newReceiver(ctx)
	g, err := a.startGossip(self, receiver.serve)
	if err != nil {
		return err
	}
	a.gossip.Store(g)
	a.log.Info("agent started", "node", self.nodeID, "address", g.list.LocalNode().Address())

	var children sync.WaitGroup
	children.Go(func() { a.followEngine(ctx) })
	children.Go(func() { a.followInventory(ctx) })
	children.Go(func() { a.followLayers(ctx) })
	if a.config.Traffic {
		children.Go(func() { a.followTraffic(ctx) })
	}
	children.Go(func() { a.measure(ctx, self) })
	children.Go(func() { a.reportToManagers(ctx, self, g) })
	children.Go(func() { a.rejoin(ctx, g) })
	children.Go(func() { a.pins.keepSaved(ctx) })
	for ctx.Err() == nil {
		view, changed := a.swarm.watch()
		if view.self != self {
			break
		}
		g.announce(view.manager)
		a.loads.keepOnly(view.nodes)
		a.pins.keepOnly(view.nodes)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	cancel()
	a.gossip.Store(nil)
	g.stop()
	children.Wait()
	a.report.set(nil)
	a.loads.keepOnly(nil)
	return nil
}

// Link is for package coordinator. What it returns may change in any release.
func (a *Agent) Link() agentlink.Link {
	return agentlink.Link{
		Load: a.clusterLoad, Sample: a.sample, Members: a.members, IsManager: a.isManager, IsLeader: a.isLeader,
		Send: a.send, Copy: a.copy, Fleet: a.fleet, Listen: a.listenForRemote,
		ShareHistory: func(export func() []byte) { a.exportHistory.Store(&export) },
	}
}

func (a *Agent) clusterLoad() wire.ClusterLoad {
	load := wire.ClusterLoad{Version: wire.Version, Nodes: a.loads.list(a.swarm.get().nodes)}
	if g := a.gossip.Load(); g != nil {
		load.Members, load.Strangers = g.memberIDs(), g.strangers()
	}
	return load
}

func (a *Agent) isManager() bool { return a.swarm.get().manager }
func (a *Agent) isLeader() bool  { return a.swarm.get().leader }

func (a *Agent) members() []string {
	if g := a.gossip.Load(); g != nil {
		return g.memberIDs()
	}
	return nil
}

func (a *Agent) sample() (load metrics.Host, age time.Duration, exists bool) {
	if report := a.report.get(); report != nil {
		return report.host, time.Since(report.taken), true
	}
	return metrics.Host{}, 0, false
}

// signal wakes one loop. Signals that arrive while it is busy merge into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pause waits for the longest time, or for a signal but then at least for the
// shortest, so that a burst of signals cannot spin a loop. It reports whether
// the loop should go on.
func pause(ctx context.Context, shortest, longest time.Duration, wake signal) bool {
	start := time.Now()
	timer := time.NewTimer(longest)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case <-wake:
			wake = nil
			timer.Reset(min(shortest, longest) - time.Since(start))
		}
	}
}

// latest holds a value that one goroutine replaces and others follow. A value
// is never changed after it is set.
type latest[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// watch returns the value, and a channel that closes when it is replaced.
func (l *latest[T]) watch() (T, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.value, l.changed
}

func (l *latest[T]) get() T {
	value, _ := l.watch()
	return value
}

func (l *latest[T]) set(value T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.value = value
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// reminder is how often a fault that lasts is logged again.
const reminder = time.Minute

// trouble logs a repeating failure sparingly, and its end once.
type trouble struct {
	log             *slog.Logger
	failing, healed string

	mu         sync.Mutex
	logged     time.Time
	suppressed int
	// causes are those that have been logged since the last reminder.
	causes []string
}

// maxCauses bounds the log of a failure whose text is never the same twice.
const maxCauses = 4

// note takes the outcome of an attempt. A failure that shutdown caused is no news.
func (t *trouble) note(ctx context.Context, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err == nil && !t.logged.IsZero():
		t.log.Info(t.healed)
		t.logged, t.suppressed = time.Time{}, 0
	case err == nil:
	case t.logged.IsZero() || time.Since(t.logged) >= reminder:
		t.logged, t.causes = time.Now(), nil
		fallthrough
	case len(t.causes) < maxCauses && !slices.Contains(t.causes, err.Error()):
		t.log.Warn(t.failing, "error", err, "since_last_message", t.suppressed)
		t.suppressed, t.causes = 0, append(t.causes, err.Error())
	default:
		t.suppressed++
	}
}
