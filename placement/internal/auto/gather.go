package auto

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
	"github.com/swarmplace/swarmplace/placement/internal/pack"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

const (
	// A step of the gatherer is one exchange tried, and takes under a microsecond.
	gatherStepsPerReplica, maxGatherSteps = 3_000, 4_000_000
	// maxExchanged bounds the replicas that change node in one step.
	maxExchanged = 6
	// Now and then two nodes exchange all that they hold, so that a group which has outgrown its node can get to a larger one.
	wholeNodeEvery = 50
	// The temperature falls between these shares of the most that one replica can gain.
	hottest, coldest = 1e-1, 1e-5
)

// gatherer anneals a complete plan, so that services that talk share nodes.
// It worsens no term of the objective, puts no node over its ceiling, and when packing opens no node.
type gatherer struct {
	board  *board.Board
	random *rand.Rand
	// open is nil unless it is packing. Then it marks the nodes that may be used.
	open    []bool
	talkers []replica
	// onNode lists the replicas that may move.
	onNode [][]replica
	// The rest is about the exchange in hand. lifted[side] have left ends[side].
	ends   [2]int
	lifted [2][]replica
	// cost and local are by how much it changes the objective, and the traffic that stays on a node.
	cost  objective.Cost
	local float64
}

func talks(s *board.Service) bool { return len(s.Talks) > 0 && s.Pinned < len(s.At) }

// gather runs until ctx's deadline if the effort is a time, and otherwise for a counted number of steps.
func gather(ctx context.Context, b *board.Board, services []*board.Service, open []bool, effort strategy.Effort) {
	x := &gatherer{board: b, random: strategy.NewRand(effort.Seed), open: open, onNode: make([][]replica, len(b.Nodes))}
	mostGain := 0.0
	for _, s := range services {
		for number := s.Pinned; number < len(s.At) && !s.IsLinked(); number++ {
			if n := s.At[number]; n != board.Nowhere {
				if x.onNode[n] = append(x.onNode[n], replica{s, number}); talks(s) {
					x.talkers, mostGain = append(x.talkers, replica{s, number}), max(mostGain, x.bestGain(s))
				}
			}
		}
	}
	if len(x.talkers) == 0 {
		return
	}
	steps := min(maxGatherSteps, gatherStepsPerReplica*len(x.talkers))
	progress := func(step int) float64 { return float64(step) / float64(steps) }
	if deadline, has := ctx.Deadline(); has && effort.Budget > 0 {
		started := time.Now()
		progress = func(int) float64 { return float64(time.Since(started)) / float64(deadline.Sub(started)) }
	}
	const stepsPerLook = 64
	start, gained := board.LayoutOf(services, nil), 0.0
	for step := 0; ctx.Err() == nil && progress(step) < 1; step += stepsPerLook {
		temperature := mostGain * hottest * math.Pow(coldest/hottest, progress(step))
		for range stepsPerLook {
			gained += x.step(temperature)
		}
	}
	if gained < 1 {
		b.Restore(services, start)
	}
}

// gatherPacked gathers on no more nodes than are in use. Full nodes leave little to exchange,
// so it first lets the talkers settle alone, and packs the others around them.
func gatherPacked(ctx context.Context, b *board.Board, services []*board.Service, effort strategy.Effort) {
	judge := func() (open []bool, nodes int, cost objective.Cost) {
		for n := range b.Nodes {
			if open = append(open, b.Nodes[n].InUse()); open[n] {
				nodes++
			}
		}
		cost = newBalancer(ctx, b, services, 0, 0).score().Cost
		cost.Shared = 0
		return open, nodes, cost
	}
	packed := board.LayoutOf(services, nil)
	open, nodesBefore, costBefore := judge()
	quiet := slices.DeleteFunc(slices.Clone(services), func(s *board.Service) bool { return talks(s) || s.IsLinked() })
	b.Clear(quiet)
	inHalfTheTime(ctx, effort, func(ctx context.Context) { gather(ctx, b, services, open, effort) })
	if newBuilder(b, quiet, true).build(context.WithoutCancel(ctx)) == nil && board.Short(quiet) == 0 {
		inHalfTheTime(ctx, effort, func(ctx context.Context) { pack.Minimise(ctx, b, quiet, effort) })
		_, nodes, cost := judge()
		if nodes <= nodesBefore && cost.Compare(&costBefore) <= 0 && unseated(board.LayoutOf(services, nil)) <= unseated(packed) {
			return
		}
	}
	b.Restore(services, packed)
	gather(ctx, b, services, open, effort)
}

func unseated(layout board.Layout) int {
	return len(slices.DeleteFunc(slices.Clone(layout), func(n int32) bool { return n != board.Nowhere }))
}

// bestGain is the most that one replica of s could keep off the network, with its loudest peer.
func (x *gatherer) bestGain(s *board.Service) (gain float64) {
	for _, talk := range s.Talks {
		gain = max(gain, talk.PerPair*float64(x.board.Services[talk.Peer].Half()))
	}
	return gain
}

// step tries to send a talker to another node, and returns the traffic that it has made local.
func (x *gatherer) step(temperature float64) float64 {
	r := x.talkers[x.random.IntN(len(x.talkers))]
	from, to := r.node(), x.destination(r.service)
	if to == board.Nowhere || to == from || !r.service.Eligible.Has(to) || r.service.On(to) >= r.service.Half() || x.open != nil && !x.open[to] {
		return 0
	}
	least := temperature * math.Log(1-x.random.Float64())
	x.ends, x.lifted[0], x.lifted[1], x.cost, x.local = [2]int{from, to}, x.lifted[0][:0], x.lifted[1][:0], objective.Cost{}, 0
	isPromising := x.random.IntN(wholeNodeEvery) == 0
	if isPromising {
		x.liftAll()
	} else {
		// Making room seldom gains anything, so a move that is too poor by itself is not worth it.
		x.lift(0, r)
		isPromising = x.local+x.board.Local(r.service, to) > least
	}
	if isPromising && x.makeRoom() && x.seat(0) && x.seat(1) && x.local > least && x.cost.Compare(&objective.Cost{}) <= 0 {
		for side, n := range x.ends {
			x.onNode[n] = append(slices.DeleteFunc(x.onNode[n], func(r replica) bool { return r.node() != n }), x.lifted[1-side]...)
		}
		return x.local
	}
	for side, n := range x.ends {
		putBack(x.board, x.lifted[side], n)
	}
	return 0
}

// destination is mostly the node of a peer's replica, and now and then any.
func (x *gatherer) destination(s *board.Service) int {
	const anyNodeEvery = 8
	if x.random.IntN(anyNodeEvery) == 0 {
		return x.random.IntN(len(x.board.Nodes))
	}
	peer := &x.board.Services[s.Talks[x.random.IntN(len(s.Talks))].Peer]
	return int(peer.At[x.random.IntN(len(peer.At))])
}

func (x *gatherer) liftAll() {
	for side, n := range x.ends {
		for _, r := range x.onNode[n] {
			x.lift(side, r)
		}
	}
}

func (x *gatherer) lift(side int, r replica) {
	x.board.Take(r.service, r.number)
	x.lifted[side] = append(x.lifted[side], r)
	x.count(r.service, x.ends[side], -1)
}

// count adds what a replica that is off the board is worth on node n, or with sign -1 takes it away.
func (x *gatherer) count(s *board.Service, n, sign int) {
	penalty := penaltyOf(x.board, s, n)
	x.cost.Shape += int64(sign) * penalty.Shape
	if x.cost.Missed += sign * penalty.Missed; x.open == nil {
		x.cost.Shared += sign * penalty.Shared
	}
	x.local += float64(sign) * x.board.Local(s, n)
}

// makeRoom lifts replicas off either node, until each could take those of the other.
func (x *gatherer) makeRoom() bool {
	for range maxExchanged {
		side := 1
		if x.hasRoom(x.ends[1], x.lifted[0]) {
			if side = 0; x.hasRoom(x.ends[0], x.lifted[1]) {
				return true
			}
		}
		there := x.onNode[x.ends[side]]
		if len(there) == 0 {
			return false
		}
		// Of two picked by chance, the one with less to say goes.
		r, other := there[x.random.IntN(len(there))], there[x.random.IntN(len(there))]
		if len(other.service.Talks) < len(r.service.Talks) {
			r = other
		}
		if r.node() != board.Nowhere {
			x.lift(side, r)
		}
	}
	return false
}

// hasRoom goes by load and reservations. The other rules are checked as each replica is seated.
func (x *gatherer) hasRoom(n int, coming []replica) bool {
	var demand board.Vector
	node, reserved := &x.board.Nodes[n], [2]int64{}
	for _, r := range coming {
		for k := range demand {
			demand[k] += r.service.Demand[k]
		}
		reserved[0], reserved[1] = reserved[0]+r.service.Reserved[0], reserved[1]+r.service.Reserved[1]
	}
	return len(coming) == 0 || !node.OverCeiling(&demand) && reserved[0] <= node.Stock[board.ReservedCPU] && reserved[1] <= node.Stock[board.ReservedMemory]
}

// seat puts the replicas that have left one end on the other.
func (x *gatherer) seat(side int) bool {
	n := x.ends[1-side]
	node := &x.board.Nodes[n]
	for _, r := range x.lifted[side] {
		if node.Doubt > 0 || r.service.On(n) >= r.service.Half() || !x.board.Fits(r.service, n) {
			return false
		}
		x.count(r.service, n, 1)
		x.board.Put(r.service, r.number, n)
	}
	for r := 0; r < board.Resources && len(x.lifted[side]) > 0; r++ {
		if node.LikelyLoad(r) > node.Ceiling+board.Tolerance {
			return false
		}
	}
	return true
}
