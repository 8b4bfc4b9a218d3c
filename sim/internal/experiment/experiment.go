// Package experiment sets up comparisons and runs them.
package experiment

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/report"
)

// Experiment is a set of scenarios, with its default strategies and number of seeds.
type Experiment struct {
	Strategies []placement.Strategy
	Seeds      int

	title string
	notes []string
	// tune, if set, fills in the options that the set-up fixes and a contender left open.
	tune      func(*placement.Options)
	scenarios []scenario
}

// scenario gives one table of the report.
type scenario struct {
	name     string
	measures []report.Measure
	plot     *report.Plot
	// draw makes the instance that every contender faces under one seed.
	draw func(context.Context, *rand.Rand) (trial, error)
}

type trial struct {
	run func(context.Context, Contender) (outcome, error)
	// compare, if set, adds the figures that depend on what the others achieved.
	compare func([]outcome)
}

// outcome is how one contender did in one trial.
type outcome struct {
	values map[report.Measure]float64
	curve  []float64
}

// instanceStream keeps the numbers that make an instance apart from those that a strategy draws from the same seed.
const instanceStream = 0x73696d756c617465

// Run plays the contenders one after another, so that none slows another's decision.
func (e Experiment) Run(ctx context.Context, contenders []Contender, seed uint64, seeds int, progress func(done, total int)) (*report.Report, error) {
	result := &report.Report{Title: e.title, Notes: e.notes, Seed: seed, Seeds: seeds}
	done, total := 0, len(e.scenarios)*seeds*len(contenders)
	ran := func() {
		if done++; progress != nil {
			progress(done, total)
		}
	}
	for _, s := range e.scenarios {
		table := s.newTable(contenders)
		for i := range seeds {
			outcomes, err := e.play(ctx, s, contenders, seed+uint64(i), ran)
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			if err != nil {
				return nil, err
			}
			for c, o := range outcomes {
				s.record(&table.Rows[c], o, i)
			}
		}
		result.Tables = append(result.Tables, table)
	}
	return result, nil
}

func (e Experiment) play(ctx context.Context, s scenario, contenders []Contender, seed uint64, ran func()) ([]outcome, error) {
	t, err := s.draw(ctx, rand.New(rand.NewPCG(seed, instanceStream)))
	if err != nil {
		return nil, err
	}
	outcomes := make([]outcome, len(contenders))
	for c, contender := range contenders {
		contender.Options.Seed = seed
		if e.tune != nil {
			e.tune(&contender.Options)
		}
		if outcomes[c], err = t.run(ctx, contender); err != nil {
			return nil, fmt.Errorf("%s: %w", contender.Name, err)
		}
		ran()
	}
	if t.compare != nil {
		t.compare(outcomes)
	}
	return outcomes, nil
}

func (s scenario) newTable(contenders []Contender) report.Table {
	table := report.Table{Name: s.name, Measures: s.measures, Plot: s.plot}
	for _, c := range contenders {
		row := report.Row{Name: c.Name, ModelOf: models[c.Options.Strategy].system, Values: map[string]report.Summary{}}
		if s.plot != nil {
			row.Curve = make([]float64, len(s.plot.X))
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}

// record folds an outcome into a row that holds earlier others.
func (s scenario) record(row *report.Row, o outcome, earlier int) {
	for _, m := range s.measures {
		value, summary := o.values[m], row.Values[m.Key]
		if earlier == 0 {
			summary.Min, summary.Max = value, value
		}
		row.Values[m.Key] = report.Summary{
			Mean: summary.Mean + (value-summary.Mean)/float64(earlier+1),
			Min:  min(summary.Min, value), Max: max(summary.Max, value),
		}
	}
	for k := range row.Curve {
		row.Curve[k] += (o.curve[k] - row.Curve[k]) / float64(earlier+1)
	}
}

// Contender is a named way to call [placement.Place].
type Contender struct {
	Name    string
	Options placement.Options
}

// AutoPack stands, in a list of strategies, for auto with the pack goal.
const AutoPack placement.Strategy = "auto-pack"

// model describes a strategy that imitates another system.
type model struct {
	system string
	// seesLoad says that the system measures its nodes. The others know reservations only.
	seesLoad bool
}

var models = map[placement.Strategy]model{
	"swarm":             {system: "Docker Swarm"},
	"kube-model":        {system: "kube-scheduler"},
	"koordinator-model": {system: "Koordinator", seesLoad: true},
	"nomad-model":       {system: "Nomad"},
}

// withPeers returns a default set: auto and hybrid, the given strategies, and the models.
func withPeers(strategies ...placement.Strategy) []placement.Strategy {
	return slices.Concat([]placement.Strategy{placement.Auto, "hybrid"}, strategies,
		[]placement.Strategy{"swarm", "kube-model", "koordinator-model", "nomad-model"})
}

// place returns the contender's plan, and how long it took. A model of another
// system gets none of the protections that only swarmplace has.
func (c Contender) place(ctx context.Context, cluster placement.Snapshot, services []placement.Service) (placement.Plan, time.Duration, error) {
	if m, isModel := models[c.Options.Strategy]; isModel {
		c.Options.Overcommit, c.Options.CeilingPercent = true, 100
		cluster, services = m.viewOfCluster(cluster), m.viewOfServices(services)
	}
	started := time.Now()
	plan, err := placement.Place(ctx, cluster, placement.Request{Services: services}, c.Options)
	return plan, time.Since(started), err
}

func (m model) viewOfCluster(cluster placement.Snapshot) placement.Snapshot {
	view := placement.Snapshot{Nodes: slices.Clone(cluster.Nodes), Services: m.viewOfServices(cluster.Services)}
	if !m.seesLoad {
		for n := range view.Nodes {
			view.Nodes[n].Used, view.Nodes[n].Stale = placement.Resources{}, false
		}
	}
	return view
}

// viewOfServices drops what swarmplace's labels say. A demand of zero, rather
// than none, also keeps the planner from estimating one.
func (m model) viewOfServices(services []placement.Service) []placement.Service {
	nothing := sizesOf(placement.Resources{})
	view := slices.Clone(services)
	for i := range view {
		s := &view[i]
		s.Require, s.Strategy, s.Demand = nil, "", nothing
		s.With, s.Apart, s.Prefer = nil, nil, nil
		if !m.seesLoad {
			s.Running = slices.Clone(s.Running)
			for r := range s.Running {
				s.Running[r].Used = placement.Resources{}
			}
		}
	}
	return view
}

// Stack deploys services on a cluster.
func Stack(cluster placement.Snapshot, services []placement.Service) Experiment {
	notes := []string{
		"Each replica is taken to use the demand that `plan --explain` shows for it.",
		"Every node draws power as an IBM x3250 would, scaled to its cores.",
	}
	measures := withCommon()
	if slices.ContainsFunc(services, func(s placement.Service) bool { return len(s.Require) > 0 }) {
		measures = withCommon(levelsMet)
	}
	for _, service := range services {
		if service.Strategy != "" {
			notes = append(notes, fmt.Sprintf("%q keeps its own strategy, %s, except under the models of other systems.", service.Name, service.Strategy))
		}
	}
	for _, node := range cluster.Nodes {
		if node.Stale {
			notes = append(notes, fmt.Sprintf("%q is stale, and is judged on its last known load.", node.Name))
		}
	}
	return Experiment{
		Strategies: withPeers("cmr", "sa-pso", "gmm", "ku-pso", "spread", "binpack", "random"), Seeds: 5,
		title: "Strategies on one stack", notes: notes,
		scenarios: []scenario{{
			name: fmt.Sprintf("Services: %d. Nodes: %d.", len(services), len(cluster.Nodes)), measures: measures,
			draw: func(ctx context.Context, _ *rand.Rand) (trial, error) { return stackTrial(ctx, cluster, services) },
		}},
	}
}

func stackTrial(ctx context.Context, cluster placement.Snapshot, services []placement.Service) (trial, error) {
	// A model is not shown the demands, so they come from a plan made with everything in view.
	informed, err := placement.Place(ctx, cluster, placement.Request{Services: services}, placement.Options{Strategy: "spread"})
	if err != nil {
		return trial{}, badinput.Mark(err)
	}
	wanted, running := byName(services), byName(cluster.Services)
	return trial{run: func(ctx context.Context, c Contender) (outcome, error) {
		plan, took, err := c.place(ctx, cluster, services)
		if err != nil {
			return outcome{}, err
		}
		s := newState(cluster)
		s.decided(took)
		for i, service := range plan.Services {
			s.tally(wanted[service.Name], service)
			if service.Action == placement.None {
				continue
			}
			if before := running[service.Name]; before != nil {
				for _, replica := range before.Running {
					s.charge(replica.Node, replica.Used, -1)
				}
			}
			for _, at := range service.Nodes {
				s.charge(at.Node, informed.Services[i].Demand.Resources, at.Replicas)
			}
		}
		return s.outcome(placement.AllResources()...), nil
	}}, nil
}

func byName(services []placement.Service) map[string]*placement.Service {
	named := make(map[string]*placement.Service, len(services))
	for i := range services {
		named[services[i].Name] = &services[i]
	}
	return named
}
