package placement

import (
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// swings reports whether node n's load on resource r goes up and down by more than the gain that pays for a move.
// Taking that much off it then proves little, so a move to a node that may pass its ceiling is judged by [objective.Risk].
func (m *mover) swings(n, r int) bool {
	node := &m.board.Nodes[n]
	return r != board.Disk && node.Share(r, board.LikelyDeviations*node.Outlook.Deviation(r)) >= m.minGain()
}

func (m *mover) swingsAtAll(n int) bool {
	return slices.ContainsFunc(relievable, func(r int) bool { return m.swings(n, r) })
}

// riskPerRestart is how much lower a move must leave the risk to pay for its restart.
func (m *mover) riskPerRestart() float64 { return m.minGain() + m.hysteresis() }

// riskWith is the risk on node n, if it had the given load now, and a burden besides.
func (m *mover) riskWith(b *burden, n int, now board.Vector) float64 {
	node := &m.board.Nodes[n]
	outlook := node.Outlook
	outlook.Add(&b.outlook, 1)
	for r := range now {
		now[r] += b.takes[r]
	}
	return objective.Risk(&m.board, node, &now, &outlook)
}

// safestMove returns the move off node n that lowers the risk on its two nodes most, and by how much. One of the two must swing.
func (m *mover) safestMove(n, r int) (best *candidate, most float64) {
	w := wish{cause: CauseOverload, maxExcess: math.MaxFloat64}
	w.accepts = func(c *candidate) bool { return c.effect.Shape <= 0 }
	sourceSwings, limit := m.swings(n, r), m.emptierThan(n, r)
	w.measure = func(b *burden, to int) float64 {
		node := &m.board.Nodes[to]
		// The replicas that are there already must not end worse off than those that are being helped.
		isTooFull := func(r int) bool { return node.Share(r, node.Now[r]+b.takes[r])-node.Ceiling > limit }
		if !sourceSwings && !m.swingsAtAll(to) || node.Stalled || m.lacksDiskForAny(b.group, to) || slices.ContainsFunc(everyResource, isTooFull) {
			return anyExcess
		}
		// A lull must not draw work.
		usual := node.Now
		for r, mean := range node.Outlook.Mean {
			usual[r] = max(usual[r], mean)
		}
		return m.riskWith(b, to, usual) - m.riskWith(&noBurden, to, usual)
	}
	before := m.riskWith(&noBurden, n, m.sustained[n])
	for _, o := range m.on[n] {
		for _, group := range m.groups(o) {
			if m.gain(group, r) < m.minGain()/smallGainDivisor || m.effort.isOutOfSingleTries() {
				continue
			}
			spared := before - m.riskWith(new(burdenOf(group, -1)), n, m.sustained[n])
			if best != nil && spared <= most {
				continue
			}
			c := m.destination(group, w)
			if c == nil {
				continue
			}
			// A move that clients notice must do twice as much.
			lowered := spared - c.excess - float64(c.noticed())*m.riskPerRestart()
			if best == nil || lowered > most {
				best, most = c, lowered
			}
		}
	}
	return best, most
}

// lowerRisk returns the moves off node n that lower the risk by the minimum gain for each restart. It leaves them unmade.
// The first may do little by itself, where several replicas must leave before the node has any room.
func (m *mover) lowerRisk(n, r int) []*candidate {
	if !m.hasSwings || r == board.Disk {
		return nil
	}
	defer m.undoTo(len(m.steps))
	var moves []*candidate
	worthwhile, profit, bestProfit := 0, 0.0, 0.0
	for len(moves) < maxChainMoves && m.excess(n, r) > board.Tolerance {
		c, lowered := m.safestMove(n, r)
		if c == nil {
			break
		}
		m.commit(c, CauseOverload, r)
		moves = append(moves, c)
		profit += lowered - float64(len(c.group))*m.riskPerRestart()
		if profit > bestProfit {
			worthwhile, bestProfit = len(moves), profit
		}
	}
	return moves[:worthwhile]
}
