package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// clearedTogether is how many nodes are searched for at once. More would spread a search's budget too thin.
const clearedTogether = 10

// relieveAll first brings under their ceiling the nodes that can be, with no other going over. It then does what it can for the rest.
func (m *mover) relieveAll() {
	nodes := slices.DeleteFunc(m.sources(), func(n int) bool { return !m.isOverloaded(n, m.fullest(n, everyResource...)) })
	// In a large cluster that is full as a whole, a search would spend its budget on a few nodes among hundreds.
	clearable := nodes
	if len(m.nodes) > shortlist {
		full := slices.DeleteFunc(slices.Clone(everyResource), m.hasRoomAsAWhole)
		clearable = slices.DeleteFunc(slices.Clone(nodes), func(n int) bool {
			return slices.ContainsFunc(full, func(r int) bool { return m.isOverloaded(n, r) })
		})
	}
	for i := 0; i < len(clearable); i += clearedTogether {
		m.clearTogether(clearable[i:min(len(clearable), i+clearedTogether)], len(clearable)-i)
	}
	for _, n := range nodes {
		m.relieve(n)
	}
}

// hasRoomAsAWhole reports whether the nodes under their ceiling on resource r could take what the others have too much.
func (m *mover) hasRoomAsAWhole(r int) bool {
	excess := 0.0
	for n := range m.nodes {
		if m.canTake(n) {
			excess += m.excess(n, r) * m.board.Nodes[n].Capacity[r]
		}
	}
	return excess <= 0
}

// clearTogether clears nodes one after another, and then looks for a better way to clear them at once,
// since one node's moves can take the room that the next needs. waiting counts these and those to come.
func (m *mover) clearTogether(nodes []int, waiting int) {
	start, all := len(m.steps), m.hotAmong(nodes)
	if mayChain := m.request.MayChain; mayChain != nil {
		all = slices.DeleteFunc(all, func(hot hotNode) bool { return !m.isFarOver(hot) || !mayChain(m.nodes[hot.node].Name) })
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n int) bool {
			return !slices.ContainsFunc(all, func(hot hotNode) bool { return hot.node == n })
		})
	}
	for i, n := range nodes {
		m.clear(n, waiting-i)
	}
	cleared := slices.DeleteFunc(slices.Clone(all), m.isHot)
	others := (waiting - 1) / clearedTogether
	if len(all) > max(1, len(cleared)) && m.replace(start, aim{hot: all, others: others + 1}) {
		return
	}
	if len(cleared) > 1 {
		m.replace(start, aim{hot: cleared, toBeat: m.disruptionSince(start), others: others})
	}
}

// clear brings node n under its ceiling with the least disruption, and without putting another node over.
func (m *mover) clear(n, others int) {
	a, start := aim{hot: m.hotAmong([]int{n}), others: others}, len(m.steps)
	if len(a.hot) == 0 {
		return
	}
	a.mayBeNoticed = m.isFarOver(a.hot[0])
	// One move at a time mostly does it, and often cannot be bettered.
	m.relieve(n)
	isOver := func(o *occupant) bool { return m.isOverloaded(o.node(), m.fullest(o.node(), relievable...)) }
	if m.isHot(a.hot[0]) || slices.ContainsFunc(m.made[start:], isOver) {
		m.undoTo(start)
	} else {
		a.toBeat = m.disruptionSince(start)
	}
	m.replace(start, a)
}

// maxChainMoves is how many replicas may restart to clear a node, beyond the fewest that must leave it.
const maxChainMoves = 6

// replace puts the moves that clear some nodes in place of the plan's from start on, if it finds any, and reports that.
func (m *mover) replace(start int, a aim) bool {
	fewest := 0
	for _, hot := range a.hot {
		fewest += hot.fewest
	}
	if a.toBeat != nil && a.toBeat.Noticed == 0 && a.toBeat.Restarts <= fewest {
		return false
	}
	steps, made := slices.Clone(m.steps[start:]), slices.Clone(m.made[start:])
	m.undoTo(start)
	a.cause, a.maxMoves = CauseOverload, min(fewest+maxChainMoves*len(a.hot), m.movesLeft())
	if a.maxMoves >= fewest && m.seek(a) {
		return true
	}
	for i, o := range made {
		m.commit(&candidate{group: o.alone[:], from: o.node(), to: m.nodeIndex[steps[i].To]}, steps[i].Cause, int(steps[i].Resource))
	}
	return false
}

// hotAmong describes those of nodes that are overloaded, and have enough on them that can move.
func (m *mover) hotAmong(nodes []int) (found []hotNode) {
	for _, n := range nodes {
		hot := hotNode{node: n}
		for _, r := range everyResource {
			if count := m.fewestToLeave(n, r); m.isOverloaded(n, r) && count > 0 {
				hot.resources, hot.fewest = append(hot.resources, r), max(hot.fewest, count)
			}
		}
		if hot.fewest > 0 {
			found = append(found, hot)
		}
	}
	return found
}

func (m *mover) isHot(hot hotNode) bool {
	return slices.ContainsFunc(hot.resources, func(r int) bool { return m.isOverloaded(hot.node, r) })
}

// isFarOver reports whether clearing a node gains enough to pay for more than a plain move.
func (m *mover) isFarOver(hot hotNode) bool {
	return slices.ContainsFunc(hot.resources, func(r int) bool { return m.excess(hot.node, r) >= m.minGain() })
}

func (m *mover) disruptionSince(start int) *objective.Disruption {
	moves := candidate{group: m.made[start:]}
	return &objective.Disruption{Restarts: len(moves.group), Noticed: moves.noticed()}
}

// fewestToLeave counts the replicas that must leave node n for it to reach its ceiling on resource r. It is zero if all are not enough.
func (m *mover) fewestToLeave(n, r int) int {
	var gains []float64
	for _, o := range m.on[n] {
		if !o.mustStay() {
			gains = append(gains, m.gain(o.alone[:], r))
		}
	}
	slices.Sort(gains)
	excess := m.excess(n, r)
	for i, gain := range slices.Backward(gains) {
		if excess -= gain; excess <= board.Tolerance {
			return len(gains) - i
		}
	}
	return 0
}

// emptierThan is the excess of a destination that ends clearly less full than node n is on resource r.
func (m *mover) emptierThan(n, r int) float64 { return m.excess(n, r) - noise - m.hysteresis() }

// relieve brings node n under its ceiling, or failing that lowers it by enough to pay for the restarts.
func (m *mover) relieve(n int) {
	for _, r := range everyResource {
		if !m.isOverloaded(n, r) || !m.hasBudget(1) {
			continue
		}
		// Whether it pays is judged on all its moves, and the bound then takes the first.
		bound := m.request.MaxMoves
		m.request.MaxMoves = 0
		moves := m.reliefThatPays(n, r)
		m.request.MaxMoves = bound
		for _, c := range moves {
			if !m.hasBudget(len(c.group)) {
				break
			}
			m.commit(c, CauseOverload, r)
		}
	}
}

// reliefThatPays returns the moves off node n that are worth their restarts. It leaves them unmade.
func (m *mover) reliefThatPays(n, r int) []*candidate {
	start, before, swings := len(m.steps), m.excess(n, r), m.swings(n, r)
	// Moves that clients notice are made only if the others are not enough.
	tries := []bool{false}
	if slices.ContainsFunc(m.on[n], func(o *occupant) bool { return !o.isSeamless() }) {
		tries = []bool{true, false}
	}
	for _, seamless := range tries {
		w := wish{cause: CauseOverload, maxExcess: anyExcess}
		w.accepts = func(c *candidate) bool { return c.effect.Shape <= 0 && (!seamless || c.noticed() == 0) }
		if swings {
			w.maxExcess = board.Tolerance
		}
		moves := m.relief(n, r, w)
		gainsMuch, isRelieved, isEnough := before-m.excess(n, r) >= m.minGain(), !m.isOverloaded(n, r), m.excess(n, r) <= board.Tolerance
		m.undoTo(start)
		isNoticed := slices.ContainsFunc(moves, func(c *candidate) bool { return c.noticed() > 0 })
		pays := gainsMuch || isRelieved && !isNoticed
		if swings {
			pays = gainsMuch && isRelieved
		}
		if pays && (isEnough || !seamless) {
			return moves
		}
	}
	return m.lowerRisk(n, r)
}

// relief makes moves off node n until it is at its ceiling, or there are none.
func (m *mover) relief(n, r int, w wish) (moves []*candidate) {
	for m.excess(n, r) > board.Tolerance {
		c := m.reliefOf(n, r, w)
		if c == nil {
			break
		}
		m.commit(c, CauseOverload, r)
		moves = append(moves, c)
	}
	return moves
}

// reliefOf picks the smallest replica that is enough, or else the largest.
func (m *mover) reliefOf(n, r int, w wish) *candidate {
	excess := m.excess(n, r)
	w.maxExcess = min(w.maxExcess, m.emptierThan(n, r))
	// What is left over the ceiling, on either node, will take further moves.
	left := func(c *candidate) float64 { return max(0, excess-m.gain(c.group, r)) + max(0, c.excess) }
	order := func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(left(a), left(b)), a.noticed()-b.noticed(), len(a.group)-len(b.group),
			a.effect.Compare(&b.effect), cmp.Compare(a.excess+a.pull, b.excess+b.pull))
	}
	var groups [][]*occupant
	for _, o := range m.on[n] {
		groups = append(groups, m.groups(o)...)
	}
	slices.SortStableFunc(groups, func(a, b []*occupant) int { return cmp.Compare(m.gain(b, r), m.gain(a, r)) })
	var best *candidate
	for _, group := range groups {
		gain := m.gain(group, r)
		if gain < m.minGain()/smallGainDivisor || best != nil && excess-gain > left(best) || m.effort.isOutOfSingleTries() {
			break
		}
		if c := m.destination(group, w); c != nil && (best == nil || order(c, best) < 0) {
			best = c
		}
	}
	return best
}
