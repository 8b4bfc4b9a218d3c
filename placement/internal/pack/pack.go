// Package pack fits a batch into tight room, and onto few nodes.
//
// It fills nodes one at a time, and then keeps closing a node and looking for
// room for its replicas. Two searches take turns at that: one lets nodes
// overflow and swaps the overflow away, the other lets a waiting replica eject
// others. Each learns weights that push it out of the places where it sticks.
package pack

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

const (
	// A step is one replica or node looked at, and takes about ten nanoseconds.
	stepsPerReplica = 40_000
	maxSteps        = 3_000_000
	// A refusal costs the user more than a wait does, so Fit tries this many times harder.
	fitPersistence = 10
)

// Cost ranks node n, which stays under its ceiling, for one more replica of s. Lower is better.
func Cost(b *board.Board, s *board.Service, n int) float64 {
	node := &b.Nodes[n]
	_, load := node.Fullest(&s.Demand)
	switch {
	case node.InUse():
		return -load
	case isBusy(node):
		return 1 + load
	}
	// The share that the replica takes is smallest on the largest node.
	share := max(node.Share(board.CPU, s.Demand[board.CPU]), node.Share(board.Memory, s.Demand[board.Memory]))
	return 3 + share*max(1, node.IdleWatts)
}

// isBusy reports whether a node has more load than an idle system, so that it
// would stay switched on even without any replica.
func isBusy(node *board.Node) bool {
	const busyCPU, busyMemory = 0.1, 0.25
	return node.Load(board.CPU) >= busyCPU || node.Load(board.Memory) >= busyMemory
}

// Fit rearranges the unpinned replicas of services until all but the excused
// have a node. If it fails, it leaves the board as it was.
func Fit(ctx context.Context, b *board.Board, services []*board.Service, effort strategy.Effort) bool {
	movable, fixed := split(services, (*board.Service).IsLinked)
	if ctx.Err() != nil || board.Short(fixed) > 0 {
		return false
	}
	before := board.LayoutOf(movable, nil)
	m := newModel(b, movable, everyReplica)
	if m.mightFit() {
		if at := m.fit(ctx, effort); at != nil {
			m.seat(at)
			return true
		}
	}
	b.Restore(movable, before)
	return false
}

// Minimise rearranges a complete plan onto fewer nodes.
func Minimise(ctx context.Context, b *board.Board, services []*board.Service, effort strategy.Effort) {
	if ctx.Err() != nil {
		return
	}
	movable, _ := split(services, func(s *board.Service) bool { return s.IsLinked() || s.HasSoftRules() })
	m := newModel(b, movable, fewestNodes)
	m.seat(m.minimise(ctx, effort))
}

func split(services []*board.Service, stays func(*board.Service) bool) (movable, fixed []*board.Service) {
	for _, s := range services {
		if stays(s) {
			fixed = append(fixed, s)
		} else {
			movable = append(movable, s)
		}
	}
	return movable, fixed
}

// clock counts steps, and says when to stop.
type clock struct {
	ctx                    context.Context
	steps, limit, nextLook int64
	late                   bool
}

// isLate looks at the time itself, since a context's timer fires late when every core is busy.
func (c *clock) isLate() bool {
	deadline, has := c.ctx.Deadline()
	c.late = c.late || c.ctx.Err() != nil || has && !time.Now().Before(deadline)
	return c.late
}

func (c *clock) isOver() bool {
	const lookEvery = 10_000
	if c.steps >= c.nextLook {
		c.nextLook = c.steps + lookEvery
		c.isLate()
	}
	return c.late || c.steps >= c.limit
}

// record is the best complete plan that any search has found.
type record struct {
	// nodes is how many it opens, and may be read without the lock.
	nodes atomic.Int64
	lock  sync.Mutex
	at    []int32
}

func newRecord(at []int32, nodes int) *record {
	r := &record{at: at}
	r.nodes.Store(int64(nodes))
	return r
}

func (r *record) offer(at []int32, nodes int) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if int64(nodes) < r.nodes.Load() {
		r.at = slices.Clone(at)
		r.nodes.Store(int64(nodes))
	}
}

func (r *record) plan() []int32 {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.at
}

func (m *model) allowance() int64 {
	return min(maxSteps, stepsPerReplica*int64(len(m.kindOf)))
}

// run does work for a number of steps, or with a budget on every core until ctx ends.
func (m *model) run(ctx context.Context, effort strategy.Effort, steps int64, best *record, work func(*search)) {
	workers := 1
	if effort.Budget > 0 {
		workers, steps = runtime.GOMAXPROCS(0), math.MaxInt64
	}
	nodes := m.usable()
	var group sync.WaitGroup
	for worker := range uint64(workers) {
		group.Go(func() { work(newSearch(m, nodes, clock{ctx: ctx, limit: steps}, best, effort.Seed, worker)) })
	}
	group.Wait()
}

func (m *model) minimise(ctx context.Context, effort strategy.Effort) []int32 {
	at, lowest, bound := m.given, m.priceOf(m.given), m.lowerBound()
	if lowest.nodes == 0 {
		return at
	}
	c := clock{ctx: ctx}
	for _, order := range m.openingOrders() {
		for f := range fits {
			if f > 0 && lowest.nodes <= bound || c.isLate() {
				break
			}
			if filled := m.fill(&c, order, f); !slices.Contains(filled, nowhere) {
				if p := m.priceOf(filled); p.compare(lowest) < 0 {
					at, lowest = filled, p
				}
			}
		}
	}
	if !effort.None && lowest.nodes > bound && !c.isLate() {
		best := newRecord(at, lowest.nodes)
		m.run(ctx, effort, m.allowance(), best, func(x *search) { x.shrink(bound) })
		at = best.plan()
	}
	x := newSearch(m, m.usable(), c, nil, 0, 0)
	x.load(at)
	x.tradeDown()
	return x.at
}

// fit returns nil if it finds no plan.
func (m *model) fit(ctx context.Context, effort strategy.Effort) []int32 {
	best := newRecord(nil, 1)
	repairFrom := func(at []int32) func(*search) {
		return func(x *search) {
			x.load(at)
			if x.repair(math.MaxInt64) {
				best.offer(x.at, 0)
			}
		}
	}
	// The given plan comes first, since it is spread out and a fill is not.
	steps := m.allowance() * fitPersistence / 2
	m.run(ctx, strategy.Effort{Seed: effort.Seed}, steps, best, repairFrom(m.given))
	c := clock{ctx: ctx}
	start := m.given
	for f := range fits {
		if best.plan() != nil || c.isLate() {
			return best.plan()
		}
		if filled := m.fill(&c, m.usable(), f); m.bulkLeftOut(filled) < m.bulkLeftOut(start) {
			start = filled
		}
	}
	effort.Seed++
	m.run(ctx, effort, steps, best, repairFrom(start))
	return best.plan()
}

func (m *model) bulkLeftOut(at []int32) (bulk float64) {
	for item, n := range at {
		if n == nowhere {
			bulk += m.bulk[item]
		}
	}
	return bulk
}
