package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/config"
	dockercontext "github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	cliflags "github.com/docker/cli/cli/flags"
	"github.com/moby/moby/client"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/keys"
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

// shows makes show the body of a command that prints what it observes, and gives the command --format.
func (a *app) shows(command *cobra.Command, from *source, show func(_ coordinator.Cluster, as format, args []string) error) *cobra.Command {
	var as format
	as.register(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return a.connected(command.Context(), *from, func(c *coordinator.Coordinator) error {
			cluster, err := c.Observe(command.Context())
			if err != nil {
				return err
			}
			a.err.Warnings(cluster.Warnings)
			return show(cluster, as, args)
		})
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

// engineFlags say which Docker engine and which agent to talk to.
type engineFlags struct {
	host, context      string
	socket, agent, dir string
}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.host, "host", "H", "", "Docker engine to use (default: DOCKER_HOST, or the current context)")
	flags.StringVar(&f.context, "context", "", "Docker context to use")
	flags.StringVar(&f.socket, "socket", coordinator.DefaultAgentSocket, "socket of the agent on the engine's host")
	flags.StringVar(&f.agent, "agent", "", "`host` of a manager's agent to reach over TLS, with operator.key")
	flags.StringVar(&f.dir, "dir", keys.DefaultDir, "`folder` of the keys")
}

// dockerOptions returns the docker command's own, with the given flags of its. They are what read DOCKER_TLS_VERIFY and DOCKER_CERT_PATH.
func dockerOptions(args []string) (_ *cliflags.ClientOptions, rest []string, err error) {
	options, flags := cliflags.NewClientOptions(), pflag.NewFlagSet("docker", pflag.ContinueOnError)
	options.InstallFlags(flags)
	flags.SetInterspersed(false)
	flags.Usage = func() {}
	err = flags.Parse(args)
	options.SetDefaultOptions(flags)
	return options, flags.Args(), err
}

func (a *app) clientOptions() *cliflags.ClientOptions {
	options, _, _ := dockerOptions(a.dockerArgs) // they have been parsed before
	if a.engine.context != "" {
		options.Context, options.Hosts = a.engine.context, nil
	}
	if a.engine.host != "" {
		options.Context, options.Hosts = a.engine.context, []string{a.engine.host}
	}
	return options
}

// docker returns a client for the engine that the docker command would use.
func (a *app) docker() (client.APIClient, error) {
	docker, err := command.NewAPIClientFromFlags(a.clientOptions(), config.LoadDefaultConfigFile(a.err))
	if err != nil {
		return nil, badinput.Errorf("cannot tell which Docker engine to use; check DOCKER_HOST, --host and --context: %w", err)
	}
	return docker, nil
}

// dockerHost returns that engine's address as the user gave it, which a client no longer knows. It is empty for the default.
func (a *app) dockerHost() string {
	options := a.clientOptions()
	host := cmp.Or(strings.Join(options.Hosts, ""), os.Getenv(client.EnvOverrideHost))
	if options.Context == "" && host != "" {
		return host
	}
	name := cmp.Or(options.Context, os.Getenv(command.EnvOverrideContext), config.LoadDefaultConfigFile(io.Discard).CurrentContext)
	if stored, err := store.New(config.ContextStoreDir(), command.DefaultContextStoreConfig()).GetMetadata(name); err == nil {
		if endpoint, err := dockercontext.EndpointFromContext(stored); err == nil {
			return endpoint.Host
		}
	}
	return host
}

func (a *app) operatorKey() string { return filepath.Join(a.engine.dir, keys.OperatorFile) }

// agentAddress defaults to the host of an engine that is reached over TCP, if there is a key to reach its agent with.
func (a *app) agentAddress() string {
	host, err := url.Parse(a.dockerHost())
	if a.engine.agent != "" || err != nil || host.Scheme != "tcp" {
		return a.engine.agent
	}
	if _, err := keys.LoadOperator(a.operatorKey()); err != nil {
		return ""
	}
	return host.Hostname()
}

// dockerHeaders are those that the docker command adds to every request, from its configuration or else its variable.
func dockerHeaders() map[string]string {
	pairs, _ := csv.NewReader(strings.NewReader(os.Getenv("DOCKER_CUSTOM_HEADERS"))).Read() // the client has refused a bad one
	if len(pairs) == 0 {
		return config.LoadDefaultConfigFile(io.Discard).HTTPHeaders
	}
	headers := map[string]string{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		headers[strings.TrimSpace(name)] = value
	}
	return headers
}
