package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

func (a *app) strategyCommand() *cobra.Command {
	names := choice[placement.Strategy]{allowed: placement.Strategies()}.words()
	command := &cobra.Command{
		Use:       "strategy [NAME]",
		Short:     "Show or set the cluster's default strategy",
		ValidArgs: names,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 1 && !slices.Contains(names, args[0]) {
				return fmt.Errorf("name one of %s", strings.Join(names, ", "))
			}
			return nil
		},
	}
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, args []string) error {
		if len(args) == 1 {
			return c.SetDefaultStrategy(ctx, placement.Strategy(args[0]))
		}
		cluster, err := c.Observe(ctx)
		if err == nil {
			a.out.Line("%s", cmp.Or(cluster.Snapshot.Strategy, placement.Auto))
		}
		return err
	})
}

// band is a flag such as 20-80.
type band placement.Band

func (b *band) Type() string { return "min-max" }

func (b *band) String() string {
	if *b == (band{}) {
		return ""
	}
	return fmt.Sprintf("%v-%v", b.MinPercent, b.MaxPercent)
}

func (b *band) Set(text string) error {
	low, high, _ := strings.Cut(strings.ReplaceAll(text, "%", ""), "-")
	var lowErr, highErr error
	b.MinPercent, lowErr = strconv.ParseFloat(low, 64)
	b.MaxPercent, highErr = strconv.ParseFloat(high, 64)
	if lowErr != nil || highErr != nil || b.MaxPercent == 0 {
		return fmt.Errorf("give two percentages, such as 20-80")
	}
	return nil
}

func registerPlacement(command *cobra.Command, options *placement.Options) {
	registerCeiling(command, options)
	flags := command.Flags()
	choose(command, &options.Strategy, "strategy", "how to choose among the feasible nodes (default: the cluster's, else auto)", placement.Strategies()...)
	options.Strategy, flags.Lookup("strategy").DefValue = "", ""
	choose(command, &options.Goal, "goal", "what auto optimises", placement.Balance, placement.Pack)
	flags.Func("budget", "search for this `duration` on all cores, instead of a fixed number of steps; 0s means not at all", func(text string) error {
		options.Budget = new(time.Duration)
		return (*span)(options.Budget).Set(text)
	})
	flags.Uint64Var(&options.Seed, "seed", 1, "seed for the strategies that use randomness")
	flags.BoolVar(&options.Overcommit, "overcommit", false, "place replicas even where their memory or disk demand is not free")
	flags.Var((*band)(&options.SAPSO.CPUBand), "cpu-band", "sa-pso and hybrid: CPU load to stay between (default 20-80)")
	flags.Var((*band)(&options.SAPSO.MemoryBand), "memory-band", "sa-pso and hybrid: memory load to stay between (default 30-80)")
	flags.IntVar(&options.SAPSO.Particles, "particles", 0, "sa-pso and hybrid: size of the swarm (default: by the number of nodes)")
	flags.IntVar(&options.SAPSO.Iterations, "iterations", 0, "sa-pso and hybrid: steps per replica (default 50)")
	flags.Float64Var(&options.SAPSO.Temperature, "temperature", 0, "sa-pso and hybrid: temperature at which annealing starts")
	command.PreRunE = func(*cobra.Command, []string) error { return badinput.Mark(options.Validate()) }
}
