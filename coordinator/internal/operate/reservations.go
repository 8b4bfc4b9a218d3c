package operate

import (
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
		for range count {
			occupants = append(occupants, swarmrules.OccupantOf(r.services[other]))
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
