package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// extend offers every hop that could follow s, whose hops are on the board.
func (x *search) extend(s *sequence, hops []hop) {
	debt, debtor := x.debts(hops)
	if debtor == board.Nowhere {
		next := x.homeless[s.housed]
		h := hop{group: next.group, from: next.group[0].node(), cause: x.cause, isAsked: true}
		x.offerMoves(s, h, next.to, x.toHouse[s.housed+1])
		if len(h.group) == 1 && x.canYield(h.group[0], x.above) {
			x.offer(s, hop{group: h.group, from: h.from, to: board.Nowhere, cause: CauseYield, isAsked: true, helps: x.above})
		}
		return
	}
	h, own := hop{from: debtor, cause: CauseRoom}, x.debt(debtor, &noBurden)
	if x.hotOn(debtor) != nil {
		h.cause = x.cause
	}
	if s.housed > 0 {
		h.helps = x.homeless[s.housed-1].group[0].service
	}
	here := slices.Clone(x.on[debtor])
	for i, o := range here {
		if i > 0 && o.isLike(here[i-1]) {
			continue
		}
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

// isLike reports whether it makes no difference which of two replicas on a node goes.
func (o *occupant) isLike(other *occupant) bool {
	return o.seat == other.seat && o.takes == other.takes && o.moved == other.moved && o.isNew == other.isNew
}

// isWorthMoving keeps a node from being relieved by restarts that do next to nothing for it.
func (x *search) isWorthMoving(h hop) bool {
	return x.hotOn(h.from) == nil || slices.ContainsFunc(relievable, func(r int) bool { return x.gain(h.group, r) >= x.minGain()/smallGainDivisor })
}

func (x *search) canYield(o *occupant, helps *Service) bool {
	if !x.mayYield || o.yieldRank == 0 || o.moved || helps == nil || o.service.Importance() >= helps.Importance() {
		return false
	}
	running := x.entries[o.seat.Index].running
	return running.waiting()+len(o.seat.At)-o.seat.Seated() < min(o.service.Spare(), running.Spare())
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
		if !o.seat.Eligible.Has(n) || isFull || !o.isNew && (!x.canTake(n) || (x.lacksDiskFor(o.seat, n) || x.board.Nodes[n].Stalled) && !x.mustFit) {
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
	if longer.least = longer.left; s.before != nil && !h.isAsked && longer.left >= s.least-objective.Tiny {
		longer.least, longer.stalled = s.least, s.stalled+1
	}
	x.closest = min(x.closest, longer.left)
	switch {
	case len(x.debtors)+debtors == 0 && longer.housed == len(x.homeless):
		x.done.add(new(longer))
	case longer.stalled > maxStalled || x.isAtItsBound(&longer, len(x.debtors)+debtors) || h.to != board.Nowhere && x.isHopeless(h.to, longer.lastHoused(x.homeless)):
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
