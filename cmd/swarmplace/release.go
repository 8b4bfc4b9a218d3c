package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
)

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
