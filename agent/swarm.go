package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
)

// Workers get no events about the Swarm, and nobody gets one for every change
// of leader, so the engine is polled. Gossip and events bring a poll forward.
const (
	swarmRetry  = time.Second
	managerPoll = 5 * time.Second
	// workerPoll is slower because an engine may start processes to answer.
	workerPoll = 15 * time.Second
)

// identity is what the agent's listeners and sampler are built from.
type identity struct {
	nodeID, address        string
	dataRoot, cgroupDriver string
	// plain says that the engine is in no Swarm.
	plain bool
}

// swarmView is what the local engine knows of the Swarm. Trust rests on this
// alone, never on gossip, where any holder of agent.key can say anything.
type swarmView struct {
	// self is zero while the node is in no Swarm.
	self            identity
	manager, leader bool
	// managers lists the other managers.
	managers []peer
	// nodes is nil on a worker, and on a manager that could not list them yet.
	nodes map[string]swarmNode
	// description and pools are a plain engine's.
	description swarm.NodeDescription
	pools       []system.NetworkAddressPool
	// fault ends the agent.
	fault error
}

// peer is another node. Its host is an IP address or a name.
type peer struct{ nodeID, host string }

// swarmNode is what Swarm records about a node.
type swarmNode struct {
	id, name              string
	addresses             []netip.Addr
	ready                 bool
	nanoCPUs, memoryBytes int64
}

var errNoSwarm = errors.New("the engine is in no Swarm: run `docker swarm init` or `docker swarm join`, or pass --join or --coordinator for a cluster of plain engines")

// followSwarm keeps a.swarm current.
func (a *Agent) followSwarm(ctx context.Context) {
	health := trouble{log: a.log, failing: "waiting for the engine", healed: "the engine is up"}
	for {
		previous := a.swarm.get()
		view, err := a.readSwarm(ctx, previous)
		health.note(ctx, err)
		if view.manager != previous.manager || view.leader != previous.leader {
			a.log.Info("role changed", "manager", view.manager, "leader", view.leader)
		}
		a.swarm.set(view)
		wait := workerPoll
		switch {
		case err != nil, !view.self.plain && !view.manager && len(view.managers) == 0:
			wait = swarmRetry
		case view.manager:
			wait = managerPoll
		}
		if !pause(ctx, swarmRetry/2, wait, a.askSwarm) {
			return
		}
	}
}

// readSwarm always returns a view to use. What cannot be read stays as it was,
// so that load keeps flowing while an engine restarts or Raft has no quorum.
func (a *Agent) readSwarm(ctx context.Context, view swarmView) (swarmView, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	view.leader = false
	result, err := a.config.Engine.Info(ctx, client.InfoOptions{})
	if err != nil {
		return view, err
	}
	info := result.Info.Swarm
	if info.LocalNodeState == swarm.LocalNodeStateInactive {
		return a.readPlain(&result.Info)
	}
	if a.credentials.authority != nil {
		return swarmView{fault: errCoordinatorInSwarm}, nil
	}
	if info.NodeID == "" || info.NodeAddr == "" && a.config.AdvertiseAddr == "" {
		return view, fmt.Errorf("the engine's Swarm state is %q, and it gives no node ID or address %s", info.LocalNodeState, info.Error)
	}
	if info.NodeID != view.self.nodeID || !info.ControlAvailable {
		view.nodes = nil
	}
	view.self = identity{info.NodeID, info.NodeAddr, a.imageRoot(&result.Info), result.Info.CgroupDriver, false}
	view.manager = info.ControlAvailable
	view.managers = nil
	for _, m := range info.RemoteManagers {
		if host, _, err := net.SplitHostPort(m.Addr); err == nil && m.NodeID != info.NodeID {
			view.managers = append(view.managers, peer{m.NodeID, host})
		}
	}
	if !view.manager {
		return view, nil
	}
	nodes, err := a.config.Engine.NodeList(ctx, client.NodeListOptions{})
	if err != nil {
		return view, fmt.Errorf("list the Swarm's nodes: %w", err)
	}
	view.nodes = make(map[string]swarmNode, len(nodes.Items))
	for _, n := range nodes.Items {
		view.nodes[n.ID] = newSwarmNode(n)
		if n.ID == info.NodeID && n.ManagerStatus != nil {
			view.leader = n.ManagerStatus.Leader
		}
	}
	return view, nil
}

func newSwarmNode(n swarm.Node) swarmNode {
	node := swarmNode{
		id:          n.ID,
		name:        n.Description.Hostname,
		ready:       n.Status.State == swarm.NodeStateReady,
		nanoCPUs:    n.Description.Resources.NanoCPUs,
		memoryBytes: n.Description.Resources.MemoryBytes,
	}
	// A manager's status can show a placeholder, from its session with itself.
	// Its Raft address is the real one.
	status, _ := netip.ParseAddr(n.Status.Addr)
	if n.ManagerStatus != nil {
		if raft, err := netip.ParseAddrPort(n.ManagerStatus.Addr); err == nil && !raft.Addr().IsUnspecified() {
			node.addresses = append(node.addresses, raft.Addr().Unmap())
			if status.IsLoopback() || status == raft.Addr() {
				return node
			}
		}
	}
	if status.IsValid() && !status.IsUnspecified() {
		node.addresses = append(node.addresses, status.Unmap())
	}
	return node
}
