// Package objective names what a plan is judged by. Placing and moving both go by it.
package objective

import (
	"cmp"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Cost is what stands against a placement, or how a change alters that. Each term outranks those below it.
type Cost struct {
	// Rules counts the hard rules that are broken.
	Rules int
	// Shape is of what Swarm can be steered to, then of spread preferences, and then of having every replica on one node.
	Shape int64
	// Exhaustion is load past the end of a node's memory or disk, and Excess any load above a ceiling.
	Exhaustion, Excess float64
	// Missed counts the soft rules that are not met, and Shared the replicas that are beside a twin.
	Missed, Shared int
}

// Add adds other.
func (c *Cost) Add(other Cost) {
	c.Rules += other.Rules
	c.Shape += other.Shape
	c.Exhaustion += other.Exhaustion
	c.Excess += other.Excess
	c.Missed += other.Missed
	c.Shared += other.Shared
}

// Tiny is a difference between two loads that is only rounding.
const Tiny = 1e-12

// Compare is negative if c is the better.
func (c *Cost) Compare(other *Cost) int {
	switch {
	case c.Rules != other.Rules:
		return c.Rules - other.Rules
	case c.Shape != other.Shape:
		return cmp.Compare(c.Shape, other.Shape)
	case c.Exhaustion < other.Exhaustion-Tiny || c.Exhaustion > other.Exhaustion+Tiny:
		return cmp.Compare(c.Exhaustion, other.Exhaustion)
	case c.Excess < other.Excess-Tiny || c.Excess > other.Excess+Tiny:
		return cmp.Compare(c.Excess, other.Excess)
	case c.Missed != other.Missed:
		return c.Missed - other.Missed
	}
	return c.Shared - other.Shared
}

// Disruption is what it takes to get from one placement to another. Each term outranks those below it.
type Disruption struct {
	// YieldRank is that of the most important service to give up a replica, from 1. Yields counts
	// the replicas that are given up, and YieldRanks sums their ranks.
	YieldRank, Yields, YieldRanks int
	// Noticed counts the moves that clients would notice, and Restarts all of them.
	Noticed, Restarts int
	PullBytes         int64
}

// Add adds other.
func (d *Disruption) Add(other Disruption) {
	d.YieldRank = max(d.YieldRank, other.YieldRank)
	d.Yields += other.Yields
	d.YieldRanks += other.YieldRanks
	d.Noticed += other.Noticed
	d.Restarts += other.Restarts
	d.PullBytes += other.PullBytes
}

// CompareYields is negative if d gives up less.
func (d *Disruption) CompareYields(other *Disruption) int {
	return cmp.Or(d.YieldRank-other.YieldRank, d.Yields-other.Yields, d.YieldRanks-other.YieldRanks)
}

// CompareRestarts is negative if the moves of d do less harm.
func (d *Disruption) CompareRestarts(other *Disruption) int {
	return cmp.Or(d.Noticed-other.Noticed, d.Restarts-other.Restarts)
}

// ExcessWeight is how many times a load above the ceiling counts. A node short of CPU
// or bandwidth slows down, but one out of memory or disk kills tasks.
var ExcessWeight = board.Vector{1, 10, 1, 10, 1}

// A manager that runs out takes the cluster with it, so it keeps a share for itself, and counts this many times more.
const (
	managerReserve = 0.1
	managerWeight  = 10
)

// Full is the load at which a node counts as having run out.
func Full(node *board.Node) float64 {
	if node.Manager {
		return 1 - managerReserve
	}
	return 1
}

// Exhaustion is how far a node is past the end of its memory or disk at its mean load, with extra added.
// It is convex, so that what cannot be avoided is shared out.
func Exhaustion(node *board.Node, extra *board.Vector) (sum float64) {
	weight := 1.0
	if node.Manager {
		weight = managerWeight
	}
	for _, r := range [...]int{board.Memory, board.Disk} {
		if over := node.LoadAt(r, 0) + node.Share(r, extra[r]) - Full(node); over > board.Tolerance {
			sum += weight * over * (1 + over)
		}
	}
	return sum
}

// Excess is how far a node can be expected to be over its ceiling on resource r. It is convex, so that what cannot be avoided is shared out.
//
// The steady part is weighted by the node's size, which leaves large and small nodes equally loaded. The bursts count by how often
// they come, and the same on every node, since a burst that a large node absorbs can swamp a small one.
func Excess(b *board.Board, node *board.Node, r int) float64 {
	// These are the shares of time that a normal load spends near one deviation above its mean, and near two or more.
	const atOne, atTwo = 0.24, 0.07
	at := func(deviations float64) float64 {
		over := max(0, node.LoadAt(r, deviations)-node.Ceiling)
		return over * (1 + over)
	}
	if b.Total[r] == 0 {
		return 0
	}
	steady := at(0)
	bursts := atOne*(at(1)-steady) + atTwo*(at(board.LikelyDeviations)-steady)
	return ExcessWeight[r] * (steady*node.Capacity[r]/b.Total[r] + bursts/float64(len(b.Nodes)))
}

// PullLoad is the load that a replica is spared by not having to pull its image.
const PullLoad = 0.02
