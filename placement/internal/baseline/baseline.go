// Package baseline holds the simple rules that the other strategies are measured
// against, and models of other systems' schedulers.
package baseline

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// scorer puts each replica on the node with the highest score.
type scorer struct {
	// narrow, if set, says which nodes to look at.
	narrow func(b *board.Board, s *board.Service, nodes []int) []int
	score  func(b *board.Board, s *board.Service, n int) float64
	terms  func(b *board.Board, s *board.Service, n int) []strategy.Term
	ties   tieBreak
}

// tieBreak is the sign with which a node's tasks count between equal scores.
type tieBreak int

const (
	toFewerTasks tieBreak = -1
	toMoreTasks  tieBreak = 1
)

func (c scorer) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	return strategy.OneByOne(ctx, b, services, c.choose)
}

func (c scorer) choose(b *board.Board, s *board.Service, nodes []int) int {
	if c.narrow != nil {
		nodes = c.narrow(b, s, nodes)
	}
	best, highest := nodes[0], c.score(b, s, nodes[0])
	for _, n := range nodes[1:] {
		score := c.score(b, s, n)
		winsTie := int(c.ties)*cmp.Compare(b.Nodes[n].Tasks, b.Nodes[best].Tasks) > 0
		if score > highest+strategy.Tie || score >= highest-strategy.Tie && winsTie {
			best, highest = n, score
		}
	}
	return best
}

func (c scorer) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	return c.score(b, s, n), c.terms(b, s, n)
}

// reserved returns the fractions of node n's CPU and memory that are reserved, with one more replica of s.
func reserved(b *board.Board, s *board.Service, n int) (cpu, memory float64) {
	node := &b.Nodes[n]
	share := func(stock int) float64 {
		if node.Reservable[stock] == 0 {
			return 0
		}
		return float64(node.Reservable[stock]-node.Stock[stock]+s.Reserved[stock]) / float64(node.Reservable[stock])
	}
	return share(board.ReservedCPU), share(board.ReservedMemory)
}

func reservedPercent(b *board.Board, s *board.Service, n int) float64 {
	cpu, memory := reserved(b, s, n)
	return 100 * (cpu + memory)
}

func reservedTerms(b *board.Board, s *board.Service, n int) []strategy.Term {
	cpu, memory := reserved(b, s, n)
	return []strategy.Term{
		{Name: "reserved-cpu%", Value: 100 * cpu},
		{Name: "reserved-memory%", Value: 100 * memory},
		{Name: "tasks", Value: float64(b.Nodes[n].Tasks)},
	}
}

// Spread is classic Swarm's rule of that name: the node with the least reserved.
func Spread() strategy.Strategy {
	return scorer{
		narrow: strategy.UnderCeiling, terms: reservedTerms, ties: toFewerTasks,
		score: func(b *board.Board, s *board.Service, n int) float64 { return 200 - reservedPercent(b, s, n) },
	}
}

// Binpack is classic Swarm's rule of that name: the node with the most reserved.
func Binpack() strategy.Strategy {
	return scorer{narrow: strategy.WithRoom, score: reservedPercent, terms: reservedTerms, ties: toMoreTasks}
}

// FirstFit takes the first node, by name, that has room.
func FirstFit() strategy.Strategy {
	return scorer{
		narrow: strategy.WithRoom,
		score:  func(b *board.Board, _ *board.Service, n int) float64 { return float64(len(b.Nodes) - n) },
		terms: func(_ *board.Board, _ *board.Service, n int) []strategy.Term {
			return []strategy.Term{{Name: "position", Value: float64(n + 1)}}
		},
	}
}

// MostFull takes the node with the highest CPU load that has room.
func MostFull() strategy.Strategy {
	return scorer{narrow: strategy.WithRoom, terms: cpuTerms, score: func(b *board.Board, _ *board.Service, n int) float64 {
		return 100 * (b.Nodes[n].Load(board.CPU) - b.Nodes[n].Doubt)
	}}
}

// LeastFull takes the node with the lowest CPU load.
func LeastFull() strategy.Strategy {
	return scorer{narrow: strategy.UnderCeiling, terms: cpuTerms, score: func(b *board.Board, _ *board.Service, n int) float64 {
		return 100 * (1 - b.Nodes[n].Load(board.CPU) - b.Nodes[n].Doubt)
	}}
}

func cpuTerms(b *board.Board, _ *board.Service, n int) []strategy.Term {
	return []strategy.Term{{Name: "cpu-before%", Value: 100 * b.Nodes[n].Load(board.CPU)}}
}

// Kube models kube-scheduler's two default resource scorers. It breaks ties at
// random, which evens out tasks; the model does so directly.
func Kube() strategy.Strategy {
	parts := func(b *board.Board, s *board.Service, n int) (unrequested, balance float64) {
		cpu, memory := reserved(b, s, n)
		return 100 * (1 - (cpu+memory)/2), 100 * (1 - math.Abs(cpu-memory)/2)
	}
	return scorer{
		ties: toFewerTasks,
		score: func(b *board.Board, s *board.Service, n int) float64 {
			unrequested, balance := parts(b, s, n)
			return unrequested + balance
		},
		terms: func(b *board.Board, s *board.Service, n int) []strategy.Term {
			unrequested, balance := parts(b, s, n)
			return []strategy.Term{{Name: "least-allocated", Value: unrequested}, {Name: "balanced-allocation", Value: balance}}
		},
	}
}

// Nomad models Nomad's bin-packing score.
func Nomad() strategy.Strategy {
	return scorer{terms: reservedTerms, score: func(b *board.Board, s *board.Service, n int) float64 {
		cpu, memory := reserved(b, s, n)
		return 20 - math.Pow(10, 1-cpu) - math.Pow(10, 1-memory)
	}}
}

type random struct{ dice *rand.Rand }

// Random takes any node, all being equally likely.
func Random(seed uint64) strategy.Strategy { return random{strategy.NewRand(seed)} }

func (r random) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	return strategy.OneByOne(ctx, b, services, func(b *board.Board, s *board.Service, nodes []int) int {
		nodes = strategy.UnderCeiling(b, s, nodes)
		return nodes[r.dice.IntN(len(nodes))]
	})
}

// Explain gives the chance of node n being drawn, leaving spread preferences aside.
func (random) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	nodes := []int{n}
	for _, other := range s.Eligible.Nodes() {
		if int(other) != n && b.Fits(s, int(other)) {
			nodes = append(nodes, int(other))
		}
	}
	chance := 0.0
	if nodes = strategy.UnderCeiling(b, s, nodes); slices.Contains(nodes, n) {
		chance = 100 / float64(len(nodes))
	}
	return chance, []strategy.Term{{Name: "chance%", Value: chance}}
}

// Swarm models Swarm mode's scheduler, which counts tasks and ignores load.
type Swarm struct{}

// Place seats every replica that it can.
func (Swarm) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	for i := range services {
		walks := map[int32]*walk{}
		err := strategy.OneByOne(ctx, b, services[i:i+1], func(b *board.Board, s *board.Service, nodes []int) int {
			order := func(x, y int) int {
				return cmp.Or(s.On(x)-s.On(y), b.Nodes[x].Tasks-b.Nodes[y].Tasks)
			}
			group := innermostGroup(s, slices.MinFunc(nodes, order))
			nodes = strategy.Prefer(nodes, func(n int) bool { return innermostGroup(s, n) == group })
			if w := walks[group]; w != nil && w.advance(nodes, order) {
				return w.node()
			}
			slices.SortStableFunc(nodes, order)
			walks[group] = &walk{nodes: slices.Clone(nodes)}
			return nodes[0]
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func innermostGroup(s *board.Service, n int) int32 {
	if len(s.Spread) == 0 {
		return 0
	}
	return s.Spread[len(s.Spread)-1].GroupOf[n]
}

// walk is Swarm's way through the nodes of one group. It sorts them once, stays
// on each until the next is emptier, and from the last on deals one task to each.
// That differs from always taking the emptiest when a service starts out uneven.
type walk struct {
	nodes []int
	step  int
}

func (w *walk) node() int { return w.nodes[w.step%len(w.nodes)] }

// advance moves to the node for the next task, and reports whether any of its nodes is still open.
func (w *walk) advance(open []int, order func(x, y int) int) bool {
	if w.step+1 >= len(w.nodes) || order(w.nodes[w.step+1], w.node()) < 0 {
		w.step++
	}
	for range w.nodes {
		if _, isOpen := slices.BinarySearch(open, w.node()); isOpen {
			return true
		}
		w.step++
	}
	return false
}

// Explain scores by replicas of s, with all tasks as the fraction that breaks ties.
func (Swarm) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	replicas, tasks := float64(s.On(n)), float64(b.Nodes[n].Tasks)
	if replicas > 0 && judgedInPlace(s) {
		replicas--
	}
	return 1/(1+tasks) - replicas, []strategy.Term{{Name: "replicas", Value: replicas}, {Name: "tasks", Value: tasks}}
}

// judgedInPlace reports whether Explain is asked about a replica that a node
// holds already. Its load is then off the board, but it still has its seat.
func judgedInPlace(s *board.Service) bool { return s.Seated() == len(s.At) }
