// Package kupso is Ku-PSO: a binary particle swarm places a whole batch of
// replicas at once, so as to load all nodes alike on four resources.
package kupso

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// Variant is a kind of binary particle swarm.
type Variant int

const (
	// Adaptive is Ku-PSO.
	Adaptive Variant = iota
	// Plain has fixed coefficients, and draws every bit afresh from a sigmoid.
	Plain
)

// maxBatch is the most replicas in one search, and the most that the paper tried.
// The swarm's budget is fixed, so a larger batch would be searched more thinly.
const maxBatch = 50

var balanced = [...]int{board.CPU, board.Memory, board.Network, board.DiskIO}

// KuPSO is the strategy.
type KuPSO struct {
	variant Variant
	dice    *rand.Rand
	// nodes are those that balance is measured over: the ones that some service may use.
	nodes []int32
}

// New returns the strategy, searching with the given kind of swarm.
func New(variant Variant, seed uint64) *KuPSO {
	return &KuPSO{variant: variant, dice: strategy.NewRand(seed)}
}

// Place seats every replica that it can.
func (k *KuPSO) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	k.nodes = board.NewNodeSet(len(b.Nodes), func(n int) bool {
		return slices.ContainsFunc(services, func(s *board.Service) bool { return s.Eligible.Has(n) })
	}).Nodes()
	var rows []row
	for _, s := range strategy.HardestFirst(b, services) {
		if len(s.Eligible.Nodes()) == 0 {
			continue
		}
		rules := newRules(b, s)
		for replica := s.Pinned; replica < len(s.At); replica++ {
			rows = append(rows, row{rules, replica})
		}
	}
	for batch := range slices.Chunk(rows, maxBatch) {
		best, err := (&search{KuPSO: k, board: b, rows: batch}).run(ctx)
		if err != nil {
			return err
		}
		for i, n := range best {
			if n != board.Nowhere {
				b.Put(batch[i].service, batch[i].replica, n)
			}
		}
	}
	return nil
}

// Explain gives the fitness F of the cluster with the replica on node n, and each resource's part in it.
func (k *KuPSO) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	nodes := k.nodes
	if !slices.Contains(nodes, int32(n)) {
		nodes = s.Eligible.Nodes()
	}
	// F is of the whole cluster, so nodes compare fairly only if the replica moves here rather than being added.
	if last := len(s.At) - 1; last >= s.Pinned && s.Seated() == len(s.At) && s.On(n) == 0 {
		b.Charge(s, int(s.At[last]), -1)
		defer b.Charge(s, int(s.At[last]), 1)
	}
	b.Charge(s, n, 1)
	defer b.Charge(s, n, -1)
	var terms []strategy.Term
	for _, r := range balanced {
		if b.Total[r] > 0 {
			mean := deviation(b, nodes, r) / float64(max(1, len(nodes)))
			terms = append(terms, strategy.Term{Name: strategy.ResourceNames[r] + "-imbalance%", Value: 100 * mean})
		}
	}
	return fitness(b, nodes), terms
}

// leastDeviation keeps the fitness of a perfect balance finite.
const leastDeviation = 1e-6

// fitness is eq. 8.
func fitness(b *board.Board, nodes []int32) float64 {
	sum := 0.0
	for _, r := range balanced {
		if b.Total[r] > 0 {
			sum += deviation(b, nodes, r)
		}
	}
	return float64(len(nodes)) / max(sum, leastDeviation)
}

// deviation is Σ |load − mean load| on resource r, over the nodes that have it.
func deviation(b *board.Board, nodes []int32, r int) (sum float64) {
	total, count := 0.0, 0.0
	for _, n := range nodes {
		if node := &b.Nodes[n]; node.Capacity[r] > 0 {
			total += node.Load(r) + node.Doubt
			count++
		}
	}
	mean := total / max(1, count)
	for _, n := range nodes {
		if node := &b.Nodes[n]; node.Capacity[r] > 0 {
			sum += math.Abs(node.Load(r) + node.Doubt - mean)
		}
	}
	return sum
}

// rules keeps one service's replicas to strategy.Candidates, mostly without listing them.
type rules struct {
	board   *board.Board
	service *board.Service
	// columns are the eligible nodes, in no lasting order.
	columns []int32
	// groups divides them by the innermost spread preference.
	groups [][]int
	buffer []int
}

func newRules(b *board.Board, s *board.Service) *rules {
	r := &rules{board: b, service: s, columns: slices.Clone(s.Eligible.Nodes())}
	if len(s.Spread) > 0 {
		level := s.Spread[len(s.Spread)-1]
		r.groups = make([][]int, level.Groups)
		for _, n := range r.columns {
			r.groups[level.GroupOf[n]] = append(r.groups[level.GroupOf[n]], int(n))
		}
		r.groups = slices.DeleteFunc(r.groups, func(group []int) bool { return len(group) == 0 })
	}
	return r
}

// admits reports whether node n is a candidate for the next replica.
func (r *rules) admits(n int) bool {
	if n == board.Nowhere || !r.board.Fits(r.service, n) {
		return false
	}
	if !strategy.InReach(r.service, n) {
		return slices.Contains(r.candidates(), n)
	}
	for _, group := range r.groups {
		if r.emptier(group[0], n) && slices.ContainsFunc(group, r.open) {
			return false
		}
	}
	return true
}

func (r *rules) open(n int) bool { return r.board.Fits(r.service, n) && strategy.InReach(r.service, n) }

// emptier reports whether the spread preferences put node x before node y.
func (r *rules) emptier(x, y int) bool {
	for level := range r.service.Spread {
		if more := r.service.InGroup(level, y) - r.service.InGroup(level, x); more != 0 {
			return more > 0
		}
	}
	return false
}

func (r *rules) candidates() []int {
	r.buffer = strategy.Candidates(r.board, r.service, r.buffer)
	return r.buffer
}

// After this many misses, listing the candidates is the quicker way to find one.
const maxDraws = 12

// anyNode draws a candidate, or returns board.Nowhere if there is none.
func (r *rules) anyNode(dice *rand.Rand) int {
	for range min(maxDraws, len(r.columns)) {
		if n := int(r.columns[dice.IntN(len(r.columns))]); r.open(n) && r.admits(n) {
			return n
		}
	}
	return oneOf(r.candidates(), dice)
}

// startingNode is anyNode, but keeps under the ceiling where it can.
func (r *rules) startingNode(dice *rand.Rand) int {
	return oneOf(strategy.UnderCeiling(r.board, r.service, r.candidates()), dice)
}

func oneOf(nodes []int, dice *rand.Rand) int {
	if len(nodes) == 0 {
		return board.Nowhere
	}
	return nodes[dice.IntN(len(nodes))]
}
