package steering

import (
	"maps"
	"slices"
	"strconv"
)

// These bound the labellings that are weighed for one task, and the writes that one of them takes.
const (
	maxSinglePointers = 4
	maxPointedNodes   = 16
)

// labelling is a set of labels, and the chance that it leads a rollout's next task to a node that is owed one.
type labelling struct {
	labels Labels
	chance float64
}

// pointers returns the best labels for the next task. Among equals it takes those that cost the fewest writes.
func (r *Rollout) pointers(s Service, closed []string) labelling {
	placed, old := r.placed(s), Counts{}
	// An old task with a new one beside it will have stopped by then.
	for _, one := range slices.DeleteFunc(s.slots(), func(one slot) bool { return one.tasks > 1 }) {
		if one.Outdated && one.isActive() {
			old[one.Node]++
		}
	}
	owed := slices.DeleteFunc(r.Target.Nodes(), func(node string) bool { return placed[node] >= r.Target[node] })
	shortfall := func(node string) int { return r.Target[node] - placed[node] - old[node] }
	slices.SortStableFunc(owed, func(a, b string) int { return shortfall(b) - shortfall(a) })

	choices := []Labels{closing(closed)}
	if current := s.Labels; len(closed) == 0 && !slices.Contains(slices.Collect(maps.Values(current)), Closed) {
		choices = append(choices, current)
	}
	if len(owed) <= maxPointedNodes {
		apart := closing(closed)
		for _, node := range owed {
			apart[node] = strconv.Itoa(slices.Index(r.Open, node)) // the same for a node throughout
		}
		choices = append(choices, apart)
	}
	singles := owed[:min(len(owed), maxSinglePointers)]
	// Several tasks at once would all follow a single pointer.
	if r.Batch > 1 && r.Target.Total()-placed.Total() > 1 {
		singles = nil
	}
	for _, node := range singles {
		choices = append(choices, Narrowing{Deny: closed, Point: node}.Labels())
	}
	best := labelling{chance: -1}
	for _, labels := range choices {
		const rounding = 1e-9
		if chance := r.chance(labels, placed, old, owed); chance > best.chance+rounding {
			best = labelling{labels, chance}
		}
	}
	if best.chance > 1-1e-9 {
		best.chance = 1
	}
	return best
}

// chance averages over the old tasks that a stop-first update may stop next.
func (r *Rollout) chance(labels Labels, placed, old Counts, owed []string) float64 {
	have := maps.Clone(placed)
	for node, count := range old {
		have[node] += count
	}
	if r.StartFirst || old.Total() == 0 {
		return r.landsOn(owed, labels, have)
	}
	sum := 0.0
	for _, node := range old.Nodes() {
		have[node]--
		sum += float64(old[node]) * r.landsOn(owed, labels, have)
		have[node]++
	}
	return sum / float64(old.Total())
}

// landsOn returns the chance that the scheduler gives one more task to one of the nodes.
//
// It picks at random among the groups that are below an even share. Within one it takes
// the node with the fewest tasks of the service, and then with the fewest tasks of all.
func (r Rules) landsOn(nodes []string, labels Labels, have Counts) float64 {
	emptiest := map[string][]string{}
	for _, node := range r.Open {
		group := labels[node]
		if group == Closed || r.Cap > 0 && have[node] >= r.Cap {
			continue
		}
		order := -1
		if best := emptiest[group]; len(best) > 0 {
			if order = have[node] - have[best[0]]; order == 0 {
				order = r.Others[node] - r.Others[best[0]]
			}
		}
		if order < 0 {
			emptiest[group] = []string{node}
		} else if order == 0 {
			emptiest[group] = append(emptiest[group], node)
		}
	}
	inGroup := Counts{}
	for node, count := range have {
		if emptiest[labels[node]] != nil {
			inGroup[labels[node]] += count
		}
	}
	sum, groups := 0.0, 0
	for _, group := range slices.Sorted(maps.Keys(emptiest)) {
		if inGroup[group]*len(emptiest) < inGroup.Total()+1 {
			wanted := slices.DeleteFunc(slices.Clone(emptiest[group]), func(node string) bool { return !slices.Contains(nodes, node) })
			sum, groups = sum+float64(len(wanted))/float64(len(emptiest[group])), groups+1
		}
	}
	return sum / float64(max(1, groups))
}
