package runner

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// inspection is what the engine said of a container while the list showed it as summary.
type inspection struct {
	summary                 string
	state                   wire.ContainerState
	created, started, ended time.Time
}

// survey inspects only the containers that are young, or whose line in the list has changed.
func (r *Runner) survey(ctx context.Context, pools []system.NetworkAddressPool) (*wire.Survey, error) {
	containers, err := r.find(ctx)
	if err != nil {
		return nil, err
	}
	networks, err := r.engine.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list networks: %w", err)
	}
	r.mu.Lock()
	before := r.inspected
	r.mu.Unlock()
	survey, now := &wire.Survey{Containers: map[string]wire.ContainerState{}}, map[string]inspection{}
	for _, c := range containers {
		known := before[c.ID]
		if known.summary != c.Status || strings.Contains(c.Status, "second") {
			found, err := r.engine.ContainerInspect(ctx, c.ID, client.ContainerInspectOptions{})
			if errdefs.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("inspect container %.12s: %w", c.ID, err)
			}
			known = inspect(c.Status, &found.Container)
		}
		if known.state.State == container.StateExited && before[c.ID].state.State != container.StateExited {
			if err := r.checkNotStopping(ctx); err != nil {
				return nil, err
			}
		}
		now[c.ID] = known
		known.state.Age, known.state.Up = max(0, time.Since(known.created)), max(0, time.Since(known.started))
		known.state.EndedBeforeEngine = known.state.State == container.StateExited && known.ended.Before(engineStart(networks.Items))
		survey.Containers[c.Labels[wire.TaskLabel]] = known.state
	}
	r.mu.Lock()
	r.inspected = now
	r.mu.Unlock()
	for _, network := range networks.Items {
		if network.Labels[wire.ClusterLabel] == r.cluster {
			survey.Networks = append(survey.Networks, network.Name)
		}
	}
	survey.SpareNetworks = new(spareNetworks(pools, networks.Items))
	return survey, nil
}

// checkNotStopping fails if the engine takes no new connection. An old one still answers
// on those that are open while it shuts down, and its containers then look finished.
func (r *Runner) checkNotStopping(ctx context.Context) error {
	engine, canDial := r.engine.(interface {
		Dialer() func(context.Context) (net.Conn, error)
	})
	if !canDial {
		return nil
	}
	conn, err := engine.Dialer()(ctx)
	if err != nil {
		return fmt.Errorf("the engine is stopping: %w", err)
	}
	return conn.Close()
}

func inspect(summary string, c *container.InspectResponse) inspection {
	found := inspection{summary: summary, state: wire.ContainerState{Restarts: c.RestartCount, ImageVolume: servicespec.HasImageVolume(c)}}
	found.created, _ = time.Parse(time.RFC3339Nano, c.Created) // without a time it counts as old
	if c.State != nil {
		found.started, _ = time.Parse(time.RFC3339Nano, c.State.StartedAt)
		found.ended, _ = time.Parse(time.RFC3339Nano, c.State.FinishedAt)
		found.state.State, found.state.ExitCode, found.state.OutOfMemory = c.State.Status, c.State.ExitCode, c.State.OOMKilled
		if c.State.Health != nil {
			found.state.Health = c.State.Health.Status
		}
	}
	return found
}
