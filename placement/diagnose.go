package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/auto"
	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/exact"
)

const (
	// A diagnosis plans the request again for each thing that it tries, so it
	// gets a fixed amount of work: this many pairs of a replica and a node in all.
	diagnosisPairs = 20_000_000
	// trialPairs is the least that one trial is charged, for its backtracking.
	trialPairs = 40_000
	// maxRemedies is as many as anyone reads.
	maxRemedies = 3
)

// doctor finds out why a request does not fit, by trying changes to it.
type doctor struct {
	ctx      context.Context
	snapshot Snapshot
	services []Service
	remove   []string
	options  Options
	trials   int
}

func (p *problem) diagnose(ctx context.Context, snapshot Snapshot, request Request, plan *Plan) *Diagnosis {
	replicas := 0
	for i := range p.board.Services {
		replicas += len(p.board.Services[i].At)
	}
	d := doctor{ctx: ctx, snapshot: snapshot, remove: request.Remove, options: p.options, trials: diagnosisPairs / max(trialPairs, replicas*len(p.nodes))}
	d.options.Budget = nil
	d.services = slices.SortedFunc(slices.Values(request.Services), func(a, b Service) int { return cmp.Compare(a.Name, b.Name) })

	// A refused service that had no choice of node settles the matter.
	diagnosis := &Diagnosis{Certain: slices.ContainsFunc(plan.Services, func(s ServicePlan) bool {
		i, _ := p.find("", s.Name)
		return s.Refused && (p.entries[i].stranded > 0 || s.Stalls)
	})}
	switch auto.Prove(ctx, &p.board, p.unsettled()) {
	case exact.CannotFit:
		diagnosis.Certain = true
	case exact.Fits:
		if !diagnosis.Certain {
			diagnosis.Remedies = []Remedy{{Kind: RemedyStrategy}}
			return diagnosis
		}
	}
	conflict := d.conflict()
	for _, i := range conflict {
		diagnosis.Conflict = append(diagnosis.Conflict, d.services[i].Name)
	}
	if i := slices.IndexFunc(plan.Services, func(s ServicePlan) bool { return s.Stalls }); i >= 0 {
		diagnosis.Remedies = d.waysOutOfStall(plan.Services[i].Name)
		return diagnosis
	}
	diagnosis.Remedies = d.remedies(conflict, plan)
	return diagnosis
}

// fits plans a changed request. Once the work is used up, nothing is said to fit.
func (d *doctor) fits(snapshot Snapshot, services []Service) bool {
	if d.trials--; d.trials < 0 {
		return false
	}
	p, err := newProblem(snapshot, Request{Services: services, Remove: d.remove}, d.options)
	if err != nil {
		return false
	}
	placer := auto.Auto{Effort: d.options.effort(), JustFit: true}
	if placer.Place(d.ctx, &p.board, p.unsettled()) != nil {
		return false
	}
	p.planSurges()
	for i := range p.entries {
		if p.refused(i) {
			return false
		}
	}
	return true
}

// conflict returns services that do not fit together, but would without any one of them.
func (d *doctor) conflict() []int {
	var conflict []int
	for i := range d.services {
		conflict = append(conflict, i)
	}
	if d.trials < 2*len(conflict) {
		return nil
	}
	for k := len(conflict) - 1; k >= 0 && len(conflict) > 1; k-- {
		rest := slices.Delete(slices.Clone(conflict), k, k+1)
		var services []Service
		for _, i := range rest {
			services = append(services, d.services[i])
		}
		// A with rule cannot do without the service that it names.
		if _, err := newProblem(d.snapshot, Request{Services: services, Remove: d.remove}, d.options); err == nil && !d.fits(d.snapshot, services) {
			conflict = rest
		}
	}
	return conflict
}

// fitsIf tries the request with one service edited. edit must copy whatever it changes in place.
func (d *doctor) fitsIf(i int, edit func(*Service)) bool {
	services := slices.Clone(d.services)
	edit(&services[i])
	if services[i].Change == Unchanged && services[i].Replicas == d.services[i].Replicas {
		services[i].Change = Amended
	}
	return d.fits(d.snapshot, services)
}

// remedies returns the smallest single changes that were seen to make the whole request fit.
func (d *doctor) remedies(conflict []int, plan *Plan) []Remedy {
	var remedies []Remedy
	for _, i := range conflict {
		remedies = append(remedies, d.shrinkings(i)...)
	}
	for _, i := range conflict {
		remedies = append(remedies, d.loosenings(i)...)
	}
	remedies = append(remedies, d.nodeRemedies(plan)...)
	slices.SortStableFunc(remedies, func(a, b Remedy) int { return cmp.Compare(a.size(), b.size()) })
	return remedies[:min(len(remedies), maxRemedies)]
}

func (d *doctor) waysOutOfStall(name string) []Remedy {
	i := slices.IndexFunc(d.services, func(s Service) bool { return s.Name == name })
	var remedies []Remedy
	if d.fitsIf(i, func(s *Service) { s.StartFirst = false }) {
		remedies = append(remedies, Remedy{Kind: RemedyStopFirst, Service: name})
	}
	remedies = append(remedies, d.loosenings(i)...)
	if d.services[i].mayMove() {
		remedies = append(remedies, Remedy{Kind: RemedyAddNode, Service: name})
	}
	return remedies
}

// largest returns the largest multiple of step, under from, that fits.
func largest(from, step int64, fits func(int64) bool) (int64, bool) {
	if from <= 0 || !fits(0) {
		return 0, false
	}
	low, high := int64(0), (from+step-1)/step
	for high-low > 1 {
		if middle := (low + high) / 2; fits(middle * step) {
			low = middle
		} else {
			high = middle
		}
	}
	return low * step, true
}

// shrinkings finds how far each of a service's numbers would have to come down.
func (d *doctor) shrinkings(i int) []Remedy {
	const cpuStep, sizeStep = 1e7, 1 << 20
	service := &d.services[i]
	var remedies []Remedy
	try := func(remedy Remedy, step int64, set func(*Service, int64)) {
		to, ok := largest(remedy.From, step, func(amount int64) bool { return d.fitsIf(i, func(s *Service) { set(s, amount) }) })
		if remedy.Service, remedy.To = service.Name, to; ok && (to > 0 || remedy.Kind != RemedyReplicas) {
			remedies = append(remedies, remedy)
		}
	}
	try(Remedy{Kind: RemedyReservation, Resource: CPU, From: service.Reserved.NanoCPUs}, cpuStep, func(s *Service, to int64) { s.Reserved.NanoCPUs = to })
	try(Remedy{Kind: RemedyReservation, Resource: Memory, From: service.Reserved.MemoryBytes}, sizeStep, func(s *Service, to int64) { s.Reserved.MemoryBytes = to })
	for _, r := range []Resource{Memory, Disk} {
		try(Remedy{Kind: RemedyDemand, Resource: r, From: service.Demand[r]}, sizeStep, func(s *Service, to int64) {
			s.Demand = maps.Clone(s.Demand)
			s.Demand[r] = to
		})
	}
	if !service.Mode.IsGlobal() {
		try(Remedy{Kind: RemedyReplicas, From: int64(service.Replicas)}, 1, func(s *Service, to int64) { s.Replicas = int(to) })
	}
	return remedies
}

// loosenings finds the rules of a service that are in the way.
func (d *doctor) loosenings(i int) []Remedy {
	service := &d.services[i]
	var remedies []Remedy
	try := func(rule string, drop func(*Service)) {
		if d.fitsIf(i, drop) {
			remedies = append(remedies, Remedy{Kind: RemedyRule, Service: service.Name, Subject: rule})
		}
	}
	for k, text := range service.Constraints {
		try("the constraint "+text, func(s *Service) { s.Constraints = slices.Delete(slices.Clone(s.Constraints), k, k+1) })
	}
	for k, peer := range service.With {
		try("the rule to be with "+peer.Service, func(s *Service) { s.With = slices.Delete(slices.Clone(s.With), k, k+1) })
	}
	for k, peer := range service.Apart {
		try("the rule to be apart from "+peer.Service, func(s *Service) { s.Apart = slices.Delete(slices.Clone(s.Apart), k, k+1) })
	}
	if len(service.Require) > 0 {
		try("the required levels", func(s *Service) { s.Require = nil })
	}
	if len(service.HostPorts) > 0 {
		try("the host-mode ports", func(s *Service) { s.HostPorts = nil })
	}
	if service.KeepsData() && d.fitsIf(i, func(s *Service) { s.Data = DataDisposable }) {
		if len(service.Binds)+len(service.PluginVolumes) > 0 {
			remedies = append(remedies, Remedy{Kind: RemedyShared, Service: service.Name})
		}
		remedies = append(remedies, Remedy{Kind: RemedyDisposable, Service: service.Name})
	}
	if len(service.LocalNetworks) > 0 && d.fitsIf(i, func(s *Service) { s.Independent = true }) {
		remedies = append(remedies, Remedy{Kind: RemedyIndependent, Service: service.Name})
	}
	if service.MaxPerNode > 0 {
		try("max_replicas_per_node", func(s *Service) { s.MaxPerNode = 0 })
	}
	return remedies
}

// nodeRemedies finds the nodes that are only one thing away from solving it.
func (d *doctor) nodeRemedies(plan *Plan) []Remedy {
	var remedies []Remedy
	for _, service := range plan.Services {
		for _, verdict := range service.Verdicts {
			if !service.Refused || len(verdict.Rejections) != 1 || d.trials <= 0 {
				continue
			}
			snapshot := d.snapshot
			snapshot.Nodes = slices.Clone(snapshot.Nodes)
			node := &snapshot.Nodes[slices.IndexFunc(snapshot.Nodes, func(n Node) bool { return n.Name == verdict.Node })]
			remedy := Remedy{Kind: RemedyActivate, Subject: node.Name}
			switch rejection := verdict.Rejections[0]; rejection.Rule {
			case RuleDown, RuleAvailability:
				node.Down, node.Availability = false, Active
			case RuleFree:
				used := node.Used.Get(rejection.Resource)
				remedy = Remedy{Kind: RemedyFree, Subject: node.Name, Resource: rejection.Resource, From: used, To: used - (rejection.Need - rejection.Have)}
				node.Used.Set(rejection.Resource, remedy.To)
			default:
				continue
			}
			if !slices.Contains(remedies, remedy) && d.fits(snapshot, d.services) {
				remedies = append(remedies, remedy)
			}
		}
	}
	return remedies
}

// unsettled returns the services that have replicas for a strategy to place.
func (p *problem) unsettled() []*board.Service {
	var services []*board.Service
	for i := range p.board.Services {
		if s := &p.board.Services[i]; s.Pinned < len(s.At) {
			services = append(services, s)
		}
	}
	return services
}
