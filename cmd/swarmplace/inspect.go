package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/advice"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/clusterfile"
	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

func (a *app) tasksCommand() *cobra.Command {
	var from source
	command := &cobra.Command{
		Use:   "ps [STACK]",
		Short: "List tasks with what they really use",
		Args:  cobra.MaximumNArgs(1),
	}
	from.registerLive(command)
	return a.shows(command, &from, func(cluster coordinator.Cluster, as format, args []string) error {
		tasks, services := cluster.Tasks, cluster.Snapshot.Services
		if len(args) > 0 {
			if !slices.Contains(cluster.Stacks, args[0]) {
				return unknown("stack", args[0], cluster.Stacks, "docker stack ls")
			}
			tasks = slices.DeleteFunc(tasks, func(task coordinator.Task) bool { return task.Stack != args[0] })
			services = slices.DeleteFunc(services, func(service placement.Service) bool { return service.Stack != args[0] })
		}
		if as == formatJSON {
			return a.out.TasksJSON(tasks, services)
		}
		a.out.Tasks(tasks, services)
		return nil
	})
}

func unknown(kind, name string, known []string, lister string) error {
	return badinput.Errorf("%s", suggest.Unknown(kind, name, known, lister))
}

func (a *app) explainCommand() *cobra.Command {
	var from source
	var options placement.Options
	command := &cobra.Command{
		Use:   "explain SERVICE",
		Short: "Say why each replica is where it is, and give each node's score or the rule that rules it out",
		Args:  cobra.ExactArgs(1),
	}
	from.register(command)
	registerPlacement(command, &options)
	return a.shows(command, &from, func(cluster coordinator.Cluster, as format, args []string) error {
		services := cluster.Snapshot.Services
		var names []string
		for _, service := range services {
			names = append(names, service.Name)
		}
		i := slices.Index(names, args[0])
		if i < 0 {
			return unknown("service", args[0], names, "swarmplace ps")
		}
		plan, err := placement.Place(command.Context(), cluster.Snapshot, placement.Request{Services: services[i : i+1], Explain: true}, options)
		if err != nil {
			return err
		}
		events, err := cluster.Events()
		if err != nil {
			a.err.Warnings([]string{err.Error()})
		}
		origins := cluster.Origins(args[0], events)
		if as == formatJSON {
			return a.out.ExplanationJSON(plan.Services[0], origins)
		}
		a.out.Explanation(plan.Services[0])
		a.out.Origins(origins)
		return nil
	})
}

func (a *app) snapshotCommand() *cobra.Command {
	var from source
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Print the live cluster as a cluster file, without secrets or environment values",
		Args:  cobra.NoArgs,
	}
	from.registerLive(command)
	return a.shows(command, &from, func(cluster coordinator.Cluster, as format, _ []string) error {
		if as == formatJSON {
			return clusterfile.Write(a.out, cluster.Snapshot, clusterfile.JSON)
		}
		return clusterfile.Write(a.out, cluster.Snapshot, clusterfile.YAML)
	})
}

func (a *app) adviseCommand() *cobra.Command {
	var from source
	var options placement.Options
	command := &cobra.Command{
		Use:   "advise [STACK]",
		Short: "Suggest reservations, and show data at risk, coming peaks and what losing each node would do",
		Args:  cobra.MaximumNArgs(1),
	}
	from.register(command)
	registerCeiling(command, &options)
	return a.shows(command, &from, func(cluster coordinator.Cluster, as format, stacks []string) error {
		if err := cluster.CheckStacks(stacks); err != nil {
			return err
		}
		found, err := advice.For(command.Context(), time.Now(), cluster.Snapshot, options, cluster.Held, func(service string) bool {
			return len(stacks) == 0 || cluster.IsIn(service, stacks)
		})
		if err != nil {
			return err
		}
		if as == formatJSON {
			return a.out.AdviceJSON(found)
		}
		a.out.Advice(found, cluster.StackOf)
		return nil
	})
}

func (a *app) logsCommand() *cobra.Command {
	var timestamps bool
	options := coordinator.LogOptions{Tail: -1}
	command := &cobra.Command{
		Use:   "logs SERVICE",
		Short: "Print what a service's tasks have printed, from all nodes",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			err := a.connected(ctx, source{}, func(c *coordinator.Coordinator) error {
				return c.Logs(ctx, args[0], options, func(line coordinator.LogLine) {
					// A task's output goes through as it is, as it does with docker logs.
					if timestamps {
						fmt.Fprint(a.out, line.At.Format(time.RFC3339Nano), " ")
					}
					fmt.Fprintf(a.out, "%s@%s | %s\n", line.Task, wire.Text(line.Node), line.Text)
				})
			})
			if options.Follow && ctx.Err() != nil {
				return nil //nolint:nilerr // An interrupt is how following ends.
			}
			return err
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "keep printing until interrupted")
	flags.BoolVarP(&timestamps, "timestamps", "t", false, "start each line with its time")
	flags.FuncP("tail", "n", "start with this `number` of each task's last lines (default: all)", func(text string) (err error) {
		if options.Tail, err = strconv.Atoi(strings.Replace(text, "all", "-1", 1)); err != nil {
			return errors.New("give a number of lines, or all")
		}
		return nil
	})
	registerSince(command, &options.Since)
	return command
}
