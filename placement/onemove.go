package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/internal/suggest"
)

// MoveOne plans the move that an operator has chosen, whatever it does to the load, to the service's spread and to
// soft rules. Those that a hard rule ties to the replica go along. If it cannot be made, the plan does not fit, and its Stuck says why.
func MoveOne(ctx context.Context, snapshot Snapshot, move Move, options Options) (MovePlan, error) {
	m, err := newMover(ctx, snapshot, MoveRequest{}, options)
	if err != nil {
		return MovePlan{}, err
	}
	o, to, err := m.resolve(move)
	if err != nil {
		return MovePlan{}, err
	}
	m.blind = true
	m.moveOff(o, wish{cause: CauseRequest, maxExcess: anyExcess, to: []int32{int32(to)}})
	plan := m.result()
	plan.Warnings = append(plan.Warnings, m.arrivalWarnings()...)
	if o.moved {
		return plan, ctx.Err()
	}
	stuck := Stuck{Service: move.Service, Node: move.From, Obstacle: o.obstacle}
	if o.obstacle == "" {
		stuck.Obstacle, stuck.Reason = ObstacleNoRoom, m.whyNoNode(o, to)
	}
	plan.Stuck = []Stuck{stuck}
	plan.Services[o.seat.Index].Refused, plan.Services[o.seat.Index].Unplaced = true, 1
	return plan, ctx.Err()
}

func (p *problem) noSuchService(name string) error {
	names := make([]string, len(p.entries))
	for i := range p.entries {
		names[i] = p.entries[i].service().Name
	}
	return errors.New(suggest.Unknown("service", name, names, "swarmplace ps"))
}

func (m *mover) resolve(move Move) (o *occupant, to int, err error) {
	from, hasFrom := m.nodeIndex[move.From]
	to, hasTo := m.nodeIndex[move.To]
	i, hasService := m.find("", move.Service)
	switch {
	case !hasService:
		return nil, 0, m.noSuchService(move.Service)
	case !hasFrom:
		return nil, 0, m.noSuchNode(move.From)
	case !hasTo:
		return nil, 0, m.noSuchNode(move.To)
	case from == to:
		return nil, 0, fmt.Errorf("%s is both the source and the destination; name another node", move.To)
	}
	k := slices.IndexFunc(m.on[from], func(o *occupant) bool { return int(o.seat.Index) == i })
	if k < 0 {
		return nil, 0, fmt.Errorf("%s has no replica on %s; `swarmplace ps` shows where it runs", move.Service, move.From)
	}
	return m.on[from][k], to, nil
}
