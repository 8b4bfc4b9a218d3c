package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// Defaults of a [Config].
const (
	// DefaultPort is next to Swarm's own gossip port, 7946.
	DefaultPort     = 7947
	DefaultStateDir = "/var/lib/swarmplace"
	DefaultInterval = 2 * time.Second
)

const (
	// minInterval is a few ticks of the kernel's CPU counters.
	minInterval = 50 * time.Millisecond
	// maxInterval is already too slow to place by.
	maxInterval = time.Minute
	// engineTimeout turns an engine that hangs into one that fails.
	engineTimeout = 15 * time.Second
)

// Engine is the part of a Docker client that an agent uses. On a Swarm it only reads, and pulls images.
// To copy volumes it must be a whole [client.APIClient].
type Engine interface {
	client.ContainerAPIClient
	client.NetworkAPIClient
	Info(context.Context, client.InfoOptions) (client.SystemInfoResult, error)
	NodeList(context.Context, client.NodeListOptions) (client.NodeListResult, error)
	Events(context.Context, client.EventsListOptions) client.EventsResult
	ImageList(context.Context, client.ImageListOptions) (client.ImageListResult, error)
	ImageInspect(context.Context, string, ...client.ImageInspectOption) (client.ImageInspectResult, error)
	ImagePull(context.Context, string, client.ImagePullOptions) (client.ImagePullResponse, error)
	VolumeList(context.Context, client.VolumeListOptions) (client.VolumeListResult, error)
}

// Config sets up an [Agent]. Only Engine is required.
type Config struct {
	// Engine is the Docker engine of this host.
	Engine Engine
	// KeyPath names agent.key. The default is /etc/swarmplace/agent.key.
	KeyPath string
	// StateDir holds the agent's own key and the keys pinned to other nodes.
	StateDir string
	// BindAddr is the IP address to listen on and report from. The default is
	// every address. It must include the node's Swarm address.
	BindAddr string
	// AdvertiseAddr is the IP address at which other agents gossip with this
	// one. The default is the node's Swarm address.
	AdvertiseAddr string
	// Port is used over TCP and UDP.
	Port int
	// Join lists agents to gossip with besides the managers', as HOST or
	// HOST:PORT. If the engine is in no Swarm, they form a cluster of plain engines.
	Join []string
	// OperatorKeyPath, if set, names operator.key, and makes this the coordinator of plain engines.
	OperatorKeyPath string
	// Labels are a plain engine's node labels, besides the engine's own.
	Labels map[string]string
	// Interval is the time between samples.
	Interval time.Duration
	// Capacity replaces each detected capacity for which it is above zero.
	Capacity metrics.Usage
	// HostRoot is where the host's root is mounted, for an agent in a container.
	HostRoot string
	// Traffic has the traffic between services measured, which takes more privilege.
	Traffic bool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// resolve fills in the defaults and refuses what cannot work.
func (c Config) resolve() (Config, error) {
	c.KeyPath = cmp.Or(c.KeyPath, filepath.Join(keys.DefaultDir, keys.AgentFile))
	c.StateDir = cmp.Or(c.StateDir, DefaultStateDir)
	c.BindAddr = cmp.Or(c.BindAddr, "0.0.0.0")
	c.Port = cmp.Or(c.Port, DefaultPort)
	c.Interval = cmp.Or(c.Interval, DefaultInterval)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch {
	case c.Engine == nil:
		return c, errors.New("the agent needs a Docker client")
	case c.Port < 1 || c.Port > 65535:
		return c, fmt.Errorf("port %d is outside 1 to 65535", c.Port)
	case c.Port == 7946:
		return c, fmt.Errorf("port 7946 is Swarm's own: use another, such as %d", DefaultPort)
	case c.Interval < minInterval || c.Interval > maxInterval:
		return c, fmt.Errorf("the sample interval %s is outside %s to %s", c.Interval, minInterval, maxInterval)
	case net.ParseIP(c.BindAddr) == nil:
		return c, fmt.Errorf("the bind address %q is not an IP address", c.BindAddr)
	}
	if ip := net.ParseIP(c.AdvertiseAddr); c.AdvertiseAddr != "" && (ip == nil || ip.IsUnspecified()) {
		return c, fmt.Errorf("the advertise address %q is not the IP address of a host", c.AdvertiseAddr)
	}
	if err := wire.CheckUsage(c.Capacity); err != nil {
		return c, fmt.Errorf("the capacity override for %w", err)
	}
	join := make([]string, len(c.Join))
	for i, address := range c.Join {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = strings.Trim(address, "[]"), strconv.Itoa(c.Port)
		}
		_, ipErr := netip.ParseAddr(host)
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 || host == "" || ipErr != nil && strings.ContainsAny(host, ":/ ") {
			return c, fmt.Errorf("the join address %q is not HOST or HOST:PORT", address)
		}
		join[i] = net.JoinHostPort(host, port)
	}
	c.Join = join
	return c, nil
}
