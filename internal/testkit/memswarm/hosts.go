package memswarm

import (
	"slices"
	"strings"
	"time"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// Host is a node as a program on it would see it.
type Host struct {
	ID, Name              string
	NanoCPUs, MemoryBytes int64
	// DiedAt is zero unless the node has been killed.
	DiedAt time.Time
	// Containers are those that run, in the order of their tasks' IDs.
	Containers []Container
}

// Container is a task that runs.
type Container struct {
	TaskID, Service, Image string
	// Login is the one that Swarm gave the node to pull with.
	Login   string
	Env     []string
	Started time.Time
}

// Hosts returns the nodes in the order of their IDs. It takes no time, and needs no leader.
func (s *Swarm) Hosts() []Host {
	nodes, err := finder[*api.Node](store.FindNodes).in(s.store, store.All)
	s.check(err)
	hosts := make([]Host, len(nodes))
	for i, node := range nodes {
		size := node.Description.Resources
		hosts[i] = Host{
			ID: node.ID, Name: node.Description.Hostname, NanoCPUs: size.NanoCPUs, MemoryBytes: size.MemoryBytes,
			DiedAt: s.agent.timeOfDeath(node.ID), Containers: s.containersOn(node.ID),
		}
	}
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.ID, b.ID) })
	return hosts
}

func (s *Swarm) containersOn(nodeID string) (containers []Container) {
	tasks, err := finder[*api.Task](store.FindTasks).in(s.store, store.ByNodeID(nodeID))
	s.check(err)
	for _, task := range tasks {
		if task.Status.State != api.TaskStateRunning {
			continue
		}
		spec, since := task.Spec.GetContainer(), task.Status.Timestamp
		container := Container{
			TaskID: task.ID, Service: task.ServiceAnnotations.Name, Image: spec.Image, Env: spec.Env,
			Started: time.Unix(since.Seconds, int64(since.Nanos)),
		}
		if spec.PullOptions != nil {
			container.Login = spec.PullOptions.RegistryAuth
		}
		containers = append(containers, container)
	}
	return containers
}

func (a *agent) timeOfDeath(nodeID string) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.diedAt[nodeID]
}
