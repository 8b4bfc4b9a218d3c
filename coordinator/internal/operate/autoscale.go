package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	f := fitting{cluster: &cluster, updatesRoom: newUpdatesRoom(&cluster), options: options.Options, counts: map[string]uint64{}}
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
	p.starves = deploy.starves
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
			service, refused := diff.PlanOf(*plan, s.Service), p.refusals[s.Service]
			service.Refused, service.Unplaced, service.Verdicts, service.Demand = true, s.Wanted-s.To, refused.Verdicts, refused.Demand
			result.Warnings = append(result.Warnings, s.Shortfall)
		}
	}
	return AutoscaleResult{result, p.scalings}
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
