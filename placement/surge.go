package placement

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// planSurges makes room for start-first updates, in which a new task must run
// before an old one stops. Where it cannot run beside the old one, Swarm would
// wait for ever, so the replica goes to a spare node or the update is refused.
func (p *problem) planSurges() {
	var updates []int
	for i := range p.entries {
		e := &p.entries[i]
		if e.wanted != nil && e.running != nil && e.wanted.StartFirst && e.wanted.Change == Replaced && !e.wanted.Mode.IsJob() {
			updates = append(updates, i)
		}
	}
	stuck := p.cannotBegin(updates)
	for _, i := range updates {
		if slices.Contains(stuck, i) {
			p.entries[i].stalls = true
			p.chargeOldVersion(i)
		} else {
			p.moveToSpares(i)
		}
	}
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
