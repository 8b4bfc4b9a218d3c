package auto

import (
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// tournament finds the node with the highest value, and the first among equals. A negative value takes no part.
type tournament struct {
	values []float64
	// winners is a binary tree whose leaves are the nodes.
	winners []int32
}

func newTournament(nodes int) tournament {
	leaves := 1
	for leaves < nodes {
		leaves *= 2
	}
	t := tournament{values: make([]float64, leaves), winners: make([]int32, 2*leaves)}
	for n := range leaves {
		t.values[n], t.winners[leaves+n] = -1, int32(n)
	}
	for i := leaves - 1; i > 0; i-- {
		t.winners[i] = t.winners[2*i]
	}
	return t
}

func (t *tournament) set(n int, value float64) {
	if t.values[n] == value {
		return
	}
	t.values[n] = value
	for i := (len(t.values) + n) / 2; i > 0; i /= 2 {
		if t.winners[i] = t.winners[2*i]; t.values[t.winners[2*i+1]] > t.values[t.winners[i]] {
			t.winners[i] = t.winners[2*i+1]
		}
	}
}

func (t *tournament) winner() int {
	if n := t.winners[1]; t.values[n] >= 0 {
		return int(n)
	}
	return board.Nowhere
}

// bar is how much more of each resource two nodes can take before either passes the higher of their peaks.
// Most exchanges go beyond it, and so can be refused without being made.
type bar struct{ to, from board.Vector }

// barFor fails if either node has something else than load to be judged by.
func (x *balancer) barFor(from, to int) (b bar, ok bool) {
	highest := max(x.peak(from), x.peak(to)) + board.Tolerance
	room := func(n int) (room board.Vector) {
		node := &x.board.Nodes[n]
		ok = ok && !node.Stalled && highest < min(node.Ceiling, objective.Full(node)) && x.overAtStart[n] == board.Vector{}
		for r, capacity := range node.Capacity {
			if room[r] = math.Inf(1); capacity > 0 && slices.Contains(x.resources, r) {
				room[r] = capacity * (highest - node.Doubt - node.LikelyLoad(r))
			}
		}
		return room
	}
	ok = true
	b.to, b.from = room(to), room(from)
	return b, ok
}

func (b *bar) isPassed(out, in *board.Vector) bool {
	for r := range out {
		if change := out[r] - in[r]; change > b.to[r] || -change > b.from[r] {
			return true
		}
	}
	return false
}

// isPlain reports whether a replica is steady, and has nothing to gain from a move but load.
func isPlain(r replica) bool {
	s := r.service
	return s.Rules == nil && s.Burst == nil && s.Reach == nil && len(s.Spread)+len(s.Talks) == 0 && s.On(r.node()) == 1
}
