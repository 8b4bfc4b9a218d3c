package memswarm

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

const (
	// heartbeatGrace is how long a dispatcher waits for a silent node.
	heartbeatGrace = 15 * time.Second
	touchLabel     = "memswarm.touched"
)

// Node is a Linux host on amd64. Its ID is "id" and its name without dashes.
type Node struct {
	Name        string
	CPUs        float64
	MemoryBytes int64
	Labels      map[string]string
	// Address defaults to one that no real host has.
	Address string
	// EngineVersion changes only what the node says of itself.
	EngineVersion string
	VolumePlugins []string
}

func nodeID(name string) string { return "id" + strings.ReplaceAll(name, "-", "") }

// object returns the node as the store keeps it. Index 0 is the manager.
func (n Node) object(index int) *api.Node {
	node := &api.Node{
		ID: nodeID(n.Name),
		Spec: api.NodeSpec{
			Annotations: api.Annotations{Labels: maps.Clone(n.Labels)},
			Membership:  api.NodeMembershipAccepted,
		},
		Description: &api.NodeDescription{
			Hostname:  n.Name,
			Platform:  &api.Platform{OS: "linux", Architecture: "x86_64"},
			Resources: &api.Resources{NanoCPUs: int64(n.CPUs * 1e9), MemoryBytes: n.MemoryBytes},
			Engine:    &api.EngineDescription{EngineVersion: cmp.Or(n.EngineVersion, engineVersion)},
		},
		// The range is reserved for documentation, so no real host has these addresses.
		Status: api.NodeStatus{State: api.NodeStatus_READY, Addr: cmp.Or(n.Address, fmt.Sprintf("2001:db8::%x", index+1))},
	}
	for _, name := range n.VolumePlugins {
		node.Description.Engine.Plugins = append(node.Description.Engine.Plugins, api.PluginDescription{Type: "Volume", Name: name})
	}
	if len(n.VolumePlugins) > 0 {
		node.Description.Engine.Plugins = append(node.Description.Engine.Plugins, api.PluginDescription{Type: "Network", Name: "overlay"})
	}
	if index == 0 {
		node.Role, node.Spec.DesiredRole = api.NodeRoleManager, api.NodeRoleManager
		node.ManagerStatus = &api.ManagerStatus{
			Addr:         "[" + node.Status.Addr + "]:2377",
			Leader:       true,
			Reachability: api.RaftMemberStatus_REACHABLE,
		}
	}
	return node
}

// Join adds a worker.
func (s *Swarm) Join(node Node) {
	s.check(s.store.Update(func(tx store.Tx) error {
		nodes, err := store.FindNodes(tx, store.All)
		if err != nil {
			return err
		}
		return store.CreateNode(tx, node.object(len(nodes)))
	}))
}

// TouchNode is somebody else's write to a node: it changes the label memswarm.touched.
func (s *Swarm) TouchNode(name string) {
	s.check(s.store.Update(func(tx store.Tx) error {
		node := store.GetNode(tx, nodeID(name))
		if node == nil {
			return notFound("node", name)
		}
		if node.Spec.Annotations.Labels == nil {
			node.Spec.Annotations.Labels = map[string]string{}
		}
		node.Spec.Annotations.Labels[touchLabel] = strconv.FormatUint(node.Meta.Version.Index, 10)
		return store.UpdateNode(tx, node)
	}))
}

// KillNode silences a node's agent. Its tasks keep their last state, and it is marked down 15 s later.
// The API goes on answering even if the node is the manager.
func (s *Swarm) KillNode(name string) {
	id, err := lookUp(s, "node", name, store.FindNodes)
	s.check(err)
	s.agent.kill(id)
}

// ReviveNode makes a node ready again. It shuts down the tasks that Swarm gave up, and the others carry on.
func (s *Swarm) ReviveNode(name string) {
	id, err := lookUp(s, "node", name, store.FindNodes)
	s.check(err)
	s.agent.revive(id)
}

func (a *agent) kill(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, isDead := a.diedAt[id]; !isDead {
		a.diedAt[id] = time.Now()
		a.after(heartbeatGrace, a.reportNode, id)
	}
}

func (a *agent) revive(id string) {
	a.mu.Lock()
	delete(a.diedAt, id)
	a.mu.Unlock()
	a.catchUp()
}

// reportNode makes a node's state agree with how long its agent has been silent.
func (a *agent) reportNode(tx store.Tx, id string) error {
	state, message := api.NodeStatus_READY, ""
	if diedAt, isDead := a.diedAt[id]; isDead && time.Since(diedAt) >= heartbeatGrace {
		state, message = api.NodeStatus_DOWN, "heartbeat failure"
	}
	node := store.GetNode(tx, id)
	if node == nil || node.Status.State == state {
		return nil
	}
	node.Status.State, node.Status.Message = state, message
	return store.UpdateNode(tx, node)
}
