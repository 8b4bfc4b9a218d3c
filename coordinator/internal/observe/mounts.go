package observe

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// checkBinds asks the nodes which sources of the services' bind mounts they lack.
func (o *Observer) checkBinds(ctx context.Context, cluster *Cluster, wanted []placement.Service) (warnings []string) {
	var order wire.Orders
	for i := range wanted {
		if !wanted[i].Mode.IsGlobal() {
			order.Paths = append(order.Paths, wanted[i].Binds...)
		}
	}
	nodes := cluster.Snapshot.Nodes
	for _, node := range nodes {
		if !node.Stale {
			order.NodeIDs = append(order.NodeIDs, node.ID)
		}
	}
	order.Paths = slices.Compact(slices.Sorted(slices.Values(order.Paths)))
	if len(order.Paths) == 0 || len(order.NodeIDs) == 0 || cluster.inventory.File != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, agentapi.Timeout)
	defer cancel()
	answers, err := o.Agent.Send(ctx, order)
	if err != nil {
		return []string{"the sources of bind mounts were not checked: " + err.Error()}
	}
	for i := range nodes {
		answer := answers[nodes[i].ID]
		if nodes[i].MissingPaths = answer.Missing; answer.Unreachable != "" {
			warnings = append(warnings, fmt.Sprintf("the sources of bind mounts were not checked on %s: %s", nodes[i].Name, answer.Unreachable))
		}
	}
	return warnings
}

// correctData brings what a service's spec suggests of its data into line with its real mounts.
func (c *Cluster) correctData(service *placement.Service) {
	service.LocalData = service.LocalData || c.hasImageVolume[service.Name]
	service.Volumes = slices.DeleteFunc(slices.Clone(service.Volumes), func(volume string) bool { return c.remoteVolumes[volume] })
}

// keepLocalVolumes takes a volume for local if it is on any node, or is mounted on one whose volumes are unknown.
func (c *Cluster) keepLocalVolumes() {
	isUnknown := map[string]bool{}
	for _, node := range c.Snapshot.Nodes {
		isUnknown[node.Name] = node.VolumesUnknown
		for _, volume := range node.Volumes {
			delete(c.remoteVolumes, volume)
		}
	}
	for _, service := range c.Snapshot.Services {
		if slices.ContainsFunc(service.Running, func(replica placement.Replica) bool { return isUnknown[replica.Node] }) {
			maps.DeleteFunc(c.remoteVolumes, func(volume string, _ bool) bool { return slices.Contains(service.Volumes, volume) })
		}
	}
}
