package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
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
// ceiling, part replicas, spare much traffic, and then even out the load or, with [Pack], empty nodes.
// No replica moves twice, and none moves from or to a stale node.
func Rebalance(ctx context.Context, snapshot Snapshot, request MoveRequest, options Options) (MovePlan, error) {
	m, err := newMover(ctx, snapshot, request, options)
	if err != nil {
		return MovePlan{}, err
	}
	// A move for one cause can make room for a weightier one, so the causes go round until none acts.
	for made := -1; made < len(m.steps); {
		made = len(m.steps)
		m.restoreRules()
		m.relieveAll()
		for _, phase := range []func(n int){m.restoreShape, m.restorePreferences} {
			for _, n := range m.sources() {
				phase(n)
			}
		}
		switch {
		case made < len(m.steps):
		case m.options.Goal == Pack:
			m.pack()
			m.gather()
		default:
			m.gather()
			m.level(m.evening)
			m.refill()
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
	if m.effort.isCutShort {
		plan.Warnings = append(plan.Warnings, Warning{Kind: WarnCutShort})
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

// restore makes the moves off nodes that w accepts, of the replicas that are amiss, those that mend most first.
func (m *mover) restore(nodes []int, w wish, isAmiss func(*occupant) bool) {
	for {
		c := m.cheapest(nodes, w, func(group []*occupant) bool { return isAmiss(group[0]) }, func(a, b *candidate) int {
			return cmp.Or(cmp.Compare(max(0, a.excess), max(0, b.excess)), a.noticed()-b.noticed(),
				a.effect.Rules*len(b.group)-b.effect.Rules*len(a.group), len(a.group)-len(b.group), a.effect.Compare(&b.effect), cmp.Compare(a.excess, b.excess))
		})
		if c == nil {
			return
		}
		m.commit(c, w.cause, m.largestIn(c.group))
	}
}

// restoreRules looks at all nodes together, since either side of a rule can be the one to go.
func (m *mover) restoreRules() {
	if !m.hasRules {
		return
	}
	isAmiss := func(o *occupant) bool {
		hard, _ := m.board.Broken(o.seat, o.node())
		return hard > 0 || m.lacksLevel(o.service, o.node()) || o.seat.IsLinked() && m.board.HasDebts(o.seat)
	}
	nodes := m.sources()
	m.restore(nodes, wish{cause: CauseRule, maxExcess: anyExcess, accepts: func(c *candidate) bool { return c.effect.Rules < 0 }}, isAmiss)
	for _, n := range nodes {
		m.swapOff(n, aim{cause: CauseRule, mustFit: true, accepts: func(effect objective.Cost) bool { return effect.Rules < 0 }}, isAmiss)
	}
}

func (m *mover) restoreShape(n int) {
	m.restore([]int{n}, wish{cause: CauseSpread, maxExcess: board.Tolerance, accepts: func(c *candidate) bool {
		isParted := c.effect.Shape == 0 && c.effect.Missed <= 0 && !m.packs(c.group[0].service) && (c.effect.Shared < 0 || m.levels(c))
		return c.effect.Shape < 0 || isParted
	}}, func(o *occupant) bool { return o.seat.On(n) > 1 || len(o.seat.Spread) > 0 })
	mends := func(effect objective.Cost) bool { return effect.Shape < 0 && effect.Rules <= 0 }
	m.swapOff(n, aim{cause: CauseSpread, accepts: mends}, m.isLopsided)
}

// isLopsided reports whether some node would be better for a replica's spread than its own, if it had room.
func (m *mover) isLopsided(o *occupant) bool {
	n, seat := o.node(), o.seat
	if len(seat.Spread) == 0 {
		return seat.Seated() > 1 && seat.On(n) == seat.Seated()
	}
	m.board.Take(seat, o.number)
	defer m.board.Put(seat, o.number, n)
	return slices.ContainsFunc(seat.Eligible.Nodes(), func(to int32) bool { return shapeEffect(seat, n, int(to)).Shape < 0 })
}

// maxSwapMoves is how many other replicas may restart for the sake of one that is amiss: enough for a ring of three.
const maxSwapMoves = 2

// swapOff moves the replicas on node n that are amiss, and that no node has room for, by having others make room.
func (m *mover) swapOff(n int, a aim, isAmiss func(*occupant) bool) {
	for _, o := range slices.Clone(m.on[n]) {
		for _, group := range m.groups(o) {
			if o.mustStay() || m.isGivenUp[o.seat] || !isAmiss(o) {
				break
			}
			a.homeless, a.maxMoves = []homeless{{group: group}}, min(maxSwapMoves, m.movesLeft()-len(group))
			a.others = swapsPerBudget
			m.seek(a)
		}
		// Its twins would fare no better.
		m.isGivenUp[o.seat] = m.isGivenUp[o.seat] || !o.mustStay() && isAmiss(o)
	}
}

// swapsPerBudget keeps any one swap to a small share of the budget.
const swapsPerBudget = 50

// levels reports whether a move evens out a service's counts without making its
// nodes' loads less even, which leaves alone counts that follow the nodes' sizes.
func (m *mover) levels(c *candidate) bool {
	seat, r := c.group[0].seat, m.largestIn(c.group)
	after := m.excess(c.to, r) + m.board.Nodes[c.to].Share(r, c.group[0].takes[r])
	return len(c.group) == 1 && seat.On(c.from) > seat.On(c.to)+1 &&
		after <= m.excess(c.from, r)-m.gain(c.group, r)+min(noise, m.gain(c.group, r)/2)+board.Tolerance
}

func (m *mover) restorePreferences(n int) {
	w := wish{cause: CausePreference, maxExcess: board.Tolerance, accepts: func(c *candidate) bool { return c.effect.Shape <= 0 && c.effect.Missed < 0 }}
	m.restore([]int{n}, w, func(o *occupant) bool {
		_, soft := m.board.Broken(o.seat, n)
		return soft > 0
	})
}

// packs reports whether a service was placed to fill nodes, which evening out would undo.
func (m *mover) packs(service *Service) bool {
	return m.options.Goal == Pack || cmp.Or(service.Strategy, m.options.Strategy) == "binpack"
}

// level makes the moves that next finds, each off the fullest node that has one.
func (m *mover) level(next func(n, r int) (*candidate, Cause)) {
	excess := func(n int) float64 { return m.excess(n, m.fullest(n, relievable...)) }
	for nodes := m.sources(); len(nodes) > 0; {
		n, r := nodes[0], m.fullest(nodes[0], relievable...)
		nodes = nodes[1:]
		if c, cause := next(n, r); c != nil {
			m.commit(c, cause, r)
			i, _ := slices.BinarySearchFunc(nodes, excess(n), func(other int, own float64) int { return cmp.Compare(own, excess(other)) })
			nodes = slices.Insert(nodes, i, n)
		}
	}
}

// evening finds a move off node n that pays for its restart, and worsens no rule.
func (m *mover) evening(n, r int) (*candidate, Cause) {
	// A move that only passes the load on, to a node that ends nearly as full, pays for nothing.
	w := wish{cause: CauseBalance, maxExcess: min(m.emptierThan(n, r), m.excess(n, r)-m.minGain()/2), accepts: m.keepsPeers}
	if m.swings(n, r) {
		w.maxExcess = min(w.maxExcess, board.Tolerance)
	}
	isWorth := func(group []*occupant) bool { return m.gain(group, r) >= m.minGain() && !m.packs(group[0].service) }
	return m.cheapest([]int{n}, w, isWorth, m.byFullerNode(r)), CauseBalance
}

// byFullerNode orders moves by their restarts, and then by the load of the fuller of their two nodes.
func (m *mover) byFullerNode(r int) func(a, b *candidate) int {
	fuller := func(c *candidate) float64 { return max(c.excess, m.excess(c.from, r)-m.gain(c.group, r)) + c.pull }
	return func(a, b *candidate) int {
		return cmp.Or(a.noticed()-b.noticed(), len(a.group)-len(b.group), cmp.Compare(fuller(a), fuller(b)))
	}
}

// refill moves replicas to the nodes that have come back, for as long as those are the minimum gain emptier than the others.
func (m *mover) refill() {
	for _, name := range m.request.Returned {
		to, found := m.nodeIndex[name]
		if !found || !m.canTake(to) {
			continue
		}
		m.level(func(n, r int) (*candidate, Cause) {
			if m.excess(n, r)-m.excess(to, m.fullest(to, relievable...)) < m.minGain()+m.hysteresis() {
				return nil, ""
			}
			w := wish{cause: CauseRefill, maxExcess: board.Tolerance - m.hysteresis(), to: []int32{int32(to)}, accepts: func(c *candidate) bool {
				return m.keepsPeers(c) && c.noticed() == 0 && c.excess <= m.excess(n, r)-m.gain(c.group, r)+noise
			}}
			isWorth := func(group []*occupant) bool {
				return m.gain(group, r) >= m.minGain()/smallGainDivisor && !m.packs(group[0].service)
			}
			return m.cheapest([]int{n}, w, isWorth, m.byFullerNode(r)), CauseRefill
		})
	}
}

// pack empties whole nodes, those with the fewest tasks first, onto others that are in use.
func (m *mover) pack() {
	nodes := m.sources()
	slices.Reverse(nodes)
	slices.SortStableFunc(nodes, func(a, b int) int { return len(m.on[a]) - len(m.on[b]) })
	w := wish{cause: CausePack, maxExcess: board.Tolerance - m.hysteresis(), accepts: func(c *candidate) bool {
		return m.board.Nodes[c.to].InUse() && c.effect.Shape <= 0 && c.effect.Missed <= 0
	}}
	isFixed := func(o *occupant) bool { return o.mustStay() && o.obstacle != obstacleGlobal }
	for _, n := range nodes {
		if slices.ContainsFunc(m.on[n], isFixed) || m.effort.isOutOfSingleTries() {
			continue
		}
		start := len(m.steps)
		for _, o := range m.hardestFirst(n) {
			if m.moveOff(o, w); !o.mustStay() {
				m.undoTo(start)
				break
			}
		}
	}
}
