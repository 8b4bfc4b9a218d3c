// Package swarm is the backend for a Docker Swarm. Its files are grouped by name:
//
//   - state and inventory read the Swarm, and api_* hold the calls that need more than Docker's client gives.
//   - deploy_* take a request through resolve, prepare, apply and await.
//   - steer connects one service to package [steering], which chooses the writes.
//   - upgrade finds the services that any write would restart, since an older engine stored them.
//   - lock and claim share the cluster between commands, and sweep* clear up after those that died.
//   - constraints holds services to their data and levels for good, and records, versions and events are what is stored in Swarm configs.
package swarm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/logstream"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// callTimeout turns an engine that hangs into an error. It outlasts the 20 s
	// that the engine itself allows a request to its manager.
	callTimeout = 25 * time.Second
	// parallelCalls keeps a manager busy without crowding out its own work.
	parallelCalls = 8
)

// Backend is a connection to a Swarm manager.
type Backend struct {
	docker *engineapi.Client
	notify func(backend.Event)
	// send gives agents an order, and exits holds their answers on why tasks ended, by task ID.
	send  Send
	exits sync.Map
	// engineVersion is the manager's when the connection was made.
	engineVersion string
	nodeID        string
	// passedTrial holds, by service ID, the managers' versions when that service passed its trial.
	passedTrial sync.Map
	// clockOffset is the manager's clock less ours.
	clockOffset time.Duration
}

// Send passes an order to agents, and returns their answers by node ID.
type Send func(context.Context, wire.Orders) (map[string]wire.Answer, error)

// New checks that docker, which info describes, is a Swarm manager. notify must be safe for concurrent use.
func New(docker *engineapi.Client, info system.Info, send Send, notify func(backend.Event)) (*Backend, error) {
	if err := checkManager(info.Swarm); err != nil {
		return nil, fmt.Errorf("the Docker engine at %s is not a Swarm manager: %w", docker.DaemonHost(), err)
	}
	b := &Backend{docker: docker, send: send, notify: notify, engineVersion: info.ServerVersion, nodeID: info.Swarm.NodeID}
	if now, err := time.Parse(time.RFC3339Nano, info.SystemTime); err == nil {
		b.clockOffset = time.Until(now)
	}
	return b, nil
}

func checkManager(info api.Info) error {
	switch {
	case info.LocalNodeState == api.LocalNodeStateLocked:
		return errors.New("its Swarm is locked; run `docker swarm unlock`")
	case info.ControlAvailable:
		return nil
	case info.LocalNodeState == api.LocalNodeStateActive:
		return errors.New("it is a worker; run this on a manager, or point DOCKER_HOST at one")
	case info.Error != "":
		return errors.New(info.Error)
	}
	return errors.New("it is in no Swarm; run `docker swarm init`, or point DOCKER_HOST at a manager; for plain engines, run this where `swarmplace agent --coordinator` runs")
}

// Close releases the connections that the backend opened itself.
func (b *Backend) Close() { b.docker.Release() }

// age returns how long ago the manager's clock read t.
func (b *Backend) age(t time.Time) time.Duration { return time.Since(t) + b.clockOffset }

func (b *Backend) noticef(format string, args ...any) {
	b.notify(backend.Event{Notice: fmt.Sprintf(format, args...)})
}

// Logs implements [backend.Backend].
func (b *Backend) Logs(ctx context.Context, name string, options backend.LogOptions, emit func(backend.LogLine)) error {
	state, err := b.observe(ctx)
	if err != nil {
		return err
	}
	service := state.service(name)
	if service == nil {
		var known []string
		for _, other := range state.services {
			known = append(known, other.Spec.Name)
		}
		return backend.NoSuchService(name, known...)
	}
	request := client.ServiceLogsOptions(logstream.Options(options.Since, options.Tail))
	request.Follow, request.Details = options.Follow, true
	stream, err := b.docker.ServiceLogs(ctx, service.ID, request)
	if err != nil {
		return fmt.Errorf("read the logs of %s: %w", name, err)
	}
	defer stream.Close()
	container := service.Spec.TaskTemplate.ContainerSpec
	return logstream.Read(stream, container != nil && container.TTY, func(line logstream.Line) {
		details, text, _ := strings.Cut(line.Text, " ")
		entry := backend.LogLine{Task: name, At: line.At, Text: text}
		for detail := range strings.SplitSeq(details, ",") {
			switch key, id, _ := strings.Cut(detail, "="); key {
			case "com.docker.swarm.node.id":
				entry.Node = state.nodeNames[id]
			case "com.docker.swarm.task.id":
				for _, task := range state.tasks[service.ID] {
					if task.ID == id && task.Slot > 0 {
						entry.Task = fmt.Sprintf("%s.%d", name, task.Slot)
					}
				}
			}
		}
		emit(entry)
	})
}
