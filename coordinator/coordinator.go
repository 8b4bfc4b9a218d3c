// Package coordinator places stacks on a Swarm or on plain engines, and plans on a cluster file. Every
// operation is the same flow: observe the cluster, compare it with what is wanted, plan, and operate.
//
// It runs inside the command that the user typed, with that user's access to
// Docker. Between operations the cluster needs no coordinator at all.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/file"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/eventlog"
)

// Config sets up a [Coordinator]. Only Docker, or else ClusterFile, is required.
type Config struct {
	// Docker reaches a Swarm manager, or the coordinator's own plain engine.
	Docker client.APIClient
	// ClusterFile, if set, is read in place of a live cluster. It can be observed and planned on, but not changed.
	ClusterFile string
	// AgentSocket is where this host's agent serves the cluster's load. The
	// default is [DefaultAgentSocket]. Without an agent, plans rest on reservations.
	AgentSocket string
	// DockerHost is the address that Docker was made from. If it is an ssh:// one, AgentSocket is on that host.
	DockerHost string
	// DockerHeaders are the HTTP headers that Docker was given, for the requests that go round it.
	DockerHeaders map[string]string
	// AgentAddress, as HOST or HOST:PORT, names a manager's agent to reach over TLS instead, with the key at OperatorKeyPath.
	AgentAddress, OperatorKeyPath string
	// RequireLive makes it an error to have no live load.
	RequireLive bool
	// Notify receives news of an operation, one event at a time.
	Notify func(Event)
	// Guard is called when the cluster's lock has been taken, and what it returns
	// is called when the lock has been given back. If the process
	// ends in between, [Coordinator.Sweep] with holder clears up without delay.
	Guard func(holder string) (dismiss func())

	// isAgent is set for the jobs of an agent, which try again by themselves.
	isAgent bool
}

func (c Config) agent() agentapi.Location {
	return agentapi.Location{Address: c.AgentAddress, OperatorKeyPath: c.OperatorKeyPath, Socket: c.AgentSocket, DockerHost: c.DockerHost}
}

// Coordinator acts on one cluster, one operation at a time.
type Coordinator struct {
	executor        *operate.Executor
	operatorKeyPath string
}

// ErrNotCoordinator is the error of [Connect] on a plain engine whose agent is not the coordinator.
var ErrNotCoordinator = engines.ErrNotCoordinator

// Connect checks that the engine answers and is a Swarm manager or the
// host of the agent that coordinates plain engines.
func Connect(ctx context.Context, config Config) (*Coordinator, error) {
	executor, err := connect(ctx, config, config.agent().Reach)
	if err != nil {
		return nil, err
	}
	return &Coordinator{executor, config.OperatorKeyPath}, nil
}

// Close releases the coordinator's own connections. The Docker client stays the caller's to close.
func (c *Coordinator) Close() { c.executor.Close() }

// connectTimeout turns an engine that hangs into an error.
const connectTimeout = 25 * time.Second

// reachFunc returns a client for the agent, once it is known whether the engine is in a Swarm.
type reachFunc func(isPlain bool) (agentapi.Client, error)

// author names the person behind sudo, if there is one. What cannot be found out is left empty.
func author() eventlog.Author {
	author := eventlog.Author{By: eventlog.ByCommand, User: os.Getenv("SUDO_USER")}
	author.Host, _ = os.Hostname()
	if current, err := user.Current(); err == nil && author.User == "" {
		author.User = current.Username
	}
	return author
}

// connect chooses the backend.
func connect(ctx context.Context, config Config, reach reachFunc) (_ *operate.Executor, err error) {
	var mu sync.Mutex
	e := &operate.Executor{Docker: config.Docker, Guard: config.Guard, Now: time.Now, Notify: func(event Event) {
		if config.Notify != nil {
			mu.Lock()
			defer mu.Unlock()
			config.Notify(event)
		}
	}}
	if e.RequireLive, e.Author = config.RequireLive, author(); config.isAgent {
		e.Author.By, e.Author.User = eventlog.ByAgent, ""
	}
	if config.ClusterFile != "" {
		e.Backend, err = file.Open(config.ClusterFile)
		return e, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	docker, host := engineapi.New(config.Docker, config.DockerHeaders), config.Docker.DaemonHost()
	if !config.isAgent {
		docker.OnElection = sync.OnceFunc(func() { e.Notify(Event{Notice: "waiting for the Swarm to elect a leader"}) })
	}
	if _, err := docker.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		// Docker's client gives an engine that it reaches by ssh this made-up address.
		host = strings.Replace(host, "http://docker.example.com", "the other end of ssh", 1)
		return nil, fmt.Errorf("cannot reach the Docker engine at %s; %s: %w", host, engineapi.Remedy(host, err), err)
	}
	found, err := docker.Info(ctx, client.InfoOptions{})
	docker.Release()
	if err != nil {
		return nil, fmt.Errorf("ask the Docker engine at %s about itself: %w", host, err)
	}
	e.Registries = found.Info.RegistryConfig
	isPlain := found.Info.Swarm.LocalNodeState == api.LocalNodeStateInactive
	if e.Agent, err = reach(isPlain); err != nil {
		return nil, err
	}
	if isPlain && config.AgentAddress == "" && strings.HasPrefix(host, "tcp://") {
		// This host's agent may coordinate another cluster altogether.
		return nil, fmt.Errorf("the engine at %s is in no Swarm, so commands go to its coordinator, "+
			"which takes an operator.key that you can read; pass --dir, or use ssh://", host)
	}
	if isPlain {
		e.Backend, err = engines.Connect(ctx, e.Agent, e.Notify)
	}
	// Where no agent answers, the error is Swarm's, which names both ways on.
	if !isPlain || errors.Is(err, agentapi.ErrNoAgent) {
		e.Backend, err = swarm.New(docker, found.Info, e.Agent.Send, e.Notify)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}
