package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Swarm gives room to whichever task waits for it, at once. So room that is made
// for one service is safe only if no other's pending task fits there, or those are given up first.

// pendingServices lists those that may have a task without a node.
func (m *mover) pendingServices() (services []int) {
	for i := range m.entries {
		running := m.entries[i].running
		isGlobal := running.Mode == Global && len(running.Running) < len(m.board.Services[i].Eligible.Nodes())
		if isGlobal || running.waiting() > 0 {
			services = append(services, i)
		}
	}
	return services
}

// wouldStart reports whether Swarm would start a pending task of service i on node n. It goes by reservations alone.
func (m *mover) wouldStart(i, n int) bool {
	e, s := &m.entries[i], &m.board.Services[i]
	isFull := s.On(n) > 0 && e.running.Mode.IsGlobal() || s.MaxPerNode > 0 && s.On(n) >= s.MaxPerNode
	if !s.Eligible.Has(n) || isFull || e.home != "" && e.home != m.nodes[n].Name {
		return false
	}
	return !slices.ContainsFunc(e.before.claims, func(claim board.Need) bool { return claim.Amount > m.board.Nodes[n].Stock[claim.Stock] })
}

// pendingYields returns the waiting replicas that must be given up before hops, which are in order. If
// some that would take the room cannot be, it reports that, and notes why. needed lists the nodes whose room the aim needs.
func (x *search) pendingYields(hops []hop, needed []int, helps *Service) (yields []Yield, ok bool) {
	for _, i := range x.pending {
		e := &x.now.entries[i]
		// What the request itself deploys gets its room from the plan.
		if k, _ := x.find("", e.running.Name); x.entries[k].deployed() && !x.isSettled(k) || x.entries[k].removed {
			continue
		}
		yieldsToo := slices.ContainsFunc(hops, func(h hop) bool { return h.to == board.Nowhere && h.group[0].service == e.running })
		n := x.now.firstToTake(i, hops, needed)
		if n == board.Nowhere && !yieldsToo {
			continue
		}
		waiting, move := e.running.waiting(), Move{Service: e.running.Name}
		mayYield := waiting > 0 && e.running.canGiveUp(waiting) && e.running.Importance() < helps.Importance()
		if !yieldsToo && (!mayYield || x.request.Allow != nil && !x.request.Allow(move, CauseYield)) {
			x.now.inTheWay = &Warning{Kind: WarnPendingTask, Service: e.running.Name, Node: x.nodes[n].Name}
			return nil, false
		}
		yields = append(yields, slices.Repeat([]Yield{{Service: e.running.Name, For: helps.Name}}, waiting)...)
	}
	return yields, true
}

// firstToTake returns a needed node on which hops let a pending task of service i start, or [board.Nowhere].
func (m *mover) firstToTake(i int, hops []hop, needed []int) int {
	needed = slices.DeleteFunc(slices.Clone(needed), func(n int) bool { return m.wouldStart(i, n) }) // something else keeps it from those
	for k, h := range hops {
		if m.apply(h); slices.Contains(needed, h.from) && m.wouldStart(i, h.from) {
			m.undo(hops[:k+1]...)
			return h.from
		}
	}
	m.undo(hops...)
	return board.Nowhere
}
