package coordinator

import (
	"context"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/doctor"
)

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
	host := doctor.Host{Docker: config.Docker, Agent: config.agent(), Port: options.Port}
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
