package coordinator

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/daemon"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/autopilot"
)

type (
	// ServeConfig sets up [Serve].
	ServeConfig = daemon.ServeConfig
	// WebConfig says where the dashboard, /metrics and /healthz are served. They only read.
	WebConfig = daemon.WebConfig
	// RebalanceMode says what the leader's agent does about a cluster that is out of balance.
	RebalanceMode = daemon.RebalanceMode
	// RebalancePolicy is the operator's limits on automatic moves.
	RebalancePolicy = autopilot.Policy
)

// The modes. RebalanceReport logs the moves that RebalanceOn would make.
const (
	RebalanceOff    = daemon.RebalanceOff
	RebalanceReport = daemon.RebalanceReport
	RebalanceOn     = daemon.RebalanceOn
)

const (
	// DefaultAgentSocket is where a manager's agent serves the commands on its host.
	DefaultAgentSocket = agentapi.DefaultSocket
	// DefaultGrace outlasts an ordinary reboot.
	DefaultGrace = daemon.DefaultGrace
)

// Serve is the coordinator's part of an agent. It serves the API and the dashboard and,
// while the node is a manager, learns the cluster's use, clears up after operations
// that died, and rebalances. It returns nil when ctx ends.
func Serve(ctx context.Context, config ServeConfig) error {
	d, err := newDaemon(config, config.Agent.Link(), agentapi.Location{Socket: config.Socket}.Reach)
	if err != nil {
		return err
	}
	return d.Serve(ctx)
}

func newDaemon(config ServeConfig, link agentlink.Link, reach func(bool) (agentapi.Client, error)) (*daemon.Daemon, error) {
	notify := func(event Event) { cmp.Or(config.Logger, slog.Default()).Info(event.Notice) }
	return daemon.New(config, link, func(ctx context.Context) (*operate.Executor, error) {
		return connect(ctx, Config{Docker: config.Docker, Notify: notify}, reach)
	})
}
