// Package daemon is the coordinator's part of an agent. It serves the API and the dashboard and, while the
// node is a manager, records the cluster's use, clears up after operations that died, and rebalances.
package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/moby/moby/client"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/autopilot"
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
	Web       WebConfig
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
	connect func(context.Context) (*operate.Executor, error)
	history *recorder
	// reconciler is nil unless the agent coordinates plain engines.
	reconciler *reconciler.Reconciler
}

// New returns a daemon for the agent behind link. connect reaches the cluster as a command on this host would.
func New(config ServeConfig, link agentlink.Link, connect func(context.Context) (*operate.Executor, error)) (*Daemon, error) {
	config.Logger, config.Rebalance = cmp.Or(config.Logger, slog.Default()), cmp.Or(config.Rebalance, RebalanceOff)
	if policy, defaults := &config.Policy, autopilot.DefaultPolicy(); policy.MovesPerHour == 0 {
		policy.MovesPerHour, policy.MinGainPercent = defaults.MovesPerHour, cmp.Or(policy.MinGainPercent, defaults.MinGainPercent)
		policy.Sustain, policy.CoolDown = cmp.Or(policy.Sustain, defaults.Sustain), cmp.Or(policy.CoolDown, defaults.CoolDown)
	}
	d := &Daemon{Routes: http.NewServeMux(), config: config, agent: link, connect: connect, history: newRecorder(config, link)}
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
