// Package strategy says what a strategy is, and holds what several have in common.
package strategy

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Strategy chooses among feasible nodes. A value serves one board, and may keep state.
type Strategy interface {
	// Place seats what it can of the replicas of services, which are in name
	// order, from At[Pinned] on. It puts a replica only where the board says it
	// fits, and fails only if ctx ends.
	Place(ctx context.Context, b *board.Board, services []*board.Service) error
	// Explain scores node n for one more replica of s, higher being better. It changes nothing.
	Explain(b *board.Board, s *board.Service, n int) (score float64, terms []Term)
}

// Effort says how much a strategy may search.
type Effort struct {
	// None allows only building a plan.
	None bool
	// Budget, if set, means searching on all cores until the context ends.
	// Otherwise the steps are counted, so that the result is the same every time.
	Budget time.Duration
	Seed   uint64
}

// Term is a named part of a score. A name that ends in % is shown as a percentage.
type Term struct {
	Name  string
	Value float64
}

// ResourceNames is indexed by resource.
var ResourceNames = [board.Resources]string{"cpu", "memory", "network", "disk", "disk-io"}

// LoadTerms gives node n's load on each resource, with one more replica of s.
func LoadTerms(b *board.Board, s *board.Service, n int) []Term {
	var terms []Term
	node := &b.Nodes[n]
	for r, name := range ResourceNames {
		if node.Capacity[r] > 0 {
			terms = append(terms, Term{name + "%", 100 * (node.Load(r) + node.Share(r, s.Demand[r]))})
		}
	}
	return terms
}

// Choose picks the node for the next replica of s, or board.Nowhere to refuse
// them all. nodes is in name order, is never empty, and may be overwritten.
type Choose func(b *board.Board, s *board.Service, nodes []int) int

// OneByOne seats replicas in turn, each on the one of its Candidates that choose picks.
func OneByOne(ctx context.Context, b *board.Board, services []*board.Service, choose Choose) error {
	var nodes []int
	for _, s := range services {
		for replica := s.Pinned; replica < len(s.At); replica++ {
			if err := ctx.Err(); err != nil {
				return err
			}
			if nodes = Candidates(b, s, nodes); len(nodes) == 0 {
				break
			}
			n := choose(b, s, nodes)
			if n == board.Nowhere {
				break
			}
			b.Put(s, replica, n)
		}
	}
	return nil
}

// Candidates lists, in the storage of buffer, the nodes open to the next replica
// of s: those that it fits on, within reach if any is, and in the emptiest
// groups of its spread preferences, and that miss the fewest of its soft rules.
func Candidates(b *board.Board, s *board.Service, buffer []int) []int {
	nodes := buffer[:0]
	for _, n := range s.Eligible.Nodes() {
		if b.Fits(s, int(n)) {
			nodes = append(nodes, int(n))
		}
	}
	if s.Reach != nil {
		nodes = Prefer(nodes, func(n int) bool { return InReach(s, n) })
	}
	for level := range s.Spread {
		fewest := math.MaxInt
		for _, n := range nodes {
			fewest = min(fewest, s.InGroup(level, n))
		}
		nodes = Prefer(nodes, func(n int) bool { return s.InGroup(level, n) == fewest })
	}
	if s.HasSoftRules() && len(nodes) > 0 {
		nodes = UnderCeiling(b, s, nodes)
		fewest := b.Missed(s, Best(nodes, func(n int) float64 { return -float64(b.Missed(s, n)) }))
		nodes = Prefer(nodes, func(n int) bool { return b.Missed(s, n) == fewest })
	}
	return nodes
}

// InReach reports whether Swarm can be steered to put one more replica of s on node n.
func InReach(s *board.Service, n int) bool { return s.Reach == nil || s.On(n) < s.Reach(n) }

// Prefer narrows nodes, in place, to the wanted ones, unless there are none.
func Prefer(nodes []int, wanted func(n int) bool) []int {
	kept := nodes[:0]
	for _, n := range nodes {
		if wanted(n) {
			kept = append(kept, n)
		}
	}
	if len(kept) == 0 {
		return nodes
	}
	return kept
}

// UnderCeiling prefers the nodes that one more replica of s leaves under their ceiling.
func UnderCeiling(b *board.Board, s *board.Service, nodes []int) []int {
	return Prefer(nodes, func(n int) bool { return !b.Nodes[n].OverCeiling(&s.Demand) })
}

// WithRoom is UnderCeiling for strategies that are drawn to full nodes, and would
// otherwise heap every replica on one once all are over the ceiling. It falls
// back on the nodes that stay within capacity, and then on the least overloaded.
func WithRoom(b *board.Board, s *board.Service, nodes []int) []int {
	load := func(n int) float64 {
		_, load := b.Nodes[n].Fullest(&s.Demand)
		return load
	}
	nodes = Prefer(UnderCeiling(b, s, nodes), func(n int) bool { return load(n) <= 1+board.Tolerance })
	if load(nodes[0]) <= 1+board.Tolerance {
		return nodes
	}
	return append(nodes[:0], Best(nodes, func(n int) float64 { return -load(n) - b.Nodes[n].Doubt }))
}

// Tie is the difference under which two scores count as equal, being due to rounding.
const Tie = 1e-12

// Best returns the first of the nodes with the highest score.
func Best(nodes []int, score func(n int) float64) int {
	best, highest := nodes[0], score(nodes[0])
	for _, n := range nodes[1:] {
		if value := score(n); value > highest+Tie {
			best, highest = n, value
		}
	}
	return best
}

// HardestFirst puts the services with the fewest nodes to choose from first,
// and among those the largest, so that the small and free fill the gaps.
func HardestFirst(b *board.Board, services []*board.Service) []*board.Service {
	type class struct {
		nodes int
		size  float64
	}
	var classes []class
	members := map[class][]*board.Service{}
	for _, s := range services {
		c := class{len(s.Eligible.Nodes()), b.LargestShare(&s.Demand)}
		if len(services) > maxExactlySorted {
			fraction, exponent := math.Frexp(c.size)
			c.size = math.Ldexp(math.Floor(4*fraction), exponent)
		}
		list := members[c]
		if list == nil {
			classes = append(classes, c)
		}
		members[c] = append(list, s)
	}
	slices.SortFunc(classes, func(x, y class) int { return cmp.Or(x.nodes-y.nodes, cmp.Compare(y.size, x.size)) })
	order := make([]*board.Service, 0, len(services))
	for _, c := range classes {
		order = append(order, members[c]...)
	}
	return order
}

// Beyond this many services, sizes within a half of each other count as equal.
// The work then runs through memory in order, which is several times faster.
const maxExactlySorted = 4096

// Sum adds up terms.
func Sum(terms []Term) (sum float64) {
	for _, term := range terms {
		sum += term.Value
	}
	return sum
}

// The second half of PCG's seed is fixed, so that one number replays a plan.
const stream = 0x9e3779b97f4a7c15

// NewRand returns the source of randomness for a seed.
func NewRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, stream)) }
