package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// search finds the least disruptive sequence of moves that meets an aim.
//
// It puts a replica where it is wanted, whether or not it fits, and then has the node that is in debt
// for it pass a replica on, until no node is. A chain that ends where it began is a swap. Only the most promising
// sequences of each length are followed, and more of them in each pass, for as long as the budget lasts.
type search struct {
	*mover
	aim
	ledger
	// now is the cluster that the moves are made on, and running gives an occupant's counterpart there.
	// They differ from the board that is searched where that has a request on it.
	now     *mover
	running func(*occupant) *occupant

	// allowed bounds the kinds of hop in this attempt, and refused is the least beyond that which was met.
	allowed, refused objective.Disruption
	best             *sequence
	// closest is the least that any sequence has had left to do.
	closest float64
	// pending lists the services of now that have a task without a node.
	pending []int
	// next holds the sequences that are one hop longer than those in hand, and done those of them that meet the aim.
	next, done beam
}

const (
	firstWidth, widening = 4, 4
	// A search that has an answer widens up to improvingWidth, and one that has none up to maxWidth.
	improvingWidth, maxWidth = 256, 16384
	// maxOrderings is how many sequences of one length are tried for an order in which they can be made.
	maxOrderings = 32
	// maxStalled ends a chain that only passes the same debt on.
	maxStalled = 4
	// patientWidth is how far a search widens though it comes no closer.
	patientWidth = 64
)

// seek makes the moves that meet an aim, and reports whether it found any.
func (m *mover) seek(a aim) bool {
	return m.seekFor(a, m, func(o *occupant) *occupant { return o })
}

func (m *mover) seekFor(a aim, now *mover, running func(*occupant) *occupant) bool {
	x := &search{mover: m, aim: a, ledger: newLedger(m, &a), now: now, running: running}
	if a.mayYield {
		x.pending = now.pendingServices()
	}
	if a.toBeat != nil {
		x.best = &sequence{Disruption: *a.toBeat, cost: objective.Cost{Rules: -1}} // so that a tie does not replace it
		x.allowed.Noticed = a.toBeat.Noticed
	}
	for x.attempt(); x.best == nil && x.allowMore(); {
		x.attempt()
	}
	if x.best == nil || x.best.before == nil {
		return false
	}
	found := x.best.hops()
	tidied := x.tidy(slices.Clone(found))
	result := x.order(tidied)
	if result == nil || result.peak > x.best.peak && len(tidied) == len(found) {
		result = x.order(found)
	}
	if result != nil {
		now.make(result, &a)
	}
	return result != nil
}

// allowMore admits the next worse kind of hop, if the last attempt had a use for one.
func (x *search) allowMore() bool {
	switch {
	case x.refused.Noticed > 0 && x.mayBeNoticed:
		x.allowed.Noticed = 1
	case x.refused.YieldRank > 0 && !x.keepsAll:
		x.allowed.YieldRank = x.refused.YieldRank
	default:
		return false
	}
	x.refused = objective.Disruption{}
	return true
}

func (x *search) attempt() {
	if !x.couldFit() {
		return
	}
	isSpent, floor := x.effort.share(1+x.others), x.effort.chainTries
	if x.mayYield || x.cause == CauseDrain {
		floor += x.firstPassTries() // a refusal must not rest on no search at all
	}
	x.closest = math.Inf(1)
	for width := firstWidth; width <= maxWidth && (x.best == nil || width <= improvingWidth); {
		earlier, closest := x.best, x.closest
		isComplete, isCutShort := x.pass(width, func() bool { return (width > firstWidth || x.effort.chainTries >= floor) && isSpent() })
		switch {
		case isCutShort:
			x.effort.isCutShort = x.effort.isCutShort || x.best == nil && width == firstWidth
			return
		case isComplete || x.best == nil && width >= patientWidth && x.closest >= closest && x.closest > objective.Tiny:
			return
		case x.best == earlier || earlier != nil && x.best.compareDisruption(earlier) == 0:
			width *= widening // a better answer narrows the next pass by itself
		}
	}
}

// firstPassTries allows the narrowest pass a few hops for each of the homeless, with each hop weighed on every node.
func (x *search) firstPassTries() int {
	replicas := 0
	for _, occupants := range x.on {
		replicas += len(occupants)
	}
	return min(maxChainTries, (2*maxStalled+4*len(x.homeless))*firstWidth*(replicas+triesPerOffer*len(x.nodes)))
}

// couldFit reports whether the cluster as a whole has what the homeless need, with all gone that this attempt lets yield.
func (x *search) couldFit() bool {
	if !x.mayYield {
		return true
	}
	var lacking [board.FixedStocks]float64
	add := func(group []*occupant, sign int64) {
		for stock, amount := range burdenOf(group, sign).stock {
			lacking[stock] += float64(amount)
		}
	}
	nextRank := 0
	for _, h := range x.homeless {
		if !x.canYield(h.group[0], x.above) {
			add(h.group, 1)
		}
	}
	for n, occupants := range x.on {
		if !x.nodes[n].takesTasks() || n == x.closed {
			continue
		}
		for stock := range lacking {
			lacking[stock] -= float64(max(0, x.board.Nodes[n].Stock[stock]))
		}
		for _, o := range occupants {
			if o.yieldRank > x.allowed.YieldRank {
				nextRank = min(cmp.Or(nextRank, o.yieldRank), o.yieldRank)
			} else if o.yieldRank > 0 {
				add(o.alone[:], -1)
			}
		}
	}
	if slices.Max(lacking[:]) <= 0 {
		return true
	}
	x.refused.YieldRank = nextRank
	return false
}

// pass follows up to width sequences of each length. It is complete if that left none out.
func (x *search) pass(width int, isSpent func() bool) (isComplete, isCutShort bool) {
	isComplete = true
	for inHand := []*sequence{{}}; len(inHand) > 0; inHand = x.next.sorted() {
		x.next = newBeam(width, func(a, b *sequence) int { return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.hash, b.hash)) })
		x.done = newBeam(maxOrderings, (*sequence).compare)
		for _, s := range inHand {
			if isCutShort = isSpent() || x.ctx.Err() != nil; isCutShort {
				break
			}
			hops := s.hops()
			x.apply(hops...)
			x.extend(s, hops)
			x.undo(hops...)
		}
		for _, s := range x.done.sorted() {
			x.keepIfBest(s)
		}
		if isComplete = isComplete && !x.next.hasDropped; isCutShort {
			break
		}
	}
	return isComplete, isCutShort
}

// keepIfBest takes a sequence that meets the aim, if it is the best so far and can be made.
func (x *search) keepIfBest(s *sequence) {
	if x.best != nil && s.compare(x.best) >= 0 {
		return
	}
	if result := x.order(s.hops()); result != nil {
		if s.peak = result.peak; x.best == nil || s.compare(x.best) < 0 {
			x.best = s
		}
	}
}
