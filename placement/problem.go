package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// problem is a snapshot and a request, translated onto a board.
type problem struct {
	options Options
	samples []Sample
	board   board.Board
	// nodes and entries run parallel to the board's nodes and services.
	nodes         []*Node
	entries       []entry
	nodeIndex     map[string]int
	rules         *eligibility
	stocks        stockTable
	replan, plain bool
	surgeMoves    []Move
	warnings      []Warning
	// seats is the storage that the services' At are cut from.
	seats []int32
	// strategies holds those that have been needed so far.
	strategies map[Strategy]strategy.Strategy
}

// entry is one service: as it runs, as it is wanted, or both.
type entry struct {
	running, wanted *Service
	// demand belongs to the wanted version if there is one.
	demand Demand
	// before describes the running version.
	before *version
	// vacated lists the nodes that running replicas have to leave.
	vacated []int
	// stranded counts replicas that have no node and that no strategy is asked to place.
	stranded int
	// held says that the service belongs on one node, which is home once that is known.
	held bool
	home string
	// slots is that of [ServicePlan].
	slots map[int]string
	// network is that of [ServicePlan], and anchor the service that the others on it follow.
	network string
	anchor  int32
	// removed says that the request removes the running service.
	removed bool
	// stalls and shuffles are those of [ServicePlan].
	stalls, shuffles bool
	// tethered lists the services outside the request that need this one on a node that it must leave.
	tethered []int32
}

// version is the size of one replica of a running service.
type version struct {
	demand Demand
	claims []board.Need
}

func (e *entry) service() *Service { return cmp.Or(e.wanted, e.running) }

// An unmeasured node is ranked as if it were this much fuller, so that it comes
// behind comparable measured ones.
const staleDoubt = 0.10

func newProblem(snapshot Snapshot, request Request, options Options) (*problem, error) {
	if err := cmp.Or(options.Validate(), snapshot.Validate()); err != nil {
		return nil, err
	}
	options.Strategy = cmp.Or(options.Strategy, snapshot.Strategy, Auto)
	p := &problem{options: options, replan: request.Replan, plain: snapshot.Plain, samples: snapshot.Samples, nodeIndex: make(map[string]int, len(snapshot.Nodes))}
	for i := range snapshot.Nodes {
		p.nodes = append(p.nodes, &snapshot.Nodes[i])
	}
	slices.SortFunc(p.nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	for n, node := range p.nodes {
		p.nodeIndex[node.Name] = n
	}
	p.rules = newEligibility(p.nodes)
	p.strategies = map[Strategy]strategy.Strategy{}

	if err := p.pairServices(snapshot.Services, request.Services); err != nil {
		return nil, err
	}
	if err := p.describeServices(); err != nil {
		return nil, err
	}
	for _, name := range request.Remove {
		if i, found := p.find("", name); found && p.entries[i].wanted == nil {
			p.entries[i].removed = true
		}
	}
	if err := p.findHomes(snapshot.Homes); err != nil {
		return nil, err
	}
	if err := p.describeRules(); err != nil {
		return nil, err
	}
	p.describeNodes()
	p.describeOutlooks()
	p.describeAttributes()
	p.describeImages()
	p.seatRunning()
	p.describeTraffic(snapshot.Traffic)
	return p, nil
}

// pairServices matches wanted services with running ones, in name order.
func (p *problem) pairServices(running, wanted []Service) error {
	all := make([]entry, 0, len(running)+len(wanted))
	for i := range running {
		all = append(all, entry{running: &running[i]})
	}
	replicas := 0
	for i := range wanted {
		if err := wanted[i].validateSizes(); err != nil {
			return err
		}
		replicas += wanted[i].Replicas
		all = append(all, entry{wanted: &wanted[i]})
	}
	if replicas > maxReplicas {
		return fmt.Errorf("%d replicas in one plan is over the limit of %d; split the stack", replicas, maxReplicas)
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.service().Name, b.service().Name) })

	p.entries = all[:0]
	for _, e := range all {
		if len(p.entries) == 0 || p.entries[len(p.entries)-1].service().Name != e.service().Name {
			p.entries = append(p.entries, e)
			continue
		}
		last := &p.entries[len(p.entries)-1]
		if last.wanted != nil && e.wanted != nil {
			return duplicateService(e.wanted.Name)
		}
		last.running, last.wanted = cmp.Or(last.running, e.running), cmp.Or(last.wanted, e.wanted)
	}
	return nil
}

func (p *problem) describeServices() error {
	p.board.Services = make([]board.Service, len(p.entries))
	needs := make([]board.Need, 0, board.FixedStocks*len(p.entries))
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		service := e.service()
		var measured *Resources
		if e.running != nil {
			measured = p.settledUse(e.running)
			e.before = &version{demand: estimateDemand(e.running, measured), claims: p.stocks.appendClaims(nil, e.running)}
		}
		if e.demand = estimateDemand(service, measured); e.running != nil && measured == nil {
			for _, replica := range e.running.Running {
				if !p.nodes[p.nodeIndex[replica.Node]].Stale {
					e.demand.raiseGuesses(replica.Used)
					e.before.demand.raiseGuesses(replica.Used)
				}
			}
		}
		s.Index = int32(i)
		s.Demand, s.Burst = e.demand.vector(), e.burst()
		first := len(needs)
		if needs = p.stocks.appendClaims(needs, service); !p.options.Overcommit {
			needs = appendFacts(needs, &e.demand)
		}
		s.Needs = slices.Clip(needs[first:])
		s.Reserved = [2]int64{service.Reserved.NanoCPUs, service.Reserved.MemoryBytes}
		s.Limit = [2]int64{service.Limit.NanoCPUs, service.Limit.MemoryBytes}
		s.MaxPerNode = service.MaxPerNode
		s.Spread = p.rules.spreadLevels(service.Spread, service.Collides)
		var err error
		if s.Eligible, err = p.rules.eligible(service); err != nil {
			return err
		}
		s.Crowded = service.Collides && service.Replicas > len(s.Eligible.Nodes())
	}
	return nil
}

// settledUse returns the mean use of the replicas whose samples can be trusted, or nil.
func (p *problem) settledUse(service *Service) *Resources {
	var sum board.Vector
	settled := 0.0
	for _, replica := range service.Running {
		if !replica.Starting && !p.nodes[p.nodeIndex[replica.Node]].Stale {
			settled++
			for r, amount := range replica.Used.vector() {
				sum[r] += amount
			}
		}
	}
	if settled == 0 {
		return nil
	}
	var mean Resources
	for r, amount := range sum {
		mean.Set(Resource(r), int64(amount/settled))
	}
	return &mean
}

// describeNodes gives each node its capacity, and the load and stock that running replicas leave it.
func (p *problem) describeNodes() {
	p.board.Nodes = make([]board.Node, len(p.nodes))
	stocks := p.stocks.count()
	levels := make([]int64, len(p.nodes)*stocks)
	anyMeasured := slices.ContainsFunc(p.nodes, (*Node).measured)
	for n, node := range p.nodes {
		b := &p.board.Nodes[n]
		b.SetCapacity(node.Capacity.vector())
		b.Ceiling, b.Manager = p.options.ceilingPercent(node)/100, node.Manager
		b.Stock = levels[n*stocks : (n+1)*stocks]
		p.stocks.fill(b.Stock, node)
		b.IdleWatts = node.number(idleWattsLabel)
		b.Reservable = [2]int64{node.Reservable.NanoCPUs, node.Reservable.MemoryBytes}
		if !node.Stale {
			b.Used, b.Stalled = node.Used.vector(), len(node.Stalled) > 0
		} else if anyMeasured {
			b.Doubt = staleDoubt
		}
		if node.takesTasks() {
			for r, amount := range b.Capacity {
				p.board.Total[r] += amount
			}
		}
	}
	for i := range p.entries {
		if e := &p.entries[i]; e.running != nil {
			for _, replica := range e.running.Running {
				p.countRunning(e, replica)
			}
		}
	}
	for n, node := range p.nodes {
		if node.Stale {
			for r, lastKnown := range node.Used.vector() {
				p.board.Nodes[n].Used[r] = max(p.board.Nodes[n].Used[r], lastKnown)
			}
		}
	}
}

func (a Resources) vector() board.Vector {
	return board.Vector{
		float64(a.NanoCPUs), float64(a.MemoryBytes), float64(a.NetworkBitsPerSec),
		float64(a.DiskBytes), float64(a.DiskIOBytesPerSec),
	}
}
