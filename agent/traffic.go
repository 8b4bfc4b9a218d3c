package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/agent/internal/sockets"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// samplesPerTraffic is how many samples are taken for each reading of the sockets, which costs more.
const samplesPerTraffic = 30

// endpoint is an address on one network. Local networks reuse each other's addresses.
type endpoint struct {
	networkID string
	address   netip.Addr
}

// run is one start of a container.
type run struct {
	id  string
	pid int
}

type meter struct {
	*sockets.Meter
	container runningContainer
}

type reading struct {
	sockets.Reading
	container runningContainer
	err       error
}

func (m meter) take() reading {
	taken, err := m.Read()
	return reading{taken, m.container, err}
}

// trafficMeter holds a meter for each service's container that has a network of its own.
type trafficMeter struct {
	*Agent
	meters map[run]meter
	// readings are those that have not been reported yet.
	readings []reading
	// failure is why some container has no meter.
	failure error
}

// followTraffic keeps a.traffic current.
func (a *Agent) followTraffic(ctx context.Context) {
	t := trafficMeter{Agent: a, meters: map[run]meter{}}
	defer t.watch(nil)
	health := trouble{log: a.log, failing: "cannot measure all the traffic between services", healed: "measuring the traffic between services again"}
	ticker := time.NewTicker(samplesPerTraffic * a.config.Interval)
	defer ticker.Stop()
	a.traffic.set(&wire.Traffic{})
	for last := time.Now(); ; {
		list, changed := a.containers.watch()
		if t.watch(list.running); t.failure != nil && a.traffic.get().Error == "" {
			a.traffic.set(&wire.Traffic{Pairs: a.traffic.get().Pairs, Error: wire.Text(t.failure.Error())})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case now := <-ticker.C:
			bytes, err := t.read(ctx, list.running)
			err = cmp.Or(t.failure, err)
			health.note(ctx, err)
			a.traffic.set(describeTraffic(bytes, now.Sub(last), err))
			last = now
		}
	}
}

// watch has a meter in each of the running containers, and in no other.
func (t *trafficMeter) watch(running map[string]runningContainer) {
	for r, m := range t.meters {
		if running[r.id].PID != r.pid {
			t.readings = append(t.readings, m.take())
			m.Close()
			delete(t.meters, r)
		}
	}
	t.failure = nil
	for id, c := range running {
		if c.service == "" || c.SharedNetwork || c.PID == 0 || t.meters[run{id, c.PID}].Meter != nil {
			continue
		}
		switch opened, err := sockets.Open(filepath.Join("/", t.config.HostRoot, "proc", strconv.Itoa(c.PID), "ns/net")); {
		case err == nil:
			t.meters[run{id, c.PID}] = meter{opened, c}
		case errors.Is(err, fs.ErrPermission):
			t.failure = errors.New("the agent may not look at the containers' sockets; give it CAP_SYS_ADMIN, CAP_NET_ADMIN and CAP_SYS_PTRACE, as /usr/share/swarmplace/traffic.conf does for its unit")
		case errors.As(err, new(*fs.PathError)): // the container has just ended
		default:
			t.failure = fmt.Errorf("read the sockets of %s: %w", c.service, err)
		}
	}
}

// read returns the bytes of each pair of services since the last call.
func (t *trafficMeter) read(ctx context.Context, running map[string]runningContainer) (bytes map[[2]string]uint64, failure error) {
	bytes = map[[2]string]uint64{}
	serviceAt, isListed := map[endpoint]string{}, map[string]bool{}
	for _, c := range running {
		for address, networkID := range c.networkOf {
			serviceAt[endpoint{networkID, address}] = c.service
		}
	}
	readings := t.readings
	t.readings = nil
	for _, m := range t.meters {
		readings = append(readings, m.take())
	}
	for _, reading := range readings {
		c := reading.container
		if failure = cmp.Or(failure, reading.err); reading.IsShort {
			failure = fmt.Errorf("connections of %s end faster than they can be counted, so its traffic is understated", c.service)
		}
		for route, count := range reading.Bytes {
			to := endpoint{c.networkOf[route.From], route.To}
			if _, isKnown := serviceAt[to]; !isKnown && to.networkID != "" && !isListed[to.networkID] {
				isListed[to.networkID], failure = true, cmp.Or(t.listServices(ctx, to.networkID, serviceAt), failure)
			}
			if peer := serviceAt[to]; peer != "" && peer != c.service {
				bytes[[2]string{min(c.service, peer), max(c.service, peer)}] += count
			}
		}
	}
	return bytes, failure
}

// listServices adds the virtual IPs and the tasks of an overlay network, which every engine on it knows.
func (t *trafficMeter) listServices(ctx context.Context, networkID string, serviceAt map[endpoint]string) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	found, err := t.config.Engine.NetworkInspect(ctx, networkID, client.NetworkInspectOptions{Verbose: true})
	if err != nil {
		return fmt.Errorf("inspect network %.12s: %w", networkID, err)
	}
	for name, service := range found.Network.Services {
		serviceAt[endpoint{networkID, service.VIP}] = wire.Text(name)
		for _, task := range service.Tasks {
			serviceAt[endpoint{networkID, task.EndpointIP}] = wire.Text(name)
		}
	}
	return nil
}

func describeTraffic(bytes map[[2]string]uint64, span time.Duration, failure error) *wire.Traffic {
	traffic := &wire.Traffic{}
	loudest := slices.SortedFunc(maps.Keys(bytes), func(a, b [2]string) int { return cmp.Compare(bytes[b], bytes[a]) })
	for _, pair := range loudest[:min(len(loudest), wire.MaxPairs)] {
		traffic.Pairs = append(traffic.Pairs, wire.Pair{A: pair[0], B: pair[1], BitsPerSec: int64(min(wire.MaxBitsPerSec, 8*float64(bytes[pair])/span.Seconds()))})
	}
	if len(loudest) > wire.MaxPairs {
		failure = cmp.Or(failure, fmt.Errorf("only the loudest %d of %d pairs fit in a report", wire.MaxPairs, len(loudest)))
	}
	if failure != nil {
		traffic.Error = wire.Text(failure.Error())
	}
	return traffic
}

// networksByAddress gives the ID of the network of each of a container's addresses.
func networksByAddress(networks map[string]*network.EndpointSettings) map[netip.Addr]string {
	networkOf := map[netip.Addr]string{}
	for _, settings := range networks {
		if settings != nil {
			networkOf[settings.IPAddress], networkOf[settings.GlobalIPv6Address] = settings.NetworkID, settings.NetworkID
		}
	}
	return networkOf
}
