package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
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
	// next holds the sequences that are one hop longer than those in hand, and done those of them that meet the aim.
	next, done beam
}

const (
	firstWidth, widening = 4, 4
	// A search that has an answer widens up to improvingWidth, and one that has none up to maxWidth.
	improvingWidth, maxWidth = 256, 16384
	// maxOrderings is how many sequences of one length are tried for an order in which they can be made.
	maxOrderings = 32
)

// seek makes the moves that meet an aim, and reports whether it found any.
func (m *mover) seek(a aim) bool {
	return m.seekFor(a, m, func(o *occupant) *occupant { return o })
}

func (m *mover) seekFor(a aim, now *mover, running func(*occupant) *occupant) bool {
	x := &search{mover: m, aim: a, ledger: newLedger(m, &a), now: now, running: running}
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
	hops, peak := x.order(tidied)
	if hops == nil || peak > x.best.peak && len(tidied) == len(found) {
		hops, _ = x.order(found)
	}
	now.make(hops, &a)
	return hops != nil
}

// allowMore admits the next worse kind of hop, if the last attempt had a use for one.
func (x *search) allowMore() bool {
	switch {
	case x.refused.Noticed > 0 && x.mayBeNoticed:
		x.allowed.Noticed = 1
	case x.refused.YieldRank > 0:
		x.allowed.YieldRank = x.refused.YieldRank
	default:
		return false
	}
	x.refused = objective.Disruption{}
	return true
}

func (x *search) attempt() {
	isSpent := x.effort.share(1 + x.others)
	for width := firstWidth; width <= maxWidth && (x.best == nil || width <= improvingWidth); {
		earlier, stop := x.best, isSpent
		if x.mustFit && width == firstWidth && earlier == nil {
			stop = func() bool { return false } // a refusal must not rest on no search at all
		}
		isComplete, isCutShort := x.pass(width, stop)
		switch {
		case isCutShort:
			x.effort.isCutShort = x.effort.isCutShort || x.best == nil && width == firstWidth
			return
		case isComplete:
			return
		case x.best == earlier || earlier != nil && x.best.compareDisruption(earlier) == 0:
			width *= widening // a better answer narrows the next pass by itself
		}
	}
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
	var hops []hop
	if hops, s.peak = x.order(s.hops()); hops != nil && (x.best == nil || s.compare(x.best) < 0) {
		x.best = s
	}
}

// extend offers every hop that could follow s, whose hops are on the board.
func (x *search) extend(s *sequence, hops []hop) {
	debt, debtor := x.debts(hops)
	if debtor == board.Nowhere {
		next := x.homeless[s.housed]
		h := hop{group: next.group, from: next.group[0].node(), cause: x.cause, isAsked: true}
		x.offerMoves(s, h, next.to, x.toHouse[s.housed+1])
		return
	}
	h, own := hop{from: debtor, cause: CauseRoom}, x.debt(debtor, &noBurden)
	if x.hotOn(debtor) != nil {
		h.cause = x.cause
	}
	if s.housed > 0 {
		h.helps = x.homeless[s.housed-1].group[0].service
	}
	for _, o := range slices.Clone(x.on[debtor]) {
		ways := x.groups(o)
		if len(ways) == 0 && !x.canYield(o, h.helps) {
			continue
		}
		if len(ways) == 0 {
			ways = [][]*occupant{o.alone[:]}
		}
		for _, h.group = range ways {
			eased := x.debt(debtor, new(burdenOf(h.group, -1)))
			if eased >= own && !hasRules(h.group) {
				continue
			}
			left := debt - own + eased + x.toHouse[s.housed]
			if !o.mustStay() && x.isWorthMoving(h) {
				x.offerMoves(s, h, nil, left)
			}
			if len(h.group) == 1 && x.canYield(o, h.helps) {
				x.offer(s, hop{group: h.group, from: debtor, to: board.Nowhere, cause: CauseYield, helps: h.helps})
			}
		}
	}
}

// isWorthMoving keeps a node from being relieved by restarts that do next to nothing for it.
func (x *search) isWorthMoving(h hop) bool {
	return x.hotOn(h.from) == nil || slices.ContainsFunc(relievable, func(r int) bool { return x.gain(h.group, r) >= x.minGain()/smallGainDivisor })
}

func (x *search) canYield(o *occupant, helps *Service) bool {
	if !x.mayYield || o.yieldRank == 0 || o.moved || helps == nil || o.service.Importance() >= helps.Importance() {
		return false
	}
	return len(o.seat.At)-o.seat.Seated() < min(o.service.Spare(), x.entries[o.seat.Index].running.Spare())
}

// offerMoves offers a hop to each node that comes into question. left is what would be left to do if the node could take it.
func (x *search) offerMoves(s *sequence, h hop, nodes []int32, left float64) {
	seat, load := h.group[0].seat, burdenOf(h.group, 1)
	if !x.admits(s, x.disruptionOf(h)) {
		return
	}
	if nodes == nil {
		nodes = x.byLoad.covering(seat.Eligible)
	}
	tried, hasFit, isRuled := 0, false, hasRules(h.group)
	for _, node := range nodes {
		if h.to = int(node); h.to == h.from || !x.isOpenTo(h.group, h.to) {
			continue
		}
		// Any node may be the one where a new replica displaces least.
		if tried++; tried > shortlist && hasFit {
			break
		}
		owed := x.debt(h.to, &load) - x.owed[h.to]
		hasFit = hasFit || owed <= 0 && !isRuled
		// Only the board can tell what a hop does to the rules.
		if isRuled || left+owed <= objective.Tiny || x.next.hasRoomFor(left+owed) {
			x.offer(s, h)
		}
	}
	x.effort.chainTries += tried
}

func (x *search) isOpenTo(group []*occupant, n int) bool {
	for _, o := range group {
		isFull := o.seat.MaxPerNode > 0 && o.seat.On(n) >= o.seat.MaxPerNode
		if !o.seat.Eligible.Has(n) || isFull || !o.isNew && (!x.canTake(n) || x.lacksDiskFor(o.seat, n) && !x.mustFit) {
			return false
		}
	}
	return true
}

// disruptionOf leaves out the pulls, and the restarts that every answer has.
func (x *search) disruptionOf(h hop) (d objective.Disruption) {
	for _, o := range h.group {
		switch {
		case h.cause == CauseYield:
			d.Add(objective.Disruption{YieldRank: o.yieldRank, Yields: 1, YieldRanks: o.yieldRank})
		case h.isAsked || o.isNew:
		case o.isSeamless():
			d.Restarts++
		default:
			d.Restarts, d.Noticed = d.Restarts+1, d.Noticed+1
		}
	}
	return d
}

// admits reports whether s may get a hop that disrupts so much, and could then still be the best.
func (x *search) admits(s *sequence, more objective.Disruption) bool {
	longer := sequence{Disruption: s.Disruption, harm: s.harm}
	switch longer.Add(more); {
	case longer.Restarts > x.maxMoves || x.best != nil && longer.compareDisruption(x.best) > 0:
	case more.Noticed > 0 && x.allowed.Noticed == 0:
		x.refused.Noticed = 1
	case more.YieldRank > x.allowed.YieldRank:
		x.refused.YieldRank = min(cmp.Or(x.refused.YieldRank, more.YieldRank), more.YieldRank)
	default:
		return true
	}
	return false
}

// offer tries a hop on the board, and keeps the longer sequence if it is among the most promising.
func (x *search) offer(s *sequence, h hop) {
	disruption, hash := x.disruptionOf(h), s.hash+h.hash()
	if x.next.has(hash) || !x.admits(s, disruption) || !x.allows(&candidate{group: h.group, from: h.from, to: h.to}, h.cause) {
		return
	}
	x.effort.chainTries += triesPerOffer
	longer := sequence{hop: h, before: s, housed: s.housed, hash: hash, Disruption: s.Disruption, harm: s.harm, cost: s.cost}
	if h.isAsked {
		longer.housed++
	}
	if longer.Add(disruption); h.to != board.Nowhere {
		longer.PullBytes += x.pullBytes(h.group, h.to)
	}
	effect, change, debtors := x.weigh(h)
	defer x.undo(h)
	if !x.isAcceptable(h, effect) {
		return
	}
	if longer.cost.Add(effect); !h.isAsked {
		longer.harm += max(0, effect.Shape)
	}
	longer.left = x.total + change + x.toHouse[longer.housed]
	switch {
	case len(x.debtors)+debtors == 0 && longer.housed == len(x.homeless):
		x.done.add(new(longer))
	case x.isAtItsBound(&longer, len(x.debtors)+debtors) || h.to != board.Nowhere && x.isHopeless(h.to, longer.lastHoused(x.homeless)):
	default:
		x.next.add(new(longer))
	}
}

// triesPerOffer is about how much longer it takes to make a hop on the board than to estimate it.
const triesPerOffer = 15

func (s *sequence) lastHoused(all []homeless) *Service {
	if s.housed == 0 {
		return nil
	}
	return all[s.housed-1].group[0].service
}

// isAtItsBound reports whether a sequence cannot afford a restart for each node in debt. Where a replica must fit, there may be other ways.
func (x *search) isAtItsBound(s *sequence, debtors int) bool {
	return !x.mustFit && !x.admits(s, objective.Disruption{Restarts: debtors})
}

func (x *search) isAcceptable(h hop, effect objective.Cost) bool {
	switch {
	case h.isAsked && x.accepts != nil:
		return x.accepts(effect)
	case h.isAsked:
		return true // a rival there is a debt like any other
	}
	return effect.Rules <= 0 && (x.mustFit || effect.Shape <= 0)
}

// isHopeless reports whether node n would be in debt even with all gone that may go.
func (x *search) isHopeless(n int, helps *Service) bool {
	if x.debt(n, &noBurden) == 0 {
		return false
	}
	x.leavers = x.leavers[:0]
	for _, o := range x.on[n] {
		if !o.mustStay() && (x.maxMoves > 0 || o.isNew) || x.canYield(o, helps) {
			x.leavers = append(x.leavers, o)
		}
	}
	return x.shortage(n, new(burdenOf(x.leavers, -1))) > 0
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
