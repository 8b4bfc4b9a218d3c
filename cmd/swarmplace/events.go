package main

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
)

func (a *app) eventsCommand() *cobra.Command {
	var as format
	var since time.Time
	command := &cobra.Command{
		Use:     "events [STACK|SERVICE|NODE]",
		Short:   "List what has changed, when, by whom and why",
		Example: "  swarmplace events shop --since 12h",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.connected(command.Context(), source{}, func(c *coordinator.Coordinator) error {
				cluster, err := c.Observe(command.Context())
				if err != nil {
					return err
				}
				events, err := cluster.Events()
				if err == nil && len(args) > 0 {
					events, err = eventsAbout(args[0], events, &cluster)
				}
				if err != nil {
					return err
				}
				events = slices.DeleteFunc(events, func(e coordinator.LoggedEvent) bool { return e.At.Before(since) })
				return write(as, events, a.out.Events, a.out.EventsJSON)
			})
		},
	}
	as.register(command)
	registerSince(command, &since)
	return command
}

// eventsAbout refuses a name that neither the cluster nor any event has.
func eventsAbout(name string, all []coordinator.LoggedEvent, cluster *coordinator.Cluster) (events []coordinator.LoggedEvent, err error) {
	for _, e := range all {
		if about, isAbout := e.About(name); isAbout {
			events = append(events, about)
		}
	}
	known := slices.Clone(cluster.Stacks)
	for _, service := range cluster.Snapshot.Services {
		known = append(known, service.Name)
	}
	for _, node := range cluster.Snapshot.Nodes {
		known = append(known, node.Name)
	}
	if len(events) == 0 && !slices.Contains(known, name) {
		return nil, unknown("stack, service or node", name, known, "swarmplace ps")
	}
	return events, nil
}
