package daemon

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("swarmplace_"+name, help, labels, nil)
}

var (
	ownSampleAge = describe("agent_sample_age_seconds", "Age of this agent's own sample. It is missing while the agent waits for its engine.")
	ownLoad      = describe("agent_load_ratio", "This host's use as a share of its capacity.", "resource")
	members      = describe("agent_members", "Agents that gossip finds alive, this one included.")
	leader       = describe("agent_leader", "1 on the agent that runs the automatic mode.")
	clusterUp    = describe("cluster_up", "1 if this manager's agent could read the cluster.")
	nodeLoad     = describe("node_load_ratio", "A node's use as a share of its capacity. It is missing without a fresh sample.", "node", "resource")
	nodeCeiling  = describe("node_ceiling_ratio", "The load that a node should stay under.", "node")
	nodeInfo     = describe("node_info", "Always 1, with a node's role, availability and class.", "node", "role", "availability", "class")
	nodeReady    = describe("node_ready", "1 unless the node is down.", "node")
	nodeStale    = describe("node_stale", "1 if the node has no fresh sample.", "node")
	nodeAge      = describe("node_sample_age_seconds", "Age of a node's last sample.", "node")
	nodeTasks    = describe("node_tasks", "Tasks on a node.", "node")
	unplaced     = describe("service_unplaced_replicas", "Replicas that have no node.", "service")
)

// collector reads the agent, and on a manager the cluster, at each scrape.
type collector struct{ *cache }

// Describe leaves the collector unchecked, since a worker has only some of the metrics.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	}
	flag := map[bool]float64{true: 1}
	loads := func(desc *prometheus.Desc, node *placement.Node, labels ...string) {
		for _, r := range placement.AllResources() {
			if capacity := node.Capacity.Get(r); capacity > 0 && !node.Stale {
				gauge(desc, float64(node.Used.Get(r))/float64(capacity), append(labels, r.String())...)
			}
		}
	}
	host := c.agent
	if sample, age, exists := host.Sample(); exists {
		var self placement.Node
		observe.Measure(&self, &wire.NodeLoad{Host: sample, Age: age})
		gauge(ownSampleAge, age.Seconds())
		loads(ownLoad, &self)
	}
	gauge(members, float64(len(host.Members())))
	if gauge(leader, flag[host.IsLeader()]); !host.IsManager() {
		return
	}
	cluster, err := c.get(context.Background())
	if gauge(clusterUp, flag[err == nil]); err != nil {
		return
	}
	for n, status := range cluster.Statuses {
		node := &cluster.Snapshot.Nodes[n]
		loads(nodeLoad, node, node.Name)
		gauge(nodeCeiling, status.CeilingPercent/100, node.Name)
		gauge(nodeInfo, 1, node.Name, node.Role(), node.Availability.String(), status.Class.String())
		gauge(nodeReady, flag[!node.Down], node.Name)
		gauge(nodeStale, flag[node.Stale], node.Name)
		gauge(nodeTasks, float64(status.Tasks), node.Name)
		if age, hasReported := cluster.SampleAge[node.Name]; hasReported {
			gauge(nodeAge, age.Seconds(), node.Name)
		}
	}
	for service, count := range cluster.Unplaced() {
		gauge(unplaced, float64(count), service)
	}
}
