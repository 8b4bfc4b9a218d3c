package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

const (
	// A node's only replica goes before another node's second if it is this much fuller.
	sharedNodeLoad = 0.10
	// Swarm's own choice is the cheapest to apply, so it wins between nodes that are this close.
	swarmChoiceLoad = 0.02
)

// trim releases the replicas that service i loses by being removed or scaled down, and returns
// the others. staying holds every service's replicas, as far as they have been trimmed.
func (p *problem) trim(i int, staying [][]Replica) []Replica {
	e, replicas := &p.entries[i], staying[i]
	wanted := 0
	switch {
	case e.removed:
	case e.wanted == nil || e.wanted.Mode.IsGlobal() || len(replicas) <= e.wanted.Replicas:
		return replicas
	default:
		wanted = e.wanted.Replicas
	}
	replicas = inSwarmOrder(replicas)
	if wanted > 0 && p.choosesRemovals(e) {
		return p.removeFromFullest(i, replicas, staying)
	}
	for _, replica := range replicas[wanted:] {
		p.release(e, replica)
	}
	return replicas[:wanted]
}

// inSwarmOrder sorts replicas as Swarm keeps them: each node's first, then each node's second, and so on.
func inSwarmOrder(replicas []Replica) []Replica {
	var rounds [][]Replica
	seen := map[string]int{}
	for _, replica := range replicas {
		round := seen[replica.Node]
		seen[replica.Node]++
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], replica)
	}
	return slices.Concat(rounds...)
}

// choosesRemovals reports whether the plan picks the replicas that go. Swarm's order stands where
// replicas are not alike, and where the scale-down is part of a rolling update, which is one write.
func (p *problem) choosesRemovals(e *entry) bool {
	s := e.wanted
	if s.Mode != Replicated || s.KeepsData() || s.UsesSlot || s.OneShot || e.running.Finished > 0 {
		return false
	}
	mustLeave := func(replica Replica) bool {
		return s.Change == Amended && len(p.rules.constraintRejections(s, p.nodeIndex[replica.Node])) > 0
	}
	return s.Change != Replaced && !e.running.Updating && !slices.ContainsFunc(e.running.Running, mustLeave)
}

// removal is how much a node gains by losing a replica. The fields are in order of rank, and higher goes first.
type removal struct {
	// rule is 1 if the replica breaks a with rule here, and -1 if its going would break one.
	rule int
	// zone is how many replicas the node's spread groups have.
	zone int64
	// spread is -1 if every other replica is on one other node.
	spread int
	load   float64
}

func (r removal) compare(other removal) int {
	return cmp.Or(r.rule-other.rule, cmp.Compare(r.zone, other.zone), r.spread-other.spread, cmp.Compare(r.load, other.load))
}

// removeFromFullest takes replicas, which are in Swarm's order, off the fullest nodes, one at a time.
func (p *problem) removeFromFullest(i int, replicas []Replica, staying [][]Replica) []Replica {
	e, s := &p.entries[i], &p.board.Services[i]
	// held lists, for each node, the places in replicas of those that it still has.
	held, zones := map[int][]int{}, newZoneCounts(s.Spread)
	for place, replica := range replicas {
		n := p.nodeIndex[replica.Node]
		held[n] = append(held[n], place)
		zones.add(n, 1)
	}
	needed, orphaned := p.withRuleNodes(s, staying)
	gone := make([]bool, len(replicas))
	last := len(replicas) - 1
	rank := func(n int) removal {
		r, isOnly := removal{zone: zones.weight(n), load: p.fullness(n)}, len(held[n]) == 1
		switch {
		case orphaned(n):
			r.rule = 1
		case isOnly && needed[n]:
			r.rule = -1
		}
		if !isOnly {
			r.load += sharedNodeLoad
		} else if len(held) == 2 && e.wanted.Replicas > 1 {
			r.spread = -1
		}
		if held[n][len(held[n])-1] == last {
			r.load += swarmChoiceLoad
		}
		return r
	}
	for range len(replicas) - e.wanted.Replicas {
		for gone[last] {
			last--
		}
		from, best, place := board.Nowhere, removal{}, 0
		for n, places := range held {
			r, latest := rank(n), places[len(places)-1]
			if from == board.Nowhere || cmp.Or(r.compare(best), latest-place) > 0 {
				from, best, place = n, r, latest
			}
		}
		gone[place] = true
		p.release(e, replicas[place])
		zones.add(from, -1)
		if held[from] = held[from][:len(held[from])-1]; len(held[from]) == 0 {
			delete(held, from)
		}
	}
	kept := make([]Replica, 0, e.wanted.Replicas)
	for place, replica := range replicas {
		if !gone[place] {
			kept = append(kept, replica)
		}
	}
	return kept
}

// fullness is a node's load on its fullest resource. Packing empties the emptiest instead.
func (p *problem) fullness(n int) float64 {
	_, load := p.board.Nodes[n].Fullest(&board.Vector{})
	if p.options.Goal == Pack {
		return -load
	}
	return load
}

// withRuleNodes returns the nodes on which another service needs s, and a test for those that lack one that s needs.
func (p *problem) withRuleNodes(s *board.Service, staying [][]Replica) (needed map[int]bool, orphaned func(n int) bool) {
	nodesOf := func(services ...int32) map[int]bool {
		nodes := map[int]bool{}
		for _, j := range services {
			for _, replica := range staying[j] {
				nodes[p.nodeIndex[replica.Node]] = true
			}
		}
		return nodes
	}
	var partners []map[int]bool
	if s.Rules != nil {
		needed = nodesOf(s.Rules.Dependants...)
		for _, j := range s.Rules.With {
			partners = append(partners, nodesOf(j))
		}
	}
	return needed, func(n int) bool {
		return slices.ContainsFunc(partners, func(nodes map[int]bool) bool { return !nodes[n] })
	}
}

// zoneCounts is a service's replicas in each group of each of its spread preferences.
type zoneCounts struct {
	levels []board.Level
	counts [][]int64
}

func newZoneCounts(levels []board.Level) zoneCounts {
	z := zoneCounts{levels: levels}
	for _, level := range levels {
		z.counts = append(z.counts, make([]int64, level.Groups))
	}
	return z
}

func (z zoneCounts) add(n int, replicas int64) {
	for i, level := range z.levels {
		z.counts[i][level.GroupOf[n]] += replicas
	}
}

// weight orders nodes by the replicas in their first group, then in their second, and then in their third.
func (z zoneCounts) weight(n int) (weight int64) {
	const levels, bits = 3, 20 // a plan has under 2²⁰ replicas
	for i, level := range z.levels[:min(levels, len(z.levels))] {
		weight = weight<<bits + z.counts[i][level.GroupOf[n]]
	}
	return weight
}
