package steering

import (
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
)

// maxDenied is how long a list of denied nodes may be before a pointer is used instead. Every task keeps a copy.
const maxDenied = 100

// nextAdd returns how to narrow the service, and how many replicas then go where target wants them.
// If no outcome is certain, it gives the narrowing that comes closest. It returns 0 if no node is owed a replica.
func (r Rules) nextAdd(s Service, target Counts) (narrowing Narrowing, count int, isCertain bool) {
	have := s.active()
	owed := slices.DeleteFunc(target.Nodes(), func(node string) bool { return have[node] >= target[node] })
	if len(owed) == 0 {
		return Narrowing{}, 0, true
	}
	emptiest := slices.MinFunc(owed, func(a, b string) int { return have[a] - have[b] })
	lead := spread.Lead(have[emptiest], have.Total())

	narrowing, count = r.fillLevel(s, target, owed)
	isCostly := len(narrowing.Deny) > maxDenied && 10*count < len(narrowing.Deny) || r.ByLabel && count < len(narrowing.Deny)
	// Labels leave the user's preference in force, and only a pointer outranks it.
	isOutranked := r.ByLabel && r.Spreads > 0
	switch canPoint := r.CanPoint() && lead > 0; {
	case isCostly && !r.ByLabel && s.occupied().Total() == 0:
		first := slices.MaxFunc(owed, func(a, b string) int { return target[a] - target[b] })
		return Narrowing{Deny: r.openBut(Counts{first: 1}), Only: first}, target[first], true
	case count > 0 && (!isCostly && !isOutranked || !canPoint):
		return narrowing, count, true
	case canPoint:
		return Narrowing{Point: emptiest}, min(lead, target[emptiest]-have[emptiest]), true
	}
	narrowing = Narrowing{Deny: r.openBut(s.occupied(), target)}
	hasEmptierRival := slices.ContainsFunc(have.Nodes(), func(node string) bool { return r.isOpen(node) && have[node] < have[emptiest] })
	if r.CanPoint() && lead == 0 && hasEmptierRival {
		narrowing.Point = emptiest // an even chance, where there would be none
	}
	return narrowing, 1, false
}

// fillLevel fills nodes up to the highest level at which every other node is full already, or is empty and can be closed.
// The fullest nodes come first, because a node can be neither capped nor pointed at once it is ahead of the others.
func (r Rules) fillLevel(s Service, target Counts, owed []string) (Narrowing, int) {
	have, occupied := s.active(), s.occupied()
	levels := map[int]bool{}
	for _, node := range owed {
		levels[target[node]] = true
	}
	for _, level := range slices.Backward(slices.Sorted(maps.Keys(levels))) {
		gains := Counts{}
		for _, node := range owed {
			if target[node] >= level && have[node] < level {
				gains[node] = level - have[node]
			}
		}
		others := slices.DeleteFunc(occupied.Nodes(), func(node string) bool { return gains[node] > 0 || !r.isOpen(node) })
		if slices.ContainsFunc(others, func(node string) bool { return have[node] < level }) {
			continue
		}
		nodes := gains.Nodes()
		narrowing := Narrowing{Deny: r.openBut(occupied, gains), Cap: level}
		if len(nodes) == 1 && len(occupied) == min(1, occupied[nodes[0]]) && len(narrowing.Deny) > 0 {
			narrowing.Only = nodes[0]
		}
		// Without a cap, Swarm is sure to share evenly only among equals, and to pass over fuller nodes for one round.
		each := gains[nodes[0]]
		isEven := each*len(nodes) == gains.Total() && slices.Max(slices.Collect(maps.Values(gains))) == each
		needsCap := !isEven || each > 1 && len(others) > 0
		switch {
		case !needsCap && (r.ByLabel || len(narrowing.Deny) == 0):
			narrowing.Cap = 0
			return narrowing, gains.Total()
		case !r.ByLabel:
			return narrowing, gains.Total()
		case isEven:
			narrowing.Cap = 0
			return narrowing, len(nodes)
		}
	}
	return Narrowing{}, 0
}

// isNeedless reports whether Swarm would make the same choice without the narrowing.
func (r Rules) isNeedless(n Narrowing) bool {
	return len(r.Open) < 2 || n.isEmpty() && (r.Spreads == 0 || r.ByLabel)
}

func (n Narrowing) isEmpty() bool { return len(n.Deny) == 0 && n.Cap == 0 && n.Point == "" }

// Labels returns the node labels that narrow a service in the same way, but for the cap.
func (n Narrowing) Labels() Labels {
	labels := closing(n.Deny)
	if n.Point != "" {
		labels[n.Point] = "1"
	}
	return labels
}

func closing(nodes []string) Labels {
	labels := Labels{}
	for _, node := range nodes {
		labels[node] = Closed
	}
	return labels
}
