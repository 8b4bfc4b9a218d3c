package placement

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// mover is a running cluster whose replicas can be moved, and moved back.
type mover struct {
	*problem
	ctx     context.Context
	request MoveRequest
	// on, takesTasks and sustained run parallel to the nodes.
	on [][]*occupant
	// takesTasks spares the searches a look at each node's large record.
	takesTasks []bool
	// sustained is the load that each node surely has: no single sample, and no guess, raises it.
	sustained []board.Vector
	steps     []Step
	// made runs parallel to steps.
	made   []*occupant
	yields []Yield
	// yielded has the hops of those yields that had a node.
	yielded []hop
	byLoad  nodeOrder
	effort  effort
	// isGivenUp holds the services for which no swap was found.
	isGivenUp map[*board.Service]bool
	// inTheWay, if set, is about a pending task that has kept a search from making room.
	inTheWay *Warning
	// closed is a node that is being emptied, or [board.Nowhere].
	closed int
	// hasRules says that some service has a rule, or requires a level.
	hasRules bool
	// hasSwings says that some node's load [mover.swings].
	hasSwings bool
	// blind lets stale nodes be destinations, where there are no others.
	blind bool
	// unsteered says that any node can be reached.
	unsteered bool
}

// occupant is a replica: one that runs, or one that a request adds.
type occupant struct {
	// id orders the occupants of a node.
	id      int
	service *Service
	seat    *board.Service
	number  int
	// origin names the node that it runs on, if it does.
	origin string
	// takes is what its node is surely spared when it leaves, and needs what another must expect.
	// counts is takes, and the demand that is yet to show.
	takes, needs, counts board.Vector
	outlook              board.Outlook
	// unused is how much more memory and disk its service is expected to need than this replica is known to hold.
	unused   [len(storage)]int64
	obstacle Obstacle
	// yieldRank is zero unless it can be given up.
	yieldRank int
	// gap says that its move interrupts the service: it is the only replica and stops first,
	// it has to stop first to keep its slot number, or it leaves a local network.
	gap, moved bool
	// isNew says that it does not run yet, so that another node costs it nothing.
	isNew bool
	// alone is a group of only this one.
	alone [1]*occupant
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
	m, _ := moverOn(ctx, p, request)
	return m, nil
}

// moverOn takes up a problem's board. It also returns the occupants, by service and then by seat.
func moverOn(ctx context.Context, p *problem, request MoveRequest) (*mover, [][]*occupant) {
	request.MinGainPercent = cmp.Or(request.MinGainPercent, defaultMinGainPercent)
	m := &mover{
		problem: p, ctx: ctx, request: request, closed: board.Nowhere, unsteered: p.plain, effort: newEffort(p.options.Budget),
		isGivenUp: map[*board.Service]bool{}, on: make([][]*occupant, len(p.nodes)), sustained: make([]board.Vector, len(p.nodes)),
	}
	for n, node := range p.nodes {
		m.takesTasks = append(m.takesTasks, node.takesTasks())
		m.hasSwings = m.hasSwings || m.swingsAtAll(n)
		m.sustained[n] = node.Used.vector()
		if node.Sustained != nil {
			for r, amount := range node.Sustained.vector() {
				m.sustained[n][r] = min(m.sustained[n][r], amount)
			}
		}
	}
	var yielders []*occupant
	occupants, id := make([][]*occupant, len(p.entries)), 0
	for i := range p.entries {
		isSettled := p.isSettled(i)
		canYield := isSettled && p.entries[i].running.canYield() && p.entries[i].service().Spare() > p.entries[i].running.waiting()
		for number, n := range p.board.Services[i].At {
			o := m.newOccupant(i, number, isSettled)
			o.id, id, occupants[i] = id, id+1, append(occupants[i], o)
			if m.hasRules = m.hasRules || hasRules(o.alone[:]); n != board.Nowhere {
				m.on[n] = append(m.on[n], o)
			}
			if o.isNew && n != board.Nowhere {
				m.carry(o, int(n), 1, true)
			}
			if canYield {
				yielders = append(yielders, o)
			}
		}
	}
	rankYielders(yielders)
	m.byLoad = newNodeOrder(&p.board)
	return m, occupants
}

// isSettled reports whether the request leaves every running replica of service i where it is, and adds none.
func (p *problem) isSettled(i int) bool {
	e, s := &p.entries[i], &p.board.Services[i]
	if e.running == nil || e.removed || len(e.vacated) > 0 || e.stalls {
		return false
	}
	stays := func(n int32, replica Replica) bool { return n != board.Nowhere && p.nodes[n].Name == replica.Node }
	return s.Pinned == len(s.At) && e.service().Replicas == e.running.Replicas && slices.EqualFunc(s.At, e.running.Running, stays)
}

func (m *mover) newOccupant(i, number int, isSettled bool) *occupant {
	e := &m.entries[i]
	o := &occupant{service: e.service(), seat: &m.board.Services[i], number: number}
	o.alone[0] = o
	if !isSettled {
		if o.isNew = number >= o.seat.Pinned; !o.isNew {
			o.obstacle = ObstacleUpdating
		}
		o.takes, o.needs, o.counts, o.outlook.Mean = o.seat.Demand, o.seat.Demand, o.seat.Demand, o.seat.Demand
		return o
	}
	replica := e.running.Running[number]
	f := m.footprint(&e.before.demand, replica)
	o.origin = replica.Node
	o.takes, o.outlook = m.surelyTakes(&f, replica), outlookOf(e.running, &f.expected)
	o.obstacle = cmp.Or(e.running.obstacle(), o.service.obstacle())
	if m.request.MakeRoom && e.running.waiting() > 0 {
		o.obstacle = cmp.Or(o.obstacle, ObstacleUpdating)
	}
	o.gap = len(e.running.Running) == 1 && !e.running.StartFirst || e.running.UsesSlot && !m.plain || e.network != ""
	for r := range Resource(resourceCount) {
		o.needs[r] = float64(max(f.expected.Get(r), e.demand.fact(r)))
		o.counts[r] = o.takes[r] + float64(f.expected.Get(r)-f.visible.Get(r))
	}
	for k, s := range storage {
		if !m.options.Overcommit {
			o.unused[k] = e.before.demand.fact(s.resource) - f.firm.Get(s.resource)
		}
	}
	if o.obstacle == "" && m.request.Seamless && !o.isSeamless() && e.running.Movable != MoveWithGap {
		o.obstacle = ObstacleGap
	}
	return o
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
	return n != m.closed && m.takesTasks[n] && (m.blind || !m.nodes[n].Stale)
}

func (m *mover) hasBudget(moves int) bool {
	return m.ctx.Err() == nil && moves <= m.movesLeft()
}

func (m *mover) movesLeft() int { return cmp.Or(m.request.MaxMoves, math.MaxInt) - len(m.steps) }

// shift moves a replica, with its load. Either node may be [board.Nowhere]. A second shift must be the way back.
func (m *mover) shift(o *occupant, to int) {
	o.moved = !o.moved
	if from := o.node(); from != board.Nowhere {
		m.board.Take(o.seat, o.number)
		i := slices.Index(m.on[from], o)
		m.on[from] = slices.Delete(m.on[from], i, i+1)
		m.carry(o, from, -1, o.moved)
	}
	if to != board.Nowhere {
		m.board.Put(o.seat, o.number, to)
		i, _ := slices.BinarySearchFunc(m.on[to], o, func(a, b *occupant) int { return a.id - b.id })
		m.on[to] = slices.Insert(m.on[to], i, o)
		m.carry(o, to, 1, !o.moved)
	}
}

// carry adds a replica's load to node n, or with sign -1 takes it away. On the node where it runs, that is what it counts for there.
func (m *mover) carry(o *occupant, n int, sign float64, runsThere bool) {
	node, load := &m.board.Nodes[n], &o.needs
	if runsThere {
		load = &o.counts
		for k, s := range storage {
			node.Stock[s.stock] += int64(sign) * o.unused[k]
		}
	}
	node.Outlook.Add(&o.outlook, sign)
	for r := range board.Resources {
		m.sustained[n][r] += sign * o.takes[r]
		node.Now[r] += sign * load[r]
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
	m.byLoad.update(c.from, c.to)
}

// undoTo takes back all but the first count steps.
func (m *mover) undoTo(count int) {
	for i := len(m.steps) - 1; i >= count; i-- {
		from, to := m.nodeIndex[m.steps[i].From], m.made[i].node()
		m.shift(m.made[i], from)
		m.byLoad.update(from, to)
	}
	m.steps, m.made = m.steps[:count], m.made[:count]
}

// result reads the plan off the board.
func (m *mover) result() MovePlan {
	plan := MovePlan{Plan: Plan{Strategy: m.options.Strategy, Yields: m.yields}, Steps: m.steps}
	actions := map[string]Action{}
	for _, step := range m.steps {
		plan.Moves, actions[step.Service] = append(plan.Moves, step.Move), Relocate
	}
	for _, yield := range m.yields {
		actions[yield.Service] = GiveWay
	}
	for i := range m.entries {
		e := &m.entries[i]
		plan.Services = append(plan.Services, ServicePlan{
			Name: e.running.Name, Action: cmp.Or(actions[e.running.Name], None),
			Strategy: m.strategyOf(e), Demand: e.demand, Nodes: m.nodeCounts(&m.board.Services[i], nil),
		})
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
