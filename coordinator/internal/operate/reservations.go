package operate

import (
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// reservations is a cluster as Swarm's scheduler sees it, with no regard to load. All its maps are keyed by name.
type reservations struct {
	nodes    map[string]*placement.Node
	services map[string]*placement.Service
	// placed counts tasks by node and service.
	placed map[string]map[string]int
}

// newReservations returns a cluster's nodes and services, with no task placed.
func newReservations(c *observe.Cluster) *reservations {
	r := &reservations{nodes: map[string]*placement.Node{}, services: map[string]*placement.Service{}, placed: map[string]map[string]int{}}
	for i := range c.Snapshot.Nodes {
		node := &c.Snapshot.Nodes[i]
		r.nodes[node.Name], r.placed[node.Name] = node, map[string]int{}
	}
	for i := range c.Snapshot.Services {
		r.services[c.Snapshot.Services[i].Name] = &c.Snapshot.Services[i]
	}
	return r
}

// wouldStart reports whether Swarm would give a task of a service to a node.
func (r *reservations) wouldStart(name, nodeName string) bool {
	node := r.nodes[nodeName]
	if node == nil {
		return false
	}
	var occupants []swarmrules.Occupant
	for other, count := range r.placed[nodeName] {
		held := swarmrules.Occupant{Reserved: r.services[other].Reserved, HostPorts: r.services[other].HostPorts}
		for range count {
			occupants = append(occupants, held)
		}
	}
	return swarmrules.WouldStart(r.services[name], *node, r.placed[nodeName][name], occupants)
}

func (r *reservations) wouldStartAnywhere(service string) bool {
	for node := range r.nodes {
		if r.wouldStart(service, node) {
			return true
		}
	}
	return false
}

// starvedBy names the start-first updates of other operations that a plan would leave no room for their extra task.
// Room on any one node lets such an update end, in whatever order Swarm takes its old tasks.
// wanted has the versions that the plan deploys, and drained may name a node that it closes.
func starvedBy(c *observe.Cluster, plan placement.Plan, wanted []placement.Service, drained string) (starved []string) {
	updates := c.Inventory().StartFirstUpdates
	if len(updates) == 0 {
		return nil
	}
	before, after, tasks := newReservations(c), newReservations(c), map[string]int{}
	for _, task := range c.Tasks {
		if task.Node != "" {
			before.placed[task.Node][task.Service]++
			after.placed[task.Node][task.Service]++
			tasks[task.Service]++
		}
	}
	for i := range wanted {
		after.services[wanted[i].Name] = &wanted[i]
	}
	// losesRoom holds the nodes that the plan reserves more of, or closes.
	losesRoom := map[string]bool{}
	if drained != "" {
		losesRoom[drained] = true
		delete(after.nodes, drained)
	}
	for _, planned := range changedOf(plan.Services) {
		for _, counts := range after.placed {
			delete(counts, planned.Name)
		}
		old, service := before.services[planned.Name], after.services[planned.Name]
		for _, count := range planned.Nodes {
			after.placed[count.Node][planned.Name] = count.Replicas
			grows := old == nil || count.Replicas > before.placed[count.Node][planned.Name] ||
				service.Reserved.NanoCPUs > old.Reserved.NanoCPUs || service.Reserved.MemoryBytes > old.Reserved.MemoryBytes
			if grows && swarmrules.SetsRoomAside(service) {
				losesRoom[count.Node] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(updates)) {
		if tasks[name] > updates[name] || !swarmrules.SetsRoomAside(after.services[name]) || after.wouldStartAnywhere(name) {
			continue
		}
		// The update's own nodes count too, since it may depend on what is free beside its smaller old tasks.
		for node := range losesRoom {
			if before.wouldStart(name, node) || before.placed[node][name] > 0 {
				starved = append(starved, name)
				break
			}
		}
	}
	return starved
}
