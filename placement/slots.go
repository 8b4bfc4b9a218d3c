package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/volume"
)

// VolumesOn returns the names that the service's Volumes have on a node.
func (s *Service) VolumesOn(node *Node) []string { return namesOn(node, s.Volumes) }

func namesOn(node *Node, volumes []string) []string {
	names := make([]string, len(volumes))
	for i, name := range volumes {
		names[i] = volume.OnNode(name, node.Name, node.ID, node.Hostname)
	}
	return names
}

func (n *Node) hasVolume(volumes []string) bool {
	names := namesOn(n, volumes)
	return sharesVolume(names, n.Volumes) || sharesVolume(names, n.PluginVolumes)
}

// seatSlots gives each new replica whose volume is named after its slot the node that has that volume, and returns those replicas.
// New replicas take the slots after the running ones.
func (p *problem) seatSlots(i int, running []Replica, missing int) (seated []Replica) {
	e, s := &p.entries[i], &p.board.Services[i]
	if e.wanted == nil || e.wanted.Data != "" || e.wanted.Mode != Replicated || len(e.wanted.SlotVolumes) == 0 {
		return nil
	}
	here := map[string]int{}
	for _, replica := range running {
		here[replica.Node]++
	}
	for slot := len(running) + 1; slot <= len(running)+missing; slot++ {
		var names, holders []string
		for _, name := range e.wanted.SlotVolumes {
			names = append(names, volume.InSlot(name, slot))
		}
		for _, node := range p.nodes {
			if node.hasVolume(names) {
				holders = append(holders, node.Name)
			}
		}
		usable := slices.IndexFunc(holders, func(name string) bool {
			return p.board.HasRoom(s, p.nodeIndex[name]) && (s.MaxPerNode == 0 || here[name] < s.MaxPerNode)
		})
		if len(holders) > 1 || len(holders) == 1 && usable < 0 {
			p.warnings = append(p.warnings, Warning{Kind: WarnSlotVolume, Service: e.wanted.Name, Other: names[0], Node: abridge(holders, maxNodesInCause, ", ")})
		}
		if usable >= 0 {
			node := holders[usable]
			if e.slots == nil {
				e.slots = map[int]string{}
			}
			e.slots[slot], seated = node, append(seated, Replica{Node: node})
			here[node]++
			p.board.Charge(s, p.nodeIndex[node], 1)
		}
	}
	return seated
}
