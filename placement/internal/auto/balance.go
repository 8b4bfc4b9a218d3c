package auto

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

const (
	// maxDestinations bounds the nodes that are tried for one node's replicas in one go.
	maxDestinations = 48
	// maxKick is how many random moves may be made to get out of a local optimum.
	maxKick = 4
)

// replica is one that the search may move.
type replica struct {
	service *board.Service
	number  int
}

func (r replica) node() int { return int(r.service.At[r.number]) }

// balancer improves a complete plan by moves and swaps, fullest node first. At
// a local optimum it shakes the plan and descends again, keeping the result only
// if it is better. It can stop at any moment.
type balancer struct {
	ctx      context.Context
	board    *board.Board
	services []*board.Service
	random   *rand.Rand
	steps    int
	weigher  weigher

	// resources lists those that the batch has any demand for.
	resources []int
	// overAtStart and pullAtStart are taken without the batch.
	overAtStart []board.Vector
	pullAtStart []float64

	replicas []replica
	onNode   [][]replica
	// unsettled has the peaks of the nodes for which there may be a move.
	unsettled     tournament
	before, after score
	out, in       []replica
}

func newBalancer(ctx context.Context, b *board.Board, services []*board.Service, seed uint64, steps int) *balancer {
	x := &balancer{
		ctx: ctx, board: b, services: services, random: strategy.NewRand(seed), steps: steps, weigher: newWeigher(b),
		onNode: make([][]replica, len(b.Nodes)), unsettled: newTournament(len(b.Nodes)),
		overAtStart: make([]board.Vector, len(b.Nodes)), pullAtStart: make([]float64, len(b.Nodes)),
	}
	for r := range board.Resources {
		if slices.ContainsFunc(services, func(s *board.Service) bool { return s.Demand[r] > 0 }) {
			x.resources = append(x.resources, r)
		}
	}
	layout := board.LayoutOf(services, nil)
	b.Clear(services)
	for n := range b.Nodes {
		x.pullAtStart[n] = pull(b, &board.Service{}, n)
		for r := range board.Resources {
			x.overAtStart[n][r] = max(0, b.Nodes[n].Load(r)-b.Nodes[n].Ceiling)
		}
	}
	x.restore(layout)
	for n := range b.Nodes {
		x.unsettle(n)
	}
	return x
}

func (x *balancer) pull(s *board.Service, n int) float64 {
	if s.HasImage != nil && s.HasImage.Has(n) {
		return 0
	}
	return x.pullAtStart[n]
}

func (x *balancer) restore(layout board.Layout) {
	x.board.Restore(x.services, layout)
	x.replicas = x.replicas[:0]
	for n := range x.onNode {
		x.onNode[n] = x.onNode[n][:0]
	}
	for _, s := range x.services {
		for number := s.Pinned; number < len(s.At); number++ {
			if n := s.At[number]; n != board.Nowhere {
				x.replicas = append(x.replicas, replica{s, number})
				x.onNode[n] = append(x.onNode[n], replica{s, number})
			}
		}
	}
}

// score measures the whole plan.
func (x *balancer) score() score {
	var total score
	nodes := make([]int, len(x.replicas))
	for i, r := range x.replicas {
		nodes[i] = r.node()
		x.board.Take(r.service, r.number)
	}
	for i, r := range x.replicas {
		x.addReplica(&total, r.service, nodes[i])
		x.board.Put(r.service, r.number, nodes[i])
	}
	for n := range x.board.Nodes {
		x.addNode(&total, n)
	}
	x.spend(len(x.replicas) + len(x.board.Nodes))
	return total
}

func (x *balancer) spend(steps int) {
	const checkEvery = 1 << 10
	if x.steps/checkEvery != (x.steps-steps)/checkEvery && x.ctx.Err() != nil {
		x.steps = 0
	}
	x.steps -= steps
}

func (x *balancer) run() {
	if len(x.replicas) == 0 {
		return
	}
	if x.descend(); x.steps <= 0 {
		return
	}
	best, bestScore := board.LayoutOf(x.services, nil), x.score()
	for x.steps > 0 {
		x.kick()
		x.descend()
		if score := x.score(); bestScore.beats(&score) || score.pull > bestScore.pull && !score.beats(&bestScore) {
			x.restore(best)
		} else {
			best, bestScore = board.LayoutOf(x.services, best), score
		}
	}
}

func (x *balancer) kick() {
	for range 1 + x.random.IntN(maxKick) {
		r := x.replicas[x.random.IntN(len(x.replicas))]
		nodes := r.service.Eligible.Nodes()
		from, to := r.node(), int(nodes[x.random.IntN(len(nodes))])
		if from == to {
			continue
		}
		x.out, x.in = x.bundle(x.out, r), x.in[:0]
		if others := x.onNode[to]; len(others) > 0 && x.random.IntN(2) == 0 {
			x.in = x.bundle(x.in, others[x.random.IntN(len(others))])
		}
		x.exchange(from, to, func(_, _ *score) bool { return true })
	}
}

func (x *balancer) descend() {
	for x.steps > 0 {
		const nodesPerStep = 32
		x.spend(1 + len(x.onNode)/nodesPerStep)
		fullest := x.unsettled.winner()
		if fullest == board.Nowhere {
			return
		}
		if !x.relieve(fullest) {
			x.unsettled.set(fullest, -1)
		}
	}
}

func (x *balancer) unsettle(n int) {
	peak := -1.0
	if len(x.onNode[n]) > 0 {
		peak = x.peak(n)
	}
	x.unsettled.set(n, peak)
}

func (x *balancer) peak(n int) float64 {
	node, highest := &x.board.Nodes[n], 0.0
	for _, r := range x.resources {
		highest = max(highest, node.LikelyLoad(r))
	}
	return highest + node.Doubt
}

// relieve makes the first improving move or swap that it finds for a replica on node from.
func (x *balancer) relieve(from int) bool {
	count := len(x.board.Nodes)
	first := x.random.IntN(count)
	for i := range min(count, maxDestinations) {
		to := (first + i) % count
		if count > maxDestinations {
			to = x.random.IntN(count)
		}
		if to != from && x.steps > 0 && x.improvePair(from, to) {
			return true
		}
	}
	return false
}

func (x *balancer) improvePair(from, to int) bool {
	// Replicas of one service on one node are alike, so one of each will do.
	isFirst := func(list []replica, i int) bool {
		return !slices.ContainsFunc(list[:i], func(r replica) bool { return r.service == list[i].service })
	}
	bar, isBarred := x.barFor(from, to)
	for i, r := range x.onNode[from] {
		if !r.service.Eligible.Has(to) || !isFirst(x.onNode[from], i) || x.steps <= 0 {
			continue
		}
		if x.out, x.in = append(x.out[:0], r), x.in[:0]; r.service.IsLinked() && x.exchange(from, to, (*score).beats) {
			return true
		}
		goesByLoad := isBarred && isPlain(r)
		if x.out = x.bundle(x.out, r); goesByLoad && bar.isPassed(&r.service.Demand, &board.Vector{}) {
			x.spend(1)
		} else if x.exchange(from, to, (*score).beats) {
			return true
		}
		for j, other := range x.onNode[to] {
			if other.service == r.service || !other.service.Eligible.Has(from) || !isFirst(x.onNode[to], j) {
				continue
			}
			if goesByLoad && bar.isPassed(&r.service.Demand, &other.service.Demand) && isPlain(other) {
				x.spend(1)
			} else if x.in = x.bundle(x.in, other); x.exchange(from, to, (*score).beats) {
				return true
			}
		}
	}
	return false
}

// bundle returns r, with the replicas on its node that with rules tie to it.
func (x *balancer) bundle(buffer []replica, r replica) []replica {
	bundle := buffer[:0]
	bundle = append(bundle, r)
	for i := 0; i < len(bundle) && r.service.Rules != nil; i++ {
		rules := bundle[i].service.Rules
		for _, other := range x.onNode[r.node()] {
			tied := func(services []int32) bool { return slices.Contains(services, other.service.Index) }
			if (tied(rules.With) || tied(rules.Dependants) || tied(rules.SoftWith) || tied(rules.SoftDependants)) && !slices.Contains(bundle, other) {
				bundle = append(bundle, other)
			}
		}
	}
	return bundle
}

// exchange moves x.out from one node to the other and x.in the opposite way,
// and undoes that unless the rules allow it and accept likes the result.
func (x *balancer) exchange(from, to int, accept func(after, before *score) bool) bool {
	x.spend(1)
	b, before, after := x.board, &x.before, &x.after
	before.reset()
	after.reset()
	x.addNode(before, from)
	x.addNode(before, to)
	lift := func(replicas []replica, n int) {
		for _, r := range replicas {
			b.Take(r.service, r.number)
			x.addReplica(before, r.service, n)
		}
	}
	seat := func(replicas []replica, n int) bool {
		for _, r := range replicas {
			if !b.Fits(r.service, n) {
				return false
			}
			x.addReplica(after, r.service, n)
			b.Put(r.service, r.number, n)
		}
		return true
	}
	lift(x.out, from)
	lift(x.in, to)
	if seat(x.out, to) && seat(x.in, from) && !x.leavesOrphans() {
		x.addNode(after, from)
		x.addNode(after, to)
		if accept(after, before) {
			x.relist(from, x.out, x.in)
			x.relist(to, x.in, x.out)
			x.unsettleAfter(from, to)
			return true
		}
	}
	putBack(b, x.out, from)
	putBack(b, x.in, to)
	return false
}

// leavesOrphans catches a dependant that counted on an anchor's excused replica, which stays unplaced.
func (x *balancer) leavesOrphans() bool {
	unsettled := func(r replica) bool { return r.service.IsLinked() && x.board.HasDebts(r.service) }
	return slices.ContainsFunc(x.out, unsettled) || slices.ContainsFunc(x.in, unsettled)
}

func putBack(b *board.Board, replicas []replica, n int) {
	for _, r := range replicas {
		if r.node() != board.Nowhere {
			b.Take(r.service, r.number)
		}
		b.Put(r.service, r.number, n)
	}
}

func (x *balancer) relist(n int, left, came []replica) {
	x.onNode[n] = append(slices.DeleteFunc(x.onNode[n], func(r replica) bool { return slices.Contains(left, r) }), came...)
}

func (x *balancer) unsettleAfter(from, to int) {
	if len(x.onNode) > maxDestinations {
		x.unsettle(from)
		x.unsettle(to)
		return
	}
	for n := range x.onNode {
		x.unsettle(n) // room on these nodes may be what another was lacking
	}
}
