package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// burden is what a group brings to a node or, with negative amounts, what it takes away.
type burden struct {
	group      []*occupant
	now, takes board.Vector
	outlook    board.Outlook
	// stock has what it draws on the fixed stocks, and extra on the others.
	stock [board.FixedStocks]int64
	extra []board.Need
}

func burdenOf(group []*occupant, sign int64) burden {
	b := burden{group: group}
	for _, o := range group {
		now := &o.needs
		if sign < 0 {
			now = &o.counts
			for k, s := range storage {
				b.stock[s.stock] += o.unused[k]
			}
		}
		for _, need := range o.seat.Needs {
			if need.Stock < board.FixedStocks {
				b.stock[need.Stock] += sign * need.Amount
			} else {
				b.extra = append(b.extra, board.Need{Stock: need.Stock, Amount: sign * need.Amount})
			}
		}
		b.outlook.Add(&o.outlook, float64(sign))
		for r := range now {
			b.now[r] += float64(sign) * now[r]
			b.takes[r] += float64(sign) * o.takes[r]
		}
	}
	return b
}

// likelyOn returns the load that node is likely to have on resource r, with the burden.
func (b *burden) likelyOn(node *board.Node, r int) float64 {
	likely := node.Outlook.Mean[r] + b.outlook.Mean[r]
	if !node.Outlook.IsSteady(r) || !b.outlook.IsSteady(r) {
		likely += board.LikelyDeviations * node.Outlook.DeviationWith(&b.outlook, r)
	}
	return node.Share(r, max(likely, node.Now[r]+b.now[r]))
}

// hardly is a share of a node that is too small to count.
const hardly = 0.001

// excessWith returns how far node n is likely to be over its ceiling with a burden
// on it, and whether it has the memory and disk. A resource that the burden hardly
// uses does not count, unless the node is about to run out of it and kill tasks.
func (m *mover) excessWith(b *burden, n int) (excess float64, fits bool) {
	const nearlyFull = 0.95
	node := &m.board.Nodes[n]
	excess = -node.Ceiling
	if node.Stalled && len(b.group) > 0 {
		excess = max(hardly, 1-node.Ceiling) // as if it were full
	}
	if m.lacksDiskForAny(b.group, n) {
		excess = 1
	}
	for r, amount := range b.now {
		if node.Capacity[r] == 0 {
			continue
		}
		isStorage := r == board.Memory || r == board.Disk
		now := node.Share(r, node.Now[r]+amount)
		if isStorage && amount > 0 && now > 1 && !m.options.Overcommit {
			return 0, false
		}
		if node.Share(r, amount) > hardly || isStorage && now > nearlyFull {
			excess = max(excess, b.likelyOn(node, r)-node.Ceiling)
		}
	}
	return excess, true
}

func (m *mover) lacksDiskForAny(group []*occupant, n int) bool {
	return slices.ContainsFunc(group, func(o *occupant) bool { return m.lacksDiskFor(o.seat, n) })
}

// noBurden leaves a node as it is.
var noBurden burden
