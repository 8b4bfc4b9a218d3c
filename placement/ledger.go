package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
)

// ledger says how far each node is past what an aim allows it. That is its debt, measured in average nodes.
type ledger struct {
	m   *mover
	aim *aim
	// perUnit turns an amount of each resource into average nodes.
	perUnit board.Vector
	// limits has an entry for each node that has been looked at.
	limits []*limit
	// toHouse[i] is the size of the homeless from i on.
	toHouse []float64
	// owed is each node's debt, and total their sum, as [ledger.debts] last found them.
	owed    []float64
	debtors []int
	total   float64
	leavers []*occupant
}

// limit is where a node may end. One that is past its ceiling already may only get no worse.
type limit struct {
	load board.Vector
	// stock is nil unless some stock is overdrawn.
	stock []int64
	rules int
}

const (
	// A port or a generic resource that is lacking, and a rule that is broken, each count as this much of a node.
	unitDebt = 0.25
	// restartDebt is added to any shortage, since even the smallest takes a restart.
	restartDebt = 0.1
	// leastSize keeps a replica of no known size from counting as housed.
	leastSize = 0.01
)

func newLedger(m *mover, a *aim) ledger {
	l := ledger{m: m, aim: a, limits: make([]*limit, len(m.nodes)), owed: make([]float64, len(m.nodes)), toHouse: make([]float64, len(a.homeless)+1)}
	for r, total := range m.board.Total {
		l.perUnit[r] = float64(len(m.nodes)) / max(1, total)
	}
	for i, h := range slices.Backward(a.homeless) {
		l.toHouse[i] = l.toHouse[i+1] + leastSize
		for _, o := range h.group {
			for _, need := range o.seat.Needs {
				l.toHouse[i] += l.weight(need.Stock) * float64(need.Amount)
			}
		}
	}
	return l
}

func (l *ledger) weight(stock int) float64 {
	if stock >= board.FixedStocks {
		return unitDebt
	}
	return l.perUnit[[...]int{board.CPU, board.Memory, board.Memory, board.Disk}[stock]]
}

// limitOf must first be called while the node is as the search found it.
func (l *ledger) limitOf(n int) *limit {
	if l.limits[n] != nil {
		return l.limits[n]
	}
	node, found := &l.m.board.Nodes[n], &limit{rules: l.m.breachesOn(n).Rules}
	for r := range found.load {
		found.load[r] = node.Ceiling - l.m.hysteresis()
		if load := noBurden.likelyOn(node, r); load > node.Ceiling+board.Tolerance {
			found.load[r] = load + hardly
		} else {
			found.load[r] = max(found.load[r], load)
		}
	}
	if slices.Min(node.Stock) < 0 {
		found.stock = slices.Clone(node.Stock)
	}
	l.limits[n] = found
	return found
}

// debt is that of node n with a burden. It leaves out what the burden does to the rules.
func (l *ledger) debt(n int, b *burden) float64 {
	debt := l.shortage(n, b)
	if debt > 0 {
		debt += restartDebt
	}
	if l.m.hasRules {
		debt += unitDebt * float64(max(0, l.m.breachesOn(n).Rules-l.limitOf(n).rules))
	}
	return debt
}

// shortage is the part of a debt that is load and stock.
func (l *ledger) shortage(n int, b *burden) (debt float64) {
	node, limit := &l.m.board.Nodes[n], l.limitOf(n)
	for stock, left := range node.Stock {
		if stock < board.FixedStocks {
			left -= b.stock[stock]
		}
		for _, need := range b.extra {
			if need.Stock == stock {
				left -= need.Amount
			}
		}
		if limit.stock != nil {
			left -= min(0, limit.stock[stock])
		}
		if left < 0 {
			debt -= l.weight(stock) * float64(left)
		}
	}
	if l.aim.mustFit {
		return debt
	}
	hot := l.aim.hotOn(n)
	for r, capacity := range node.Capacity {
		if capacity == 0 {
			continue
		}
		over := b.likelyOn(node, r) - limit.load[r]
		if slices.Contains(hot, r) {
			over = max(over, l.m.excess(n, r)+node.Share(r, b.takes[r]))
		}
		if over > board.Tolerance {
			debt += over * capacity * l.perUnit[r]
		}
	}
	return debt
}

// debts returns the sum of the debts once hops are on the board, and the node with the largest.
func (l *ledger) debts(hops []hop) (total float64, debtor int) {
	for _, n := range l.debtors {
		l.owed[n] = 0
	}
	l.debtors, l.total, debtor = l.debtors[:0], 0, board.Nowhere
	note := func(n int) {
		if n == board.Nowhere || l.owed[n] > 0 {
			return
		}
		if l.owed[n] = l.debt(n, &noBurden); l.owed[n] > 0 {
			l.debtors, l.total = append(l.debtors, n), l.total+l.owed[n]
			if debtor == board.Nowhere || l.owed[n] > l.owed[debtor] {
				debtor = n
			}
		}
	}
	for _, hot := range l.aim.hot {
		note(hot.node)
	}
	for _, h := range hops {
		note(h.from)
		note(h.to)
	}
	return l.total, debtor
}

// weigh puts a hop on the board, and returns what it does to the objective, the sum of the debts and the number of nodes in debt.
func (l *ledger) weigh(h hop) (effect objective.Cost, change float64, debtors int) {
	isRuled := hasRules(h.group)
	count := func(sign int) {
		for _, n := range [...]int{h.from, h.to} {
			if n == board.Nowhere {
				continue
			}
			if debt := l.debt(n, &noBurden); debt > 0 {
				change, debtors = change+float64(sign)*debt, debtors+sign
			}
			effect.Excess += float64(sign) * l.excess(n)
			if isRuled {
				breaches := l.m.breachesOn(n)
				effect.Rules, effect.Missed = effect.Rules+sign*breaches.Rules, effect.Missed+sign*breaches.Missed
			}
		}
	}
	count(-1)
	for _, o := range h.group {
		if !o.isNew && h.to != board.Nowhere {
			l.m.board.Take(o.seat, o.number)
			effect.Add(shapeEffect(o.seat, h.from, h.to))
			l.m.board.Put(o.seat, o.number, h.from)
		}
		l.m.shift(o, h.to)
	}
	count(1)
	return effect, change, debtors
}

// excess is node n's term of [objective.Cost.Excess].
func (l *ledger) excess(n int) (sum float64) {
	node := &l.m.board.Nodes[n]
	for r, capacity := range node.Capacity {
		if over := noBurden.likelyOn(node, r) - node.Ceiling; over > board.Tolerance {
			sum += objective.ExcessWeight[r] * capacity * l.perUnit[r] * over * (1 + over)
		}
	}
	return sum
}
