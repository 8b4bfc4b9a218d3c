package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// watchEvery is the agents' default time between samples.
const watchEvery = 2 * time.Second

type nodesFlags struct {
	source  source
	format  format
	options placement.Options
	watch   bool
}

func (a *app) nodesCommand() *cobra.Command {
	var flags nodesFlags
	command := &cobra.Command{
		Use:   "nodes",
		Short: "Show each node's load, class and headroom",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if flags.watch && flags.source.file != "" {
				return badinput.Errorf("a cluster file has no live load to watch; leave out --watch, or --cluster")
			}
			return a.connected(ctx, flags.source, func(c *coordinator.Coordinator) error {
				if flags.watch {
					a.watchNodes(ctx, c, &flags)
					return nil
				}
				cluster, err := c.Observe(ctx)
				if err != nil {
					return err
				}
				a.err.Warnings(cluster.Warnings)
				return flags.show(a.out, cluster)
			})
		},
	}
	flags.source.register(command)
	flags.format.register(command)
	registerCeiling(command, &flags.options)
	command.Flags().BoolVarP(&flags.watch, "watch", "w", false, "keep showing it until interrupted")
	return command
}

func (f *nodesFlags) show(out render.Output, cluster coordinator.Cluster) error {
	statuses, err := placement.Survey(cluster.Snapshot, f.options)
	if err != nil {
		return err
	}
	if f.format == formatJSON {
		return out.NodesJSON(cluster, statuses)
	}
	out.Nodes(cluster, statuses)
	return nil
}

// watchNodes outlasts an engine that is away.
func (a *app) watchNodes(ctx context.Context, c *coordinator.Coordinator, flags *nodesFlags) {
	for {
		cluster, err := c.Observe(ctx)
		if ctx.Err() != nil {
			return
		}
		isOpen := a.out.Frame(func(frame render.Output) {
			notes := frame
			if flags.format == formatJSON {
				notes = a.err
			}
			if notes.Warnings(cluster.Warnings); err == nil {
				err = flags.show(frame, cluster)
			}
			if err != nil {
				notes.Error(err)
			}
		})
		if !isOpen {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(watchEvery):
		}
	}
}
