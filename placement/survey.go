package placement

import "github.com/swarmplace/swarmplace/placement/internal/board"

// NodeStatus is a node as the planner sees it.
type NodeStatus struct {
	Node string
	// Expected is the measured use plus the demand that is yet to show in it, or what history makes likely if that is more.
	// On a stale node it is an estimate.
	Expected Resources
	// Class is the resource that the node is richest in: of CPU, memory and
	// network, the one of which it has the largest share of the cluster's total free.
	Class Resource
	// Fullest is the most loaded resource, and HeadroomPercent how far that is
	// under the node's ceiling; negative if it is over.
	Fullest         Resource
	HeadroomPercent float64
	CeilingPercent  float64
	Tasks           int
	// Reserved is the CPU and memory that the tasks there have reserved.
	Reserved Resources
}

// Survey returns the status of every node, in name order.
func Survey(snapshot Snapshot, options Options) ([]NodeStatus, error) {
	p, err := newProblem(snapshot, Request{}, options)
	if err != nil {
		return nil, err
	}
	statuses := make([]NodeStatus, len(p.nodes))
	for n := range p.nodes {
		node := &p.board.Nodes[n]
		fullest, load := node.Fullest(&board.Vector{})
		statuses[n] = NodeStatus{
			Node: p.nodes[n].Name, Class: Resource(p.board.NodeClass(n)), Tasks: node.Tasks,
			Fullest: Resource(fullest), HeadroomPercent: 100 * (node.Ceiling - load),
			CeilingPercent: options.ceilingPercent(p.nodes[n]),
		}
		for r, total := range node.Reservable {
			statuses[n].Reserved.Set(Resource(r), total-node.Stock[board.ReservedCPU+r])
		}
		for r, amount := range node.Used {
			statuses[n].Expected.Set(Resource(r), int64(amount))
		}
	}
	return statuses, nil
}

// Eligible names the nodes that could take a replica of service if they had
// room: those that are ready and active, and meet its constraints, platforms and plugins.
func Eligible(nodes []Node, service *Service) ([]string, error) {
	pointers := make([]*Node, len(nodes))
	for i := range nodes {
		pointers[i] = &nodes[i]
	}
	set, err := newEligibility(pointers).eligible(service)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, n := range set.Nodes() {
		names = append(names, nodes[n].Name)
	}
	return names, nil
}
