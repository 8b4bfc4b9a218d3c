package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// seat is a place on the board that has no node yet, and may be for one node only.
type seat struct {
	service, number int
	to              []int32
}

// openSeats lists what the request lacks. It adds a seat for each task that needs room but has no choice of node,
// and for the extra task of a start-first update.
func (p *problem) openSeats() (open []seat) {
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		if !p.refused(i) {
			continue
		}
		lacking := len(s.At) - s.Seated() - s.Excused
		for number, n := range s.At {
			if n == board.Nowhere && lacking > 0 {
				open, lacking = append(open, seat{service: i, number: number}), lacking-1
			}
		}
		var nodes [][]int32
		switch {
		case e.wanted.Mode.IsGlobal() && e.stranded > 0:
			for _, n := range s.Eligible.Nodes() {
				if s.On(int(n)) == 0 {
					nodes = append(nodes, []int32{n})
				}
			}
		case e.stranded > 0:
			for _, n := range e.vacated {
				nodes = append(nodes, []int32{int32(n)})
			}
		case e.stalls && e.wanted.mayMove():
			nodes = append(nodes, nil)
		case e.stalls:
			for _, n := range slices.Compact(slices.Sorted(slices.Values(s.At[:s.Pinned]))) {
				nodes = append(nodes, []int32{n})
			}
		}
		for _, to := range nodes {
			open = append(open, seat{i, len(s.At), to})
			s.At = append(slices.Clip(s.At), board.Nowhere)
		}
	}
	return open
}

// homelessOf groups the open seats with the new replicas that must be beside them, the most important and then the largest first.
func (m *mover) homelessOf(open []seat, occupants [][]*occupant) (all []homeless) {
	isTaken := map[*occupant]bool{}
	for _, one := range open {
		first := occupants[one.service][one.number]
		if isTaken[first] {
			continue
		}
		group := []*occupant{first}
		isTaken[first] = true
		for i := 0; i < len(group) && one.to == nil; i++ {
			for _, o := range m.companions(group[i], group, occupants) {
				if !isTaken[o] {
					group, isTaken[o] = append(group, o), true
				}
			}
		}
		for _, o := range group {
			if o.node() != board.Nowhere {
				m.shift(o, board.Nowhere)
				o.moved = false
			}
		}
		all = append(all, homeless{group, one.to})
	}
	m.sortHomeless(all)
	return all
}

// companions returns the new replicas that a rule may put on the node of o, and whose service the group lacks.
func (m *mover) companions(o *occupant, group []*occupant, occupants [][]*occupant) (found []*occupant) {
	rules := o.seat.Rules
	if rules == nil {
		return nil
	}
	isNew := func(other *occupant) bool { return other.isNew }
	if rules.OneNode {
		found = slices.DeleteFunc(slices.Clone(occupants[o.seat.Index]), func(other *occupant) bool { return !other.isNew })
	}
	for _, i := range slices.Concat(rules.With, rules.Dependants) {
		isThere := slices.ContainsFunc(group, func(other *occupant) bool { return other.seat.Index == i })
		// A service of one replica draws all that depend on it. Of any other, a replica without a node will do.
		k := slices.IndexFunc(occupants[i], func(other *occupant) bool {
			return other.isNew && (other.node() == board.Nowhere || len(occupants[i]) == 1)
		})
		switch {
		case len(o.seat.At) == 1 && slices.Contains(rules.Dependants, i):
			found = append(found, slices.DeleteFunc(slices.Clone(occupants[i]), func(other *occupant) bool { return !isNew(other) })...)
		case k >= 0 && !isThere:
			found = append(found, occupants[i][k])
		}
	}
	return found
}

func (m *mover) sortHomeless(all []homeless) {
	choices := func(h homeless) int { return cmp.Or(len(h.to), len(h.group[0].seat.Eligible.Nodes())) }
	size := func(h homeless) float64 { return m.board.LargestShare(new(burdenOf(h.group, 1).now)) }
	slices.SortStableFunc(all, func(a, b homeless) int {
		return cmp.Or(cmp.Compare(b.group[0].service.Importance(), a.group[0].service.Importance()), choices(a)-choices(b), cmp.Compare(size(b), size(a)))
	})
}
