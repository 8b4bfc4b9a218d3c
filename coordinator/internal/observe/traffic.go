package observe

import (
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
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
