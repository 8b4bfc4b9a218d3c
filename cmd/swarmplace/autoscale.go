package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/placement"
)

var errClusterFull = noFit{errors.New("not every replica that the load calls for has room")}

func (a *app) autoscaleCommand() *cobra.Command {
	var flags deployFlags
	var options coordinator.AutoscaleOptions
	command := &cobra.Command{
		Use:   "autoscale [STACK...]",
		Short: "Show the replica counts that load calls for; --apply sets them",
		Long: `Show the replica counts that load calls for, for the services that have swarmplace.replicas.min and
one of swarmplace.scale.cpus, .memory and .network. The leader's agent does this by itself, and shrinks more slowly.`,
		RunE: func(command *cobra.Command, stacks []string) error {
			options.Stacks, options.Options = stacks, flags.options
			return a.autoscale(command.Context(), &flags, options)
		},
	}
	flags.source.register(command)
	flags.format.register(command)
	flags.timeout.register(command)
	registerPlacement(command, &flags.options.Placement)
	registerSettle(command, &flags.options.Settle)
	registerRoom(command, &flags.options.MakeRoom)
	command.Flags().BoolVar(&options.Apply, "apply", false, "set the counts")
	return command
}

func (a *app) autoscale(ctx context.Context, flags *deployFlags, options coordinator.AutoscaleOptions) error {
	if options.Apply && flags.source.file != "" {
		return errFileIsReadOnly
	}
	ctx, cancel := flags.timeout.bound(ctx)
	defer cancel()
	options.Planned = func(result coordinator.AutoscaleResult) {
		if flags.format == formatText {
			a.out.Autoscale(result)
		}
		a.err.Warnings(render.Warnings(result.Result))
	}
	var result coordinator.AutoscaleResult
	err := a.connected(ctx, flags.source, func(c *coordinator.Coordinator) (err error) {
		result, err = c.Autoscale(ctx, options)
		return err
	})
	if a.err.Warnings(render.Drifts(result.Result)); result.Plan.Strategy != "" && flags.format == formatJSON {
		err = errors.Join(err, a.out.AutoscaleJSON(result, err))
	}
	changes := slices.ContainsFunc(result.Plan.Services, func(s placement.ServicePlan) bool { return s.Action != placement.None })
	if err == nil && changes && !options.Apply && flags.source.file == "" {
		a.err.Line("Nothing was changed; --apply does it.")
	}
	if err == nil && !result.Plan.Fits() {
		return errClusterFull
	}
	return err
}

// patience is a flag for a duration above zero.
type patience struct{ *span }

func (p patience) Set(text string) error {
	if err := p.span.Set(text); err != nil || *p.span == 0 {
		return errors.New("give a duration above zero, such as 5m")
	}
	return nil
}

func registerShrinkAfter(command *cobra.Command, after *time.Duration) {
	*after = autoscale.DefaultShrinkAfter
	command.Flags().Var(patience{(*span)(after)}, "shrink-after", "how long fewer replicas must have been enough before autoscaling removes any")
}
