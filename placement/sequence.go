package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// aim is what a sequence of moves is to achieve.
type aim struct {
	cause Cause
	// hot lists the nodes that must come down to their ceiling.
	hot []hotNode
	// homeless must each get another node, in this order. accepts, if set, judges what that alone does.
	homeless []homeless
	accepts  func(effect objective.Cost) bool
	// mustFit says that the alternative is a refusal, so that only hard limits count. Otherwise no node may pass its ceiling.
	mustFit bool
	// maxMoves bounds the moves other than those of homeless.
	maxMoves int
	// mayBeNoticed allows moves that clients notice, and mayYield yields, each only where nothing less will do.
	mayBeNoticed, mayYield bool
	// keepsAll lets only replicas yield that have no node.
	keepsAll bool
	// above, if set, is a more important service that has been housed before. The homeless themselves may yield for it.
	above *Service
	// toBeat, if set, is what a known way takes.
	toBeat *objective.Disruption
	// others counts the searches that still need a share of the budget.
	others int
}

// hotNode is a node, and the resources on which it is over its ceiling.
type hotNode struct {
	node      int
	resources []int
	// fewest is how many replicas must leave it at the least.
	fewest int
}

// hotOn returns the resources on which node n must come down.
func (a *aim) hotOn(n int) []int {
	for i := range a.hot {
		if a.hot[i].node == n {
			return a.hot[i].resources
		}
	}
	return nil
}

// homeless is a group that needs a node: any, or one of to.
type homeless struct {
	group []*occupant
	to    []int32
}

// hop is one group's change of node. A new replica comes from [board.Nowhere], and one that yields goes there.
type hop struct {
	group    []*occupant
	from, to int
	cause    Cause
	// isAsked says that the group is one of the homeless. For the others, helps is the one that they make room for, if any.
	isAsked bool
	helps   *Service
}

// sequence is a hop, and those before it. They are in the order in which they were thought of, which is seldom one in which they can be made.
type sequence struct {
	hop
	before *sequence
	// housed counts the homeless that have a node.
	housed int
	// left measures what is still to do, and is zero when the aim is met.
	left float64
	// least is the lowest that left has been since the last of the homeless was housed, and stalled counts the hops since.
	least   float64
	stalled int
	// hash is the same for the same hops in any order.
	hash uint64
	objective.Disruption
	// harm is what the hops that make room do to their own services' spread.
	harm int64
	cost objective.Cost
	// peak is how far a node is over its ceiling on the way. It is known once the hops have been put in order.
	peak float64
}

func (s *sequence) hops() (hops []hop) {
	for ; s.before != nil; s = s.before {
		hops = append(hops, s.hop)
	}
	slices.Reverse(hops)
	return hops
}

// compareDisruption orders sequences by the terms that no further hop can lower.
func (s *sequence) compareDisruption(other *sequence) int {
	return cmp.Or(s.CompareYields(&other.Disruption), cmp.Compare(s.harm, other.harm), s.CompareRestarts(&other.Disruption))
}

func (s *sequence) compare(other *sequence) int {
	return cmp.Or(s.compareDisruption(other), s.cost.Compare(&other.cost), cmp.Compare(s.peak, other.peak), cmp.Compare(s.PullBytes, other.PullBytes))
}

func (h hop) hash() (sum uint64) {
	for _, o := range h.group {
		// The finaliser of SplitMix64
		z := uint64(o.id+1)<<32 + uint64(h.to+1)
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		sum += z ^ z>>31
	}
	return sum
}
