package coordinator

import (
	"context"
	"net"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/daemon"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/placement"
)

// Dial reaches an agent in process, in place of its socket.
type Dial func(context.Context) (net.Conn, error)

func (d Dial) reach(bool) (agentapi.Client, error) { return agentapi.New("a pipe", d), nil }

// ConnectThrough is [Connect], with the agent behind dial.
func ConnectThrough(ctx context.Context, config Config, dial Dial) (*Coordinator, error) {
	executor, err := connect(ctx, config, dial.reach)
	return &Coordinator{executor, config.OperatorKeyPath}, err
}

// NewDaemon is what [Serve] runs, for the agent behind link. dial must reach the daemon's own routes.
func NewDaemon(config ServeConfig, link agentlink.Link, dial Dial) (*daemon.Daemon, error) {
	return newDaemon(config, link, dial.reach)
}

// GiveBack is what a manager's agent does, for a test that kills it midway.
func GiveBack(ctx context.Context, c *Coordinator, service string) error {
	return c.executor.GiveBack(ctx, service, placement.Options{})
}
