package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// cannotBegin returns those of the start-first updates whose first task is sure to find no node. The board
// cannot tell where the new version is the smaller, since it has been charged for that and not for the old tasks.
func (p *problem) cannotBegin(updates []int) []int {
	// Plain engines do not hold a new container back, and Swarm frees room first where it has replicas to remove.
	waiting := slices.DeleteFunc(slices.Clone(updates), func(i int) bool {
		e, s := &p.entries[i], &p.board.Services[i]
		old := len(e.running.Running)
		return p.plain || e.wanted.Mode != Replicated || old == 0 || old > len(s.At) || s.Seated() < len(s.At)
	})
	if len(waiting) == 0 {
		return nil
	}
	// left is the most that each node can have free: all that the request frees has gone, and nothing that it adds has come.
	left := make([][]int64, len(p.nodes))
	for n := range left {
		left[n] = slices.Clone(p.board.Nodes[n].Stock)
	}
	for i := range p.entries {
		for at, growth := range p.claimGrowth(i) {
			if growth > 0 || slices.Contains(waiting, i) {
				left[at.node][at.stock] += growth
			}
		}
	}
	for {
		k := slices.IndexFunc(waiting, func(i int) bool { return p.hasRoomToBegin(i, left) })
		if k < 0 {
			return waiting
		}
		for at, growth := range p.claimGrowth(waiting[k]) {
			left[at.node][at.stock] += max(0, -growth)
		}
		waiting = slices.Delete(waiting, k, k+1)
	}
}

type stockOnNode struct{ node, stock int }

// claimGrowth returns how much more Swarm sets aside for service i after the plan than before.
func (p *problem) claimGrowth(i int) map[stockOnNode]int64 {
	e := &p.entries[i]
	if e.wanted == nil {
		return nil
	}
	growth, claims := map[stockOnNode]int64{}, p.stocks.appendClaims(nil, e.wanted)
	for _, n := range p.board.Services[i].At {
		for _, claim := range claims {
			if n != board.Nowhere {
				growth[stockOnNode{int(n), claim.Stock}] += claim.Amount
			}
		}
	}
	if e.running != nil {
		for _, replica := range e.running.Running {
			for _, claim := range e.before.claims {
				growth[stockOnNode{p.nodeIndex[replica.Node], claim.Stock}] -= claim.Amount
			}
		}
	}
	return growth
}

// hasRoomToBegin reports whether one new task of service i fits in what is left, beside any replicas that the update adds.
func (p *problem) hasRoomToBegin(i int, left [][]int64) bool {
	e, s := &p.entries[i], &p.board.Services[i]
	old := map[int]int{}
	for _, replica := range e.running.Running {
		old[p.nodeIndex[replica.Node]]++
	}
	needed, claims := int64(len(s.At)-len(e.running.Running)+1), p.stocks.appendClaims(nil, e.wanted)
	for _, n := range s.Eligible.Nodes() {
		room := needed
		if s.MaxPerNode > 0 {
			room = min(room, int64(s.MaxPerNode-old[int(n)]))
		}
		for _, claim := range claims {
			if claim.Amount > 0 {
				room = min(room, left[n][claim.Stock]/claim.Amount)
			}
		}
		if needed -= max(0, room); needed == 0 {
			return true
		}
	}
	return false
}
