package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// planSurges makes room for start-first updates, in which a new task must run
// before an old one stops. Where it cannot run beside the old one, Swarm would
// wait for ever, so the replica goes to a spare node or the update is refused.
func (p *problem) planSurges() {
	for i := range p.entries {
		e := &p.entries[i]
		if e.wanted == nil || e.running == nil || !e.wanted.StartFirst || e.wanted.Change != Replaced || e.wanted.Mode.IsJob() {
			continue
		}
		if !p.plain && !p.canBegin(i) {
			e.stalls = true
			p.chargeOldVersion(i)
			continue
		}
		p.moveToSpares(i)
		e.spare = p.spareNodes(i)
	}
}

// canBegin reports whether one new task fits while all the old ones run, beside any replicas that the update adds.
// The board cannot tell where the new version is the smaller, since it has been charged for that.
func (p *problem) canBegin(i int) bool {
	e, s := &p.entries[i], &p.board.Services[i]
	old := map[int]int{}
	for _, n := range s.At[:s.Pinned] {
		old[int(n)]++
	}
	for _, n := range e.vacated {
		old[n]++
	}
	added := s.Seated() - s.Pinned - len(e.vacated)
	if len(old) == 0 || added < 0 || s.Seated() < len(s.At) || e.wanted.Mode.IsGlobal() {
		return true
	}
	room := 0
	for _, n := range s.Eligible.Nodes() {
		room += p.roomBeside(i, int(n), old[int(n)])
	}
	return room > added
}

// roomBeside returns how many new tasks of service i Swarm would put on node n while so many old ones run there.
func (p *problem) roomBeside(i, n, old int) int {
	e, s := &p.entries[i], &p.board.Services[i]
	room := int64(maxReplicas)
	if s.MaxPerNode > 0 {
		room = int64(s.MaxPerNode - old)
	}
	for _, need := range p.stocks.appendClaims(nil, e.wanted) {
		left := p.board.Nodes[n].Stock[need.Stock] + int64(s.On(n))*need.Amount
		for _, claim := range e.before.claims {
			if claim.Stock == need.Stock {
				left -= int64(old) * claim.Amount
			}
		}
		if left < need.Amount {
			return 0
		}
		if need.Amount > 0 {
			room = min(room, left/need.Amount)
		}
	}
	return int(max(0, room))
}

// chargeOldVersion shows the nodes as the first new task would find them, so that their verdicts say what it lacks.
func (p *problem) chargeOldVersion(i int) {
	e, s := &p.entries[i], &p.board.Services[i]
	for _, n := range s.At[:s.Pinned] {
		p.claim(int(n), p.stocks.appendClaims(nil, e.wanted), -1)
		p.claim(int(n), e.before.claims, 1)
	}
}

// moveToSpares gives another node to each replica whose new task cannot run beside the old one.
func (p *problem) moveToSpares(i int) {
	e, s := &p.entries[i], &p.board.Services[i]
	var blocked []int
	var from []int32
	for replica, n := range s.At[:s.Pinned] {
		if !p.hasSurgeRoom(i, int(n)) {
			blocked, from = append(blocked, replica), append(from, n)
		}
	}
	if len(blocked) > 0 && !e.wanted.mayMove() {
		e.stalls = true
		return
	}
	for k, replica := range blocked {
		// One spare is enough, since each old task that stops makes room for the next new one.
		spare := p.bestNode(i, func(n int) bool { return s.On(n) == 0 && !slices.Contains(from, int32(n)) })
		if spare == board.Nowhere && k == 0 {
			spare = p.bestNode(i, func(n int) bool { return !slices.Contains(from, int32(n)) })
		}
		if spare == board.Nowhere {
			e.stalls, e.shuffles = k == 0, k > 0
			return
		}
		p.board.Take(s, replica)
		p.board.Put(s, replica, spare)
		p.surgeMoves = append(p.surgeMoves, Move{Service: e.wanted.Name, From: p.nodes[from[k]].Name, To: p.nodes[spare].Name})
	}
}

// spareNodes returns [ServicePlan.Spare]. Room for one more replica on any node lets the update end, in whatever
// order Swarm takes the old tasks. Without that, the last old task needs the room beside it, and may be on any of its nodes.
func (p *problem) spareNodes(i int) (names []string) {
	e, s := &p.entries[i], &p.board.Services[i]
	if e.stalls || len(e.running.Running) == 0 || len(p.stocks.appendClaims(nil, e.wanted)) == 0 {
		return nil
	}
	roomiest, most := board.Nowhere, 0
	for _, n := range s.Eligible.Nodes() {
		if room := p.roomBeside(i, int(n), 0) - s.On(int(n)); room > most {
			roomiest, most = int(n), room
		}
	}
	if roomiest != board.Nowhere && e.wanted.Mode == Replicated {
		return []string{p.nodes[roomiest].Name}
	}
	for _, count := range p.nodeCounts(s, nil) {
		names = append(names, count.Node)
	}
	return names
}

// hasSurgeRoom reports whether Swarm would put a new task of service i on node n beside an old one.
func (p *problem) hasSurgeRoom(i, n int) bool {
	e, s := &p.entries[i], &p.board.Services[i]
	if s.MaxPerNode > 0 && s.On(n) >= s.MaxPerNode {
		return false
	}
	// The node is charged for the new version already, so it is the old that must fit too.
	needs := p.stocks.appendClaims(nil, e.wanted)
	return !slices.ContainsFunc(e.before.claims, func(claim board.Need) bool {
		return claim.Amount > p.board.Nodes[n].Stock[claim.Stock] && slices.ContainsFunc(needs, func(need board.Need) bool { return need.Stock == claim.Stock })
	})
}

// mayMove reports whether a replica may ever be given another node.
func (s *Service) mayMove() bool {
	return s.Mode == Replicated && !s.KeepsData() && s.Movable != NeverMove
}
