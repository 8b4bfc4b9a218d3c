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
}

// MakeRoom finds the least disruption that lets a request fit. Running replicas move if that is
// enough. Otherwise services of lower priority also give up replicas, the least important first.
// It returns nil if it finds no way. Of bounds it reads Seamless and Allow.
func MakeRoom(ctx context.Context, snapshot Snapshot, request Request, bounds MoveRequest, options Options) (*Room, error) {
	bounds = MoveRequest{Seamless: bounds.Seamless, Allow: bounds.Allow}
	before, err := newProblem(snapshot, Request{}, options)
	if err != nil {
		return nil, err
	}
	// Where the new replicas go is settled afterwards, so this need not spend the caller's budget.
	quick := options
	quick.Budget = nil
	p, err := newProblem(snapshot, request, quick)
	if err != nil {
		return nil, err
	}
	if err := p.solveByPriority(ctx); err != nil {
		return nil, err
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
		return nil, ctx.Err()
	}
	room := &Room{MovePlan: now.result()}
	room.Services = slices.DeleteFunc(room.Services, func(s ServicePlan) bool { return s.Action == None })
	room.Warnings, room.EmptyNodes = now.arrivalWarnings(), nil
	snapshot, request = now.leaves(snapshot, request)
	if room.Then, err = Place(ctx, snapshot, request, options); err != nil || !room.Then.Fits() {
		return nil, err
	}
	return room, nil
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

// seat is a place on the board that has no node yet, and may be for one node only.
type seat struct {
	service, number int
	to              []int32
}

// openSeats lists what the request lacks. It adds a seat for each task that needs room but has no choice of node,
// and for the extra task of a start-first update.
func (p *problem) openSeats() (open []seat) {
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		if !p.refused(i) {
			continue
		}
		lacking := len(s.At) - s.Seated() - s.Excused
		for number, n := range s.At {
			if n == board.Nowhere && lacking > 0 {
				open, lacking = append(open, seat{service: i, number: number}), lacking-1
			}
		}
		var nodes [][]int32
		switch {
		case e.wanted.Mode.IsGlobal() && e.stranded > 0:
			for _, n := range s.Eligible.Nodes() {
				if s.On(int(n)) == 0 {
					nodes = append(nodes, []int32{n})
				}
			}
		case e.stranded > 0:
			for _, n := range e.vacated {
				nodes = append(nodes, []int32{int32(n)})
			}
		case e.stalls && e.wanted.mayMove():
			nodes = append(nodes, nil)
		case e.stalls:
			for _, n := range slices.Compact(slices.Sorted(slices.Values(s.At[:s.Pinned]))) {
				nodes = append(nodes, []int32{n})
			}
		}
		for _, to := range nodes {
			open = append(open, seat{i, len(s.At), to})
			s.At = append(slices.Clip(s.At), board.Nowhere)
		}
	}
	return open
}

// homelessOf groups the open seats with the new replicas that must be beside them, the most important and then the largest first.
func (m *mover) homelessOf(open []seat, occupants [][]*occupant) (all []homeless) {
	isTaken := map[*occupant]bool{}
	for _, one := range open {
		first := occupants[one.service][one.number]
		if isTaken[first] {
			continue
		}
		group := []*occupant{first}
		isTaken[first] = true
		for i := 0; i < len(group) && one.to == nil; i++ {
			for _, o := range m.companions(group[i], group, occupants) {
				if !isTaken[o] {
					group, isTaken[o] = append(group, o), true
				}
			}
		}
		for _, o := range group {
			if o.node() != board.Nowhere {
				m.shift(o, board.Nowhere)
				o.moved = false
			}
		}
		all = append(all, homeless{group, one.to})
	}
	m.sortHomeless(all)
	return all
}

// companions returns the new replicas that a rule may put on the node of o, and whose service the group lacks.
func (m *mover) companions(o *occupant, group []*occupant, occupants [][]*occupant) (found []*occupant) {
	rules := o.seat.Rules
	if rules == nil {
		return nil
	}
	isNew := func(other *occupant) bool { return other.isNew }
	if rules.OneNode {
		found = slices.DeleteFunc(slices.Clone(occupants[o.seat.Index]), func(other *occupant) bool { return !other.isNew })
	}
	for _, i := range slices.Concat(rules.With, rules.Dependants) {
		isThere := slices.ContainsFunc(group, func(other *occupant) bool { return other.seat.Index == i })
		// A service of one replica draws all that depend on it. Of any other, a replica without a node will do.
		k := slices.IndexFunc(occupants[i], func(other *occupant) bool {
			return other.isNew && (other.node() == board.Nowhere || len(occupants[i]) == 1)
		})
		switch {
		case len(o.seat.At) == 1 && slices.Contains(rules.Dependants, i):
			found = append(found, slices.DeleteFunc(slices.Clone(occupants[i]), func(other *occupant) bool { return !isNew(other) })...)
		case k >= 0 && !isThere:
			found = append(found, occupants[i][k])
		}
	}
	return found
}

func (m *mover) sortHomeless(all []homeless) {
	choices := func(h homeless) int { return cmp.Or(len(h.to), len(h.group[0].seat.Eligible.Nodes())) }
	size := func(h homeless) float64 { return m.board.LargestShare(new(burdenOf(h.group, 1).now)) }
	slices.SortStableFunc(all, func(a, b homeless) int {
		return cmp.Or(cmp.Compare(b.group[0].service.Importance(), a.group[0].service.Importance()), choices(a)-choices(b), cmp.Compare(size(b), size(a)))
	})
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
		given := len(m.entries[i].running.Running) - len(service.Running)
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
