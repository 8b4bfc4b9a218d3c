package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/placement"
)

func (a *app) doctorCommand() *cobra.Command {
	var (
		as      format
		options coordinator.DoctorOptions
		limit   timeout
	)
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host and the cluster, and say what to do about each fault",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := limit.bound(command.Context())
			defer cancel()
			findings := a.examine(ctx, options)
			if err := write(as, findings, a.out.Findings, a.out.FindingsJSON); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f coordinator.Finding) bool { return f.Severity == coordinator.Fault }) {
				return errors.New("there are faults; each is listed with its remedy")
			}
			return nil
		},
	}
	as.register(command)
	limit.register(command)
	command.Flags().BoolVar(&options.Fix, "fix", false, "clear what interrupted operations have left")
	command.Flags().IntVar(&options.Port, "port", agent.DefaultPort, "the agents' port")
	return command
}

func (a *app) examine(ctx context.Context, options coordinator.DoctorOptions) []coordinator.Finding {
	config, err := a.liveConfig()
	if err != nil {
		return []coordinator.Finding{{Check: "engine", Severity: coordinator.Fault, Message: err.Error(), Remedy: "do as that says"}}
	}
	defer config.Docker.Close()
	return coordinator.Doctor(ctx, config, options)
}

func (a *app) sweepCommand() *cobra.Command {
	var deadHolder string
	command := &cobra.Command{
		Use:   "sweep",
		Short: "Clear up after an interrupted operation",
		Long: `Give the service that an interrupted operation was steering its own spec and
its full count, replace any task that it left pending, and remove its labels
from the nodes. Managers' agents, and the next deploy, do this by themselves.`,
		Args: cobra.NoArgs,
	}
	command.Flags().StringVar(&deadHolder, "dead-holder", "", "")
	_ = command.Flags().MarkHidden("dead-holder")
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, _ []string) error {
		return c.Sweep(ctx, deadHolder)
	})
}

func (a *app) releaseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "release [STACK]",
		Short: "Remove every trace of swarmplace from a stack, or the Swarm, and restart nothing",
		Args: func(command *cobra.Command, args []string) error {
			if slices.Contains(args, "") {
				return errors.New("the stack's name is empty; leave it out to release the whole Swarm")
			}
			return cobra.MaximumNArgs(1)(command, args)
		},
	}
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, args []string) error {
		unheld, err := c.Release(ctx, strings.Join(args, ""))
		if err == nil {
			a.err.Line("Released %s. No task was restarted.", cmp.Or(strings.Join(args, ""), "the Swarm"))
		}
		if len(unheld) > 0 {
			a.err.Line("Nothing keeps these services with their data now. Add each constraint to its stack file, and deploy that:")
		}
		for _, pin := range unheld {
			a.out.Line("# %s, which has %s on %s", pin.Service, strings.Join(pin.Volumes, ", "), pin.Node)
			a.out.Line("deploy:")
			a.out.Line("  placement:")
			a.out.Line("    constraints: [%q]", pin.Constraint)
		}
		return err
	})
}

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

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Make the cluster's keys",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			dir := a.engine.dir
			if err := keys.Init(dir); err != nil {
				return badinput.Mark(err)
			}
			a.out.Line("Wrote %s. Copy it to %s on every host, and start the agent there.", filepath.Join(dir, keys.AgentFile), keys.DefaultDir)
			a.out.Line("Wrote %s. Keep it off the workers.", filepath.Join(dir, keys.OperatorFile))
			return nil
		},
	}
}

func (a *app) rotateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate add|use|retire",
		Short: "Replace the cluster's keys in three steps, while it runs",
		Long: `Replace agent.key and operator.key in three steps. add makes new keys, which are
accepted but not used; use starts using them; retire drops the old ones.
Finish copying and reloading on every host before the next step.`,
		ValidArgs: []string{string(keys.Add), string(keys.Use), string(keys.Retire)},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := a.engine.dir
			if err := keys.Rotate(dir, keys.Step(args[0])); err != nil {
				return badinput.Mark(err)
			}
			a.out.Line("Rewrote the keys in %s. Copy %s to every host, and %s to wherever there is one.", dir, keys.AgentFile, keys.OperatorFile)
			a.out.Line("Then run `systemctl reload swarmplace` on every host, and `swarmplace doctor` on a manager.")
			return nil
		},
	}
}
