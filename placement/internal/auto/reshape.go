package auto

import (
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// These bound the backtracking to about a millisecond.
const (
	maxReshapedReplicas = 32
	reshapeSteps        = 50_000
)

// reshaper backtracks for the layout that spreads its services best. On tight nodes
// that can take three replicas changing places at once, which moves and swaps do not reach.
type reshaper struct {
	board    *board.Board
	services []*board.Service
	// least[i] is the lowest penalty that the services from i on could have, if each were alone.
	least []int64
	best  board.Layout
	// lowest is the penalty of best.
	lowest int64
	steps  int
}

// reshape improves a small batch whose replicas all have a node.
func reshape(ctx context.Context, b *board.Board, services []*board.Service) {
	x := reshaper{board: b, services: services, least: make([]int64, len(services)+1), best: board.LayoutOf(services, nil), steps: reshapeSteps}
	isSpread := func(s *board.Service) bool { return len(s.Spread) > 0 }
	isOpen := func(s *board.Service) bool { return s.IsLinked() || s.Seated() < len(s.At) }
	if len(services) < 2 || len(x.best) > maxReshapedReplicas || !slices.ContainsFunc(services, isSpread) || slices.ContainsFunc(services, isOpen) {
		return
	}
	for _, s := range services {
		x.lowest += x.lift(s)
	}
	for i, s := range slices.Backward(services) {
		_ = newBuilder(b, services[i:i+1], false).build(ctx) // if ctx has ended, the bound is only lower
		x.least[i] = x.least[i+1] + x.lift(s)
	}
	x.seat(0, services[0].Pinned, 0, 0, 0)
	b.Restore(services, x.best)
}

// lift takes a service's replicas off the board, and returns their penalty.
func (x *reshaper) lift(s *board.Service) (penalty int64) {
	for replica := s.Pinned; replica < len(s.At); replica++ {
		if n := int(s.At[replica]); n != board.Nowhere {
			x.board.Take(s, replica)
			penalty += penaltyOf(x.board, s, n).Shape
		}
	}
	return penalty
}

// seat tries a replica of service i on each node from first on. before is the penalty of the earlier services, and own that of this one so far.
func (x *reshaper) seat(i, replica, first int, before, own int64) {
	s := x.services[i]
	switch {
	case before+max(x.least[i], own+x.least[i+1]) >= x.lowest:
	case replica == len(s.At) && i == len(x.services)-1:
		x.best, x.lowest = board.LayoutOf(x.services, x.best), before+own
	case replica == len(s.At):
		x.seat(i+1, x.services[i+1].Pinned, 0, before+own, 0)
	default:
		for n := first; n < len(x.board.Nodes) && x.steps > 0; n++ {
			if x.steps--; x.board.Fits(s, n) {
				added := penaltyOf(x.board, s, n).Shape
				x.board.Put(s, replica, n)
				x.seat(i, replica+1, n, before, own+added)
				x.board.Take(s, replica)
			}
		}
	}
}
