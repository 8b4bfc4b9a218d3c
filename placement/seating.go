package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// seatRunning decides which running replicas stay where they are, and opens a
// place on the board for every replica that needs a node. Replicas that go away
// are released first, so that those that grow or are new can use their room.
func (p *problem) seatRunning() {
	staying := make([][]Replica, len(p.entries))
	for i := range p.entries {
		if running := p.entries[i].running; running != nil {
			staying[i] = running.Running
		}
	}
	for i := range p.entries {
		staying[i] = p.trim(i, staying)
	}
	for i := range p.entries {
		staying[i] = p.keep(i, staying[i])
	}
	p.evictRuleBreakers(staying)
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		if e.wanted != nil && e.wanted.Mode.IsGlobal() {
			p.seatGlobal(i, staying[i])
			continue
		}
		missing := e.missing(len(staying[i]))
		if !e.deployed() || p.tether(i, staying) || len(e.vacated) > 0 && (e.wanted.KeepsData() || e.wanted.Movable == NeverMove) {
			e.stranded, missing = missing, 0
		}
		ownSlots := p.seatSlots(i, staying[i], missing)
		missing -= len(ownSlots)
		p.pin(s, append(staying[i], ownSlots...), missing)
		s.Excused = max(0, min(p.mayWait(i), missing-len(e.vacated)))
		if !p.plain && missing > 0 && len(staying[i]) > 0 && e.wanted.Change != Replaced {
			s.Reach = p.reach(s)
		}
		if missing > 0 {
			p.avoidFullDisks(s)
		}
	}
}

// tether reports whether service i has to leave a node where a service that cannot follow needs it.
func (p *problem) tether(i int, staying [][]Replica) bool {
	e, rules := &p.entries[i], p.board.Services[i].Rules
	if rules == nil {
		return false
	}
	for _, n := range e.vacated {
		here := func(replica Replica) bool { return replica.Node == p.nodes[n].Name }
		for _, j := range rules.Dependants {
			if slices.ContainsFunc(staying[j], here) && !slices.ContainsFunc(staying[i], here) && !slices.Contains(e.tethered, j) {
				e.tethered = append(e.tethered, j)
			}
		}
	}
	return len(e.tethered) > 0
}

func (p *problem) pin(s *board.Service, replicas []Replica, more int) {
	const seatsPerBlock = 4096
	count := len(replicas) + more
	if len(p.seats) < count {
		p.seats = make([]int32, max(count, seatsPerBlock))
	}
	s.Open(p.seats[:count:count], len(p.nodes))
	p.seats = p.seats[count:]
	for _, replica := range replicas {
		p.board.Pin(s, p.nodeIndex[replica.Node])
	}
}

// changed reports whether the request creates or changes the service.
func (e *entry) changed() bool {
	return e.wanted != nil && (e.running == nil || e.wanted.Change != Unchanged ||
		!e.wanted.Mode.IsGlobal() && e.wanted.Replicas != e.running.Replicas)
}

// deployed reports whether the plan does anything to the service.
func (e *entry) deployed() bool { return e.changed() || len(e.vacated) > 0 }

// missing returns how many replicas need a node, given how many have one.
func (e *entry) missing(seated int) int {
	service := e.service()
	if e.removed || service.Mode.IsGlobal() || service.Mode.IsJob() && !e.deployed() {
		return 0
	}
	if e.running != nil && (e.wanted == nil || e.wanted.Change != Replaced) {
		seated += e.running.Finished
	}
	return max(0, service.Replicas-seated)
}

// keep returns the replicas that can stay, and releases the others.
func (p *problem) keep(i int, replicas []Replica) []Replica {
	e := &p.entries[i]
	if p.replan && e.wanted != nil && e.wanted.mayMove() && len(replicas) > 0 && e.running.Finished == 0 {
		for _, replica := range replicas {
			p.release(e, replica)
			e.vacated = append(e.vacated, p.nodeIndex[replica.Node])
		}
		// Counting only these as having the image keeps a replica from moving for next to nothing.
		p.board.Services[i].HasImage = board.NodeSetOf(len(p.nodes), e.vacated)
		return nil
	}
	if e.wanted == nil || e.wanted.Change == Unchanged || len(replicas) == 0 {
		return slices.Clone(replicas)
	}
	var staying []Replica
	kept := map[string]int{}
	for _, replica := range replicas {
		if p.adopt(i, replica, 1); p.canStay(i, replica, kept[replica.Node]) {
			staying = append(staying, replica)
			kept[replica.Node]++
		} else {
			p.evict(i, replica)
		}
	}
	return staying
}

// growth returns how much more than now a replica's new version is declared to need.
func (p *problem) growth(e *entry, replica Replica) (expected, firm Resources) {
	f := p.footprint(&e.before.demand, replica)
	for r := range Resource(resourceCount) {
		if wanted := e.demand.fact(r); wanted > e.before.demand.fact(r) {
			expected.Set(r, max(0, wanted-f.expected.Get(r)))
			firm.Set(r, max(0, wanted-f.firm.Get(r)))
		}
	}
	return expected, firm
}

// adopt charges a replica's node for the difference that its new version makes, or with sign -1 undoes that.
func (p *problem) adopt(i int, replica Replica, sign int64) {
	e, n := &p.entries[i], p.nodeIndex[replica.Node]
	expected, firm := p.growth(e, replica)
	p.charge(n, &expected, &firm, sign)
	p.claim(n, e.before.claims, -sign)
	p.claim(n, p.stocks.appendClaims(nil, e.wanted), sign)
}

// evict takes a replica that has been adopted off its node.
func (p *problem) evict(i int, replica Replica) {
	e := &p.entries[i]
	if e.wanted.Change != Unchanged {
		p.adopt(i, replica, -1)
	}
	p.release(e, replica)
	e.vacated = append(e.vacated, p.nodeIndex[replica.Node])
}

// canStay reports whether an adopted replica may have its old node. Only growth
// is held against it: a replica that has outgrown its node must not block a fix.
func (p *problem) canStay(i int, replica Replica, keptHere int) bool {
	e, s, n := &p.entries[i], &p.board.Services[i], p.nodeIndex[replica.Node]
	if e.wanted.Change == Amended {
		return len(p.rules.constraintRejections(e.wanted, n)) == 0 && (e.home == "" || e.home == replica.Node)
	}
	if !s.Eligible.Has(n) || s.MaxPerNode > 0 && keptHere >= s.MaxPerNode {
		return false
	}
	stock := p.board.Nodes[n].Stock
	_, firm := p.growth(e, replica)
	for _, s := range storage {
		if firm.Get(s.resource) > 0 && stock[s.stock] < 0 && !p.options.Overcommit {
			return false
		}
	}
	return !slices.ContainsFunc(p.stocks.appendClaims(nil, e.wanted), func(claim board.Need) bool { return stock[claim.Stock] < 0 })
}

// seatGlobal gives a global service every node that qualifies. It has no choice
// to make, so it goes before the services that have one.
func (p *problem) seatGlobal(i int, replicas []Replica) {
	e, s := &p.entries[i], &p.board.Services[i]
	e.vacated = nil // its replicas end; they do not move
	s.MaxPerNode, s.Spread = 0, nil
	if e.deployed() || !e.wanted.Mode.IsJob() {
		has := make([]bool, len(p.nodes))
		for _, replica := range replicas {
			has[p.nodeIndex[replica.Node]] = true
		}
		for _, node := range s.Eligible.Nodes() {
			switch n := int(node); {
			case has[n]:
			case !p.board.HasRoom(s, n):
				e.stranded++
			case e.deployed():
				p.board.Charge(s, n, 1)
				p.countGlobal(e.wanted, n, 1)
				replicas = append(replicas, Replica{Node: p.nodes[n].Name})
			}
		}
	}
	p.pin(s, replicas, 0)
}

// reach limits a scale-up, or the move of some replicas, to what Swarm can be made to do. A node with running
// replicas cannot be closed, and a spread preference can favour a node only while it holds fewer
// replicas than the others together. So a node can pass half only if it starts with them all,
// or if it is one of two, and the one that Swarm gives the odd replica for having fewer other tasks.
func (p *problem) reach(s *board.Service) func(node int) int {
	nodes := slices.Compact(slices.Sorted(slices.Values(s.At[:s.Pinned])))
	otherTasks := func(n int32) int { return p.board.Nodes[n].Tasks - s.On(int(n)) }
	favourite, most := board.Nowhere, len(s.At)-spread.Most(len(s.At))
	switch {
	case len(nodes) == 1:
		favourite, most = int(nodes[0]), len(s.At)
	case len(nodes) == 2 && otherTasks(nodes[0]) < otherTasks(nodes[1]):
		favourite = int(nodes[0])
	case len(nodes) == 2 && otherTasks(nodes[1]) < otherTasks(nodes[0]):
		favourite = int(nodes[1])
	}
	return func(n int) int {
		if n == favourite {
			return most
		}
		return spread.Most(len(s.At))
	}
}
