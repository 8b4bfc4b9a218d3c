package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
		return MovePlan{}, fmt.Errorf("there is no node named %s; `swarmplace nodes` lists them", node)
	}
	m.blind = !slices.ContainsFunc(m.nodes, (*Node).measured)
	m.evacuate(n, search{cause: CauseDrain, maxExcess: anyExcess})
	plan := m.result()
	plan.Stuck = m.stuckOn(n, true)
	for _, stuck := range plan.Stuck {
		i, _ := m.find("", stuck.Service)
		plan.Services[i].Refused, plan.Services[i].Unplaced = true, m.board.Services[i].On(n)
	}
	received := make([]bool, len(m.nodes))
	for _, step := range m.steps {
		received[m.nodeIndex[step.To]] = true
	}
	plan.Warnings = append(plan.Warnings, m.nodeWarnings(received)...)
	return plan, ctx.Err()
}

// evacuate moves what it can off node n, the hardest to place first, and reports whether that was all.
func (m *mover) evacuate(n int, s search) bool {
	size := func(o *occupant) float64 { return m.board.LargestShare(&o.needs) }
	leaving := slices.SortedStableFunc(slices.Values(m.on[n]), func(a, b *occupant) int {
		return cmp.Or(len(a.seat.Eligible.Nodes())-len(b.seat.Eligible.Nodes()), cmp.Compare(size(b), size(a)))
	})
	for _, o := range leaving {
		for _, group := range m.groups(o) {
			if c := m.destination(group, s); c != nil {
				m.commit(c, s.cause, m.largestIn(group))
				break
			}
		}
	}
	return !slices.ContainsFunc(m.on[n], func(o *occupant) bool { return o.obstacle != obstacleGlobal })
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
		m.evacuate(n, search{cause: CauseDrain, maxExcess: anyExcess})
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
