package main

import (
	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
)

func (a *app) planCommand() *cobra.Command {
	var flags deployFlags
	command := &cobra.Command{
		Use:   "plan FILE [STACK]",
		Short: "Show what deploy would do, and why, without changing anything",
		Example: `  swarmplace plan stack.yml --explain
  swarmplace plan stack.yml --cluster cluster.yml`,
		RunE: func(command *cobra.Command, args []string) error {
			stack, err := a.loadDeployable(flags.stack, args)
			if err != nil {
				return err
			}
			ctx, cancel := flags.timeout.bound(command.Context())
			defer cancel()
			a.readLogins(&flags)
			a.quiet = false
			return a.connected(ctx, flags.source, func(c *coordinator.Coordinator) error {
				result, err := c.Plan(ctx, stack, flags.options)
				if err != nil {
					return err
				}
				a.showPlan(&flags, result)
				return a.conclude(&flags, result, nil)
			})
		},
	}
	flags.register(command)
	flags.source.register(command)
	command.Flags().BoolVar(&flags.options.Explain, "explain", false, "give each node's score for each service, or the rule that rules it out")
	return command
}
