package main

import (
	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
)

func (a *app) sweepCommand() *cobra.Command {
	var (
		deadHolder string
		limit      timeout
	)
	command := &cobra.Command{
		Use:   "sweep",
		Short: "Clear up after an interrupted operation",
		Long: `Give the service that an interrupted operation was steering its own spec and
its full count, replace any task that it left pending, and remove its labels
from the nodes. Managers' agents, and the next deploy, do this by themselves.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := limit.bound(command.Context())
			defer cancel()
			return a.connected(ctx, false, func(c *coordinator.Coordinator) error { return c.Sweep(ctx, deadHolder) })
		},
	}
	limit.register(command)
	command.Flags().StringVar(&deadHolder, "dead-holder", "", "")
	_ = command.Flags().MarkHidden("dead-holder")
	return command
}
