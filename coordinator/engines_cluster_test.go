package coordinator_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/testkit/pipe"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	plainGrace = 8 * time.Second
	// plainLatency is how long a change to a container takes.
	plainLatency = 50 * time.Millisecond
)

// plainCluster is scripted hosts under the real daemon. The first host coordinates, and commands are run there.
type plainCluster struct {
	t      *testing.T
	docker *client.Client
	keyDir string

	mu    sync.Mutex
	hosts []*plainHost
	// daemons is keyed by the name of each host that coordinates.
	daemons map[string]*plainDaemon
	// most and fewest are, by service, how many containers have run at once since resetCounts.
	most, fewest map[string]int
	// changes counts the orders that pull an image or change a container.
	changes int
	// said has the commands' notices, and the details of their progress.
	said []string
}

type plainDaemon struct {
	listener *pipe.Listener
	stop     func()
}

// plainTest runs test on virtual time, with hosts of these names.
func plainTest(t *testing.T, hosts string, test func(*plainCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &plainCluster{t: t, keyDir: t.TempDir(), daemons: map[string]*plainDaemon{}}
		c.resetCounts()
		c.must(keys.Init(c.keyDir))
		c.docker = c.startDocker()
		for name := range strings.FieldsSeq(hosts) {
			c.addHost(name)
		}
		c.startCoordinator(c.hosts[0].name)
		test(c)
	})
}

func (c *plainCluster) addHost(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts = append(c.hosts, &plainHost{
		name: name, containers: map[string]*plainContainer{},
		networks: map[string]bool{}, volumes: map[string]bool{}, images: map[string]bool{},
	})
}

// on reads or changes a host behind the coordinator's back.
func (c *plainCluster) on(name string, do func(*plainHost)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do(c.hosts[slices.IndexFunc(c.hosts, func(h *plainHost) bool { return h.name == name })])
}

func (c *plainCluster) cutOff(name string)   { c.on(name, func(h *plainHost) { h.isCutOff = true }) }
func (c *plainCluster) powerOff(name string) { c.on(name, func(h *plainHost) { h.isOff = true }) }
func (c *plainCluster) restore(name string) {
	c.on(name, func(h *plainHost) { h.isCutOff, h.isOff = false, false })
}

func (c *plainCluster) resetCounts() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.most, c.fewest = map[string]int{}, map[string]int{}
}

func (c *plainCluster) serve(handler http.Handler, listener *pipe.Listener) (stop func()) {
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // it fails only once it is stopped
	return func() { _, _ = listener.Close(), server.Close() }
}

// startDocker serves what a command asks of an engine that is in no Swarm.
func (c *plainCluster) startDocker() *client.Client {
	listener := pipe.Listen()
	c.t.Cleanup(c.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch _, image, isLookUp := strings.Cut(r.URL.Path, "/distribution/"); {
		case strings.HasSuffix(r.URL.Path, "/_ping"):
		case strings.HasSuffix(r.URL.Path, "/info"):
			fmt.Fprint(w, `{"Swarm": {"LocalNodeState": "inactive"}}`)
		case isLookUp && !strings.HasPrefix(image, "absent"):
			fmt.Fprintf(w, `{"Descriptor": {"digest": "sha256:%x"}}`, sha256.Sum256([]byte(image)))
		default:
			http.NotFound(w, r)
		}
	}), listener))
	docker, err := client.New(
		client.WithHost("unix:///plain"), // only a name: every dial makes a pipe
		client.WithDialContext(func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.Dial(ctx) }),
	)
	c.must(err)
	return docker
}

func (c *plainCluster) startCoordinator(name string) {
	c.t.Helper()
	config := coordinator.ServeConfig{
		Docker: c.docker, StateDir: c.t.TempDir(), OperatorKeyPath: filepath.Join(c.keyDir, keys.OperatorFile),
		Grace: plainGrace, Logger: slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	var link agentlink.Link
	c.on(name, func(self *plainHost) { link = c.link(self) })
	daemon, err := coordinator.NewDaemon(config, link, c.dial(name))
	c.must(err)
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	d := &plainDaemon{listener: pipe.Listen()}
	stopServing := c.serve(daemon.Routes, d.listener)
	d.stop = func() {
		cancel()
		stopServing()
		running.Wait()
	}
	c.t.Cleanup(d.stop)
	c.on(name, func(*plainHost) { c.daemons[name] = d })
	running.Go(func() { daemon.Run(ctx) })
}

func (c *plainCluster) stopCoordinator(name string) {
	c.mu.Lock()
	d := c.daemons[name]
	delete(c.daemons, name)
	c.mu.Unlock()
	d.stop()
}

// dial reaches whichever daemon runs on a host at the time, as its socket would.
func (c *plainCluster) dial(name string) coordinator.Dial {
	return func(ctx context.Context) (net.Conn, error) {
		c.mu.Lock()
		d := c.daemons[name]
		c.mu.Unlock()
		if d == nil {
			return nil, net.ErrClosed
		}
		return d.listener.Dial(ctx)
	}
}

// reachedFrom needs c.mu.
func (c *plainCluster) reachedFrom(self *plainHost) []*plainHost {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(h *plainHost) bool {
		return h != self && (h.isOff || h.isCutOff || self.isCutOff)
	})
}

func (c *plainCluster) link(self *plainHost) agentlink.Link {
	return agentlink.Link{
		ShareHistory: func(func() []byte) {},
		IsManager:    func() bool { return true },
		IsLeader:     func() bool { return true },
		Send: func(ctx context.Context, id string, order wire.Order) wire.Answer {
			return c.send(ctx, self, id, order)
		},
		Load: func() wire.ClusterLoad {
			c.mu.Lock()
			defer c.mu.Unlock()
			load := wire.ClusterLoad{Version: wire.Version}
			for _, h := range c.reachedFrom(self) {
				load.Nodes = append(load.Nodes, h.load())
			}
			return load
		},
		Fleet: func() agentlink.Fleet {
			c.mu.Lock()
			defer c.mu.Unlock()
			fleet := agentlink.Fleet{Self: self.id(), Addresses: map[string]string{}}
			for _, h := range c.reachedFrom(self) {
				address := fmt.Sprint("192.0.2.", slices.Index(c.hosts, h)+1) // reserved for documentation, and never dialled
				if h.isInSwarm {
					fleet.Strangers = append(fleet.Strangers, address)
					continue
				}
				if fleet.Addresses[h.id()] = address; h != self && c.daemons[h.name] != nil {
					fleet.Rivals = append(fleet.Rivals, address)
				}
			}
			return fleet
		},
	}
}

func (c *plainCluster) send(ctx context.Context, self *plainHost, id string, order wire.Order) (answer wire.Answer) {
	command := order.Command
	// Only a change may take time. The reconciler stores its state under a mutex, and waiting for that stops the clock.
	isChange := order.Image != "" || command != nil && command.Keep == nil && command.Logs == nil && !command.Survey && !command.Fetch
	if isChange {
		select {
		case <-time.After(plainLatency):
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	reached := c.reachedFrom(self)
	i := slices.IndexFunc(reached, func(h *plainHost) bool { return h.id() == id })
	if i < 0 || ctx.Err() != nil {
		return wire.Answer{Unreachable: "no route to host"}
	}
	var err error
	switch h := reached[i]; {
	case command != nil:
		answer.Result, err = h.do(command)
	case order.Image != "":
		err = h.pull(order.Image, order.Login)
	default:
		answer.Missing = slices.DeleteFunc(slices.Clone(order.Paths), func(path string) bool { return !slices.Contains(h.missingPaths, path) })
	}
	if err != nil {
		answer.Error = err.Error()
	}
	if isChange {
		c.countChange()
	}
	return answer
}

// countChange needs c.mu.
func (c *plainCluster) countChange() {
	c.changes++
	now := map[string]int{}
	for service := range c.most {
		now[service] = 0
	}
	for _, h := range c.hosts {
		for _, container := range h.containers {
			if !h.isOff && container.runs() {
				now[container.service()]++
			}
		}
	}
	for service, count := range now {
		if fewest, isKnown := c.fewest[service]; !isKnown || count < fewest {
			c.fewest[service] = count
		}
		c.most[service] = max(c.most[service], count)
	}
}

// connect is the start of a command on the first host.
func (c *plainCluster) connect() *coordinator.Coordinator {
	c.t.Helper()
	co, err := coordinator.ConnectThrough(c.t.Context(), coordinator.Config{Docker: c.docker, Notify: func(event coordinator.Event) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if text := event.Notice + event.Detail; !slices.Contains(c.said, text) {
			c.said = append(c.said, text)
		}
	}}, c.dial(c.hosts[0].name))
	c.must(err)
	c.t.Cleanup(co.Close)
	return co
}

// ctx ends a command that would otherwise wait for ever.
func (c *plainCluster) ctx() context.Context {
	ctx, cancel := context.WithTimeoutCause(c.t.Context(), 90*time.Second, errors.New("the command hangs"))
	c.t.Cleanup(cancel)
	return ctx
}
