package placement

import (
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Place plans the requested services onto the cluster. Running replicas stay
// where they are unless the request leaves them no room there.
//
// A request that does not fit is not an error: see [Plan.Fits]. An error means
// invalid input, or that ctx ended. Place does not modify its arguments.
func Place(ctx context.Context, snapshot Snapshot, request Request, options Options) (Plan, error) {
	p, err := newProblem(snapshot, request, options)
	if err != nil {
		return Plan{}, err
	}
	if err := p.solve(ctx); err != nil {
		return Plan{}, err
	}
	p.planSurges()
	p.settleHomes()
	plan := p.plan(request)
	if request.Diagnose && !plan.Fits() {
		plan.Diagnosis = p.diagnose(ctx, snapshot, request, &plan)
	}
	return plan, ctx.Err()
}

// plan reads the result off the board.
func (p *problem) plan(request Request) Plan {
	plan := Plan{Strategy: p.options.Strategy, Services: make([]ServicePlan, 0, len(request.Services))}
	received := make([]bool, len(p.nodes))
	seated := 0
	for i := range p.board.Services {
		seated += min(p.board.Services[i].Seated(), len(p.nodes))
	}
	storage := make([]NodeCount, seated)
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		if e.removed {
			plan.Services = append(plan.Services, ServicePlan{Name: e.running.Name, Action: Remove, Strategy: plan.Strategy})
		}
		if e.wanted == nil {
			continue
		}
		moves := p.moves(e, s)
		service := ServicePlan{
			Stalls: e.stalls, Shuffles: e.shuffles, Home: e.home, Slots: e.slots, Network: e.network,
			Name: e.wanted.Name, Action: e.action(len(moves)), Strategy: p.strategyOf(e), Demand: e.demand,
			Nodes: p.nodeCounts(s, storage[:0]), Refused: p.refused(i), Unplaced: len(s.At) - s.Seated() + e.stranded,
		}
		storage = storage[len(service.Nodes):]
		if lacksRoom := service.Unplaced > 0 || e.stalls; request.Explain || lacksRoom {
			service.Verdicts = p.verdicts(i, lacksRoom)
		}
		for _, n := range s.At[s.Pinned:] {
			if n != board.Nowhere {
				received[n] = true
			}
		}
		plan.Services = append(plan.Services, service)
		plan.Moves = append(plan.Moves, moves...)
		plan.Warnings = append(plan.Warnings, p.serviceWarnings(e, s, &service)...)
	}
	plan.Moves = append(plan.Moves, p.surgeMoves...)
	plan.Warnings = slices.Concat(plan.Warnings, p.warnings, p.tieWarnings(), p.ruleWarnings(func(e *entry) bool { return e.wanted != nil }), p.nodeWarnings(received))
	plan.EmptyNodes = p.emptyNodes()
	return plan
}

func (p *problem) emptyNodes() (names []string) {
	for n, node := range p.nodes {
		if p.options.Goal == Pack && node.takesTasks() && !p.board.Nodes[n].InUse() {
			names = append(names, node.Name)
		}
	}
	return names
}

func (e *entry) action(moves int) Action {
	switch {
	case e.running == nil:
		return Create
	case e.changed():
		return Update
	case moves > 0:
		return Relocate
	default:
		return None
	}
}

// refused reports whether the request leaves service i with more replicas
// without a node than before, or takes the node of one that runs.
func (p *problem) refused(i int) bool {
	e, s := &p.entries[i], &p.board.Services[i]
	unplaced := len(s.At) - s.Seated() + e.stranded
	return e.stalls || unplaced > 0 && e.deployed() && (unplaced > p.mayWait(i) || s.Seated() < s.Pinned+len(e.vacated))
}

// mayWait returns how many replicas of a service may be left without a node. A job's tasks can take turns, so it needs room for one.
func (p *problem) mayWait(i int) int {
	if service := p.entries[i].service(); service.Mode == ReplicatedJob {
		return service.Replicas - 1
	}
	return p.stuckBefore(i)
}

// stuckBefore returns how many replicas of a service had no node before the request.
func (p *problem) stuckBefore(i int) int {
	running := p.entries[i].running
	switch {
	case running == nil || running.Mode.IsJob():
		return 0
	case running.Mode.IsGlobal():
		eligible, _ := p.rules.eligible(running) // the snapshot has been validated
		stuck := len(eligible.Nodes())
		for _, replica := range running.Running {
			if eligible.Has(p.nodeIndex[replica.Node]) {
				stuck--
			}
		}
		return max(0, stuck)
	default:
		return max(0, running.Replicas-running.Finished-len(running.Running))
	}
}

// nodeCounts appends to the empty list counts.
func (p *problem) nodeCounts(s *board.Service, counts []NodeCount) []NodeCount {
	var few [16]int32
	nodes := append(few[:0], s.At...)
	slices.Sort(nodes)
	for _, n := range nodes {
		switch last := len(counts) - 1; {
		case n == board.Nowhere:
		case last >= 0 && counts[last].Node == p.nodes[n].Name:
			counts[last].Replicas++
		default:
			counts = append(counts, NodeCount{Node: p.nodes[n].Name, Replicas: 1})
		}
	}
	return slices.Clip(counts)
}

// moves pairs the nodes that replicas left with the nodes that gained one.
func (p *problem) moves(e *entry, s *board.Service) []Move {
	if len(e.vacated) == 0 {
		return nil
	}
	left := slices.Clone(e.vacated)
	var gained []int32
	for _, n := range s.At[s.Pinned:] {
		if back := slices.Index(left, int(n)); back >= 0 {
			left = slices.Delete(left, back, back+1)
		} else if n != board.Nowhere {
			gained = append(gained, n)
		}
	}
	moves := make([]Move, min(len(left), len(gained)))
	for i := range moves {
		moves[i] = Move{Service: e.wanted.Name, From: p.nodes[left[i]].Name, To: p.nodes[gained[i]].Name}
	}
	return moves
}

func (p *problem) serviceWarnings(e *entry, s *board.Service, plan *ServicePlan) (warnings []Warning) {
	warn := func(kind WarningKind, node string) {
		warnings = append(warnings, Warning{Kind: kind, Service: plan.Name, Node: node})
	}
	switch {
	case plan.Unplaced > 0 && !plan.Refused && e.wanted.Mode == ReplicatedJob:
		warn(WarnTakesTurns, "")
	case plan.Unplaced > 0 && !plan.Refused:
		warn(WarnStuck, "")
	case e.wanted.Mode.IsGlobal() && e.deployed() && len(s.Eligible.Nodes()) == 0:
		warn(WarnNowhere, "")
	case len(plan.Nodes) == 1 && s.Seated() > 1 && s.Seated() > s.Pinned && len(s.Eligible.Nodes()) > 1 && !e.held && e.network == "":
		warn(WarnOneNode, plan.Nodes[0].Node)
	}
	if !e.deployed() {
		return warnings
	}
	if k := slices.IndexFunc(plan.Nodes, func(count NodeCount) bool { return count.Replicas > 1 }); k >= 0 && e.wanted.Collides && e.wanted.Data != DataShared {
		warn(WarnCollides, plan.Nodes[k].Node)
	}
	// Swarm takes no notice of zones when it removes replicas, and the plan cannot always choose them.
	if len(e.wanted.Spread) > 0 && len(s.Spread) > 0 && e.running != nil && len(e.running.Running) > s.Seated() {
		isCrowded := slices.ContainsFunc(s.At, func(n int32) bool { return n != board.Nowhere && s.InGroup(0, int(n)) > 1 })
		if k := slices.IndexFunc(e.running.Running, func(r Replica) bool { return s.InGroup(0, p.nodeIndex[r.Node]) == 0 }); k >= 0 && isCrowded {
			warn(WarnZoneEmptied, e.running.Running[k].Node)
		}
	}
	return warnings
}

func (p *problem) nodeWarnings(received []bool) []Warning {
	var warnings []Warning
	var none board.Vector
	for n, name := range p.nodes {
		if !received[n] {
			continue
		}
		node := &p.board.Nodes[n]
		if node.Stalled {
			warnings = append(warnings, Warning{Kind: WarnStalled, Node: name.Name, Resource: name.Stalled[0]})
		}
		if r, load := node.Fullest(&none); load > node.Ceiling+board.Tolerance {
			warnings = append(warnings, Warning{Kind: WarnOverCeiling, Node: name.Name, Resource: Resource(r), Percent: 100 * load})
		}
		if node.Doubt > 0 {
			warnings = append(warnings, Warning{Kind: WarnStaleNode, Node: name.Name})
		}
	}
	return warnings
}
