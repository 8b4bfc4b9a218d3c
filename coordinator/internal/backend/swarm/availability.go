package swarm

import (
	"context"
	"fmt"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/placement"
)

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
