package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"

	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

var errCoordinatorInSwarm = errors.New("--coordinator is for plain engines, and this one is in a Swarm; drop the flag, or run `docker swarm leave`")

// readPlain is the view from an engine that is in no Swarm. The coordinator takes a manager's part.
func (a *Agent) readPlain(info *system.Info) (swarmView, error) {
	coordinates := a.credentials.authority != nil
	if len(a.config.Join) == 0 && !coordinates {
		return swarmView{}, errNoSwarm
	}
	// There is no Swarm whose record the coordinator could check the claim against.
	if err := errors.Join(checkClaim(metrics.CPU, a.config.Capacity.NanoCPUs, int64(info.NCPU)*1e9), checkClaim(metrics.Memory, a.config.Capacity.MemoryBytes, info.MemTotal)); err != nil {
		return swarmView{fault: err}, nil //nolint:nilerr // An error would be tried again, and a fault ends the agent.
	}
	view := swarmView{
		self:    identity{a.credentials.plainID, a.swarm.get().self.address, a.imageRoot(info), info.CgroupDriver, true},
		manager: coordinates, leader: coordinates, description: describeEngine(info), pools: info.DefaultAddressPools,
	}
	if view.self.address == "" {
		view.self.address = a.ownAddress()
	}
	if coordinates {
		view.nodes = map[string]swarmNode{view.self.nodeID: {id: view.self.nodeID}}
	}
	if g := a.gossip.Load(); g != nil {
		for id, m := range g.plainMembers() {
			address, err := netip.ParseAddrPort(m.address)
			if err != nil || id == view.self.nodeID {
				continue
			}
			if a.credentials.isWarranted(id, m.meta.Warrant) {
				view.managers = append(view.managers, peer{id, address.Addr().String()})
			}
			if coordinates {
				view.nodes[id] = swarmNode{id: id, addresses: []netip.Addr{address.Addr()}}
			}
		}
	}
	return view, nil
}

// ownAddress is the one that leads to the other hosts, or else the first that is not on one of Docker's bridges.
func (a *Agent) ownAddress() string {
	if ip := net.ParseIP(a.config.BindAddr); !ip.IsUnspecified() {
		return a.config.BindAddr
	}
	for _, other := range a.config.Join {
		// Connecting a UDP socket only looks the route up.
		if conn, err := (&net.Dialer{Timeout: exchangeTimeout}).Dial("udp", other); err == nil {
			local, isUDP := conn.LocalAddr().(*net.UDPAddr)
			if conn.Close() == nil && isUDP && !local.IP.IsLoopback() {
				return local.IP.String()
			}
		}
	}
	links, _ := net.Interfaces() // without an address from here, memberlist looks for one
	for _, link := range links {
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			isDockers := strings.HasPrefix(link.Name, "docker") || strings.HasPrefix(link.Name, "br-")
			if subnet, ok := address.(*net.IPNet); ok && subnet.IP.IsGlobalUnicast() && link.Flags&net.FlagUp != 0 && !isDockers {
				return subnet.IP.String()
			}
		}
	}
	return ""
}

// describeEngine gives what a Swarm would record of the engine.
func describeEngine(info *system.Info) swarm.NodeDescription {
	description := swarm.NodeDescription{
		Hostname: wire.Text(info.Name), Platform: swarm.Platform{OS: info.OSType, Architecture: info.Architecture},
		Resources: swarm.Resources{NanoCPUs: int64(info.NCPU) * 1e9, MemoryBytes: info.MemTotal, GenericResources: info.GenericResources},
		Engine:    swarm.EngineDescription{EngineVersion: info.ServerVersion, Labels: map[string]string{}},
	}
	for _, label := range info.Labels {
		key, value, _ := strings.Cut(label, "=")
		description.Engine.Labels[key] = value
	}
	return description
}

// command carries out what the operator key has authorised.
func (a *Agent) command(ctx context.Context, command *wire.Command) (answer wire.Answer) {
	view := a.swarm.get()
	if !view.self.plain {
		return wire.Answer{Error: "this host is in a Swarm, which starts its containers"}
	}
	result, err := a.runner.Do(ctx, command, view.pools)
	if answer.Result = result; err != nil {
		answer.Error = wire.Text(err.Error())
	}
	if survey := result.Survey; survey != nil {
		survey.Description, survey.Labels = view.description, maps.Clone(view.description.Engine.Labels)
		maps.Copy(survey.Labels, a.config.Labels)
		// Reservations are checked against the host's real size, which a cgroup or an override may make smaller.
		if report, size := a.report.get(), &survey.Description.Resources; report != nil {
			size.NanoCPUs, size.MemoryBytes = cmp.Or(report.host.Capacity.NanoCPUs, size.NanoCPUs), cmp.Or(report.host.Capacity.MemoryBytes, size.MemoryBytes)
		}
	}
	return answer
}

func (a *Agent) fleet() agentlink.Fleet {
	view := a.swarm.get()
	if !view.self.plain || !view.manager {
		return agentlink.Fleet{}
	}
	fleet := agentlink.Fleet{Self: view.self.nodeID, Addresses: map[string]string{view.self.nodeID: view.self.address}}
	for id, node := range view.nodes {
		if len(node.addresses) > 0 {
			fleet.Addresses[id] = node.addresses[0].String()
		}
	}
	for _, rival := range view.managers {
		fleet.Rivals = append(fleet.Rivals, rival.host)
	}
	slices.Sort(fleet.Rivals)
	if g := a.gossip.Load(); g != nil {
		fleet.Strangers = g.strangers()
	}
	return fleet
}
