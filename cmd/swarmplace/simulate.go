package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim"
)

const formatHTML format = "html"

type simulateFlags struct {
	config     sim.Config
	strategies []string
	format     format
	// variants are names that only this form takes.
	variants []string
}

// register adds the flags of both forms, and those of plan's that are named in borrowed.
func (f *simulateFlags) register(command *cobra.Command, borrowed ...string) {
	flags := command.Flags()
	var plan cobra.Command
	registerPlacement(&plan, &f.config.Options)
	for _, name := range append(borrowed, "goal", "budget", "cpu-band", "memory-band", "particles", "iterations", "temperature") {
		flags.AddFlag(plan.Flags().Lookup(name))
	}
	flags.StringSliceVar(&f.strategies, "strategy", nil, "`names` to compare, separated by commas (default: a set with auto and hybrid in it)")
	_ = command.RegisterFlagCompletionFunc("strategy", cobra.FixedCompletions(simulatedStrategies(), cobra.ShellCompDirectiveNoFileComp))
	flags.Uint64Var(&f.config.Seed, "seed", 1, "the first seed")
	flags.IntVar(&f.config.Seeds, "seeds", 0, "how many seeds to run (default 5; 10 for paper ku-pso, 1000 for paper sa-pso)")
	choose(command, &f.format, "format", "output format", formatText, formatJSON, formatHTML)
	command.PreRunE = func(command *cobra.Command, _ []string) error { return f.resolve(command) }
}

func simulatedStrategies() []string {
	var names []string
	for _, strategy := range slices.Concat(placement.Strategies(), placement.Comparisons()) {
		names = append(names, string(strategy))
	}
	return slices.Insert(names, 1, "auto-pack")
}

// resolve turns the strategies' names into contenders.
func (f *simulateFlags) resolve(command *cobra.Command) error {
	if command.Flags().Changed("seeds") && f.config.Seeds < 1 {
		return badinput.Errorf("--seeds is %d; give 1 or more", f.config.Seeds)
	}
	if command.Flags().Changed("strategy") && len(f.strategies) == 0 {
		f.strategies = []string{""}
	}
	for _, name := range f.strategies {
		name = strings.TrimSpace(name)
		if known := append(simulatedStrategies(), f.variants...); !slices.Contains(known, name) {
			return badinput.Errorf("unknown strategy %q; use any of %s", name, strings.Join(known, ", "))
		}
		f.config.Contenders = append(f.config.Contenders, sim.NewContender(name, f.config.Options))
	}
	return nil
}

func (a *app) simulateCommand() *cobra.Command {
	var (
		flags       simulateFlags
		arguments   stackArguments
		clusterPath string
	)
	command := &cobra.Command{
		Use:   "simulate FILE [STACK] --cluster FILE",
		Short: "Compare strategies on a cluster file, or on a paper's experiment",
		Example: `  swarmplace simulate stack.yml --cluster cluster.yml --strategy auto,hybrid,swarm
  swarmplace simulate paper gmm --format html > gmm.html`,
		RunE: func(command *cobra.Command, args []string) error {
			if clusterPath == "" {
				return badinput.Errorf("name a cluster file with --cluster (`swarmplace snapshot` prints one), or run `swarmplace simulate paper NAME`")
			}
			stack, err := a.loadDeployable(arguments, args)
			if err != nil {
				return err
			}
			return a.connected(command.Context(), source{file: clusterPath}, func(c *coordinator.Coordinator) error {
				cluster, request, err := c.Compare(command.Context(), stack, coordinator.Options{})
				if err != nil {
					return err
				}
				a.err.Warnings(stack.Warnings)
				return a.simulate(&flags, func(config sim.Config) (*sim.Report, error) {
					return sim.Stack(command.Context(), cluster, request.Services, config)
				})
			})
		},
	}
	arguments.register(command)
	flags.register(command, "ceiling", "overcommit")
	command.Flags().StringVar(&clusterPath, "cluster", "", "the cluster `file` to place the stack on")
	command.AddCommand(a.paperCommand(), a.replayCommand(), a.scalingCommand())
	return command
}

func (a *app) paperCommand() *cobra.Command {
	var flags simulateFlags
	command := &cobra.Command{
		Use:       "paper " + strings.Join(sim.Papers(), "|"),
		Short:     "Rerun the experiment of one of the four papers",
		ValidArgs: sim.Papers(),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one paper: %s", strings.Join(sim.Papers(), ", "))
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			return a.simulate(&flags, func(config sim.Config) (*sim.Report, error) {
				return sim.Paper(command.Context(), args[0], config)
			})
		},
	}
	flags.register(command)
	flags.config.Options.CeilingPercent = 0 // left to the experiment
	command.Flags().StringVar(&flags.config.TracePath, "trace", "", "cmr: CSV `file` of PlanetLab CPU load (default: a generated load)")
	return command
}

func (a *app) replayCommand() *cobra.Command {
	flags := simulateFlags{variants: []string{"auto-cold", "swarm-reserved"}}
	cluster := sim.ReplayCluster{Nodes: 20, LoadPercent: 57.5, OverPercent: 90}
	command := &cobra.Command{
		Use:     "replay",
		Short:   "Replay a day's usage through the usage history and the automatic rebalancer",
		Example: "  swarmplace simulate replay --trace usage.csv --nodes 8 --over 100",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.simulate(&flags, func(config sim.Config) (*sim.Report, error) { return sim.Replay(command.Context(), cluster, config) })
		},
	}
	flags.register(command, "ceiling")
	command.Flags().StringVar(&flags.config.TracePath, "trace", "", "CSV `file` of jobs' CPU and memory use (default: a generated load)")
	command.Flags().BoolVar(&cluster.InSequence, "days", false, "replay the trace's days in sequence, and not as more jobs on one day")
	command.Flags().Var((*count)(&cluster.Nodes), "nodes", "how many nodes")
	command.Flags().Float64SliceVar(&cluster.Sizes, "sizes", []float64{1, 2, 4, 8}, "the nodes' `proportions`, taken in turn")
	command.Flags().Lookup("sizes").DefValue = "1,2,4,8"
	command.Flags().Var((*percent)(&cluster.LoadPercent), "load", "mean load, which sets the total capacity")
	command.Flags().Var((*percent)(&cluster.OverPercent), "over", "load above which a node counts as over")
	return command
}

func (a *app) scalingCommand() *cobra.Command {
	var flags simulateFlags
	var shrinkAfter time.Duration
	command := &cobra.Command{
		Use:     "autoscale",
		Short:   "Replay usage as demand on autoscaled services, beside a model of Kubernetes' autoscaler",
		Example: "  swarmplace simulate autoscale --trace usage.csv",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.simulate(&flags, func(config sim.Config) (*sim.Report, error) {
				return sim.Scaling(command.Context(), shrinkAfter, config)
			})
		},
	}
	flags.config.Seed = 1
	choose(command, &flags.format, "format", "output format", formatText, formatJSON, formatHTML)
	command.Flags().StringVar(&flags.config.TracePath, "trace", "", "CSV `file` of jobs' CPU use (default: a generated load)")
	registerShrinkAfter(command, &shrinkAfter)
	return command
}

func (a *app) simulate(flags *simulateFlags, run func(sim.Config) (*sim.Report, error)) error {
	meter := render.NewMeter(a.err)
	flags.config.Progress = meter.Show
	report, err := run(flags.config)
	meter.Clear()
	switch {
	case err != nil:
		return err
	case flags.format == formatJSON:
		return report.WriteJSON(a.out)
	case flags.format == formatHTML:
		return report.WriteHTML(a.out)
	}
	return report.WriteText(a.out)
}
