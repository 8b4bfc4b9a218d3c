package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// candidate is a move that the rules allow, of one replica or of several that belong together.
type candidate struct {
	group    []*occupant
	from, to int
	effect   breaches
	// excess is how far the destination is likely to end over its ceiling, as a fraction. It is negative under it.
	excess float64
	// score is the strategy's opinion of the destination.
	score float64
}

// breaches counts what stands against the rules, or how a move changes that.
type breaches struct {
	hard int
	// shape is of spread preferences, and then of having every replica on one node.
	shape        int64
	soft, shared int
}

func (b breaches) compare(other breaches) int {
	return cmp.Or(b.hard-other.hard, cmp.Compare(b.shape, other.shape), b.soft-other.soft, b.shared-other.shared)
}

// noticed counts the replicas whose move clients would notice.
func (c *candidate) noticed() int {
	count := 0
	for _, o := range c.group {
		if !o.isSeamless() {
			count++
		}
	}
	return count
}

// gain is the load that a group's leaving takes off its node on resource r, as a fraction.
func (m *mover) gain(group []*occupant, r int) float64 {
	sum := 0.0
	for _, o := range group {
		sum += o.takes[r]
	}
	return m.board.Nodes[group[0].node()].Share(r, sum)
}

// groups lists the ways that o can leave its node: alone, and with those that hard rules tie to it.
func (m *mover) groups(o *occupant) [][]*occupant {
	bundle := []*occupant{o}
	for i := 0; i < len(bundle) && o.seat.IsLinked(); i++ {
		rules := bundle[i].seat.Rules
		for _, other := range m.on[o.node()] {
			tied := slices.Contains(rules.With, other.seat.Index) || slices.Contains(rules.Dependants, other.seat.Index)
			if tied && other.obstacle != obstacleGlobal && !slices.Contains(bundle, other) {
				bundle = append(bundle, other)
			}
		}
	}
	groups := [][]*occupant{bundle[:1]}
	if len(bundle) > 1 {
		groups = append(groups, bundle)
	}
	return slices.DeleteFunc(groups, func(group []*occupant) bool {
		return !m.hasBudget(len(group)) || slices.ContainsFunc(group, func(o *occupant) bool { return o.obstacle != "" || o.moved })
	})
}

// search says what kind of move is wanted.
type search struct {
	cause Cause
	// maxExcess bounds [candidate.excess].
	maxExcess float64
	// accepts has the last word on a move that breaks no hard rule.
	accepts func(*candidate) bool
}

// destination returns the best move of a group, or nil if it has none.
func (m *mover) destination(group []*occupant, s search) *candidate {
	var best *candidate
	for _, node := range group[0].seat.Eligible.Nodes() {
		c := candidate{group: group, from: group[0].node(), to: int(node)}
		if c.to == c.from || !m.canTake(c.to) {
			continue
		}
		var fits bool
		if c.excess, fits = m.excessWith(group, c.to); !fits || c.excess > s.maxExcess || !m.allows(&c, s.cause) {
			continue
		}
		if !m.try(&c) || c.effect.hard > 0 || s.accepts != nil && !s.accepts(&c) {
			continue
		}
		c.score = -c.excess
		if name := cmp.Or(group[0].service.Strategy, m.options.Strategy); name != Auto || m.options.Goal == Pack {
			c.score, _ = m.strategy(name).Explain(&m.board, group[0].seat, c.to)
		}
		if best == nil || c.hasBetterDestination(best) {
			best = new(c)
		}
	}
	return best
}

// hasBetterDestination follows the priorities of auto.
func (c *candidate) hasBetterDestination(other *candidate) bool {
	return cmp.Or(
		c.effect.hard-other.effect.hard, cmp.Compare(c.effect.shape, other.effect.shape),
		cmp.Compare(max(0, c.excess), max(0, other.excess)), c.effect.compare(other.effect), cmp.Compare(other.score, c.score),
	) < 0
}

func (m *mover) allows(c *candidate, cause Cause) bool {
	return m.request.Allow == nil || !slices.ContainsFunc(c.group, func(o *occupant) bool {
		return !m.request.Allow(Move{Service: o.service.Name, From: m.nodes[c.from].Name, To: m.nodes[c.to].Name}, cause)
	})
}

// excessWith returns how far node n is likely to be over its ceiling with group
// on it, and whether it has the memory and disk. A resource that the group hardly
// uses does not count, unless the node is about to run out of it and kill tasks.
func (m *mover) excessWith(group []*occupant, n int) (excess float64, fits bool) {
	const hardly, nearlyFull = 0.001, 0.95
	node := &m.board.Nodes[n]
	outlook := node.Outlook
	var needs board.Vector
	for _, o := range group {
		outlook.Add(&o.outlook, 1)
		for r := range needs {
			needs[r] += o.needs[r]
		}
	}
	excess = -node.Ceiling
	if slices.ContainsFunc(group, func(o *occupant) bool { return m.lacksDiskFor(o.seat, n) }) {
		excess = 1
	}
	for r, amount := range needs {
		isStorage := r == board.Memory || r == board.Disk
		now := node.Share(r, node.Now[r]+amount)
		if isStorage && amount > 0 && now > 1 && !m.options.Overcommit {
			return 0, false
		}
		if over := max(now, node.Share(r, outlook.Likely(r))) - node.Ceiling; node.Share(r, amount) > hardly || isStorage && now > nearlyFull {
			excess = max(excess, over)
		}
	}
	return excess, true
}

// try makes the move on the board to find its effect, and takes it back. It reports whether it can be made.
func (m *mover) try(c *candidate) bool {
	before, done := m.breachesOn(c.from, c.to), 0
	for _, o := range c.group {
		if !m.board.HasRoom(o.seat, c.to) || !m.unsteered && !isSteerable(o.seat, c.from, c.to) {
			break
		}
		m.board.Take(o.seat, o.number)
		c.effect.shape += o.seat.Lopsidedness(c.to, o.seat.Seated()) - o.seat.Lopsidedness(c.from, o.seat.Seated())
		c.effect.shared += min(1, o.seat.On(c.to)) - min(1, o.seat.On(c.from))
		m.board.Put(o.seat, o.number, c.to)
		done++
	}
	after := m.breachesOn(c.from, c.to)
	c.effect.hard, c.effect.soft = after.hard-before.hard, after.soft-before.soft
	for _, o := range c.group[:done] {
		m.board.Take(o.seat, o.number)
		m.board.Put(o.seat, o.number, c.from)
	}
	return done == len(c.group)
}

// isSteerable reports whether Swarm can be made to choose node to. It can be pointed at a
// node that holds under half of the replicas, and no node that holds any can be closed to it.
func isSteerable(s *board.Service, from, to int) bool {
	return spread.CanMove(s.On(from), s.On(to), s.Seated())
}

func (m *mover) breachesOn(nodes ...int) (sum breaches) {
	for _, n := range nodes {
		for _, o := range m.on[n] {
			if o.seat.Rules != nil {
				hard, soft := m.board.Broken(o.seat, o.node())
				sum.hard, sum.soft = sum.hard+hard, sum.soft+soft
			}
			if m.lacksLevel(o.service, o.node()) {
				sum.hard++
			}
		}
	}
	return sum
}

// lacksLevel finds what Swarm allows once another tool's deploy has erased a level's constraint.
func (m *mover) lacksLevel(service *Service, n int) bool {
	for attribute, level := range service.Require {
		if m.nodes[n].Level(attribute) < level {
			return true
		}
	}
	return false
}

// cheapest returns the move off nodes that order puts first, among the groups that are worth it.
func (m *mover) cheapest(nodes []int, s search, isWorth func([]*occupant) bool, order func(a, b *candidate) int) *candidate {
	var best *candidate
	for _, n := range nodes {
		for _, o := range m.on[n] {
			for _, group := range m.groups(o) {
				if !isWorth(group) {
					continue
				}
				if c := m.destination(group, s); c != nil && (best == nil || order(c, best) < 0) {
					best = c
				}
			}
		}
	}
	return best
}

// largestIn returns the resource of which a group takes the most on its node, to show its move by.
func (m *mover) largestIn(group []*occupant) int {
	return slices.MaxFunc([]int{board.Memory, board.CPU, board.Network, board.DiskIO}, func(a, b int) int {
		return cmp.Compare(m.gain(group, a), m.gain(group, b))
	})
}

var anyExcess = math.Inf(1)
