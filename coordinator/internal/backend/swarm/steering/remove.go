package steering

import "slices"

// stableSlots is the most slots that Swarm's sort keeps in order, whichever Go it was built with.
const stableSlots = 6

// surplus returns how many replicas each node has above target.
func surplus(slots []slot, target Counts) Counts {
	over := Counts{}
	for _, one := range slots {
		if one.Node != "" {
			over[one.Node]++
		}
	}
	for node := range over {
		over[node] -= target[node]
	}
	return over
}

// removedAsPlanned returns by how much, up to limit, the count can be lowered with Swarm removing only what is over.
//
// Swarm first removes the slots that have no node, or two tasks. It numbers the others within each node,
// the running ones first and then by slot, and removes the highest numbers.
func removedAsPlanned(slots []slot, over Counts, limit int) int {
	removed := 0
	var rounds [][]slot
	seen := Counts{}
	for _, isRunning := range []bool{true, false} {
		for _, one := range slots {
			switch {
			case (one.State == Running) != isRunning:
			case one.Node == "" || one.tasks > 1:
				removed++
			case seen[one.Node] == len(rounds):
				rounds = append(rounds, nil)
				fallthrough
			default:
				rounds[seen[one.Node]] = append(rounds[seen[one.Node]], one)
				seen[one.Node]++
			}
		}
	}
	taken := Counts{}
	mustStay := func(one slot) bool { return taken[one.Node] >= over[one.Node] }
	for _, round := range slices.Backward(rounds) {
		if len(slots) > stableSlots && slices.ContainsFunc(round, mustStay) {
			break
		}
		for _, one := range slices.Backward(round) {
			if mustStay(one) {
				return min(removed, limit)
			}
			taken[one.Node]++
			removed++
		}
	}
	return min(removed, limit)
}

// nextMark marks at most limit slots: those of all the nodes that are to be emptied, or else some of one node's.
func nextMark(s Service, over Counts, limit int) Mark {
	var mark Mark
	occupied := s.occupied()
	for _, node := range over.Nodes() {
		if over[node] == occupied[node] && mark.Slots+over[node] <= limit {
			mark.Nodes, mark.Slots = append(mark.Nodes, node), mark.Slots+over[node]
		}
	}
	if mark.Slots > 0 {
		return mark
	}
	node := over.Nodes()[0]
	if hasStarting(s.slots(), node) {
		limit = 1 // Swarm picks the slot at random, and the wrong one means another try
	}
	return Mark{Nodes: []string{node}, Slots: min(over[node], limit)}
}

// areRemovable reports whether the marked slots are over, and none is a healthy replica beside one that is not.
func areRemovable(marked, slots []slot, over Counts) bool {
	taken := Counts{}
	for _, one := range marked {
		if one.Node == "" {
			continue
		}
		taken[one.Node]++
		unmarked := slices.DeleteFunc(slices.Clone(slots), func(other slot) bool { return other.marked })
		if taken[one.Node] > over[one.Node] || one.State == Running && hasStarting(unmarked, one.Node) {
			return false
		}
	}
	return true
}

func hasStarting(slots []slot, node string) bool {
	return slices.ContainsFunc(slots, func(one slot) bool { return one.Node == node && one.State == Starting })
}
