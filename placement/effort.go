package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// A try is one replica weighed on one node, and takes some tens of nanoseconds. Counting
// tries, and not time, gives the same plan for the same cluster on any machine.
const (
	// maxSingleTries bounds a rebalance's single moves, far above what 1,000 nodes need.
	maxSingleTries = 100_000_000
	// maxChainTries bounds all of a plan's searches for chains, and maxTriesPerChain each of them.
	maxChainTries    = 5_000_000
	maxTriesPerChain = 1_500_000
)

// effort is the budget of one plan of moves.
type effort struct {
	singleTries, chainTries int
	// deadline, if set, bounds the chains in place of their tries.
	deadline time.Time
	// isCutShort says that something went untried.
	isCutShort bool
}

func newEffort(budget *time.Duration) effort {
	if budget == nil {
		return effort{}
	}
	return effort{deadline: time.Now().Add(*budget)}
}

func (e *effort) isOutOfSingleTries() bool {
	e.isCutShort = e.isCutShort || e.singleTries >= maxSingleTries
	return e.singleTries >= maxSingleTries
}

// share returns a test of whether a search has had its part of what is left, if so many are still to be made.
func (e *effort) share(searches int) (isSpent func() bool) {
	if !e.deadline.IsZero() {
		end := time.Now().Add(time.Until(e.deadline) / time.Duration(searches))
		return func() bool { return !time.Now().Before(end) }
	}
	end := e.chainTries + min(maxTriesPerChain, (maxChainTries-e.chainTries)/searches)
	return func() bool { return e.chainTries >= end }
}

// shortlist is how many nodes a replica is weighed on, if one of them will do. A cluster up to this size is always searched whole.
const shortlist = 50

// nodeOrder keeps a large cluster's nodes in order of load, so that the time for a move does not grow with the cluster.
type nodeOrder struct {
	board *board.Board
	// nodes starts with the emptiest. excess is indexed by node.
	nodes  []int32
	excess []float64
}

func newNodeOrder(b *board.Board) nodeOrder {
	order := nodeOrder{board: b}
	if len(b.Nodes) <= shortlist {
		return order
	}
	for n := range b.Nodes {
		order.nodes, order.excess = append(order.nodes, int32(n)), append(order.excess, order.excessOf(n))
	}
	slices.SortFunc(order.nodes, order.compare)
	return order
}

func (o *nodeOrder) excessOf(n int) float64 {
	node, load := &o.board.Nodes[n], 0.0
	for _, r := range relievable {
		load = max(load, node.Share(r, max(node.Now[r], node.Outlook.Likely(r))))
	}
	return load - node.Ceiling
}

func (o *nodeOrder) compare(a, b int32) int {
	return cmp.Or(cmp.Compare(o.excess[a], o.excess[b]), int(a-b))
}

// update follows a change in the load of some nodes.
func (o *nodeOrder) update(nodes ...int) {
	if o.nodes == nil {
		return
	}
	for _, n := range nodes {
		i, _ := slices.BinarySearchFunc(o.nodes, int32(n), o.compare)
		o.nodes, o.excess[n] = slices.Delete(o.nodes, i, i+1), o.excessOf(n)
		i, _ = slices.BinarySearchFunc(o.nodes, int32(n), o.compare)
		o.nodes = slices.Insert(o.nodes, i, int32(n))
	}
}

// covering returns a list that has every node of a set, and perhaps others. If it is longer than the shortlist, it starts with the emptiest.
func (o *nodeOrder) covering(set *board.NodeSet) []int32 {
	if nodes := set.Nodes(); len(nodes) <= shortlist {
		return nodes
	}
	return o.nodes
}
