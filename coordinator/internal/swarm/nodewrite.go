package swarm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/store"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	// conflictRetries bounds the re-reads when an object keeps changing under a write.
	conflictRetries = 8
	// nodesPerCheck keeps a write close behind the check that allowed it.
	nodesPerCheck = 2 * parallelCalls
)

// relabel edits the labels of nodes, where that is harmless. It returns why it left the others alone, by node ID.
func (b *Backend) relabel(ctx context.Context, nodeIDs []string, edit func(nodeID string, labels map[string]string)) (map[string]string, error) {
	refused := map[string]string{}
	for ids := range slices.Chunk(nodeIDs, nodesPerCheck) {
		err := b.relabelOnce(ctx, ids, edit, refused)
		for attempt := 1; attempt < conflictRetries && store.IsOutOfSequence(err); attempt++ {
			err = b.relabelOnce(ctx, ids, edit, refused)
		}
		if err != nil {
			return refused, err
		}
	}
	return refused, nil
}

func (b *Backend) relabelOnce(ctx context.Context, ids []string, edit func(string, map[string]string), refused map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	nodes, err := b.docker.NodeList(ctx, client.NodeListOptions{Filters: client.Filters{}.Add("id", ids...)})
	if err != nil {
		return fmt.Errorf("list the Swarm's nodes: %w", err)
	}
	edited, onNodes := map[string]map[string]string{}, client.Filters{}
	for _, node := range nodes.Items {
		labels := map[string]string{}
		maps.Copy(labels, node.Spec.Labels)
		if edit(node.ID, labels); !maps.Equal(labels, node.Spec.Labels) {
			edited[node.ID] = labels
			onNodes.Add("node", node.ID)
		}
	}
	if len(edited) == 0 {
		return nil
	}
	tasks, err := b.docker.TaskList(ctx, client.TaskListOptions{Filters: onNodes})
	if err != nil {
		return fmt.Errorf("list the Swarm's tasks: %w", err)
	}
	services, err := b.docker.ServiceList(ctx, client.ServiceListOptions{})
	if err != nil {
		return fmt.Errorf("list the Swarm's services: %w", err)
	}
	byService := tasksByService(tasks.Items, services.Items)

	// No write is cancelled for another's failure, so that each one's outcome is known.
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(parallelCalls)
	for _, node := range nodes.Items {
		if edited[node.ID] == nil {
			continue
		}
		group.Go(func() error {
			if harm := harmOfWrite(node, edited[node.ID], services.Items, byService); harm != "" {
				mu.Lock()
				defer mu.Unlock()
				refused[node.ID] = harm
				return nil
			}
			node.Spec.Labels = edited[node.ID]
			_, err := b.docker.NodeUpdate(ctx, node.ID, client.NodeUpdateOptions{Version: node.Version, Spec: node.Spec})
			if err != nil && !errdefs.IsNotFound(err) {
				return fmt.Errorf("label node %s (%s): %w", node.Description.Hostname, node.ID, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// harmOfWrite says which task Swarm would stop if node were written to, with these labels. It is empty if none.
//
// On any write to an active node, Swarm replaces its outdated global tasks at once, whatever their update's
// pace, and rejects the tasks that break their service's constraints or exceed the node's resources.
func harmOfWrite(node api.Node, labels map[string]string, services []api.Service, tasks map[string]taskList) string {
	model := servicespec.Node(&node, node.ID)
	if model.Down || model.Availability != placement.Active {
		return ""
	}
	// To take a level's label away is to ask for the tasks that need it to go.
	maps.DeleteFunc(model.Labels, func(label, value string) bool { return !isDerived(label, value) })
	model.Labels = merged(model.Labels, labels)
	left := model.Reservable
	for i := range services {
		service := &services[i]
		here := tasks[service.ID].where(func(task *api.Task) bool { return task.NodeID == node.ID })
		wanted := here.where(func(task *api.Task) bool { return task.DesiredState != api.TaskStateShutdown })
		isAllowed := len(here) == 0 || meets(model, &placement.Service{Constraints: constraintsOf(&service.Spec)})
		if service.Spec.Mode.Global != nil && len(here) > 0 && isAllowed && hasOutdated(service, here) {
			return fmt.Sprintf("a write to %s would hurry the update of %s", node.Description.Hostname, service.Spec.Name)
		}
		if len(wanted) > 0 && !isAllowed {
			return fmt.Sprintf("a write to %s would stop a task of %s, whose constraints it does not meet", node.Description.Hostname, service.Spec.Name)
		}
		// Engines before 29.6 count the finished tasks of jobs too.
		for _, task := range wanted {
			if task.Spec.Resources != nil && !take(&left, servicespec.Reservation(task.Spec.Resources.Reservations)) {
				const harm = "a write to %s would stop a task, since Swarm counts more reserved there than it has, finished jobs included (see `docker node ps %[1]s`)"
				return fmt.Sprintf(harm, node.Description.Hostname)
			}
		}
	}
	return ""
}

// hasOutdated reports whether a global service's tasks on one node are not just one of its current version.
func hasOutdated(service *api.Service, here taskList) bool {
	held := here.where(func(task *api.Task) bool { return task.DesiredState != api.TaskStateShutdown })
	if len(held) == 0 {
		held = here.latest()
	}
	// A task does not show the ports that it was made with, so the spec before has to tell.
	portsChanged := service.PreviousSpec != nil && isUpdating(service) &&
		servicespec.FieldsOf(service.PreviousSpec).Against(servicespec.FieldsOf(&service.Spec)).AltersEndpoint()
	return len(held) > 1 || portsChanged || taskDifference(held[0], &service.Spec.TaskTemplate).AltersTasks()
}

func merged[M ~map[string]V, V any](first, second M) M {
	all := M{}
	maps.Copy(all, first)
	maps.Copy(all, second)
	return all
}

func constraintsOf(spec *api.ServiceSpec) []string {
	if spec.TaskTemplate.Placement == nil {
		return nil
	}
	return spec.TaskTemplate.Placement.Constraints
}

// meets reports whether a node, if it were active, would meet a service's constraints and required levels.
func meets(node placement.Node, service *placement.Service) bool {
	node.Down, node.Availability = false, placement.Active
	rules := &placement.Service{Constraints: service.Constraints, Require: service.Require}
	names, _ := placement.Eligible([]placement.Node{node}, rules) // Swarm has accepted the constraints
	return len(names) > 0
}

// take subtracts a reservation from what is left, and reports whether there was enough.
func take(left *placement.Reservation, reserved placement.Reservation) bool {
	left.NanoCPUs -= reserved.NanoCPUs
	left.MemoryBytes -= reserved.MemoryBytes
	for kind, count := range reserved.Generic {
		if left.Generic[kind] < count {
			return false
		}
		left.Generic[kind] -= count
	}
	return left.NanoCPUs >= 0 && left.MemoryBytes >= 0
}
