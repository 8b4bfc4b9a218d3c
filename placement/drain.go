package placement

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Evacuate plans a node for every replica on the named one, global services aside.
// Whatever cannot move is in the plan's Stuck, and is [ServicePlan.Refused].
func Evacuate(ctx context.Context, snapshot Snapshot, node string, request MoveRequest, options Options) (MovePlan, error) {
	request.MaxMoves = 0
	m, err := newMover(ctx, snapshot, request, options)
	if err != nil {
		return MovePlan{}, err
	}
	n, found := m.nodeIndex[node]
	if !found {
		return MovePlan{}, m.noSuchNode(node)
	}
	m.blind = !slices.ContainsFunc(m.nodes, (*Node).measured)
	m.closed = n
	m.drain(n)
	plan := m.result()
	plan.Stuck = m.stuckOn(n, true)
	for _, stuck := range plan.Stuck {
		i, _ := m.find("", stuck.Service)
		plan.Services[i].Refused, plan.Services[i].Unplaced = true, m.board.Services[i].On(n)
	}
	plan.Warnings = append(plan.Warnings, m.arrivalWarnings()...)
	if !plan.Fits() {
		plan.Warnings = append(plan.Warnings, m.whyNoRoom(m)...)
	}
	return plan, ctx.Err()
}

// drain moves all that can move off node n. If one replica at a time leaves some without a node, it searches.
func (m *mover) drain(n int) {
	oneByOne := func() {
		for _, o := range m.hardestFirst(n) {
			m.moveOff(o, wish{cause: CauseDrain, maxExcess: anyExcess})
		}
	}
	if oneByOne(); !slices.ContainsFunc(m.on[n], m.wouldLeave) {
		return
	}
	m.undoTo(0)
	var all []homeless
	var leaving []*occupant
	for _, o := range m.on[n] {
		if groups := m.groups(o); m.wouldLeave(o) && !slices.Contains(leaving, o) {
			group := groups[len(groups)-1]
			all, leaving = append(all, homeless{group: group}), append(leaving, group...)
		}
	}
	m.sortHomeless(all)
	a := aim{cause: CauseDrain, homeless: all, mustFit: true}
	if m.request.MakeRoom {
		a.maxMoves, a.mayBeNoticed, a.mayYield = math.MaxInt, true, true
	}
	if !m.house(a) {
		oneByOne()
	}
}

// house meets a drain's aim. If that takes yields, it houses one priority after
// another, so that nothing yields merely because a less important replica took the room.
func (m *mover) house(a aim) bool {
	all := a.homeless
	importance := func(h homeless) int { return h.group[0].service.Importance() }
	if !a.mayYield || importance(all[0]) == importance(all[len(all)-1]) {
		return m.seek(a)
	}
	together := a
	if together.keepsAll = true; m.seek(together) {
		return true
	}
	for rest := all; len(rest) > 0; a.above = all[0].group[0].service {
		end := slices.IndexFunc(rest, func(h homeless) bool { return importance(h) < importance(rest[0]) })
		if end < 0 {
			end = len(rest)
		}
		if a.homeless, rest = rest[:end], rest[end:]; !m.seek(a) {
			m.undoTo(0)
			m.undo(m.yielded...)
			m.yielded, m.yields = nil, nil
			return false
		}
	}
	return true
}

// wouldLeave reports whether nothing but a lack of room could keep a replica on its node.
func (m *mover) wouldLeave(o *occupant) bool {
	return !o.mustStay() && slices.ContainsFunc(o.seat.Eligible.Nodes(), func(n int32) bool {
		return m.canTake(int(n)) && m.allows(&candidate{group: o.alone[:], from: o.node(), to: int(n)}, CauseDrain)
	})
}

// hardestFirst lists the replicas on node n, those with the least choice and then the largest first.
func (m *mover) hardestFirst(n int) []*occupant {
	size := func(o *occupant) float64 { return m.board.LargestShare(&o.needs) }
	return slices.SortedStableFunc(slices.Values(m.on[n]), func(a, b *occupant) int {
		return cmp.Or(len(a.seat.Eligible.Nodes())-len(b.seat.Eligible.Nodes()), cmp.Compare(size(b), size(a)))
	})
}

// moveOff moves a replica, alone or with those that it is tied to, if it has somewhere to go.
func (m *mover) moveOff(o *occupant, w wish) {
	for _, group := range m.groups(o) {
		if c := m.destination(group, w); c != nil {
			m.commit(c, w.cause, m.largestIn(group))
			return
		}
	}
}

// Loss is what would come of losing one node.
type Loss struct {
	Node string
	// Stuck lists the services that have their data there, or that no other node has room for.
	Stuck []Stuck
	// Fullest is the most loaded of the nodes that would take its work, with Percent of Resource in use.
	Fullest     string
	Resource    Resource
	Percent     float64
	OverCeiling bool
}

// Losses says, for each active node in name order, whether the others could absorb its loss.
func Losses(ctx context.Context, snapshot Snapshot, options Options) ([]Loss, error) {
	m, err := newMover(ctx, snapshot, MoveRequest{}, options)
	if err != nil {
		return nil, err
	}
	m.blind, m.unsteered = true, true
	for _, occupants := range m.on {
		for _, o := range occupants {
			// A failover asks nobody's leave.
			if o.obstacle != ObstacleData && o.obstacle != obstacleGlobal {
				o.obstacle = ""
			}
		}
	}
	var losses []Loss
	for n, node := range m.nodes {
		if !node.takesTasks() {
			continue
		}
		for _, o := range m.hardestFirst(n) {
			m.moveOff(o, wish{cause: CauseDrain, maxExcess: anyExcess})
		}
		loss := Loss{Node: node.Name, Stuck: m.stuckOn(n, true)}
		for _, step := range m.steps {
			taker := &m.board.Nodes[m.nodeIndex[step.To]]
			if r, load := taker.Fullest(&board.Vector{}); loss.Fullest == "" || 100*load > loss.Percent {
				loss.Fullest, loss.Resource, loss.Percent = step.To, Resource(r), 100*load
			}
			loss.OverCeiling = loss.OverCeiling || taker.OverCeiling(&board.Vector{})
		}
		losses = append(losses, loss)
		m.undoTo(0)
	}
	return losses, ctx.Err()
}

func (p *problem) noSuchNode(name string) error {
	return errors.New(suggest.Unknown("node", name, slices.Sorted(maps.Keys(p.nodeIndex)), "swarmplace nodes"))
}
