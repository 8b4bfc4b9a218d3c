package coordinator

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/daemon"
	"github.com/swarmplace/swarmplace/coordinator/internal/doctor"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/engineapi"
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

func newDaemon(config ServeConfig, link agentlink.Link, reach reachFunc) (*daemon.Daemon, error) {
	notify := func(event Event) {
		if event.Notice != "" { // the other events are a command's progress display
			cmp.Or(config.Logger, slog.Default()).Info(event.Notice)
		}
	}
	return daemon.New(config, link, func(ctx context.Context) (*operate.Executor, error) {
		return connect(ctx, Config{Docker: config.Docker, Notify: notify, isAgent: true}, reach)
	})
}

type (
	// Finding is the result of one check.
	Finding = doctor.Finding
	// Severity says how much a finding matters.
	Severity = doctor.Severity
)

// The severities. Placement works less well with a warning, and is unsafe or impossible with a fault.
const (
	OK      = doctor.OK
	Warning = doctor.Warning
	Fault   = doctor.Fault
)

// DoctorOptions are the choices about [Doctor].
type DoctorOptions struct {
	// Port is the agents'.
	Port int
	// Fix sweeps before the cluster is checked.
	Fix bool
}

// Doctor checks the engine, this host's keys and agent, and the cluster. What it cannot reach is a finding too.
func Doctor(ctx context.Context, config Config, options DoctorOptions) []Finding {
	docker := engineapi.New(config.Docker, config.DockerHeaders)
	defer docker.Release()
	host := doctor.Host{Docker: docker, Agent: config.agent(), Port: options.Port}
	host.Cluster = func(ctx context.Context) ([]Finding, error) {
		c, err := Connect(ctx, config)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		if options.Fix {
			if err := c.Sweep(ctx, ""); err != nil {
				return nil, err
			}
		}
		return c.Examine(ctx, options.Port)
	}
	return host.Examine(ctx)
}

// Examine checks the cluster, whose agents use port. It writes nothing.
func (c *Coordinator) Examine(ctx context.Context, port int) ([]Finding, error) {
	return doctor.ExamineCluster(ctx, c.executor, port, c.operatorKeyPath)
}

// CheckAgent returns why the agent that serves a socket is not measuring, and whether it runs at all.
func CheckAgent(ctx context.Context, socket string) (runs bool, err error) {
	agent := agentapi.OnSocket(socket)
	defer agent.Close()
	return agent.Health(ctx)
}
