package pack

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

type goal int

const (
	// everyReplica knows only the hard rules.
	everyReplica goal = iota
	// fewestNodes also keeps the ceiling, and each service's shape.
	fewestNodes
)

const nowhere = board.Nowhere

// model is the problem as items to be packed, which all searches share and none
// changes. While it lives, its replicas are off the board.
type model struct {
	board *board.Board
	goal  goal
	kinds []kind
	// kindOf, replica and given are indexed by item. given is the node that it came with.
	kindOf, replica, given []int32

	dims int
	// sizes has dims entries for each item, and rooms for each node.
	sizes, rooms []int64
	// demand is the sum of the sizes, and scarcity its share of all the room, relative to the scarcest.
	demand, scarcity []float64
	// bulk is an item's size as one number, and volume a node's.
	bulk, volume []float64
	// inUse marks the nodes that run something anyway, and so cost nothing to fill.
	inUse []bool
	// overdrawn marks the nodes that refuse even a need of zero.
	overdrawn []bool
}

// kind is a run of items that can stand in for each other.
type kind struct {
	service      *board.Service
	first, count int32
	// group, unless it is nowhere, is the innermost spread group that the items stay in.
	group int32
	// limit caps the service's replicas on a node, pinned ones included. Zero means no cap.
	limit int
	// reach, where set, is a further cap for each node.
	reach func(node int) int
	// apart lists, in order, the other services that may not share a node with this one.
	apart []int32
	// hasPort says that a need is kept by apart rather than by a dimension.
	hasPort bool
	// sociable items can join any others.
	sociable bool
}

func newModel(b *board.Board, services []*board.Service, g goal) *model {
	m := &model{board: b, goal: g}
	for _, s := range services {
		m.addService(s)
	}
	ceilings := make([]board.Vector, len(b.Nodes))
	for n := range b.Nodes {
		node := &b.Nodes[n]
		for r, capacity := range node.Capacity {
			if ceilings[n][r] = node.Used[r]; !node.Stalled {
				ceilings[n][r] = max(node.Used[r], capacity*(node.Ceiling+board.Tolerance/2))
			}
		}
	}
	b.Clear(services)
	m.inUse, m.overdrawn = make([]bool, len(b.Nodes)), make([]bool, len(b.Nodes))
	for n := range b.Nodes {
		m.inUse[n] = g == everyReplica || b.Nodes[n].InUse()
		m.overdrawn[n] = slices.Min(b.Nodes[n].Stock) < 0
	}
	m.measure(ceilings)
	for i := range m.kinds {
		k := &m.kinds[i]
		k.sociable = k.limit == 0 && k.reach == nil && len(k.apart) == 0
	}
	return m
}

func (m *model) addService(s *board.Service) {
	var replicas []int32
	for replica := s.Pinned; replica < len(s.At); replica++ {
		if s.At[replica] != nowhere {
			replicas = append(replicas, int32(replica))
		}
	}
	k := kind{service: s, group: nowhere, limit: s.MaxPerNode}
	if s.Rules != nil {
		k.apart = s.Rules.Apart
		if i, found := slices.BinarySearch(k.apart, s.Index); found {
			k.limit, k.apart = 1, slices.Delete(slices.Clone(k.apart), i, i+1)
		}
	}
	groupOf := func(int32) int32 { return nowhere }
	if m.goal == everyReplica {
		for replica := s.Pinned; replica < len(s.At); replica++ {
			if s.At[replica] == nowhere {
				replicas = append(replicas, int32(replica))
			}
		}
		replicas = replicas[:max(0, len(replicas)-s.Excused)]
	} else if len(replicas) > 0 {
		k.keepShape()
		if len(s.Spread) > 0 {
			groupOf = func(replica int32) int32 { return s.Spread[len(s.Spread)-1].GroupOf[s.At[replica]] }
			slices.SortStableFunc(replicas, func(a, b int32) int { return int(groupOf(a) - groupOf(b)) })
		}
	}
	for i, replica := range replicas {
		if group := groupOf(replica); i == 0 || group != k.group {
			k.first, k.group = int32(len(m.kindOf)), group
			m.kinds = append(m.kinds, k)
		}
		m.kinds[len(m.kinds)-1].count++
		m.kindOf, m.replica = append(m.kindOf, int32(len(m.kinds)-1)), append(m.replica, replica)
		m.given = append(m.given, s.At[replica])
	}
}

// keepShape keeps the service on two nodes and within Swarm's reach, as far as it is now.
func (k *kind) keepShape() {
	s := k.service
	some := s.At[slices.IndexFunc(s.At, func(n int32) bool { return n != nowhere })]
	if s.On(int(some)) < s.Seated() && (k.limit == 0 || k.limit >= s.Seated()) {
		k.limit = s.Seated() - 1
	}
	if s.Reach != nil {
		now := map[int]int{}
		for _, n := range s.At {
			now[int(n)]++
		}
		k.reach = func(n int) int { return max(now[n], s.Reach(n)) }
	}
}

// seat puts the items back on the board.
func (m *model) seat(at []int32) {
	for item, n := range at {
		m.board.Put(m.kind(int32(item)).service, int(m.replica[item]), int(n))
	}
}

func (m *model) kind(item int32) *kind   { return &m.kinds[m.kindOf[item]] }
func (m *model) size(item int32) []int64 { return row(m.sizes, item, m.dims) }
func (m *model) room(n int32) []int64    { return row(m.rooms, n, m.dims) }

func row(table []int64, i int32, width int) []int64 { return table[int(i)*width:][:width] }

// covers reports whether have is at least want in every dimension.
func covers(have, want []int64) bool {
	have = have[:len(want)]
	for d, amount := range want {
		if amount > have[d] {
			return false
		}
	}
	return true
}

// allows reports whether the rules let item on node n, leaving the other items aside.
func (m *model) allows(item, n int32) bool {
	k := m.kind(item)
	s := k.service
	switch {
	case !s.Eligible.Has(int(n)), k.group != nowhere && s.Spread[len(s.Spread)-1].GroupOf[n] != k.group:
		return false
	case (k.hasPort || m.overdrawn[n]) && !m.board.HasRoom(s, int(n)):
		return false
	}
	return s.Rules == nil || m.board.Rival(s, int(n)) == nil && !s.WouldSplit(int(n))
}

// admits reports whether the rules let item join others on node n, once two of them have left.
func (m *model) admits(item, n int32, others []int32, gone, alsoGone int32) bool {
	if !m.allows(item, n) {
		return false
	}
	k := m.kind(item)
	if k.sociable {
		return true
	}
	here := 0
	for _, other := range others {
		switch {
		case other == gone || other == alsoGone:
		case m.kindOf[other] == m.kindOf[item]:
			here++
		case len(k.apart) > 0 && k.shuns(m.kind(other)):
			return false
		}
	}
	if k.service.Pinned > 0 {
		here += k.service.On(int(n))
	}
	return (k.limit == 0 || here < k.limit) && (k.reach == nil || here < k.reach(int(n)))
}

func (k *kind) shuns(other *kind) bool {
	if len(other.apart) < len(k.apart) {
		k, other = other, k
	}
	_, found := slices.BinarySearch(k.apart, other.service.Index)
	return found
}
