package swarm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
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
		labels := merged(node.Spec.Labels, nil)
		if edit(node.ID, labels); !maps.Equal(labels, node.Spec.Labels) {
			edited[node.ID] = labels
			onNodes.Add("node", node.ID)
		}
	}
	if len(edited) == 0 {
		return nil
	}
	tasks, tasksErr := b.docker.TaskList(ctx, client.TaskListOptions{Filters: onNodes})
	services, err := b.docker.ServiceList(ctx, client.ServiceListOptions{})
	if err := cmp.Or(tasksErr, err); err != nil {
		return fmt.Errorf("list the Swarm's tasks and services: %w", err)
	}
	byService := swarmrules.TasksByService(tasks.Items, services.Items)

	// No write is cancelled for another's failure, so that each one's outcome is known.
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(parallelCalls)
	for _, node := range nodes.Items {
		if edited[node.ID] == nil {
			continue
		}
		group.Go(func() error {
			if harm := harmOfLabels(node, edited[node.ID], services.Items, byService); harm != "" {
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

// harmOfLabels says which task Swarm would stop if node were given these labels. It is empty if none.
func harmOfLabels(node api.Node, labels map[string]string, services []api.Service, tasks map[string]swarmrules.TaskList) string {
	// To take a level's label away is to ask for the tasks that need it to go, so that is no harm.
	levels := maps.Clone(node.Spec.Labels)
	maps.DeleteFunc(levels, func(label, value string) bool { return !isDerived(label, value) })
	node.Spec.Labels = merged(levels, labels)
	return swarmrules.HarmOfWrite(node, services, tasks)
}

// merged returns a new map, which is never nil.
func merged[M ~map[string]V, V any](first, second M) M {
	all := M{}
	maps.Copy(all, first)
	maps.Copy(all, second)
	return all
}

// SetAvailability implements [backend.Lock]. Swarm stops whatever is left on a node that is drained.
func (l *Lock) SetAvailability(ctx context.Context, nodeID string, to placement.Availability) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The operator has asked for this very write, so it is made all the same.
	if node := find(l.nodes, func(node *api.Node) bool { return node.ID == nodeID }); node != nil && to == placement.Active {
		active := *node
		active.Spec.Availability = api.NodeAvailabilityActive
		switch harm := harmOfLabels(active, node.Spec.Labels, l.asStored(), l.tasks); {
		case node.Spec.Availability == api.NodeAvailabilityActive:
			return nil
		case harm != "" && node.Spec.Availability == api.NodeAvailabilityPause:
			l.backend.noticef("as with `docker node update`, %s", harm)
		}
	}
	for range conflictRetries {
		var found client.NodeInspectResult
		if found, err = l.backend.docker.NodeInspect(ctx, nodeID, client.NodeInspectOptions{}); err == nil {
			err = l.lease.Check(ctx)
		}
		if err == nil {
			found.Node.Spec.Availability = api.NodeAvailability(to.String())
			_, err = l.backend.docker.NodeUpdate(ctx, nodeID, client.NodeUpdateOptions{Version: found.Node.Version, Spec: found.Node.Spec})
		}
		if !store.IsOutOfSequence(err) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("set the node to %s: %w", to, err)
	}
	return nil
}
