package agentapi

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/connhelper"

	"github.com/swarmplace/swarmplace/agent"
)

// DefaultSocket is where a manager's agent serves the commands on its host.
const DefaultSocket = "/run/swarmplace/agent.sock"

// Location says where an agent is: at Address over TLS, or else at Socket on DockerHost.
type Location struct {
	Address, OperatorKeyPath string
	Socket, DockerHost       string
}

// Reach returns a client for the agent. With coordinatorOnly, one that is
// reached over TLS must hold the operator key, since it will be sent secrets.
func (l Location) Reach(coordinatorOnly bool) (Client, error) {
	socket := cmp.Or(l.Socket, DefaultSocket)
	if address := l.Address; address != "" {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(agent.DefaultPort))
		}
		return New(address, func(ctx context.Context) (net.Conn, error) {
			conn, isCoordinator, err := agent.Dial(ctx, address, l.OperatorKeyPath)
			if err == nil && coordinatorOnly && !isCoordinator {
				err = errors.Join(errors.New("it does not coordinate plain engines; on a Swarm, point DOCKER_HOST at a manager too"), conn.Close())
			}
			if err != nil {
				return nil, Refusal{Cause: err}
			}
			return conn, nil
		}), nil
	}
	host, err := url.Parse(l.DockerHost)
	if err != nil || host.Scheme != "ssh" {
		return OnSocket(socket), nil //nolint:nilerr // Such a host is no ssh address.
	}
	// The docker command on that host relays to any socket, so nothing need be installed for this.
	host.Path = socket
	helper, err := connhelper.GetConnectionHelper(host.String())
	if err != nil {
		return Client{}, err
	}
	return New(host.Host+":"+socket, func(ctx context.Context) (net.Conn, error) { return helper.Dialer(context.WithoutCancel(ctx), "", "") }), nil
}
