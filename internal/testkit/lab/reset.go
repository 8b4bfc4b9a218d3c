package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

// windDown is longer than Swarm takes to clear a node of its tasks.
const windDown = 30 * time.Second

// Reset returns the lab to an empty cluster of active, ready nodes. Agents are
// started afresh, so that their smoothed figures carry no earlier load.
func (l *Lab) Reset(ctx context.Context) error {
	if _, err := l.machine.engine.ContainerStart(ctx, registryContainer, client.ContainerStartOptions{}); err != nil {
		return err
	}
	// An engine that has left a Swarm can hang in setting up the next one's ingress network. Its overlay
	// networks then do not work, and a hundred node updates later it takes no more tasks. So it is restarted.
	info, err := l.Manager.Engine.Info(ctx, client.InfoOptions{})
	needsRestart := err == nil && l.IsSwarm() && info.Info.Swarm.LocalNodeState == swarm.LocalNodeStateInactive
	err = l.Each(func(n *Node) error {
		if needsRestart {
			if err := n.Stop(ctx); err != nil {
				return err
			}
		}
		if _, err := n.powerOn(ctx); err != nil {
			return err
		}
		_, err := n.labnode(ctx, "", "clean")
		return err
	})
	if err != nil {
		return err
	}
	if l.options.NoSwarm {
		err = l.Each(func(n *Node) error { return n.resetPlain(ctx) })
	} else {
		err = l.resetSwarm(ctx)
	}
	if err == nil {
		err = l.Each(func(n *Node) error { return n.pullWorkload(ctx) })
	}
	if err != nil || l.options.NoAgents {
		return err
	}
	// Workers look for the manager's agent first, so it should be there.
	for _, n := range l.Nodes {
		if err := n.StartAgent(ctx); err != nil {
			return err
		}
	}
	return l.WaitAgents(ctx)
}

func (l *Lab) resetSwarm(ctx context.Context) error {
	if err := l.formSwarm(ctx); err != nil {
		return err
	}
	if err := Wait(ctx, "services, secrets and configs to go", l.removeSwarmObjects); err != nil {
		return err
	}
	return l.Each(func(n *Node) error { return n.reset(ctx) })
}

func (l *Lab) removeSwarmObjects(ctx context.Context) error {
	engine := l.Manager.Engine
	services, err := engine.ServiceList(ctx, client.ServiceListOptions{})
	for _, service := range services.Items {
		_, failure := engine.ServiceRemove(ctx, service.ID, client.ServiceRemoveOptions{})
		err = errors.Join(err, failure)
	}
	if err != nil {
		return err
	}
	secrets, err := engine.SecretList(ctx, client.SecretListOptions{})
	for _, secret := range secrets.Items {
		_, failure := engine.SecretRemove(ctx, secret.ID, client.SecretRemoveOptions{})
		err = errors.Join(err, failure)
	}
	if err != nil {
		return err
	}
	configs, err := engine.ConfigList(ctx, client.ConfigListOptions{})
	for _, config := range configs.Items {
		_, failure := engine.ConfigRemove(ctx, config.ID, client.ConfigRemoveOptions{})
		err = errors.Join(err, failure)
	}
	return err
}

func (n *Node) reset(ctx context.Context) error {
	if err := n.waitRejoined(ctx); err != nil {
		return err
	}
	if err := Wait(ctx, n.Name+" to be active and unlabelled", n.resetSpec); err != nil {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, windDown)
	defer cancel()
	if Wait(briefly, n.Name+" to be empty", n.removeLeftovers) == nil {
		return nil
	}
	// An engine keeps an overlay network that was busy when its last task went, until it restarts.
	if err := n.Stop(ctx); err != nil {
		return err
	}
	if _, err := n.powerOn(ctx); err != nil {
		return err
	}
	if err := n.waitRejoined(ctx); err != nil {
		return err
	}
	return Wait(ctx, n.Name+" to be empty after a restart", n.removeLeftovers)
}

func (n *Node) pullWorkload(ctx context.Context) error {
	return Wait(ctx, "the workload on "+n.Name, func(ctx context.Context) error {
		for _, image := range []string{WorkloadV1, WorkloadV2} {
			if _, err := n.Engine.ImageInspect(ctx, image); err == nil {
				continue
			}
			if err := pull(ctx, n.Engine, image); err != nil {
				return err
			}
		}
		return nil
	})
}

func (n *Node) resetSpec(ctx context.Context) error {
	manager := n.lab.Manager
	want := swarm.NodeSpec{Role: swarm.NodeRoleWorker, Availability: swarm.NodeAvailabilityActive}
	if n == manager {
		want.Role = swarm.NodeRoleManager
	}
	seen, err := manager.Engine.NodeInspect(ctx, n.ID, client.NodeInspectOptions{})
	if err != nil {
		return err
	}
	if spec := seen.Node.Spec; spec.Role == want.Role && spec.Availability == want.Availability && len(spec.Labels) == 0 {
		return nil
	}
	_, err = manager.Engine.NodeUpdate(ctx, n.ID, client.NodeUpdateOptions{Version: seen.Node.Version, Spec: want})
	return err
}

// removeLeftovers fails while Swarm is still winding tasks down, so it is called until it succeeds.
func (n *Node) removeLeftovers(ctx context.Context) error {
	if err := removeContainers(ctx, n.Engine, nil); err != nil {
		return err
	}
	var own client.Filters
	if n != n.lab.Manager {
		own = client.Filters{}.Add("node", n.ID)
	}
	tasks, err := n.lab.Manager.Engine.TaskList(ctx, client.TaskListOptions{Filters: own})
	if err != nil {
		return err
	}
	// Swarm never forgets the finished tasks of a job that was removed.
	tasks.Items = slices.DeleteFunc(tasks.Items, func(task swarm.Task) bool {
		return task.DesiredState == swarm.TaskStateComplete && task.Status.State != swarm.TaskStateRunning
	})
	if len(tasks.Items) > 0 {
		return fmt.Errorf("%d tasks remain", len(tasks.Items))
	}
	return errors.Join(
		removeNetworks(ctx, n.Engine, client.Filters{}.Add("type", "custom")),
		removeVolumes(ctx, n.Engine, nil))
}

func removeContainers(ctx context.Context, engine *client.Client, filters client.Filters) error {
	containers, err := engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	var group errgroup.Group
	for _, c := range containers.Items {
		group.Go(func() error {
			_, err := engine.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
			return err
		})
	}
	return errors.Join(err, group.Wait())
}

// removeNetworks spares the two networks that Swarm makes for itself.
func removeNetworks(ctx context.Context, engine *client.Client, filters client.Filters) error {
	networks, err := engine.NetworkList(ctx, client.NetworkListOptions{Filters: filters})
	for _, network := range networks.Items {
		if network.Ingress || network.Name == "docker_gwbridge" {
			continue
		}
		_, failure := engine.NetworkRemove(ctx, network.ID, client.NetworkRemoveOptions{})
		err = errors.Join(err, failure)
	}
	return err
}

func removeVolumes(ctx context.Context, engine *client.Client, filters client.Filters) error {
	volumes, err := engine.VolumeList(ctx, client.VolumeListOptions{Filters: filters})
	for _, volume := range volumes.Items {
		_, failure := engine.VolumeRemove(ctx, volume.Name, client.VolumeRemoveOptions{})
		err = errors.Join(err, failure)
	}
	return err
}
