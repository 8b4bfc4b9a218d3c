package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

const (
	// noise is how much emptier than its source was a destination must end, so
	// that the next sample cannot make the way back look better.
	noise = 0.02
	// smallGainDivisor gives the least that a move must do for a node over its
	// ceiling, where several may add up to what pays for a restart.
	smallGainDivisor = 10
)

// Rebalance plans the fewest moves that restore rules, relieve nodes over the
// ceiling, part replicas, and then even out the load or, with [Pack], empty nodes.
// No replica moves twice, and none moves from or to a stale node.
func Rebalance(ctx context.Context, snapshot Snapshot, request MoveRequest, options Options) (MovePlan, error) {
	m, err := newMover(ctx, snapshot, request, options)
	if err != nil {
		return MovePlan{}, err
	}
	last := m.even
	if m.options.Goal == Pack {
		last = m.pack
	}
	// A move for one cause can make room for a weightier one, so the causes go round until none acts.
	for made := -1; made < len(m.steps); {
		made = len(m.steps)
		m.restoreRules()
		for _, phase := range []func(n int){m.relieve, m.restoreShape, m.restorePreferences} {
			for _, n := range m.sources() {
				phase(n)
			}
		}
		if made == len(m.steps) {
			last()
		}
	}
	plan := m.result()
	for n, node := range m.nodes {
		if r := m.fullest(n, everyResource...); m.canLeave(n) && m.isOverloaded(n, r) {
			percent := 100 * (m.excess(n, r) + m.board.Nodes[n].Ceiling)
			warning := Warning{Kind: WarnUnrelieved, Node: node.Name, Resource: Resource(r), Percent: percent}
			warning.Service, warning.Detail = m.whyUnrelieved(n, r)
			plan.Warnings = append(plan.Warnings, warning)
			plan.Stuck = append(plan.Stuck, m.stuckOn(n, false)...)
		} else if node.Stale && node.takesTasks() {
			plan.Warnings = append(plan.Warnings, Warning{Kind: WarnPassedOver, Node: node.Name})
		}
	}
	return plan, ctx.Err()
}

// sources lists the nodes that work may leave, fullest first.
func (m *mover) sources() []int {
	var nodes []int
	excess := make([]float64, len(m.nodes))
	for n := range m.nodes {
		if m.canLeave(n) && len(m.on[n]) > 0 {
			nodes, excess[n] = append(nodes, n), m.excess(n, m.fullest(n, relievable...))
		}
	}
	slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(excess[b], excess[a]) })
	return nodes
}

// relievable leaves out disk space, which is mostly images and volumes, and would hide every other load.
var relievable = []int{board.CPU, board.Memory, board.Network, board.DiskIO}

func (m *mover) hysteresis() float64 { return m.request.HysteresisPercent / 100 }
func (m *mover) minGain() float64    { return m.request.MinGainPercent/100 - board.Tolerance }

func (m *mover) isOverloaded(n, r int) bool { return m.excess(n, r) > m.hysteresis()+board.Tolerance }

// restore makes the moves off nodes that s accepts, of the replicas that are amiss, those that mend most first.
func (m *mover) restore(nodes []int, s search, isAmiss func(*occupant) bool) {
	for {
		c := m.cheapest(nodes, s, func(group []*occupant) bool { return isAmiss(group[0]) }, func(a, b *candidate) int {
			return cmp.Or(cmp.Compare(max(0, a.excess), max(0, b.excess)), a.noticed()-b.noticed(),
				a.effect.hard*len(b.group)-b.effect.hard*len(a.group), len(a.group)-len(b.group), a.effect.compare(b.effect), cmp.Compare(a.excess, b.excess))
		})
		if c == nil {
			return
		}
		m.commit(c, s.cause, m.largestIn(c.group))
	}
}

// restoreRules looks at all nodes together, since either side of a rule can be the one to go.
func (m *mover) restoreRules() {
	m.restore(m.sources(), search{CauseRule, anyExcess, func(c *candidate) bool { return c.effect.hard < 0 }}, func(o *occupant) bool {
		hard, _ := m.board.Broken(o.seat, o.node())
		return hard > 0 || m.lacksLevel(o.service, o.node()) || o.seat.IsLinked() && m.board.HasDebts(o.seat)
	})
}

func (m *mover) restoreShape(n int) {
	m.restore([]int{n}, search{CauseSpread, board.Tolerance, func(c *candidate) bool {
		isParted := c.effect.shape == 0 && c.effect.soft <= 0 && !m.packs(c.group[0].service) && (c.effect.shared < 0 || m.levels(c))
		return c.effect.shape < 0 || isParted
	}}, func(o *occupant) bool { return o.seat.On(n) > 1 || len(o.seat.Spread) > 0 })
}

// levels reports whether a move evens out a service's counts without making its
// nodes' loads less even, which leaves alone counts that follow the nodes' sizes.
func (m *mover) levels(c *candidate) bool {
	seat, r := c.group[0].seat, m.largestIn(c.group)
	after := m.excess(c.to, r) + m.board.Nodes[c.to].Share(r, c.group[0].takes[r])
	return len(c.group) == 1 && seat.On(c.from) > seat.On(c.to)+1 &&
		after <= m.excess(c.from, r)-m.gain(c.group, r)+min(noise, m.gain(c.group, r)/2)+board.Tolerance
}

func (m *mover) restorePreferences(n int) {
	m.restore([]int{n}, search{CausePreference, board.Tolerance, func(c *candidate) bool { return c.effect.shape <= 0 && c.effect.soft < 0 }}, func(o *occupant) bool {
		_, soft := m.board.Broken(o.seat, n)
		return soft > 0
	})
}

// packs reports whether a service was placed to fill nodes, which evening out would undo.
func (m *mover) packs(service *Service) bool {
	return m.options.Goal == Pack || cmp.Or(service.Strategy, m.options.Strategy) == "binpack"
}

// emptierThan is the search for a destination that ends less full than node n is on resource r.
func (m *mover) emptierThan(n, r int, cause Cause, accepts func(*candidate) bool) search {
	return search{cause, m.excess(n, r) - noise - m.hysteresis(), accepts}
}

// relieve brings node n under its ceiling, or failing that lowers it by enough to pay for the restarts.
func (m *mover) relieve(n int) {
	for _, r := range everyResource {
		if !m.isOverloaded(n, r) || !m.hasBudget(1) {
			continue
		}
		// Whether it pays is judged on all its moves, and the bound then takes the first.
		start, before, bound := len(m.steps), m.excess(n, r), m.request.MaxMoves
		m.request.MaxMoves = 0
		var moves []*candidate
		// Moves that clients notice are made only if the others are not enough.
		for _, seamless := range []bool{true, false} {
			moves = m.relief(n, r, seamless)
			isNoticed := slices.ContainsFunc(moves, func(c *candidate) bool { return c.noticed() > 0 })
			pays, isEnough := before-m.excess(n, r) >= m.minGain() || !isNoticed && !m.isOverloaded(n, r), m.excess(n, r) <= board.Tolerance
			if m.undoTo(start); pays && (isEnough || !seamless) {
				break
			}
			moves = nil
		}
		m.request.MaxMoves = bound
		for _, c := range moves {
			if !m.hasBudget(len(c.group)) {
				break
			}
			m.commit(c, CauseOverload, r)
		}
	}
}

// relief makes moves off node n until it is at its ceiling, or there are none.
func (m *mover) relief(n, r int, seamless bool) (moves []*candidate) {
	for m.excess(n, r) > board.Tolerance {
		c := m.reliefOf(n, r, seamless)
		if c == nil {
			break
		}
		m.commit(c, CauseOverload, r)
		moves = append(moves, c)
	}
	return moves
}

// reliefOf picks the smallest replica that is enough, or else the largest.
func (m *mover) reliefOf(n, r int, seamless bool) *candidate {
	excess := m.excess(n, r)
	s := m.emptierThan(n, r, CauseOverload, func(c *candidate) bool { return c.effect.shape <= 0 && (!seamless || c.noticed() == 0) })
	isWorth := func(group []*occupant) bool { return m.gain(group, r) >= m.minGain()/smallGainDivisor }
	return m.cheapest([]int{n}, s, isWorth, func(a, b *candidate) int {
		// What is left over the ceiling, on either node, will take further moves.
		left := func(c *candidate) float64 { return max(0, excess-m.gain(c.group, r)) + max(0, c.excess) }
		return cmp.Or(cmp.Compare(left(a), left(b)), a.noticed()-b.noticed(), len(a.group)-len(b.group),
			a.effect.compare(b.effect), cmp.Compare(a.excess, b.excess))
	})
}

// even makes one move that pays for its restart and worsens no rule, off the fullest node that has one.
func (m *mover) even() {
	for _, n := range m.sources() {
		r := m.fullest(n, relievable...)
		s := m.emptierThan(n, r, CauseBalance, func(c *candidate) bool { return c.effect.shape <= 0 && c.effect.soft <= 0 && c.effect.shared <= 0 })
		isWorth := func(group []*occupant) bool { return m.gain(group, r) >= m.minGain() && !m.packs(group[0].service) }
		c := m.cheapest([]int{n}, s, isWorth, func(a, b *candidate) int {
			fuller := func(c *candidate) float64 { return max(c.excess, m.excess(n, r)-m.gain(c.group, r)) }
			return cmp.Or(a.noticed()-b.noticed(), len(a.group)-len(b.group), cmp.Compare(fuller(a), fuller(b)))
		})
		if c != nil {
			m.commit(c, CauseBalance, r)
			return
		}
	}
}

// pack empties whole nodes, those with the fewest tasks first, onto others that are in use.
func (m *mover) pack() {
	nodes := m.sources()
	slices.Reverse(nodes)
	slices.SortStableFunc(nodes, func(a, b int) int { return len(m.on[a]) - len(m.on[b]) })
	s := search{CausePack, board.Tolerance - m.hysteresis(), func(c *candidate) bool {
		return m.board.Nodes[c.to].InUse() && c.effect.shape <= 0 && c.effect.soft <= 0
	}}
	for _, n := range nodes {
		if start := len(m.steps); len(m.stuckOn(n, false)) == 0 && !m.evacuate(n, s) {
			m.undoTo(start)
		}
	}
}
