package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// AutoscaleOptions are the choices about scaling by load.
type AutoscaleOptions struct {
	// Options are those of the scaling. Its Planned is not called.
	Options Options
	// Stacks, if set, leaves all others alone.
	Stacks []string
	Apply  bool
	// Planned, if set, sees the final plan before anything is changed.
	Planned func(AutoscaleResult)

	// judge, if set, gives the wanted counts in place of [autoscale.Judge].
	judge func(*observe.Cluster) []autoscale.Verdict
}

// AutoscaleResult is a plan, with what the load calls for.
type AutoscaleResult struct {
	Result
	// Scalings has an entry for each service that has an aim.
	Scalings []Scaling
}

// Scaling is one service's count.
type Scaling struct {
	Service string
	// From is its count, Wanted what its load calls for, and To as much of that as there is room for.
	From, Wanted, To int
	// Reason has the figures, and Shortfall says what would make room for the rest.
	Reason, Shortfall string
}

// plannedScaling is the deploy that makes some scalings.
type plannedScaling struct {
	deploy   plannedDeploy
	scalings []Scaling
	// others has the plans of the services whose count stays, and refusals those that were found not to fit, by service.
	others   []placement.ServicePlan
	refusals map[string]placement.ServicePlan
}

// Autoscale plans the counts that load calls for and, if the options say so, applies as much as there is room for.
func (e *Executor) Autoscale(ctx context.Context, options AutoscaleOptions) (AutoscaleResult, error) {
	op := operation[plannedScaling]{name: "autoscale", plan: func(ctx context.Context, view backend.View) (planned[plannedScaling], error) {
		return e.planScaling(ctx, view, options)
	}}
	if options.Planned != nil {
		op.announce = func(p plannedScaling) { options.Planned(p.with(p.deploy.whole())) }
	}
	p, err := run(ctx, e, op)
	result := p.deploy.whole()
	if p.deploy.prepared != nil && p.deploy.event != nil {
		result, err = e.finishDeploy(ctx, op.name, p.deploy, options.Options, err)
	}
	return p.with(result), err
}

func (e *Executor) planScaling(ctx context.Context, view backend.View, options AutoscaleOptions) (p planned[plannedScaling], err error) {
	cluster, err := e.ForMoves(ctx, view)
	if err = cmp.Or(err, badinput.Mark(cluster.CheckStacks(options.Stacks))); err != nil {
		return p, err
	}
	verdicts := autoscale.Judge(cluster.Snapshot)
	if options.judge != nil {
		verdicts = options.judge(&cluster)
	}
	verdicts = slices.DeleteFunc(verdicts, func(v autoscale.Verdict) bool {
		return len(options.Stacks) > 0 && !cluster.IsIn(v.Service, options.Stacks)
	})
	f := fitting{cluster: &cluster, options: options.Options, counts: map[string]uint64{}}
	if p.result, err = f.fit(ctx, verdicts); err != nil || len(f.counts) == 0 {
		p.result.deploy.Plan.Strategy = cmp.Or(options.Options.Placement.Strategy, cluster.Snapshot.Strategy, placement.Auto)
		p.result.deploy.Warnings = cluster.Warnings
		return p, err
	}
	var causes []string
	for _, s := range p.result.scalings {
		if s.To != s.From {
			causes = append(causes, s.Reason)
		}
	}
	request := backend.Request{Scale: f.counts, DryRun: !options.Apply, Cause: strings.Join(causes, "; ")}
	deploy, err := e.planDeploy(ctx, view, e.withOptions(request, options.Options), options.Options)
	p.result.deploy, p.scope, p.pulls, p.steps, p.isProvisional = deploy.result, deploy.scope, deploy.pulls, deploy.steps, deploy.isProvisional
	return p, err
}

// with adds to a deploy's result the services that it leaves alone, and the replicas that have no room.
func (p *plannedScaling) with(result Result) AutoscaleResult {
	plan := &result.Plan
	plan.Services, result.Warnings = slices.Clone(plan.Services), slices.Clone(result.Warnings)
	for _, other := range p.others {
		if !slices.Contains(namesOf(plan.Services), other.Name) {
			plan.Services = append(plan.Services, other)
		}
	}
	slices.SortFunc(plan.Services, func(a, b placement.ServicePlan) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range p.scalings {
		if s.Shortfall != "" && slices.Contains(namesOf(plan.Services), s.Service) {
			service, refusal := diff.PlanOf(*plan, s.Service), p.refusals[s.Service]
			service.Refused, service.Unplaced, service.Verdicts, service.Demand = true, s.Wanted-s.To, refusal.Verdicts, refusal.Demand
			result.Warnings = append(result.Warnings, s.Shortfall)
		}
	}
	return AutoscaleResult{result, p.scalings}
}

// fitting finds how much of some growth there is room for.
type fitting struct {
	cluster *observe.Cluster
	options Options
	// counts has those that change, and are known to fit together.
	counts map[string]uint64
}

// fit takes the services that shrink, and then those that grow, the most important first.
func (f *fitting) fit(ctx context.Context, verdicts []autoscale.Verdict) (p plannedScaling, err error) {
	rank := func(v autoscale.Verdict) int64 {
		if v.To < v.From {
			return math.MaxInt64
		}
		return int64(f.cluster.Service(v.Service).Importance())
	}
	slices.SortStableFunc(verdicts, func(a, b autoscale.Verdict) int { return cmp.Compare(rank(b), rank(a)) })
	p.refusals = map[string]placement.ServicePlan{}
	for _, v := range verdicts {
		s := Scaling{Service: v.Service, From: v.From, Wanted: v.To, To: v.To, Reason: v.Reason}
		isTooMany := func(added int) bool {
			refusal, fits, failure := f.try(ctx, v.Service, v.From+added+1)
			if err = cmp.Or(err, failure); !fits {
				p.refusals[v.Service] = refusal
			}
			return !fits
		}
		if v.To > v.From && isTooMany(v.To-v.From-1) {
			s.To = v.From + sort.Search(v.To-v.From-1, isTooMany)
			s.Shortfall = f.shortfall(s, p.refusals[v.Service])
		}
		if p.scalings = append(p.scalings, s); s.To != s.From {
			f.counts[s.Service] = uint64(s.To)
		} else {
			p.others = append(p.others, placement.ServicePlan{Name: s.Service, Action: placement.None, Nodes: nodesAfter(f.cluster.Service(s.Service), nil)})
		}
	}
	slices.SortFunc(p.scalings, func(a, b Scaling) int { return cmp.Compare(a.Service, b.Service) })
	return p, cmp.Or(context.Cause(ctx), badinput.Mark(err))
}

// try plans one more count beside those that are settled.
func (f *fitting) try(ctx context.Context, service string, count int) (_ placement.ServicePlan, fits bool, err error) {
	counts := maps.Clone(f.counts)
	counts[service] = uint64(count)
	var request placement.Request
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		wanted := *f.cluster.Service(name)
		wanted.Replicas, wanted.Running, wanted.Yielded = int(counts[name]), nil, nil
		autoscale.ExpectAim(&wanted)
		request.Services = append(request.Services, wanted)
	}
	plan, err := placement.Place(ctx, f.cluster.Snapshot, request, f.options.Placement)
	if err != nil {
		return placement.ServicePlan{}, false, err
	}
	if !plan.Fits() && f.options.MakeRoom {
		room, err := placement.MakeRoom(ctx, f.cluster.Snapshot, request, f.options.boundsOfRoom(f.cluster, counts), f.options.Placement)
		return *diff.PlanOf(plan, service), room.Found, err
	}
	planned := diff.PlanOf(plan, service)
	return *planned, plan.Fits() && count-f.cluster.Service(service).Replicas <= f.spareReplicas(service, planned.Demand), nil
}

// spareReplicas counts those for which the nodes have CPU and bandwidth left. The planner would place more, but they would help nobody.
func (f *fitting) spareReplicas(name string, demand placement.Demand) (count int) {
	service := f.cluster.Service(name)
	eligible, _ := placement.Eligible(f.cluster.Snapshot.Nodes, service) // the planner has accepted the service
	for _, name := range eligible {
		node, most := f.cluster.Node(name), int64(math.MaxInt16)
		for _, r := range []placement.Resource{placement.CPU, placement.Network} {
			if capacity := node.Capacity.Get(r); service.ScaleBy[r] > 0 && capacity > 0 && demand.Get(r) > 0 {
				most = min(most, max(0, capacity-node.Used.Get(r))/demand.Get(r))
			}
		}
		count += int(most)
	}
	return count
}

// shortfall gives the size of a node that would hold the rest under its ceiling.
func (f *fitting) shortfall(s Scaling, refusal placement.ServicePlan) string {
	const defaultCeilingPercent = 80
	reserved, lacking := f.cluster.Service(s.Service).Reserved, s.Wanted-s.To
	size := func(r placement.Resource, reserved, unit int64) int64 {
		needed := max(float64(reserved), 100*float64(refusal.Demand.Get(r))/cmp.Or(f.options.Placement.CeilingPercent, defaultCeilingPercent))
		return max(1, int64(math.Ceil(needed*float64(lacking)/float64(unit))))
	}
	text := fmt.Sprintf("the cluster is full: %s needs %d replicas, and there is room for %d; another node with %d CPU and %d GiB of memory would hold the rest",
		s.Service, s.Wanted, s.To, size(placement.CPU, reserved.NanoCPUs, 1e9), size(placement.Memory, reserved.MemoryBytes, 1<<30))
	if len(f.cluster.Service(s.Service).Constraints) > 0 {
		text += ", if it meets the constraints"
	}
	return text
}

// AgentScaling is what an agent keeps between its looks.
type AgentScaling struct {
	Scaler autoscale.Scaler
	Policy autopilot.Policy
	// MayScale is false in the mode "report". MayMakeRoom is set in the automatic mode.
	MayScale, MayMakeRoom bool
}

// causeLoad is the log's cause for a scaling that was not made.
const causeLoad placement.Cause = "autoscale"

// AutoscaleOnce is one look of the agent's autoscaler.
func (e *Executor) AutoscaleOnce(ctx context.Context, agent *AgentScaling) error {
	cluster, err := e.ObserveMounts(ctx)
	if err != nil {
		return err
	}
	due := slices.DeleteFunc(agent.Scaler.Decide(e.Now(), cluster.Snapshot), func(v autoscale.Verdict) bool { return v.To == v.From })
	if len(due) == 0 {
		return nil
	}
	options := AutoscaleOptions{Apply: agent.MayScale, Options: Options{Placement: agent.Policy.Options, Detach: true}}
	options.Options.Settle = automaticSettle
	if agent.MayMakeRoom {
		var growing []*placement.Service
		for _, v := range due {
			if v.To > v.From {
				growing = append(growing, cluster.Service(v.Service))
			}
		}
		options.Options.roomBounds, options.Options.MakeRoom = agent.Policy.RoomFor(e.Now(), growing, cluster.Snapshot, cluster.Inventory().Decisions)
	}
	// Someone may have changed a service while this waited for the lock.
	options.judge = func(now *observe.Cluster) []autoscale.Verdict {
		return slices.DeleteFunc(slices.Clone(due), func(v autoscale.Verdict) bool {
			s := now.Service(v.Service)
			return s == nil || s.Replicas != v.From || s.Updating || !autoscale.IsLabelled(s)
		})
	}
	result, err := e.Autoscale(ctx, options)
	if err != nil {
		return err
	}
	var unmade []autopilot.Decision
	for _, s := range result.Scalings {
		d := autopilot.Decision{Service: s.Service, Cause: causeLoad, Reason: s.Reason}
		if s.To != s.From && agent.MayScale {
			e.noticef("%s is scaled from %d to %d: %s", s.Service, s.From, s.To, s.Reason)
		} else if s.To != s.From {
			d.Outcome, d.Detail = autopilot.Proposed, fmt.Sprintf("from %d to %d replicas", s.From, s.To)
			unmade = append(unmade, d)
		}
		if s.Shortfall != "" {
			d.Outcome, d.Detail = autopilot.Held, s.Shortfall
			unmade = append(unmade, d)
		}
	}
	return e.logNews(ctx, &cluster, unmade...)
}
