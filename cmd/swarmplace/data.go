package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
)

func (a *app) dataCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "data",
		Short: "Show or change where services' local data lives",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return badinput.Mark(errors.New("use `swarmplace data ls` or `swarmplace data adopt SERVICE NODE`"))
		},
	}
	command.AddCommand(a.dataListCommand(), a.dataAdoptCommand())
	return command
}

func (a *app) dataListCommand() *cobra.Command {
	var as format
	command := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List each service's local data and its node",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.connected(command.Context(), source{}, func(c *coordinator.Coordinator) error {
				list, warnings, err := c.Data(command.Context())
				if a.err.Warnings(warnings); err != nil {
					return err
				}
				return write(as, list, a.out.Data, a.out.DataJSON)
			})
		},
	}
	as.register(command)
	return command
}

func (a *app) dataAdoptCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "adopt SERVICE NODE",
		Short: "Point a service at the node that now has its volumes",
		Long: `Make NODE the home of SERVICE, and of every service that shares a volume with it.
It copies no data: restore the volumes on NODE first. SERVICE need not be deployed yet.`,
		Args: cobra.ExactArgs(2),
	}
	command.Flags().BoolVar(&force, "force", false, "adopt even if the node is not known to have the volumes")
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, args []string) error {
		adopted, err := c.Adopt(ctx, args[0], args[1], force)
		if err == nil {
			a.out.Line("%s is now the home of %s.", args[1], strings.Join(adopted, ", "))
		}
		return err
	})
}
