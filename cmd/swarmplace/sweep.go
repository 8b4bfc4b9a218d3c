package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
)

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
