package observe

import (
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

// addTraffic needs the nodes' samples to have been joined. reports is keyed by node ID.
func (c *Cluster) addTraffic(load wire.ClusterLoad, reports map[string]*wire.NodeLoad) {
	for _, pair := range load.History.Traffic {
		c.Snapshot.Traffic = append(c.Snapshot.Traffic, placement.Traffic{A: pair.A, B: pair.B, BitsPerSec: pair.BitsPerSec, Watched: pair.Watched})
	}
	c.TrafficNow, c.TrafficGaps = history.TrafficNow(load.Nodes), map[string]string{}
	for _, node := range c.Snapshot.Nodes {
		switch report := reports[node.ID]; {
		case node.Down:
		case node.Stale:
			c.TrafficGaps[node.Name] = "there is no fresh sample"
		case report.Traffic == nil:
			c.TrafficGaps[node.Name] = "traffic is not measured; set `traffic: true` in the agent's configuration"
		case report.Traffic.Error != "":
			c.TrafficGaps[node.Name] = report.Traffic.Error
		}
	}
}

// stalledResources picks those that a node's tasks wait for so much that it has no room, whatever its load.
func stalledResources(host *metrics.Host) (stalled []placement.Resource) {
	const leastPercent = 40
	for r, name := range metricNames {
		used, capacity := placement.Resources(host.Used).Get(placement.Resource(r)), placement.Resources(host.Capacity).Get(placement.Resource(r))
		// A container that runs into a limit of its own also stalls. On a half-empty node that is the likelier cause.
		if host.StalledPercent[name] >= leastPercent && 2*used >= capacity {
			stalled = append(stalled, placement.Resource(r))
		}
	}
	return stalled
}
