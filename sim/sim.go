// Package sim compares placement strategies without a cluster: on a snapshot
// and a stack, on the experiment of one of the four papers, or on a day's usage.
package sim

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/experiment"
	"github.com/swarmplace/swarmplace/sim/internal/report"
)

// Contender is one row of a comparison.
type Contender struct {
	// Name labels the row, and must be unique.
	Name string
	// Options are passed to [placement.Place], with each run's seed.
	Options placement.Options
}

// NewContender returns the strategy of the given name, or for "auto-pack", auto
// with the pack goal. [Replay] also knows "auto-cold" and "swarm-reserved".
func NewContender(name string, options placement.Options) Contender {
	switch options.Strategy = placement.Strategy(name); options.Strategy {
	case experiment.AutoPack:
		options.Strategy, options.Goal = placement.Auto, placement.Pack
	case experiment.AutoCold:
		options.Strategy = placement.Auto
	case experiment.SwarmReserved:
		options.Strategy = "swarm"
	}
	return Contender{Name: name, Options: options}
}

// Config says what to compare, and how often. The zero value gives the defaults.
type Config struct {
	// Contenders defaults to a set that suits the experiment, with auto and hybrid in it.
	Contenders []Contender
	// Options are those of the default contenders, apart from the strategy.
	Options placement.Options
	// Seed is the first of Seeds consecutive seeds. Each experiment has its own default for Seeds.
	Seed  uint64
	Seeds int
	// TracePath names a CSV file of load for the cmr experiment or a replay, which otherwise generate one.
	TracePath string
	// Progress, if set, is called after each run of a contender.
	Progress func(done, total int)
}

// Papers lists the names that [Paper] takes.
func Papers() []string { return []string{"cmr", "sa-pso", "gmm", "ku-pso"} }

// Paper reruns a paper's experiment.
func Paper(ctx context.Context, name string, config Config) (*Report, error) {
	if config.TracePath != "" && name != "cmr" {
		return nil, errNeedsNoTrace
	}
	switch name {
	case "cmr":
		e, err := experiment.CMR(config.TracePath)
		if err != nil {
			return nil, badinput.Mark(err)
		}
		return run(ctx, e, config)
	case "sa-pso":
		return run(ctx, experiment.SAPSO(), config)
	case "gmm":
		return run(ctx, experiment.GMM(), config)
	case "ku-pso":
		return run(ctx, experiment.KuPSO(), config)
	}
	return nil, badinput.Errorf("no paper is named %q; use one of %v", name, Papers())
}

// Stack places services on a cluster under each contender. A stack that does not fit is a result, not an error.
func Stack(ctx context.Context, cluster placement.Snapshot, services []placement.Service, config Config) (*Report, error) {
	if config.TracePath != "" {
		return nil, errNeedsNoTrace
	}
	return run(ctx, experiment.Stack(cluster, services), config)
}

// ReplayCluster is the cluster that a day's usage is replayed on.
type ReplayCluster struct {
	Nodes int
	// Sizes are the nodes' proportions, taken in turn.
	Sizes []float64
	// LoadPercent is the mean load that the total capacity gives, and OverPercent the load that counts against a node.
	LoadPercent, OverPercent float64
	// InSequence replays the trace's days one after another, with the history and the placement carried over.
	InSequence bool
}

// A replay plans the whole cluster 144 times for each seed, and scales its jobs to the nodes.
const (
	maxReplayNodes = 1000
	maxSizeRatio   = 1000
)

// Replay runs a day's usage through the usage history and the automatic rebalancer.
func Replay(ctx context.Context, cluster ReplayCluster, config Config) (*Report, error) {
	switch {
	case cluster.Nodes < 1 || cluster.Nodes > maxReplayNodes:
		return nil, badinput.Errorf("cannot replay on %d nodes; give a number from 1 to %d", cluster.Nodes, maxReplayNodes)
	case len(cluster.Sizes) == 0 || !(slices.Min(cluster.Sizes) > 0 && slices.Max(cluster.Sizes)/slices.Min(cluster.Sizes) <= maxSizeRatio):
		return nil, badinput.Errorf("%v are not proportions of nodes; give numbers above 0 and within a factor of %d, such as 1,2,4,8", cluster.Sizes, maxSizeRatio)
	case !(min(cluster.LoadPercent, cluster.OverPercent) > 0 && max(cluster.LoadPercent, cluster.OverPercent) <= 100):
		return nil, badinput.Errorf("the mean load and the threshold must be percentages from 1 to 100")
	}
	e, err := experiment.Replay(experiment.ReplaySetUp(cluster), config.TracePath)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	return run(ctx, e, config)
}

// Scaling replays a trace as the demand on autoscaled services, beside a model of the Kubernetes Horizontal Pod Autoscaler.
// shrinkAfter is the agent's setting, and zero is its default. The contenders of config are not used.
func Scaling(ctx context.Context, shrinkAfter time.Duration, config Config) (*Report, error) {
	e, err := experiment.Scaling(config.TracePath, cmp.Or(shrinkAfter, autoscale.DefaultShrinkAfter))
	if err != nil {
		return nil, badinput.Mark(err)
	}
	config.Contenders = []Contender{{Name: experiment.OwnScaler}, {Name: experiment.HPAModel}}
	return run(ctx, e, config)
}

var errNeedsNoTrace = badinput.Errorf("only the cmr experiment and a replay read a trace; leave the trace out")

// maxSeeds is a hundred times the largest default, and stops a slip of the keyboard from running for days.
const maxSeeds = 100_000

func run(ctx context.Context, e experiment.Experiment, config Config) (*Report, error) {
	if config.Seeds < 0 || config.Seeds > maxSeeds {
		return nil, badinput.Errorf("cannot run %d seeds; give a number from 1 to %d", config.Seeds, maxSeeds)
	}
	contenders, err := config.contenders(e.Strategies)
	if err != nil {
		return nil, err
	}
	result, err := e.Run(ctx, contenders, config.Seed, cmp.Or(config.Seeds, e.Seeds), config.Progress)
	if err != nil {
		return nil, err
	}
	return &Report{result}, nil
}

func (c Config) contenders(defaults []placement.Strategy) ([]experiment.Contender, error) {
	chosen := c.Contenders
	if len(chosen) == 0 {
		chosen = nil
		for _, strategy := range defaults {
			chosen = append(chosen, NewContender(string(strategy), c.Options))
		}
	}
	var contenders []experiment.Contender
	seen := map[string]bool{}
	for _, contender := range chosen {
		if err := contender.Options.Validate(); err != nil {
			return nil, badinput.Mark(err)
		}
		if contender.Name == "" || seen[contender.Name] {
			return nil, badinput.Errorf("%q is empty or listed twice; name each contender once", contender.Name)
		}
		seen[contender.Name] = true
		contenders = append(contenders, experiment.Contender(contender))
	}
	return contenders, nil
}

// Report is the result of a comparison.
type Report struct{ result *report.Report }

// WriteText writes the report as tables of means.
func (r *Report) WriteText(w io.Writer) error { return r.result.WriteText(w) }

// WriteJSON writes the report as a versioned JSON document.
func (r *Report) WriteJSON(w io.Writer) error { return r.result.WriteJSON(w) }

// WriteHTML writes the report as one page with plots, which loads nothing else.
func (r *Report) WriteHTML(w io.Writer) error { return r.result.WriteHTML(w) }
