package pack

import (
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

const (
	// Every dimension is multiplied by a whole number, so that sums stay exact
	// and an average node has about this much of each.
	unit = 1 << 42
	// A stock that up to this many kinds take one each of, and that no node has
	// two of, becomes a rule between them. There may be thousands of host ports.
	maxPortUsers = 8
)

// dimension is one limit, by kind and by node.
type dimension struct{ sizes, rooms []int64 }

type draw struct {
	kind   int
	amount int64
}

// measure turns the stocks and ceilings into as few dimensions as will do.
func (m *model) measure(ceilings []board.Vector) {
	var dimensions []dimension
	for _, d := range append(m.stockDimensions(), m.ceilingDimensions(ceilings)...) {
		total := 0.0
		for k, size := range d.sizes {
			total += float64(size) * float64(m.kinds[k].count)
		}
		binds := false
		for n, room := range d.rooms {
			binds = binds || float64(max(0, room)) < total
			d.rooms[n] = max(0, min(room, int64(min(total+1, board.Unlimited))))
		}
		if i := slices.IndexFunc(dimensions, func(e dimension) bool { return slices.Equal(d.sizes, e.sizes) }); i >= 0 {
			for n, room := range d.rooms {
				dimensions[i].rooms[n] = min(room, dimensions[i].rooms[n])
			}
		} else if binds {
			dimensions = append(dimensions, d)
		}
	}
	m.dims = len(dimensions)
	m.sizes, m.rooms = make([]int64, m.dims*len(m.kindOf)), make([]int64, m.dims*len(m.inUse))
	m.demand, m.scarcity = make([]float64, m.dims), make([]float64, m.dims)
	scarcest := 0.0
	for i, d := range dimensions {
		supply := 0.0
		for _, room := range d.rooms {
			supply += float64(room)
		}
		factor := int64(max(1, unit/max(supply/float64(len(d.rooms)), float64(slices.Max(d.sizes)))))
		for item, k := range m.kindOf {
			m.sizes[item*m.dims+i] = d.sizes[k] * factor
			m.demand[i] += float64(d.sizes[k] * factor)
		}
		for n, room := range d.rooms {
			m.rooms[n*m.dims+i] = room * factor
		}
		m.scarcity[i] = m.demand[i] / max(1, supply*float64(factor))
		scarcest = max(scarcest, m.scarcity[i])
	}
	for d := range m.scarcity {
		m.scarcity[d] /= scarcest
	}
	m.bulk, m.volume = m.weigh(m.sizes, len(m.kindOf)), m.weigh(m.rooms, len(m.inUse))
}

func (m *model) weigh(table []int64, rows int) []float64 {
	sums := make([]float64, rows)
	for i := range sums {
		for d, amount := range row(table, int32(i), m.dims) {
			sums[i] += float64(amount) / unit * m.scarcity[d]
		}
	}
	return sums
}

func (m *model) newDimension() dimension {
	return dimension{make([]int64, len(m.kinds)), make([]int64, len(m.inUse))}
}

func (m *model) stockDimensions() (dimensions []dimension) {
	var draws [][]draw
	for k := range m.kinds {
		for _, need := range m.kinds[k].service.Needs {
			for len(draws) <= need.Stock {
				draws = append(draws, nil)
			}
			if need.Amount > 0 {
				draws[need.Stock] = append(draws[need.Stock], draw{k, need.Amount})
			}
		}
	}
	for stock, users := range draws {
		if len(users) == 0 || m.keepApart(stock, users) {
			continue
		}
		d := m.newDimension()
		for _, user := range users {
			d.sizes[user.kind] = user.amount
		}
		for n := range d.rooms {
			d.rooms[n] = m.board.Nodes[n].Stock[stock]
		}
		dimensions = append(dimensions, d)
	}
	return dimensions
}

// keepApart reports whether it could turn a stock into rules between its users.
func (m *model) keepApart(stock int, users []draw) bool {
	// A limit counts pinned replicas, whose draw has been taken from the stock already.
	if len(users) > maxPortUsers || slices.ContainsFunc(users, func(u draw) bool { return m.kinds[u.kind].service.Pinned > 0 }) {
		return false
	}
	for n := range m.board.Nodes {
		if m.board.Nodes[n].Stock[stock] > 1 {
			return false
		}
	}
	for _, user := range users {
		k := &m.kinds[user.kind]
		k.limit, k.hasPort, k.apart = 1, true, slices.Clone(k.apart)
		for _, other := range users {
			if s := m.kinds[other.kind].service; s != k.service {
				k.apart = append(k.apart, s.Index)
			}
		}
		slices.Sort(k.apart)
	}
	return true
}

func (m *model) ceilingDimensions(ceilings []board.Vector) (dimensions []dimension) {
	if m.goal != fewestNodes {
		return nil
	}
	for r := range board.Resources {
		d := m.newDimension()
		for k := range m.kinds {
			d.sizes[k] = int64(math.Ceil(m.kinds[k].service.Demand[r]))
		}
		for n := range d.rooms {
			d.rooms[n] = board.Unlimited
			if node := &m.board.Nodes[n]; node.Capacity[r] > 0 {
				d.rooms[n] = int64(ceilings[n][r] - node.Used[r])
			}
		}
		// Whatever the rounding, the given plan must hold.
		loads := make([]int64, len(d.rooms))
		for item, n := range m.given {
			loads[n] += d.sizes[m.kindOf[item]]
			d.rooms[n] = max(d.rooms[n], loads[n])
		}
		dimensions = append(dimensions, d)
	}
	return dimensions
}

// usable lists the nodes that some item is eligible for.
func (m *model) usable() []int32 {
	seen, eligible := map[*board.NodeSet]bool{}, make([]bool, len(m.inUse))
	for k := range m.kinds {
		if set := m.kinds[k].service.Eligible; !seen[set] {
			seen[set] = true
			for _, n := range set.Nodes() {
				eligible[n] = true
			}
		}
	}
	return board.NewNodeSet(len(eligible), func(n int) bool { return eligible[n] }).Nodes()
}

// lowerBound returns a number of nodes that any plan opens beyond those in use.
// It is more than there are if no plan exists.
func (m *model) lowerBound() int {
	const rounding = 1e-12
	usable := m.usable()
	bound, inUse := 0, 0
	for d, demand := range m.demand {
		left := demand * (1 - rounding)
		var rooms []int64
		for _, n := range usable {
			if m.inUse[n] {
				left -= float64(m.room(n)[d])
			} else {
				rooms = append(rooms, m.room(n)[d])
			}
		}
		slices.Sort(rooms)
		opened := 0
		for ; left > 0; opened++ {
			if opened == len(rooms) {
				return len(m.inUse) + 1
			}
			left -= float64(rooms[len(rooms)-1-opened])
		}
		bound = max(bound, opened)
	}
	for _, n := range usable {
		if m.inUse[n] {
			inUse++
		}
	}
	for _, k := range m.kinds {
		nodes := 1
		if k.limit > 0 {
			nodes = (int(k.count) + k.limit - 1) / k.limit
		}
		bound = max(bound, nodes-inUse)
	}
	return bound
}

// mightFit is false if simple counting shows that some item must go without a node.
func (m *model) mightFit() bool {
	for _, k := range m.kinds {
		if m.given[k.first+k.count-1] != nowhere {
			continue
		}
		seats := 0
		for _, n := range k.service.Eligible.Nodes() {
			if seats < int(k.count) && covers(m.room(n), m.size(k.first)) && m.admits(k.first, n, nil, nowhere, nowhere) {
				seats += m.seatsOn(&k, n)
			}
		}
		if seats < int(k.count) {
			return false
		}
	}
	return m.lowerBound() == 0
}

func (m *model) seatsOn(k *kind, n int32) int {
	seats := int64(k.count)
	if k.limit > 0 {
		seats = int64(k.limit)
	}
	for d, size := range m.size(k.first) {
		if size > 0 {
			seats = min(seats, m.room(n)[d]/size)
		}
	}
	return int(seats)
}
