package placement

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Room is what other services must do so that a request fits.
type Room struct {
	// MovePlan has only the services that move or yield. It is carried out first.
	MovePlan
	// Then is the request's plan on the cluster that this leaves.
	Then Plan
	// Found is false if there is no way. There is then nothing else, but perhaps Warnings that say why.
	Found bool
}

// MakeRoom finds the least disruption that lets a request fit. Running replicas move if that is
// enough. Otherwise services of lower priority also give up replicas, the least important first.
// Of bounds it reads Seamless and Allow.
func MakeRoom(ctx context.Context, snapshot Snapshot, request Request, bounds MoveRequest, options Options) (Room, error) {
	bounds = MoveRequest{MakeRoom: true, Seamless: bounds.Seamless, Allow: bounds.Allow}
	before, err := newProblem(snapshot, Request{}, options)
	if err != nil {
		return Room{}, err
	}
	// Where the new replicas go is settled afterwards, so this need not spend the caller's budget.
	quick := options
	quick.Budget = nil
	p, err := newProblem(snapshot, request, quick)
	if err != nil {
		return Room{}, err
	}
	if err := p.solveByPriority(ctx); err != nil {
		return Room{}, err
	}
	p.planSurges()
	wanted := p.openSeats()
	p.options.Budget = options.Budget
	m, occupants := moverOn(ctx, p, bounds)
	now, running := moverOn(ctx, before, bounds)
	m.blind = !slices.ContainsFunc(m.nodes, (*Node).measured)
	a := aim{cause: CauseRoom, homeless: m.homelessOf(wanted, occupants), mustFit: true, maxMoves: math.MaxInt, mayBeNoticed: true, mayYield: true}
	counterpart := func(o *occupant) *occupant {
		i, _ := now.find("", o.service.Name)
		return running[i][o.number]
	}
	if len(a.homeless) == 0 || !m.seekFor(a, now, counterpart) {
		var none Room
		none.Warnings = m.whyNoRoom(now)
		return none, ctx.Err()
	}
	room := Room{MovePlan: now.result(), Found: true}
	room.Services = slices.DeleteFunc(room.Services, func(s ServicePlan) bool { return s.Action == None })
	room.Warnings, room.EmptyNodes = now.arrivalWarnings(), nil
	snapshot, request = now.leaves(snapshot, request)
	if room.Then, err = Place(ctx, snapshot, request, options); err != nil || !room.Then.Fits() {
		return Room{}, err
	}
	return room, nil
}

// whyNoRoom says what has kept the search from an answer, other than a lack of room. now is the mover that it ordered its moves on.
func (m *mover) whyNoRoom(now *mover) (warnings []Warning) {
	if now.inTheWay != nil {
		warnings = append(warnings, *now.inTheWay)
	}
	if m.effort.isCutShort {
		warnings = append(warnings, Warning{Kind: WarnCutShort})
	}
	return warnings
}

// solveByPriority leaves the least important replicas without a node, so that nothing yields for one that does not outrank it.
func (p *problem) solveByPriority(ctx context.Context) error {
	importance := func(s *board.Service) int { return p.entries[s.Index].service().Importance() }
	services := p.unsettled()
	slices.SortStableFunc(services, func(a, b *board.Service) int { return cmp.Compare(importance(b), importance(a)) })
	for len(services) > 0 {
		end := slices.IndexFunc(services, func(s *board.Service) bool { return importance(s) < importance(services[0]) })
		if end < 0 {
			end = len(services)
		}
		if err := p.solveBatch(ctx, services[:end]); err != nil {
			return err
		}
		services = services[end:]
	}
	return nil
}

// leaves returns the cluster and the request as they are once the plan has been carried out.
func (m *mover) leaves(snapshot Snapshot, request Request) (Snapshot, Request) {
	snapshot.Nodes, snapshot.Services, request.Services = nil, nil, slices.Clone(request.Services)
	for _, node := range m.nodes {
		snapshot.Nodes = append(snapshot.Nodes, *node)
	}
	use := func(n int, used Resources, sign int64) {
		for r := range Resource(resourceCount) {
			snapshot.Nodes[n].Used.Set(r, max(0, snapshot.Nodes[n].Used.Get(r)+sign*used.Get(r)))
		}
	}
	for i := range m.entries {
		service := *m.entries[i].running
		service.Running = nil
		for number, replica := range m.entries[i].running.Running {
			from, to := m.nodeIndex[replica.Node], int(m.board.Services[i].At[number])
			if from != to {
				use(from, replica.Used, -1)
			}
			if to == board.Nowhere {
				continue
			}
			if from != to {
				use(to, replica.Used, 1)
				replica.Node, replica.Starting = m.nodes[to].Name, replica.Starting || m.nodes[from].Stale
			}
			service.Running = append(service.Running, replica)
		}
		given := 0
		for _, yield := range m.yields {
			if yield.Service == service.Name {
				given++
			}
		}
		if k := slices.IndexFunc(request.Services, func(s Service) bool { return given > 0 && s.Name == service.Name }); k >= 0 {
			request.Services[k].Replicas -= given
		}
		service.Replicas -= given
		snapshot.Services = append(snapshot.Services, service)
	}
	return snapshot, request
}

// arrivalWarnings are about where the plan's moves end.
func (m *mover) arrivalWarnings() (warnings []Warning) {
	received := make([]bool, len(m.nodes))
	for i, step := range m.steps {
		n, seat := m.nodeIndex[step.To], m.made[i].seat
		received[n] = true
		warning := Warning{Kind: WarnOneNode, Service: step.Service, Node: step.To}
		if step.Cause != CauseDrain && seat.Seated() > 1 && seat.On(n) == seat.Seated() && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return append(warnings, m.nodeWarnings(received)...)
}
