package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// mover is a running cluster whose replicas can be moved, and moved back.
type mover struct {
	*problem
	ctx     context.Context
	request MoveRequest
	// on and sustained run parallel to the nodes.
	on [][]*occupant
	// sustained is the load that each node surely has: no single sample, and no guess, raises it.
	sustained []board.Vector
	steps     []Step
	// made runs parallel to steps.
	made []*occupant
	// blind lets stale nodes be destinations, where there are no others.
	blind bool
	// unsteered says that any node can be reached.
	unsteered bool
}

// occupant is a running replica.
type occupant struct {
	service *Service
	seat    *board.Service
	number  int
	// takes is what its node is surely spared when it leaves, and needs what another must expect.
	takes, needs board.Vector
	outlook      board.Outlook
	obstacle     Obstacle
	// gap says that its move interrupts the service: it is the only replica and stops first,
	// it has to stop first to keep its slot number, or it leaves a local network.
	gap, moved bool
}

func (o *occupant) isSeamless() bool { return !o.gap && len(o.service.HostPorts) == 0 }

func (o *occupant) node() int { return int(o.seat.At[o.number]) }

func newMover(ctx context.Context, snapshot Snapshot, request MoveRequest, options Options) (*mover, error) {
	if err := request.validate(); err != nil {
		return nil, err
	}
	p, err := newProblem(snapshot, Request{}, options)
	if err != nil {
		return nil, err
	}
	request.MinGainPercent = cmp.Or(request.MinGainPercent, defaultMinGainPercent)
	m := &mover{problem: p, ctx: ctx, request: request, unsteered: snapshot.Plain, on: make([][]*occupant, len(p.nodes)), sustained: make([]board.Vector, len(p.nodes))}
	for n, node := range p.nodes {
		m.sustained[n] = node.Used.vector()
		if node.Sustained != nil {
			for r, amount := range node.Sustained.vector() {
				m.sustained[n][r] = min(m.sustained[n][r], amount)
			}
		}
	}
	for i := range p.entries {
		e := &p.entries[i]
		for number, replica := range e.running.Running {
			f := p.footprint(&e.demand, replica)
			o := &occupant{
				service: e.running, seat: &p.board.Services[i], number: number,
				takes: m.surelyTakes(&f, replica), outlook: outlookOf(e.running, &f.expected), obstacle: e.running.obstacle(),
				gap: len(e.running.Running) == 1 && !e.running.StartFirst || e.running.UsesSlot && !p.plain || e.network != "",
			}
			for r := range Resource(resourceCount) {
				o.needs[r] = float64(max(f.expected.Get(r), e.demand.fact(r)))
			}
			if o.obstacle == "" && request.Seamless && !o.isSeamless() && e.running.Movable != MoveWithGap {
				o.obstacle = ObstacleGap
			}
			m.on[o.node()] = append(m.on[o.node()], o)
		}
	}
	return m, nil
}

// excess is how far node n is surely over its ceiling on resource r, as a fraction. It is negative under it.
func (m *mover) excess(n, r int) float64 {
	node := &m.board.Nodes[n]
	return node.Share(r, m.sustained[n][r]) - node.Ceiling
}

// fullest returns the resource, among the given, on which node n is surely most loaded.
func (m *mover) fullest(n int, resources ...int) int {
	return slices.MaxFunc(resources, func(a, b int) int { return cmp.Compare(m.excess(n, a), m.excess(n, b)) })
}

var everyResource = []int{board.CPU, board.Memory, board.Network, board.Disk, board.DiskIO}

// canLeave reports whether node n's load is known well enough to take work off it. A paused node's may go too.
func (m *mover) canLeave(n int) bool { return m.nodes[n].measured() }

func (m *mover) canTake(n int) bool {
	return m.nodes[n].takesTasks() && (m.blind || !m.nodes[n].Stale)
}

func (m *mover) hasBudget(moves int) bool {
	return m.ctx.Err() == nil && (m.request.MaxMoves == 0 || len(m.steps)+moves <= m.request.MaxMoves)
}

// shift moves a replica, with its load.
func (m *mover) shift(o *occupant, to int) {
	from := o.node()
	m.board.Take(o.seat, o.number)
	m.board.Put(o.seat, o.number, to)
	m.on[from] = slices.DeleteFunc(m.on[from], func(other *occupant) bool { return other == o })
	m.on[to] = append(m.on[to], o)
	// On its way back it undoes exactly what it did on the way out.
	left, came := &o.takes, &o.needs
	if o.moved = !o.moved; !o.moved {
		left, came = came, left
	}
	m.board.Nodes[from].Outlook.Add(&o.outlook, -1)
	m.board.Nodes[to].Outlook.Add(&o.outlook, 1)
	for r := range board.Resources {
		m.sustained[from][r] -= o.takes[r]
		m.sustained[to][r] += o.takes[r]
		m.board.Nodes[from].Now[r] -= left[r]
		m.board.Nodes[to].Now[r] += came[r]
	}
}

// commit makes a move, and records it with the load on resource r.
func (m *mover) commit(c *candidate, cause Cause, r int) {
	percent := func(n int) float64 { return 100 * max(0, m.board.Nodes[n].Share(r, m.sustained[n][r])) }
	for _, o := range c.group {
		step := Step{
			Move:  Move{Service: o.service.Name, From: m.nodes[c.from].Name, To: m.nodes[c.to].Name},
			Cause: cause, Resource: Resource(r), Gap: o.gap, NewAddress: len(o.service.HostPorts) > 0,
			Source: LoadChange{BeforePercent: percent(c.from)}, Destination: LoadChange{BeforePercent: percent(c.to)},
		}
		m.shift(o, c.to)
		step.Source.AfterPercent, step.Destination.AfterPercent = percent(c.from), percent(c.to)
		m.steps, m.made = append(m.steps, step), append(m.made, o)
	}
}

// undoTo takes back all but the first count steps.
func (m *mover) undoTo(count int) {
	for i := len(m.steps) - 1; i >= count; i-- {
		m.shift(m.made[i], m.nodeIndex[m.steps[i].From])
	}
	m.steps, m.made = m.steps[:count], m.made[:count]
}

// result reads the plan off the board.
func (m *mover) result() MovePlan {
	plan := MovePlan{Plan: Plan{Strategy: m.options.Strategy}, Steps: m.steps}
	moved := map[string]bool{}
	for _, step := range m.steps {
		plan.Moves, moved[step.Service] = append(plan.Moves, step.Move), true
	}
	for i := range m.entries {
		e := &m.entries[i]
		service := ServicePlan{Name: e.running.Name, Action: None, Strategy: m.strategyOf(e), Demand: e.demand, Nodes: m.nodeCounts(&m.board.Services[i], nil)}
		if moved[service.Name] {
			service.Action = Relocate
		}
		plan.Services = append(plan.Services, service)
	}
	plan.Warnings = m.ruleWarnings(func(*entry) bool { return true })
	plan.EmptyNodes = m.emptyNodes()
	return plan
}

// surelyTakes scales a replica's rates down as far as its node's were, so that a spike promises no gain.
func (m *mover) surelyTakes(f *footprint, replica Replica) board.Vector {
	n, takes := m.nodeIndex[replica.Node], f.visible.vector()
	for _, r := range []Resource{CPU, Network, DiskIO} {
		if used := float64(m.nodes[n].Used.Get(r)); m.sustained[n][r] < used {
			takes[r] *= m.sustained[n][r] / used
		}
	}
	return takes
}
