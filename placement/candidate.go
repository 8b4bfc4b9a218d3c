package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// candidate is a move that the rules allow, of one replica or of several that belong together.
type candidate struct {
	group    []*occupant
	from, to int
	// effect has no load in it.
	effect objective.Cost
	// excess is how far the destination is likely to end over its ceiling, as a fraction. It is negative under it.
	excess float64
	// score is the strategy's opinion of the destination.
	score float64
	// pull is the load that fetching the images counts as.
	pull float64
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
	if o.mustStay() || !m.hasBudget(1) {
		return nil
	}
	bundle := o.alone[:]
	for i := 0; i < len(bundle) && o.seat.IsLinked(); i++ {
		rules := bundle[i].seat.Rules
		for _, other := range m.on[o.node()] {
			tied := slices.Contains(rules.With, other.seat.Index) || slices.Contains(rules.Dependants, other.seat.Index)
			if tied && other.obstacle != obstacleGlobal && !slices.Contains(bundle, other) {
				bundle = append(bundle, other)
			}
		}
	}
	if len(bundle) == 1 || !m.hasBudget(len(bundle)) || slices.ContainsFunc(bundle, (*occupant).mustStay) {
		return [][]*occupant{o.alone[:]}
	}
	return [][]*occupant{o.alone[:], bundle}
}

func (o *occupant) mustStay() bool { return o.obstacle != "" || o.moved }

// wish says what kind of move is wanted.
type wish struct {
	cause Cause
	// maxExcess bounds [candidate.excess].
	maxExcess float64
	// measure, if set, gives the figure that stands for a destination's excess.
	measure func(b *burden, to int) float64
	// accepts has the last word on a move that breaks no hard rule.
	accepts func(*candidate) bool
	// to, if set, lists the only destinations.
	to []int32
}

// destination returns the best move of a group, or nil if it has none.
func (m *mover) destination(group []*occupant, w wish) *candidate {
	var best, c candidate
	seat, from, nodes, load := group[0].seat, group[0].node(), w.to, burdenOf(group, 1)
	if nodes == nil {
		nodes = m.byLoad.covering(seat.Eligible)
	}
	fullestFirst, tried := len(nodes) > shortlist && m.packs(group[0].service), 0
	isForLoad := w.cause == CauseBalance || w.cause == CauseOverload
	for i, node := range nodes {
		if fullestFirst {
			node = nodes[len(nodes)-1-i]
		}
		to := int(node)
		if to == from || !seat.Eligible.Has(to) || !m.canTake(to) {
			continue
		}
		if tried++; len(nodes) > shortlist && m.hasSeenEnough(&best, to, tried, isForLoad && !fullestFirst) {
			break
		}
		excess, fits := m.excessWith(&load, to)
		if fits && w.measure != nil {
			excess = w.measure(&load, to)
		}
		if !fits || excess > w.maxExcess {
			continue
		}
		c = candidate{group: group, from: from, to: to, excess: excess}
		if !m.try(&c) || c.effect.Rules > 0 || w.accepts != nil && !w.accepts(&c) || !m.allows(&c, w.cause) {
			continue
		}
		c.pull = pullLoad(m.pullBytes(group, c.to))
		if c.score = m.scoreOf(&c); best.group == nil || c.hasBetterDestination(&best) {
			best = c
		}
	}
	if m.effort.singleTries += tried; best.group == nil {
		return nil
	}
	return new(best)
}

// hasSeenEnough reports whether a scan of a large cluster may end at node n, with so many nodes tried.
func (m *mover) hasSeenEnough(best *candidate, n, tried int, onlyEmptiest bool) bool {
	switch {
	case tried > shortlist:
		return best.isHarmless() || onlyEmptiest
	case best.isHarmless() && best.group[0].seat.Rules == nil && best.group[0].seat.Spread == nil:
		// The nodes from here on are fuller now than the best one would end.
		return m.goesByLoad(best.group) && m.byLoad.excess[n] > best.excess+best.pull
	}
	return false
}

func (m *mover) goesByLoad(group []*occupant) bool {
	return cmp.Or(group[0].service.Strategy, m.options.Strategy) == Auto && m.options.Goal != Pack
}

// isHarmless reports whether there is a move, and it makes no term of the objective worse.
func (c *candidate) isHarmless() bool {
	return c.group != nil && c.effect.Shape <= 0 && c.effect.Missed <= 0 && c.effect.Shared <= 0
}

func (m *mover) scoreOf(c *candidate) float64 {
	if m.goesByLoad(c.group) {
		return -c.excess - c.pull
	}
	score, _ := m.strategy(m.strategyOf(&m.entries[c.group[0].seat.Index])).Explain(&m.board, c.group[0].seat, c.to)
	return score
}

// usualImageBytes stands in for a size that is not known.
const usualImageBytes = 200 << 20

// pullBytes is how much node n must fetch before it can run a group.
func (m *mover) pullBytes(group []*occupant, n int) (bytes int64) {
	for _, o := range group {
		if s := o.seat; !o.isNew && s.On(n) == 0 && (s.HasImage == nil || !s.HasImage.Has(n)) {
			bytes += cmp.Or(s.ImageBytes, usualImageBytes)
		}
	}
	return bytes
}

// pullLoad is the load that a pull counts as: as in placing for an image of the usual size, and at most five times that.
func pullLoad(bytes int64) float64 {
	return objective.PullLoad * min(5, float64(bytes)/usualImageBytes)
}

func (c *candidate) hasBetterDestination(other *candidate) bool {
	own, others := c.effect, other.effect
	own.Excess, others.Excess = max(0, c.excess), max(0, other.excess)
	return cmp.Or(own.Compare(&others), cmp.Compare(other.score, c.score), c.to-other.to) < 0
}

func (m *mover) allows(c *candidate, cause Cause) bool {
	if slices.ContainsFunc(c.group, func(o *occupant) bool { return m.undoesTwin(o, c) }) {
		return false
	}
	return m.request.Allow == nil || !slices.ContainsFunc(c.group, func(o *occupant) bool {
		return !o.isNew && !m.request.Allow(Move{Service: o.service.Name, From: m.nodes[c.from].Name, To: m.nodeName(c.to)}, cause)
	})
}

func (m *mover) nodeName(n int) string {
	if n == board.Nowhere {
		return ""
	}
	return m.nodes[n].Name
}

// try makes the move on the board to find its effect, and takes it back. It reports whether it can be made.
func (m *mover) try(c *candidate) bool {
	var before objective.Cost
	isRuled, done := hasRules(c.group), 0
	if isRuled {
		before = m.breachesOn(c.from, c.to)
	}
	for _, o := range c.group {
		if !m.board.HasRoom(o.seat, c.to) || !m.unsteered && !o.isNew && !isSteerable(o.seat, c.from, c.to) {
			break
		}
		m.board.Take(o.seat, o.number)
		c.effect.Add(shapeEffect(o.seat, c.from, c.to))
		m.board.Put(o.seat, o.number, c.to)
		done++
	}
	if isRuled {
		after := m.breachesOn(c.from, c.to)
		c.effect.Rules, c.effect.Missed = after.Rules-before.Rules, after.Missed-before.Missed
	}
	for _, o := range c.group[:done] {
		m.board.Take(o.seat, o.number)
		m.board.Put(o.seat, o.number, c.from)
	}
	return done == len(c.group)
}

// shapeEffect is the difference between two nodes for a replica that has been lifted.
func shapeEffect(s *board.Service, from, to int) objective.Cost {
	return objective.Cost{Shape: s.Lopsidedness(to, s.Seated()) - s.Lopsidedness(from, s.Seated()), Shared: min(1, s.On(to)) - min(1, s.On(from))}
}

// hasRules reports whether a group's move can alter [mover.breachesOn].
func hasRules(group []*occupant) bool {
	return slices.ContainsFunc(group, func(o *occupant) bool { return o.seat.Rules != nil || len(o.service.Require) > 0 })
}

// isSteerable reports whether Swarm can be made to choose node to. It can be pointed at a
// node that holds under half of the replicas, and no node that holds any can be closed to it.
func isSteerable(s *board.Service, from, to int) bool {
	return spread.CanMove(s.On(from), s.On(to), s.Seated())
}

func (m *mover) breachesOn(nodes ...int) (sum objective.Cost) {
	for _, n := range nodes {
		for _, o := range m.on[n] {
			if o.seat.Rules != nil {
				hard, soft := m.board.Broken(o.seat, o.node())
				sum.Rules, sum.Missed = sum.Rules+hard, sum.Missed+soft
			}
			if len(o.service.Require) > 0 && m.lacksLevel(o.service, o.node()) {
				sum.Rules++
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
func (m *mover) cheapest(nodes []int, w wish, isWorth func([]*occupant) bool, order func(a, b *candidate) int) *candidate {
	var best *candidate
	for _, n := range nodes {
		if m.effort.isOutOfSingleTries() {
			break
		}
		for _, o := range m.on[n] {
			for _, group := range m.groups(o) {
				if !isWorth(group) {
					continue
				}
				if c := m.destination(group, w); c != nil && (best == nil || order(c, best) < 0) {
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

// undoesTwin reports whether another replica of the service has come the other way. Both start afresh, so that swap would change nothing.
func (m *mover) undoesTwin(o *occupant, c *candidate) bool {
	if o.isNew || c.to == board.Nowhere || o.service.Replicas < 2 {
		return false
	}
	return slices.ContainsFunc(m.on[c.from], func(other *occupant) bool {
		return other.seat == o.seat && other.moved && other.origin == m.nodes[c.to].Name
	})
}
