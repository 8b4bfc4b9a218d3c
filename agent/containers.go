package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// relistInterval bounds how long a lost event goes unnoticed.
const relistInterval = time.Minute

// runningContainer is what the engine says about a container, once per start.
type runningContainer struct {
	metrics.Container
	taskID, service, image string
	imageVolume            bool
	memoryLimitBytes       int64
	networkOf              map[netip.Addr]string
}

// containerList is the running containers by ID.
type containerList struct {
	running map[string]runningContainer
	// listed is false until the engine has first been asked.
	listed bool
	// err says why running may be out of date.
	err error
}

// followEngine keeps a.containers current from the engine's events, and wakes
// the loops that other events concern.
func (a *Agent) followEngine(ctx context.Context) {
	health := trouble{log: a.log, failing: "cannot follow the engine's containers", healed: "following the engine's containers again"}
	for {
		err := a.followEvents(ctx, func() { health.note(ctx, nil) })
		if ctx.Err() != nil {
			return
		}
		health.note(ctx, err)
		a.containers.set(containerList{running: a.containers.get().running, listed: true, err: err})
		a.askSwarm.raise()
		if !pause(ctx, swarmRetry, swarmRetry, nil) {
			return
		}
	}
}

// followEvents returns when the event stream or a listing fails.
func (a *Agent) followEvents(ctx context.Context, healthy func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Naming the actions keeps out the three events of every health check.
	filters := client.Filters{}.
		Add("type", "container", "image", "volume", "node").
		Add("event", "start", "kill", "die", "oom", "create", "destroy", "update", "remove", "pull", "tag", "untag", "delete", "import", "load", "prune")
	// Events blocks until the engine answers, and its context must outlive that.
	hung := time.AfterFunc(engineTimeout, cancel)
	stream := a.config.Engine.Events(ctx, client.EventsListOptions{Filters: filters})
	hung.Stop()
	relist := time.NewTicker(relistInterval)
	defer relist.Stop()
	kills := newKillWatch(kernelKills)

	// Listing after subscribing leaves no gap. What was known is not reused,
	// because any container may have restarted while no events arrived.
	running, err := a.listContainers(ctx, nil)
	if err == nil {
		healthy()
		a.askInventory.raise()
	}
	for changed := true; err == nil; {
		if changed {
			a.containers.set(containerList{running: maps.Clone(running), listed: true})
			a.sampleNow.raise()
		}
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case err = <-stream.Err:
			return fmt.Errorf("the engine's event stream ended: %w", err)
		case <-relist.C:
			kills.forget()
			running, err = a.listContainers(ctx, running)
			changed = true
		case event := <-stream.Messages:
			if event.Type == events.ContainerEventType && kills.isOutOfMemory(event) {
				a.noteKill(ctx, event.Actor.ID)
			}
			changed, err = a.handleEvent(ctx, event, running)
		}
	}
	return err
}

func (a *Agent) handleEvent(ctx context.Context, event events.Message, running map[string]runningContainer) (changed bool, err error) {
	switch {
	case event.Type == events.NodeEventType:
		a.askSwarm.raise()
	case event.Type != events.ContainerEventType:
		a.askInventory.raise()
	case event.Action == events.ActionStart:
		return true, a.inspect(ctx, event.Actor.ID, running)
	case event.Action == events.ActionOOM:
		a.noteKill(ctx, event.Actor.ID)
		return true, nil
	case event.Action == events.ActionDie:
		delete(running, event.Actor.ID)
		return true, nil
	}
	return false, nil
}

// listContainers inspects only the containers that are not already known.
func (a *Agent) listContainers(ctx context.Context, known map[string]runningContainer) (map[string]runningContainer, error) {
	listCtx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	list, err := a.config.Engine.ContainerList(listCtx, client.ContainerListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	running := make(map[string]runningContainer, len(list.Items))
	for _, summary := range list.Items {
		if c := known[summary.ID]; c.PID != 0 {
			running[summary.ID] = c
			continue
		}
		switch err := a.inspect(ctx, summary.ID, running); {
		case ctx.Err() != nil || client.IsErrConnectionFailed(err):
			return nil, cmp.Or(err, ctx.Err())
		case err != nil:
			a.log.Warn("measuring a container by its cgroup alone", "error", err)
			running[summary.ID] = describeSummary(&summary)
		}
	}
	return running, nil
}

// describeSummary is for a container that cannot be inspected. Its process is unknown.
func describeSummary(summary *container.Summary) runningContainer {
	c := describe(&container.InspectResponse{Config: &container.Config{Labels: summary.Labels, Image: summary.Image}})
	c.ID, c.Started, c.OwnCgroupParent = summary.ID, time.Unix(summary.Created, 0), true
	return c
}

// inspect adds a container to running, unless it has already stopped.
func (a *Agent) inspect(ctx context.Context, id string, running map[string]runningContainer) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	result, err := a.config.Engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("inspect container %.12s: %w", id, err)
	}
	details := result.Container
	if details.State == nil || !details.State.Running || details.State.Pid == 0 {
		delete(running, id)
		return nil
	}
	started, err := time.Parse(time.RFC3339Nano, details.State.StartedAt)
	if err != nil {
		return fmt.Errorf("container %.12s has no valid start time: %w", id, err)
	}
	// Moved onto the monotonic clock, the start survives a step of the wall clock.
	now := time.Now()
	c := describe(&details)
	c.ID, c.PID, c.Started = id, details.State.Pid, now.Add(min(started.Sub(now), 0))
	running[id] = c
	return nil
}

func describe(details *container.InspectResponse) (c runningContainer) {
	if details.Config != nil {
		c.taskID = wire.Text(cmp.Or(details.Config.Labels["com.docker.swarm.task.id"], details.Config.Labels[wire.TaskLabel]))
		c.service = wire.Text(cmp.Or(details.Config.Labels["com.docker.swarm.service.name"], details.Config.Labels[wire.ServiceLabel]))
		image, _, _ := strings.Cut(details.Config.Image, "@")
		c.image = wire.Text(image)
	}
	if host := details.HostConfig; host != nil {
		c.SharedNetwork = host.NetworkMode == "host" || host.NetworkMode.IsContainer()
		c.OwnCgroupParent, c.memoryLimitBytes = host.CgroupParent != "", host.Memory
		c.imageVolume = servicespec.HasImageVolume(details)
	}
	if settings := details.NetworkSettings; settings != nil {
		c.SharedNetwork, c.networkOf = c.SharedNetwork || settings.Networks["host"] != nil, networksByAddress(settings.Networks)
	}
	return c
}
