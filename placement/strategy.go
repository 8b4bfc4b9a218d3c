package placement

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/auto"
	"github.com/swarmplace/swarmplace/placement/internal/baseline"
	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/cmr"
	"github.com/swarmplace/swarmplace/placement/internal/gmm"
	"github.com/swarmplace/swarmplace/placement/internal/hybrid"
	"github.com/swarmplace/swarmplace/placement/internal/kupso"
	"github.com/swarmplace/swarmplace/placement/internal/sapso"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// Strategy names a way to choose among the feasible nodes.
type Strategy string

// Auto is the default strategy.
const Auto Strategy = "auto"

// Strategies lists those that are meant for real deploys, the default first.
func Strategies() []Strategy {
	return []Strategy{Auto, "hybrid", "cmr", "sa-pso", "gmm", "ku-pso", "spread", "binpack", "random", "swarm"}
}

// Comparisons lists the strategies that are only there to be measured against:
// the papers' baselines, and models of other systems' scorers.
func Comparisons() []Strategy {
	return []Strategy{"pso", "pso-inertia", "binary-pso", "first-fit", "most-full", "least-full", "kube-model", "koordinator-model", "nomad-model"}
}

func (s Strategy) validate() error {
	if s == "" || slices.Contains(Strategies(), s) || slices.Contains(Comparisons(), s) {
		return nil
	}
	return fmt.Errorf("unknown strategy %q; use one of %v", s, Strategies())
}

// newStrategy makes the strategy of a valid name.
func newStrategy(name Strategy, options Options) strategy.Strategy {
	config, seed := options.SAPSO.config(), options.Seed
	switch name {
	case "hybrid":
		return hybrid.New(config, seed)
	case "cmr":
		return cmr.CMR{}
	case "sa-pso":
		return sapso.New(config, sapso.Annealed, seed)
	case "gmm":
		return gmm.New(seed)
	case "ku-pso":
		return kupso.New(kupso.Adaptive, seed)
	case "spread":
		return baseline.Spread()
	case "binpack":
		return baseline.Binpack()
	case "random":
		return baseline.Random(seed)
	case "swarm":
		return baseline.Swarm{}
	case "pso":
		return sapso.New(config, sapso.Standard, seed)
	case "pso-inertia":
		return sapso.New(config, sapso.FallingInertia, seed)
	case "binary-pso":
		return kupso.New(kupso.Plain, seed)
	case "first-fit":
		return baseline.FirstFit()
	case "most-full":
		return baseline.MostFull()
	case "least-full":
		return baseline.LeastFull()
	case "kube-model":
		return baseline.Kube()
	case "koordinator-model":
		return &baseline.Koordinator{}
	case "nomad-model":
		return baseline.Nomad()
	default:
		return auto.Auto{Pack: options.Goal == Pack, Effort: options.effort()}
	}
}

func (o SAPSOOptions) config() sapso.Config {
	config := sapso.Config{Particles: o.Particles, Iterations: o.Iterations, Temperature: o.Temperature}
	for r, band := range [...]Band{o.CPUBand, o.MemoryBand} {
		config.Bands[r] = sapso.Band{Min: band.MinPercent / 100, Max: band.MaxPercent / 100}
	}
	return config
}

// solve places the jobs last, so that tasks which end, and can take turns, do not cost a service its spread.
// If that leaves a job no room at all, everything is placed as one batch.
func (p *problem) solve(ctx context.Context) error {
	var lasting, jobs []*board.Service
	all := p.unsettled()
	for _, s := range all {
		if p.entries[s.Index].service().Mode.IsJob() && s.Rules == nil {
			jobs = append(jobs, s)
		} else {
			lasting = append(lasting, s)
		}
	}
	if len(jobs) == 0 || len(lasting) == 0 {
		return p.solveBatch(ctx, all)
	}
	if err := cmp.Or(p.solveBatch(ctx, lasting), p.solveBatch(ctx, jobs)); err != nil || board.Short(jobs) == 0 {
		return err
	}
	p.board.Clear(all)
	return p.solveBatch(ctx, all)
}

// solveBatch hands each service to its strategy. Auto goes last, since it alone can work around whatever the others have done.
func (p *problem) solveBatch(ctx context.Context, services []*board.Service) error {
	batches := map[Strategy][]*board.Service{}
	for _, s := range services {
		name := p.strategyOf(&p.entries[s.Index])
		batches[name] = append(batches[name], s)
	}
	order := slices.Sorted(maps.Keys(batches))
	if i := slices.Index(order, Auto); i >= 0 {
		order = append(slices.Delete(order, i, i+1), Auto)
	}
	for _, name := range order {
		if err := p.strategy(name).Place(ctx, &p.board, batches[name]); err != nil {
			return err
		}
		// A strategy that cannot look ahead may paint services that belong together into a corner.
		linked := slices.DeleteFunc(batches[name], func(s *board.Service) bool { return name == Auto || !s.IsLinked() })
		if p.board.DropOrphans(linked); board.Short(linked) > 0 {
			p.board.Clear(linked)
			if err := p.strategy(Auto).Place(ctx, &p.board, linked); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *problem) strategyOf(e *entry) Strategy {
	return cmp.Or(e.service().Strategy, p.options.Strategy)
}

func (p *problem) strategy(name Strategy) strategy.Strategy {
	if p.strategies[name] == nil {
		p.strategies[name] = newStrategy(name, p.options)
	}
	return p.strategies[name]
}
