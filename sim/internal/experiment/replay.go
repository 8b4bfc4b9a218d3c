package experiment

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/report"
	"github.com/swarmplace/swarmplace/sim/internal/trace"
)

// These stand, in a list of strategies, for the variants that a replay compares.
const (
	// AutoCold is a first deploy, with no history and no moves.
	AutoCold placement.Strategy = "auto-cold"
	// SwarmReserved is Swarm's rule with every job reserving what history suggests.
	SwarmReserved placement.Strategy = "swarm-reserved"
)

// ReplaySetUp describes the cluster that a trace is replayed on.
type ReplaySetUp struct {
	Nodes int
	// Sizes are the nodes' proportions, taken in turn.
	Sizes []float64
	// LoadPercent is the mean load that the total capacity gives, and OverPercent the load that counts against a node.
	LoadPercent, OverPercent float64
	// InSequence replays the trace's days one after another.
	InSequence bool
}

var (
	overTime    = report.Measure{Key: "over_percent", Heading: "over %", Decimals: 2, Meaning: "the share of node-intervals with CPU or memory above the threshold"}
	overAtFirst = report.Measure{Key: "over_at_first_percent", Heading: "at first %", Decimals: 2, Meaning: "the part of that which passes before the automatic mode may act"}
	unmetShare  = report.Measure{Key: "unmet_percent", Heading: "unmet %", Decimals: 2, Meaning: "the share of the demand for CPU and memory that was beyond its node's size"}
	movesPerDay = report.Measure{Key: "moves_per_day", Heading: "moves/day", Decimals: 1, Meaning: "automatic moves, scaled to a day"}
	movedShare  = report.Measure{Key: "services_moved_percent", Heading: "moved %", Decimals: 1, Meaning: "services that were moved at all"}
	returns     = report.Measure{Key: "returns", Heading: "returns", Decimals: 1, Meaning: "moves back to a node that the service had left"}
)

const (
	// The first half day of a trace is history, and the rest is scored.
	firstScored = trace.Samples / 2
	// generatedPerNode is as many jobs as the Google trace has for each of 20 nodes.
	generatedPerNode = 15
	maxDays          = 366
)

// Replay runs a day's usage through the product's estimator and automatic mode.
// tracePath is empty for a generated load.
func Replay(setUp ReplaySetUp, tracePath string) (Experiment, error) {
	source := "Generated jobs, with noisy CPU and steady memory,"
	var recorded []trace.Job
	if tracePath != "" {
		var err error
		if recorded, err = trace.ReadUsage(tracePath); err != nil {
			return Experiment{}, err
		}
		source = fmt.Sprintf("The trace's %d jobs", len(recorded))
	}
	days, arrange, scored := 1, trace.SideBySide, "Second half of the day"
	var caveats []string
	switch dates := len(trace.Dates(recorded)); {
	case setUp.InSequence && dates < 2:
		return Experiment{}, errors.New("--days needs a trace with a column day, and at least two days in it")
	case setUp.InSequence && dates > maxDays:
		return Experiment{}, fmt.Errorf("the trace has %d days, and the limit is %d; cut it", dates, maxDays)
	case setUp.InSequence:
		days, arrange, scored = dates, trace.InSequence, fmt.Sprintf("%d days in sequence, but for the first half day", dates)
		source = fmt.Sprintf("The trace's %d jobs", len(arrange(recorded)))
	case dates > 1:
		caveats = append(caveats, fmt.Sprintf("The trace's %d days are read as %[1]d times as many jobs on one day. That evens out their bursts, "+
			"and flatters every strategy; --days replays them in sequence.", dates))
	}
	plot := &report.Plot{XLabel: "hour", YLabel: "fullest node, %"}
	for t := firstScored; t < days*trace.Samples; t++ {
		plot.X = append(plot.X, 24*float64(t)/trace.Samples)
	}
	return Experiment{
		Strategies: []placement.Strategy{placement.Auto, "hybrid", AutoCold, "swarm", SwarmReserved, "koordinator-model"},
		Seeds:      5,
		title:      "A day's usage, replayed",
		notes: append(caveats,
			source+" are start-first services of one replica that reserve nothing. Each seed shuffles them and the nodes.",
			fmt.Sprintf("%d nodes in the proportions %v, at a mean load of %g%%. A node counts as over above %g%% of CPU or memory.", setUp.Nodes, setUp.Sizes, setUp.LoadPercent, setUp.OverPercent),
			"The first half day is history. The jobs are then deployed afresh, and the rest is scored, with the automatic mode on for swarmplace's strategies.",
			"auto-cold has no history and makes no moves. swarm-reserved reserves each job's 95th percentile, and the models see the jobs arrive one by one. A job that a strategy leaves out goes to the node with the most CPU free.",
		),
		scenarios: []scenario{{
			name: scored, measures: []report.Measure{overTime, overAtFirst, unmetShare, movesPerDay, movedShare, returns, fullest}, plot: plot,
			draw: func(_ context.Context, random *rand.Rand) (trial, error) {
				jobs := recorded
				if recorded == nil {
					jobs = trace.GenerateUsage(random, generatedPerNode*setUp.Nodes)
				}
				day := newDay(arrange(jobs), setUp, random)
				return trial{run: day.replay}, nil
			},
		}},
	}, nil
}

// day is one instance of a replay.
type day struct {
	nodes []placement.Node
	// use is indexed by job, and then by sample.
	use     [][]placement.Resources
	samples int
	over    float64
}

// newDay scales the jobs, so that a node of size 1 has 2 CPUs and 4 GiB whatever the trace's units.
func newDay(jobs []trace.Series, setUp ReplaySetUp, random *rand.Rand) *day {
	random.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	d := &day{use: make([][]placement.Resources, len(jobs)), samples: len(jobs[0].CPU), over: setUp.OverPercent / 100}
	var totalSize, meanCPU, meanMemory float64
	for n, turn := range random.Perm(setUp.Nodes) {
		size := setUp.Sizes[turn%len(setUp.Sizes)] / slices.Min(setUp.Sizes)
		node := newNode(fmt.Sprintf("node-%05d", n), placement.Resources{NanoCPUs: int64(size * 2 * core), MemoryBytes: int64(size * 4 * gib)})
		node.ID = node.Name
		d.nodes, totalSize = append(d.nodes, node), totalSize+size
	}
	for _, job := range jobs {
		for t := range d.samples {
			meanCPU, meanMemory = meanCPU+job.CPU[t]/float64(d.samples), meanMemory+job.Memory[t]/float64(d.samples)
		}
	}
	scaled := func(use, mean, unit float64) int64 {
		if use == 0 {
			return 0
		}
		return int64(use / mean * totalSize * unit * setUp.LoadPercent / 100)
	}
	for j, job := range jobs {
		d.use[j] = make([]placement.Resources, d.samples)
		for t := range d.samples {
			d.use[j][t] = placement.Resources{NanoCPUs: scaled(job.CPU[t], meanCPU, 2*core), MemoryBytes: scaled(job.Memory[t], meanMemory, 4*gib)}
		}
	}
	return d
}
