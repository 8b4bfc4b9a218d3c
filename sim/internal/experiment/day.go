package experiment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/measure"
	"github.com/swarmplace/swarmplace/sim/internal/report"
	"github.com/swarmplace/swarmplace/sim/internal/trace"
)

const sampleSpan = 24 * time.Hour / trace.Samples

// run is one contender's way through a day.
type run struct {
	*day
	Contender
	services []placement.Service
	// jobNamed and nodeNamed find places in use and nodes.
	jobNamed, nodeNamed map[string]int
	// at is the node of each job that has been placed.
	at   []int
	book history.Book
	// overFor is how long each node has been over without a break.
	overFor []time.Duration
}

func (d *day) replay(ctx context.Context, contender Contender) (outcome, error) {
	r := &run{day: d, Contender: contender, jobNamed: map[string]int{}, nodeNamed: map[string]int{}, overFor: make([]time.Duration, len(d.nodes))}
	for j := range d.use {
		r.services = append(r.services, placement.Service{Name: fmt.Sprintf("job-%07d", j), Replicas: 1, StartFirst: true})
		r.jobNamed[r.services[j].Name] = j
	}
	for n, node := range d.nodes {
		r.nodeNamed[node.Name] = n
	}
	_, isModel := models[contender.Options.Strategy]
	learns := !isModel && contender.Name != string(AutoCold)
	deploy := r.deployTogether
	if isModel {
		deploy = r.deployOneByOne
	} else if learns {
		r.watchFirstHalf()
	}
	if err := deploy(ctx); err != nil {
		return outcome{}, err
	}

	rebalancer := autopilot.Rebalancer{Policy: autopilot.DefaultPolicy()}
	rebalancer.Policy.Options = contender.Options
	result := outcome{values: map[report.Measure]float64{}}
	var log []autopilot.Decision
	for t := firstScored; t < d.samples; t++ {
		snapshot := r.snapshot(t)
		r.score(&result, snapshot.Nodes)
		if !learns {
			continue
		}
		r.record(snapshot, t)
		learned, now := r.book.Summary(), timeOf(t)
		history.ApplyToNodes(learned, snapshot.Nodes)
		history.ApplyToServices(learned, snapshot.Services)
		verdict, err := rebalancer.Decide(ctx, now, snapshot, log, nil)
		if err != nil {
			return outcome{}, err
		}
		if verdict.Hold != "" {
			continue
		}
		for _, step := range verdict.Steps {
			r.at[r.jobNamed[step.Service]] = r.nodeNamed[step.To]
			decision := autopilot.NewDecision(now, step, autopilot.Moved)
			decision.Automatic = true
			log = append(log, decision)
		}
		rebalancer.Acted(verdict.Steps)
	}
	r.scoreMoves(&result, log)
	return result, nil
}

// watchFirstHalf has the jobs run as Swarm would deal them out.
func (r *run) watchFirstHalf() {
	for j := range r.services {
		r.at = append(r.at, j%len(r.nodes))
	}
	for t := range firstScored {
		r.record(r.snapshot(t), t)
	}
	r.at = nil
}

func timeOf(sample int) time.Time {
	return time.Unix(0, 0).UTC().AddDate(1, 0, 0).Add(time.Duration(sample) * sampleSpan)
}

func (r *run) record(snapshot placement.Snapshot, t int) {
	reports := make([]wire.NodeLoad, len(snapshot.Nodes))
	for n, node := range snapshot.Nodes {
		reports[n] = wire.NodeLoad{NodeID: node.ID, Host: metrics.Host{Used: metrics.Usage(node.Used)}}
	}
	for j, service := range snapshot.Services {
		load := wire.ContainerLoad{Container: wire.Container{Service: service.Name}, Running: sampleSpan, Used: metrics.Usage(service.Running[0].Used)}
		reports[r.at[j]].Containers = append(reports[r.at[j]].Containers, load)
	}
	r.book.Record(reports, sampleSpan)
	r.book.RecordHour(timeOf(t), reports)
}

// snapshot is the cluster at sample t.
func (r *run) snapshot(t int) placement.Snapshot {
	snapshot := placement.Snapshot{Nodes: slices.Clone(r.nodes), Services: slices.Clone(r.services[:len(r.at)])}
	for j, n := range r.at {
		snapshot.Services[j].Running = []placement.Replica{{Node: r.nodes[n].Name, Used: r.use[j][t]}}
		addUse(&snapshot.Nodes[n], r.use[j][t], 1)
	}
	return snapshot
}

// deployTogether overcommits, since a job that was refused would make the others' figures look good.
func (r *run) deployTogether(ctx context.Context) error {
	wanted, contender := slices.Clone(r.services), r.Contender
	history.ApplyToServices(r.book.Summary(), wanted)
	contender.Options.Overcommit = true
	plan, _, err := contender.place(ctx, r.snapshot(firstScored-1), wanted)
	for _, service := range plan.Services {
		r.seat(service)
	}
	return err
}

func (r *run) deployOneByOne(ctx context.Context) error {
	for j := range r.services {
		if r.Name == string(SwarmReserved) {
			r.services[j].Reserved = reservationOf(r.highUse(j))
		}
		plan, _, err := r.place(ctx, r.snapshot(firstScored-1), r.services[j:j+1])
		if err != nil {
			return err
		}
		if r.seat(plan.Services[0]); !plan.Fits() {
			r.services[j].Reserved = placement.Reservation{}
		}
	}
	return nil
}

// seat gives a job that its strategy left out the node with the most CPU free.
func (r *run) seat(plan placement.ServicePlan) {
	if len(plan.Nodes) > 0 {
		r.at = append(r.at, r.nodeNamed[plan.Nodes[0].Node])
		return
	}
	freest := slices.MaxFunc(r.snapshot(firstScored-1).Nodes, func(a, b placement.Node) int {
		return cmp.Compare(a.Capacity.NanoCPUs-a.Used.NanoCPUs, b.Capacity.NanoCPUs-b.Used.NanoCPUs)
	})
	r.at = append(r.at, r.nodeNamed[freest.Name])
}

// highUse is a job's 95th percentile over the first half.
func (d *day) highUse(j int) (use placement.Resources) {
	for _, resource := range placement.AllResources() {
		var samples []int64
		for t := range firstScored {
			samples = append(samples, d.use[j][t].Get(resource))
		}
		slices.Sort(samples)
		use.Set(resource, samples[len(samples)*95/100])
	}
	return use
}

func (r *run) score(result *outcome, nodes []placement.Node) {
	highest := 0.0
	for _, resource := range []placement.Resource{placement.CPU, placement.Memory} {
		var demand, unmet int64
		for _, node := range nodes {
			demand, unmet = demand+node.Used.Get(resource), unmet+max(0, node.Used.Get(resource)-node.Capacity.Get(resource))
		}
		result.values[unmetShare] += 100 * float64(unmet) / float64(max(1, demand)) / float64(2*(r.samples-firstScored))
	}
	intervalPercent := 100 / float64(len(nodes)*(r.samples-firstScored))
	for n := range nodes {
		load := measure.Fullest(&nodes[n])
		if highest = max(highest, 100*load); load <= r.over {
			r.overFor[n] = 0
			continue
		}
		result.values[overTime] += intervalPercent
		if r.overFor[n] <= autopilot.DefaultPolicy().Sustain {
			result.values[overAtFirst] += intervalPercent
		}
		r.overFor[n] += sampleSpan
	}
	result.curve, result.values[fullest] = append(result.curve, highest), max(result.values[fullest], highest)
}

func (d *day) scoreMoves(result *outcome, log []autopilot.Decision) {
	left := map[string][]string{}
	for _, move := range log {
		if slices.Contains(left[move.Service], move.To) {
			result.values[returns]++
		}
		left[move.Service] = append(left[move.Service], move.From)
	}
	result.values[movesPerDay] = float64(len(log)*trace.Samples) / float64(d.samples-firstScored)
	result.values[movedShare] = 100 * float64(len(left)) / float64(len(d.use))
}
