package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
)

// liveConfig has a Docker client that is the caller's to close.
func (a *app) liveConfig() (coordinator.Config, error) {
	docker, err := a.docker()
	progress := render.NewProgress(a.err)
	notify := func(event coordinator.Event) {
		if !a.quiet || event.Notice != "" {
			progress.Show(event)
		}
	}
	return coordinator.Config{
		Docker: docker, DockerHost: a.dockerHost(), DockerHeaders: dockerHeaders(),
		AgentSocket: a.engine.socket, AgentAddress: a.agentAddress(), OperatorKeyPath: a.operatorKey(),
		Notify: notify, Guard: a.guard,
	}, err
}

// connected runs act with a coordinator for the live cluster, or for a cluster file.
func (a *app) connected(ctx context.Context, from source, act func(*coordinator.Coordinator) error) (err error) {
	config := coordinator.Config{ClusterFile: from.file}
	if from.file == "" {
		if config, err = a.liveConfig(); err != nil {
			return err
		}
		defer config.Docker.Close()
	}
	config.RequireLive = from.requireLive
	c, err := coordinator.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	return act(c)
}

// changes makes act the body of a command that changes the live cluster, and gives the command --timeout.
func (a *app) changes(command *cobra.Command, act func(ctx context.Context, c *coordinator.Coordinator, args []string) error) *cobra.Command {
	var limit timeout
	limit.register(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, cancel := limit.bound(command.Context())
		defer cancel()
		return a.connected(ctx, source{}, func(c *coordinator.Coordinator) error { return act(ctx, c, args) })
	}
	return command
}

// source is where a command that only reads gets its cluster from.
type source struct {
	file        string
	requireLive bool
}

func (s *source) registerLive(command *cobra.Command) {
	command.Flags().BoolVar(&s.requireLive, "require-live", false, "fail unless every active node has a fresh sample")
}

func (s *source) register(command *cobra.Command) {
	s.registerLive(command)
	command.Flags().StringVar(&s.file, "cluster", "", "use this cluster `file` instead of a live cluster")
}

func (a *app) observe(ctx context.Context, s source) (cluster coordinator.Cluster, err error) {
	err = a.connected(ctx, s, func(c *coordinator.Coordinator) error {
		cluster, err = c.Observe(ctx)
		return err
	})
	a.err.Warnings(cluster.Warnings)
	return cluster, err
}
