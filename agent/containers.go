package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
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
		Add("event", "start", "die", "oom", "create", "destroy", "update", "remove", "pull", "tag", "untag", "delete", "import", "load", "prune")
	// Events blocks until the engine answers, and its context must outlive that.
	hung := time.AfterFunc(engineTimeout, cancel)
	stream := a.config.Engine.Events(ctx, client.EventsListOptions{Filters: filters})
	hung.Stop()
	relist := time.NewTicker(relistInterval)
	defer relist.Stop()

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
			running, err = a.listContainers(ctx, running)
			changed = true
		case event := <-stream.Messages:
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
		if c, ok := known[summary.ID]; ok {
			running[summary.ID] = c
		} else if err := a.inspect(ctx, summary.ID, running); err != nil {
			return nil, err
		}
	}
	return running, nil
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
	if details.NetworkSettings != nil && details.NetworkSettings.Networks["host"] != nil {
		c.SharedNetwork = true
	}
	return c
}

// killsReportedFor lets a manager's agent that was away for a moment hear of a kill.
const killsReportedFor = 5 * time.Minute

type recentKill struct {
	wire.Kill
	at time.Time
}

// noteKill records an out-of-memory kill. The container may have died before it was ever listed.
func (a *Agent) noteKill(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	c, known := a.containers.get().running[id]
	if !known {
		result, err := a.config.Engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		if err != nil {
			a.log.Warn("a container ran out of memory, and cannot be inspected", "container", id, "error", err)
			return
		}
		c = describe(&result.Container)
	}
	kill := wire.Kill{ContainerID: id, Service: c.service, Image: c.image, MemoryBytes: c.memoryLimitBytes}
	if report := a.report.get(); report != nil {
		if i := slices.IndexFunc(report.roster.Containers, func(c wire.Container) bool { return c.ID == id }); i >= 0 && kill.MemoryBytes == 0 {
			kill.MemoryBytes = report.use[i].Used().MemoryBytes
		}
		// A limit above the node's memory is not what the container ran into.
		kill.MemoryBytes = min(kill.MemoryBytes, report.host.Capacity.MemoryBytes)
	}
	kills := slices.DeleteFunc(slices.Clone(a.kills.get()), func(k recentKill) bool { return k.ContainerID == id })
	a.kills.set(append(kills[max(0, len(kills)+1-wire.MaxKills):], recentKill{kill, time.Now()}))
}

func (a *Agent) recentKills() (kills []wire.Kill) {
	for _, kill := range a.kills.get() {
		if time.Since(kill.at) < killsReportedFor {
			kills = append(kills, kill.Kill)
		}
	}
	return kills
}

// The engine walks every container's files to size it, so it is seldom asked.
const (
	layersFirst    = time.Minute
	layersInterval = 15 * time.Minute
	layersTimeout  = 5 * time.Minute
)

// followLayers keeps a.layerBytes current. A writable layer is all the disk
// space that a replica takes along to another node, since its volumes never go.
func (a *Agent) followLayers(ctx context.Context) {
	health := trouble{log: a.log, failing: "cannot measure the containers' disk space", healed: "measuring the containers' disk space again"}
	for wait := layersFirst; pause(ctx, wait, wait, nil); wait = layersInterval {
		listCtx, cancel := context.WithTimeout(ctx, layersTimeout)
		list, err := a.config.Engine.ContainerList(listCtx, client.ContainerListOptions{Size: true})
		cancel()
		health.note(ctx, err)
		sizes := make(map[string]int64, len(list.Items))
		for _, c := range list.Items {
			sizes[c.ID] = max(0, c.SizeRw)
		}
		a.layerBytes.set(sizes)
	}
}
