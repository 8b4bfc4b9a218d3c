package engineapi

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// Remedy says what to do about an engine that did not answer a ping.
func Remedy(host string, err error) string {
	isLocal := strings.HasPrefix(host, "unix://") || strings.HasPrefix(host, "npipe://")
	switch {
	// The client keeps only the text of this cause.
	case isLocal && strings.Contains(err.Error(), "permission denied"):
		return "join the docker group and log in again, or use sudo"
	case errdefs.IsInvalidArgument(err):
		return "upgrade it to Docker 19.03 or later"
	case isLocal:
		return "start it, or point DOCKER_HOST or --context at a Swarm manager"
	}
	return "check that it runs, and that `docker version` reaches it with the same DOCKER_HOST or --context"
}

// activatedHosts are the names of the socket that docker.socket holds.
var activatedHosts = []string{"unix:///var/run/docker.sock", "unix:///run/docker.sock"}

// Passive returns a client in place of docker that never starts the engine. Under systemd a connection
// to the socket does, even one that is made while the engine is stopping.
func Passive(docker client.APIClient, headers map[string]string) (client.APIClient, error) {
	if _, err := exec.LookPath("systemctl"); err != nil || !slices.Contains(activatedHosts, docker.DaemonHost()) {
		return docker, nil //nolint:nilerr // Without systemd, nothing holds the socket.
	}
	dialer := &passiveDialer{states: unitStates}
	passive, err := client.New(client.WithHost(docker.DaemonHost()), client.WithDialContext(dialer.dial(strings.TrimPrefix(docker.DaemonHost(), "unix://"))),
		client.WithHTTPHeaders(headers), client.WithAPIVersionFromEnv())
	return passive, errors.Join(err, docker.Close())
}

var errStopped = errors.New("docker.service is stopped, and connecting would start it")

// stoppedFor keeps several loops that wait for the engine from asking systemd once each.
const stoppedFor = time.Second

type passiveDialer struct {
	// states returns those of docker.socket and docker.service.
	states func(context.Context) (socket, service string)

	mu        sync.Mutex
	stoppedAt time.Time
}

func (d *passiveDialer) dial(path string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		if d.isStopped(ctx) {
			return nil, errStopped
		}
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
}

func (d *passiveDialer) isStopped(ctx context.Context) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.stoppedAt) < stoppedFor {
		return true
	}
	socket, service := d.states(ctx)
	if socket != "active" || !slices.Contains([]string{"inactive", "deactivating", "failed"}, service) {
		return false
	}
	d.stoppedAt = time.Now()
	return true
}

const systemdTimeout = 10 * time.Second

// unitStates returns nothing where systemd does not run.
func unitStates(ctx context.Context) (socket, service string) {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	printed, _ := exec.CommandContext(ctx, "systemctl", "is-active", "docker.socket", "docker.service").Output() // its status only repeats them
	socket, service, _ = strings.Cut(strings.TrimSpace(string(printed)), "\n")
	return socket, service
}
