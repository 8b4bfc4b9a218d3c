// Package coordinator places stacks on a live cluster. Every operation is the
// same four steps: observe the cluster, plan, apply the plan, and verify the result.
//
// It runs inside the command that the user typed, with that user's access to
// Docker. Between operations the cluster needs no coordinator at all.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/registry"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
)

// Config sets up a [Coordinator]. Only Docker is required.
type Config struct {
	// Docker reaches a Swarm manager, or the coordinator's own plain engine.
	Docker client.APIClient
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
}

type (
	// Event is news of an operation.
	Event = backend.Event
	// Phase is how far a service has come.
	Phase = backend.Phase
	// Task is one replica, with its measured use.
	Task = backend.Task
	// Outcome is where one service's replicas are after an operation.
	Outcome = backend.Outcome
	// Review is what a plan does besides placing.
	Review = backend.Review
	// DeployOptions are the choices about a deploy that do not concern placement.
	DeployOptions = backend.DeployOptions
	// Resolve says when to ask a registry about an image: "always", "changed" or "never".
	Resolve = images.When
	// LogOptions choose among a service's output.
	LogOptions = backend.LogOptions
	// LogLine is one line that a task printed.
	LogLine = backend.LogLine
)

// Coordinator acts on one cluster, one operation at a time.
type Coordinator struct {
	config     Config
	backend    backend.Backend
	agent      agentapi.Client
	registries *registry.ServiceConfig
	notify     func(Event)
	// nodeNames is keyed by ID, as of the last look.
	nodeNames map[string]string
	// imageSizes remembers the registries' answers.
	imageSizes map[string]imageSize
}

// Connect checks that the engine answers and is a Swarm manager or the
// host of the agent that coordinates plain engines.
func Connect(ctx context.Context, config Config) (*Coordinator, error) {
	var mu sync.Mutex
	c := &Coordinator{config: config, imageSizes: map[string]imageSize{}, notify: func(event Event) {
		if config.Notify != nil {
			mu.Lock()
			defer mu.Unlock()
			config.Notify(event)
		}
	}}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	docker := config.Docker
	if _, err := docker.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		return nil, fmt.Errorf("cannot reach the Docker engine at %s; start it, or point DOCKER_HOST or --context at a Swarm manager: %w", docker.DaemonHost(), err)
	}
	found, err := docker.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, fmt.Errorf("ask the Docker engine at %s about itself: %w", docker.DaemonHost(), err)
	}
	c.registries = found.Info.RegistryConfig
	isPlain := found.Info.Swarm.LocalNodeState == api.LocalNodeStateInactive
	if c.agent, err = config.reach(isPlain); err != nil {
		return nil, err
	}
	if isPlain && config.AgentAddress == "" && strings.HasPrefix(docker.DaemonHost(), "tcp://") {
		// This host's agent may coordinate another cluster altogether.
		return nil, fmt.Errorf("the engine at %s is in no Swarm, so commands go to its coordinator, which takes an operator.key that you can read; pass --dir, or use ssh://", docker.DaemonHost())
	}
	if isPlain {
		// Where no agent answers, the error is Swarm's, which names both ways on.
		switch c.backend, err = engines.Connect(ctx, c.agent, c.notify); {
		case err == nil:
			return c, nil
		case errors.Is(err, agentapi.ErrNoRoute):
			return nil, ErrNotCoordinator
		case !errors.Is(err, agentapi.ErrNoAgent):
			return nil, err
		}
	}
	if c.backend, err = swarm.New(docker, config.DockerHeaders, found.Info, c.notify); err != nil {
		return nil, err
	}
	return c, nil
}

// ErrNotCoordinator is the error of [Connect] on a plain engine whose agent is not the coordinator.
var ErrNotCoordinator = errors.New("this engine is in no Swarm, and its agent does not coordinate; run this where `swarmplace agent --coordinator` runs, or run `docker swarm init`")

// connectTimeout turns an engine that hangs into an error.
const connectTimeout = 25 * time.Second

// Close releases the coordinator's own connections. The Docker client stays the caller's to close.
func (c *Coordinator) Close() {
	c.backend.Close()
	c.agent.Close()
}

// locked runs act with scope to itself, on a state that was read in its turn.
func (c *Coordinator) locked(ctx context.Context, operation string, scope backend.Scope, act func(backend.Lock) error) error {
	lock, err := c.backend.Lock(ctx, operation, scope)
	if err != nil {
		return err
	}
	dismiss := func() {}
	if c.config.Guard != nil && lock.Holder() != "" {
		dismiss = c.config.Guard(lock.Holder())
	}
	err = act(lock)
	switch released := lock.Release(ctx); {
	case released == nil:
		dismiss()
	case err != nil:
		return errors.Join(err, released)
	default:
		c.notify(Event{Notice: released.Error()})
	}
	return err
}

// Remove deletes a stack, as docker stack rm does, and waits until it is gone.
// It reports whether there was such a stack.
func (c *Coordinator) Remove(ctx context.Context, stack string) (found bool, err error) {
	err = c.locked(ctx, "rm "+stack, backend.Scope{Stack: stack}, func(lock backend.Lock) error {
		found, err = lock.Remove(ctx, stack)
		return err
	})
	return found, err
}

// Logs calls emit with what a service's tasks have printed, on all nodes.
func (c *Coordinator) Logs(ctx context.Context, service string, options LogOptions, emit func(LogLine)) error {
	return c.backend.Logs(ctx, service, options, emit)
}
