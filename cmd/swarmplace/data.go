package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

func (a *app) dataCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "data",
		Short: "Show or move services' local data",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return badinput.Mark(errors.New("use `swarmplace data ls`, `move`, `prune` or `adopt`; see `swarmplace data --help`"))
		},
	}
	command.AddCommand(a.dataListCommand(), a.dataMoveCommand(), a.dataPruneCommand(), a.dataAdoptCommand())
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

func (a *app) dataMoveCommand() *cobra.Command {
	var flags moveFlags
	command := &cobra.Command{
		Use:   "move SERVICE NODE",
		Short: "Show how a service would move with its volumes; --apply does it",
		Long: `Copy the volumes of SERVICE to NODE while it runs. Then stop it and all that share them, copy what has
changed, verify the copy, and start them on NODE. The old copy stays until "swarmplace data prune".`,
		Example: "  swarmplace data move shop_db big-2 --bandwidth 200Mbit --apply",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 || slices.Contains(args, "") {
				return errors.New("name a service, and the node that it is to go to")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			flags.options.One, flags.options.WithData = placement.Move{Service: args[0], To: args[1]}, true
			return a.move(command.Context(), &flags)
		},
	}
	flags.register(command)
	flags.timeout.withoutDefault(command)
	flags.registerData(command, "replace a volume of the same name on NODE")
	return command
}

func (a *app) dataPruneCommand() *cobra.Command {
	var as format
	var apply bool
	command := &cobra.Command{
		Use:   "prune",
		Short: "List the old copies that moves have left; --apply removes them",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("prune takes no name, and covers every service; to remove one copy alone, run `docker volume rm` on its node")
			}
			return nil
		},
	}
	as.register(command)
	command.Flags().BoolVar(&apply, "apply", false, "remove them")
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, _ []string) error {
		list, err := c.Prune(ctx, apply)
		if err != nil && len(list) == 0 {
			return err
		}
		if err := errors.Join(err, write(as, list, a.out.Pruned, a.out.PrunedJSON)); err != nil {
			return err
		}
		if !apply && len(list) > 0 {
			a.err.Line("Nothing was changed; --apply does it.")
		} else if slices.ContainsFunc(list, func(c coordinator.PrunedCopy) bool { return !c.Removed }) {
			return errors.New("some copies stay, for the reasons given")
		}
		return nil
	})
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
