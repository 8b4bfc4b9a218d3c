package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/moby/moby/client"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/placement"
)

// ServeConfig sets up [Serve].
type ServeConfig struct {
	// Agent must be run by the caller.
	Agent  *agent.Agent
	Docker client.APIClient
	// Socket defaults to [DefaultAgentSocket].
	Socket string
	// StateDir holds the usage history. The default is [agent.DefaultStateDir].
	StateDir string
	// OperatorKeyPath is the agent's, and is set only where that coordinates plain engines.
	// Grace is how long such a host may be silent before its replicas start elsewhere. The default is [DefaultGrace].
	OperatorKeyPath string
	Grace           time.Duration
	// Rebalance defaults to [RebalanceOff], and Policy applies to the other modes.
	Rebalance RebalanceMode
	Policy    RebalancePolicy
	Web       WebConfig
	// Ready, if set, is called once requests are taken.
	Ready  func()
	Logger *slog.Logger
}

// DefaultGrace outlasts an ordinary reboot.
const DefaultGrace = time.Minute

// Serve is the coordinator's part of an agent. It serves the API and the dashboard and,
// while the node is a manager, learns the cluster's use, clears up after operations
// that died, and rebalances. It returns nil when ctx ends.
func Serve(ctx context.Context, config ServeConfig) error {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	learner, registry := newLearner(config), prometheus.NewRegistry()
	daemon, err := newDaemon(config, learner)
	if err != nil {
		return err
	}
	routes, readOnly := apiHandler(config.Agent.Link(), learner), webRoutes(&lookout{config: config, learner: learner}, registry)
	handleTally(routes, registry)
	routes.Handle("/", readOnly)
	jobs := []func(context.Context){learner.run, func(ctx context.Context) { sweepForever(ctx, config) }}
	if cmp.Or(config.Rebalance, RebalanceOff) != RebalanceOff {
		jobs = append(jobs, func(ctx context.Context) { rebalanceForever(ctx, config) })
	}
	if daemon != nil {
		daemon.Handle(routes)
		jobs = append(jobs, daemon.Run)
	}

	socket, err := listen(ctx, cmp.Or(config.Socket, DefaultAgentSocket), config.Docker.DaemonHost())
	if err != nil {
		return err
	}
	servers := map[net.Listener]http.Handler{socket: routes, config.Agent.Link().Listen(): routes}
	if web, handler, err := config.Web.listen(ctx, readOnly); err != nil {
		return errors.Join(err, socket.Close())
	} else if web != nil {
		servers[web] = handler
	}
	group, ctx := errgroup.WithContext(ctx)
	var working sync.WaitGroup
	for _, job := range jobs {
		working.Go(func() { job(ctx) })
	}
	for listener, handler := range servers {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: loadTimeout, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelDebug)}
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
			}
			return nil
		})
		group.Go(func() error {
			// The jobs use the socket to the last, as they clear up.
			working.Wait()
			return server.Close()
		})
	}
	if config.Ready != nil {
		config.Ready()
	}
	return group.Wait()
}

// newDaemon returns nil unless the agent coordinates plain engines.
func newDaemon(config ServeConfig, learner *learner) (*engines.Daemon, error) {
	if config.OperatorKeyPath == "" {
		return nil, nil
	}
	operator, err := keys.LoadOperator(config.OperatorKeyPath)
	if err != nil {
		return nil, err
	}
	return engines.NewDaemon(engines.Config{
		Fleet: config.Agent.Link().Fleet, Send: config.Agent.Link().Send, Operator: operator, Grace: cmp.Or(config.Grace, DefaultGrace), Logger: config.Logger,
		Snapshot: func(inventory backend.Inventory) placement.Snapshot { return join(inventory, learner.load()).Snapshot },
	})
}

// repeat does a job at intervals while the node is a manager, until ctx ends. It logs when failures start and stop.
func repeat(ctx context.Context, config ServeConfig, interval time.Duration, job string, do func(*Coordinator) error) {
	var c *Coordinator
	attempt := func() (err error) {
		if c == nil {
			notify := func(event Event) { config.Logger.Info(event.Notice) }
			if c, err = Connect(ctx, Config{Docker: config.Docker, AgentSocket: config.Socket, Notify: notify}); err != nil {
				return err
			}
		}
		return do(c)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		if config.Agent.Link().IsManager() {
			err := attempt()
			if err != nil && !failing && ctx.Err() == nil {
				config.Logger.Warn("cannot "+job+"; will keep trying", "error", err)
			} else if err == nil && failing {
				config.Logger.Info("can " + job + " again")
			}
			failing = err != nil
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	if c != nil {
		c.Close()
	}
}
