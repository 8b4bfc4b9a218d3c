// Package auto is the default strategy. It builds a plan quickly, rearranges it
// if some replica found no room, and then improves the whole batch by search.
package auto

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/exact"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
	"github.com/swarmplace/swarmplace/placement/internal/pack"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// Auto is the strategy.
type Auto struct {
	// Pack seeks the fewest nodes instead of the most even load.
	Pack bool
	// Effort says how long to search.
	Effort strategy.Effort
	// JustFit stops at the first plan that has every replica.
	JustFit bool
}

const (
	// A step is one move tried, and takes about a quarter of a microsecond.
	stepsPerReplica = 6_000
	maxSteps        = 160_000
	// Backtracking settles a small batch in far fewer steps than this, and a large one in no number.
	exactSteps       = 400_000
	maxExactReplicas = 200
)

// Place seats every replica that it can.
func (a Auto) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	searching := ctx
	if a.Effort.Budget > 0 {
		var cancel context.CancelFunc
		searching, cancel = context.WithDeadline(ctx, time.Now().Add(a.Effort.Budget))
		defer cancel()
	}
	services = strategy.HardestFirst(b, services)
	builder := newBuilder(b, services, a.Pack)
	if err := builder.build(ctx); err != nil {
		return err
	}
	if board.Short(services) > 0 && !a.Effort.None && a.rearrange(searching, b, services) {
		// The excused replicas get whatever room is left.
		if err := newBuilder(b, services, a.Pack).build(ctx); err != nil {
			return err
		}
	}
	if !a.JustFit && !a.Effort.None {
		reshape(ctx, b, services)
	}
	if !a.JustFit && (!a.Pack || board.Short(services) == 0) {
		a.improve(searching, b, services)
	}
	return ctx.Err()
}

// improve gives traffic its place: after the number of nodes, and before an even load.
func (a Auto) improve(ctx context.Context, b *board.Board, services []*board.Service) {
	hasTalkers := !a.Effort.None && slices.ContainsFunc(services, talks)
	switch {
	case a.Pack && hasTalkers:
		inHalfTheTime(ctx, a.Effort, func(ctx context.Context) { pack.Minimise(ctx, b, services, a.Effort) })
		gatherPacked(ctx, b, services, a.Effort)
	case a.Pack:
		pack.Minimise(ctx, b, services, a.Effort)
	case hasTalkers:
		inHalfTheTime(ctx, a.Effort, func(ctx context.Context) { gather(ctx, b, services, nil, a.Effort) })
		fallthrough
	default:
		a.balance(ctx, b, services)
	}
}

// inHalfTheTime leaves half of what is left of a budget for later.
func inHalfTheTime(ctx context.Context, effort strategy.Effort, do func(context.Context)) {
	if deadline, has := ctx.Deadline(); has && effort.Budget > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	do(ctx)
}

func (a Auto) balance(ctx context.Context, b *board.Board, services []*board.Service) {
	if a.Effort.Budget > 0 {
		a.balanceOnAllCores(ctx, b, services)
	} else if !a.Effort.None {
		steps := min(maxSteps, stepsPerReplica*len(board.LayoutOf(services, nil)))
		newBalancer(ctx, b, services, a.Effort.Seed, steps).run()
	}
}

// rearrange reports whether it found room for every replica.
func (a Auto) rearrange(ctx context.Context, b *board.Board, services []*board.Service) bool {
	switch Prove(ctx, b, services) {
	case exact.Fits:
		return true
	case exact.CannotFit:
		return false
	}
	return pack.Fit(ctx, b, services, a.Effort)
}

// Prove backtracks for as long as is worthwhile. The board changes only if the batch fits.
func Prove(ctx context.Context, b *board.Board, services []*board.Service) exact.Answer {
	if len(board.LayoutOf(services, nil)) > maxExactReplicas {
		return exact.Solve(ctx, b, services, 0)
	}
	return exact.Solve(ctx, b, services, exactSteps)
}

// balanceOnAllCores runs independent searches until ctx ends, and keeps the best.
func (a Auto) balanceOnAllCores(ctx context.Context, b *board.Board, services []*board.Service) {
	searches := make([]*balancer, runtime.GOMAXPROCS(0))
	var group sync.WaitGroup
	for i := range searches {
		clone, copies := b.Clone(services)
		searches[i] = newBalancer(ctx, clone, copies, a.Effort.Seed+uint64(i), math.MaxInt)
		group.Go(searches[i].run)
	}
	group.Wait()
	best, bestScore := searches[0], searches[0].score()
	for _, other := range searches[1:] {
		if score := other.score(); score.beats(&bestScore) {
			best, bestScore = other, score
		}
	}
	b.Restore(services, board.LayoutOf(best.services, nil))
}

// Explain scores node n by the headroom, in percent, that one more replica of s
// would meet there, with each resource weighted by how much of it the replica
// needs. When packing, it is the load instead, or nothing on a node that is not in use.
func (a Auto) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	terms := strategy.LoadTerms(b, s, n)
	if missed := b.Missed(s, n); missed != 0 {
		terms = append(terms, strategy.Term{Name: "preferences-missed", Value: float64(missed)})
	}
	if node := &b.Nodes[n]; a.Pack {
		_, load := node.Fullest(&s.Demand)
		if !node.InUse() {
			load = 0
		}
		return 100 * load, terms
	}
	weights := newWeigher(b).of(&s.Demand)
	return 100 * (1 - math.Cbrt(weights.cost(&b.Nodes[n], pull(b, s, n)))), terms
}

const (
	// Up to this many pairs of a replica and a node, trying them all takes a few milliseconds.
	maxScannedPairs = 100_000
	// On a larger batch, this many of the emptiest nodes are tried first.
	shortlist = 3
	// If those will not do, more are tried, up to this many for each replica on
	// average. That keeps the time in step with the batch on a full cluster too.
	widePerReplica = 64
)

// builder seats replicas one at a time, each on the best node at that moment.
type builder struct {
	board    *board.Board
	services []*board.Service
	packing  bool
	weigher  weigher
	// index is nil when every node is tried for every replica.
	index *index
	// wide is what is left of the allowance for looking beyond the shortlist.
	wide int

	// The rest is about the replica in hand.
	service *board.Service
	weights weights
	best    rank
}

func newBuilder(b *board.Board, services []*board.Service, packing bool) *builder {
	x := &builder{board: b, services: services, packing: packing, weigher: newWeigher(b)}
	replicas := 0
	var mean board.Vector
	for _, s := range services {
		count := len(s.At) - s.Seated()
		replicas += count
		for r, amount := range s.Demand {
			mean[r] += float64(count) * amount
		}
	}
	if replicas*len(b.Nodes) > maxScannedPairs {
		for r := range mean {
			mean[r] /= float64(replicas)
		}
		x.index, x.wide = newIndex(b, x.weigher.of(&mean)), widePerReplica*replicas
	}
	return x
}

func (x *builder) build(ctx context.Context) error {
	const checkEvery = 256
	tried := 0
	for _, s := range x.services {
		x.service, x.weights = s, x.weigher.of(&s.Demand)
		for replica := s.Pinned; replica < len(s.At); replica++ {
			if tried++; tried%checkEvery == 1 && ctx.Err() != nil {
				return ctx.Err()
			}
			if s.At[replica] != board.Nowhere {
				continue
			}
			if x.choose(); x.best.node == board.Nowhere {
				break
			}
			x.board.Put(s, replica, x.best.node)
		}
	}
	x.board.DropOrphans(x.services)
	return nil
}

func (x *builder) choose() {
	s := x.service
	x.best = rank{node: board.Nowhere}
	var pools []*pool
	if x.index != nil && !s.IsLinked() && !s.HasSoftRules() {
		pools = x.index.pools(s)
	}
	if pools == nil {
		for _, n := range s.Eligible.Nodes() {
			x.consider(int(n))
		}
		return
	}
	for _, p := range pools {
		p.refresh(x.index, shortlist)
		tried, skipped := 0, 0
		for _, e := range p.heap {
			if tried >= shortlist && x.hasEnough(tried) {
				break
			}
			if s.Eligible.Has(int(e.node)) {
				tried++
				x.consider(int(e.node))
			} else {
				skipped++
			}
		}
		if skipped > 0 {
			x.index.waste[s.Eligible] += skipped - tried
		}
	}
}

// hasEnough reports whether the best of the first nodes of a pool will do.
func (x *builder) hasEnough(tried int) bool {
	switch best := &x.best; {
	case best.node == board.Nowhere:
		return false
	case best.Shape&1 == 1:
		return false
	case !best.overCeiling && best.Shape < outOfReach && (best.Shared == 0 || tried > 2*x.service.Seated()):
		return true
	}
	x.wide--
	return x.wide < 0
}

func (x *builder) consider(n int) {
	b, s := x.board, x.service
	if !b.Fits(s, n) {
		return
	}
	node := &b.Nodes[n]
	r := rank{node: n, Cost: penaltyOf(b, s, n), overCeiling: node.OverCeiling(&s.Demand), tasks: node.Tasks}
	if r.overCeiling {
		r.Exhaustion = objective.Exhaustion(node, &s.Demand) - objective.Exhaustion(node, &board.Vector{})
	}
	if x.packing && !r.overCeiling {
		r.Shared, r.cost = 0, pack.Cost(b, s, n)
	} else {
		r.cost = x.weights.cost(node, pull(b, s, n))
	}
	if r.beats(&x.best) {
		x.best = r
	}
}
