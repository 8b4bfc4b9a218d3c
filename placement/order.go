package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

func (m *mover) apply(hops ...hop) {
	for _, h := range hops {
		for _, o := range h.group {
			m.shift(o, h.to)
		}
	}
}

func (m *mover) undo(hops ...hop) {
	for _, h := range slices.Backward(hops) {
		for _, o := range h.group {
			m.shift(o, h.from)
		}
	}
}

// tidy drops the hops that later ones have made needless, and gives each of the others its best node.
func (x *search) tidy(hops []hop) []hop {
	x.apply(hops...)
	for i := len(hops) - 1; i >= 0; i-- {
		x.undo(hops[i])
		if debt, _ := x.debts(hops); debt == 0 && !hops[i].isAsked {
			hops = slices.Delete(hops, i, i+1)
			continue
		}
		hops[i].to = x.bestNodeFor(hops[i])
		x.apply(hops[i])
	}
	x.undo(hops...)
	return hops
}

func (x *search) bestNodeFor(h hop) int {
	if h.to == board.Nowhere || h.from == board.Nowhere {
		return h.to
	}
	anywhere := wish{cause: h.cause, maxExcess: board.Tolerance - x.hysteresis()}
	if x.mustFit {
		anywhere.maxExcess = anyExcess
	}
	found := x.destination(h.group, wish{cause: h.cause, maxExcess: anyExcess, to: []int32{int32(h.to)}})
	if other := x.destination(h.group, anywhere); found != nil && other != nil && other.hasBetterDestination(found) {
		x.limitOf(other.to)
		return other.to
	}
	return h.to
}

// ordered is a sequence as it is carried out.
type ordered struct {
	// waiting holds the yields of replicas that have no node. hops starts with the other yields.
	waiting []Yield
	hops    []hop
	// peak is that of [sequence].
	peak float64
}

// order puts the hops of running replicas in an order in which each can be made, or returns nil if it finds none.
func (x *search) order(found []hop) *ordered {
	var o ordered
	if o.hops, o.peak = x.orderHops(found); o.hops == nil {
		return nil
	}
	if !x.mayYield || len(x.pending) == 0 {
		return &o
	}
	var needed []int
	for _, h := range found {
		if h.to != board.Nowhere {
			needed = append(needed, h.to)
		}
	}
	var ok bool
	if o.waiting, ok = x.pendingYields(o.hops, needed, cmp.Or(x.above, x.homeless[0].group[0].service)); !ok {
		return nil
	}
	return &o
}

// orderHops has a node pass a replica on before it takes one, where it can.
func (x *search) orderHops(found []hop) (hops []hop, peak float64) {
	var yields, moves []hop
	for _, h := range found {
		group := h.group
		h.group = nil
		for _, o := range group {
			if !o.isNew {
				h.group = append(h.group, x.running(o))
			}
		}
		if h.group != nil && h.to == board.Nowhere {
			yields = append(yields, h)
		} else if h.group != nil {
			moves = append(moves, h)
		}
	}
	x.now.apply(yields...)
	defer x.now.undo(yields...)
	// A search for an order goes straight to its end, or is held up by a few hops.
	turns := 2*len(moves) + 64
	if !x.arrange(moves, &turns) {
		return nil, 0
	}
	for _, h := range moves {
		excess, _ := x.canMakeNow(h)
		peak = max(peak, excess-board.Tolerance)
		x.now.apply(h)
	}
	x.now.undo(moves...)
	return append(append([]hop{}, yields...), moves...), peak
}

// arrange reorders hops so that they can be made one after another, and reports whether it could within so many turns.
func (x *search) arrange(hops []hop, turns *int) bool {
	type option struct {
		index        int
		isLeftByNone bool
		excess       float64
	}
	var options []option
	for i, h := range hops {
		if excess, ok := x.canMakeNow(h); ok {
			options = append(options, option{i, !slices.ContainsFunc(hops, func(other hop) bool { return other.from == h.to }), excess})
		}
	}
	x.effort.chainTries += triesPerOffer * len(hops)
	slices.SortStableFunc(options, func(a, b option) int {
		if a.isLeftByNone != b.isLeftByNone && a.isLeftByNone {
			return -1
		} else if a.isLeftByNone != b.isLeftByNone {
			return 1
		}
		return cmp.Compare(max(0, a.excess), max(0, b.excess))
	})
	for _, next := range options {
		if *turns--; *turns < 0 {
			return false
		}
		first, rest := hops[next.index], slices.Delete(slices.Clone(hops), next.index, next.index+1)
		x.now.apply(first)
		isDone := x.arrange(rest, turns)
		if x.now.undo(first); isDone {
			hops[0] = first
			copy(hops[1:], rest)
			return true
		}
	}
	return len(hops) == 0
}

// canMakeNow reports whether the destination has room for the new tasks while every old one still runs.
// It may pass its ceiling for that time, but unless there is no other way to fit, it may not run out of anything.
func (x *search) canMakeNow(h hop) (excess float64, ok bool) {
	excess, fits := x.now.excessWith(new(burdenOf(h.group, 1)), h.to)
	node := &x.now.board.Nodes[h.to]
	if !fits || !x.mustFit && excess > max(0, objective.Full(node)-x.hysteresis()-node.Ceiling)+board.Tolerance {
		return 0, false
	}
	c := candidate{group: h.group, from: h.from, to: h.to}
	return excess, x.now.try(&c) && c.effect.Rules <= 0
}

// make adds a sequence to the plan.
func (m *mover) make(o *ordered, a *aim) {
	earlier := m.yields
	for _, yield := range o.waiting {
		if !slices.ContainsFunc(earlier, func(other Yield) bool { return other.Service == yield.Service && other.Node == "" }) {
			m.yields = append(m.yields, yield)
		}
	}
	for _, h := range o.hops {
		if h.to == board.Nowhere {
			m.apply(h)
			m.yielded = append(m.yielded, h)
			m.yields = append(m.yields, Yield{Service: h.group[0].service.Name, Node: m.nodes[h.from].Name, For: h.helps.Name})
			continue
		}
		r := m.largestIn(h.group)
		if hot := a.hotOn(h.from); hot != nil {
			r = hot[0]
		}
		m.commit(&candidate{group: h.group, from: h.from, to: h.to}, h.cause, r)
	}
}
