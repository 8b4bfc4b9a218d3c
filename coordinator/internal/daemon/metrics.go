package daemon

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autoscale"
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
	unheld       = describe("service_unheld", "1 for a service whose hold to its data has been erased.", "service")
	awayFromData = describe("service_away_from_data", "1 for a service that runs on another node than the home of its data.", "service")
	replicas     = describe("service_replicas", "Replicas that a service is to have.", "service")
	running      = describe("service_running_replicas", "Replicas that run.", "service")
	needed       = describe("service_needed_replicas", "Replicas that an autoscaled service's use calls for, whatever its minimum and maximum.", "service")
	cpuUse       = describe("service_cpu_cores", "CPU that a service's measured replicas use together.", "service")
	memoryUse    = describe("service_memory_bytes", "Memory that a service's measured replicas use together.", "service")
	networkUse   = describe("service_network_bytes_per_second", "Traffic of a service's measured replicas together.", "service")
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
	for _, lost := range cluster.LostHolds() {
		gauge(unheld, 1, lost.Service)
		gauge(awayFromData, flag[lost.RunsOn != ""], lost.Service)
	}
	for service, count := range cluster.Unplaced() {
		gauge(unplaced, float64(count), service)
	}
	collectServices(&cluster.Cluster, gauge)
}

func collectServices(cluster *observe.Cluster, gauge func(*prometheus.Desc, float64, ...string)) {
	runs, uses := map[string]int{}, map[string]placement.Resources{}
	for _, task := range cluster.Tasks {
		if task.State == "running" {
			runs[task.Service]++
		}
		if use := uses[task.Service]; task.Used != nil {
			for _, r := range placement.AllResources() {
				use.Set(r, use.Get(r)+task.Used.Get(r))
			}
			uses[task.Service] = use
		}
	}
	for _, service := range cluster.Snapshot.Services {
		if service.Mode == placement.Replicated && !service.OneShot {
			gauge(replicas, float64(service.Replicas-service.Finished), service.Name)
		}
		gauge(running, float64(runs[service.Name]), service.Name)
		if use, isMeasured := uses[service.Name]; isMeasured {
			gauge(cpuUse, float64(use.NanoCPUs)/1e9, service.Name)
			gauge(memoryUse, float64(use.MemoryBytes), service.Name)
			gauge(networkUse, float64(use.NetworkBitsPerSec)/8, service.Name)
		}
	}
	for _, verdict := range autoscale.Judge(cluster.Snapshot) {
		if verdict.Needed > 0 {
			gauge(needed, float64(verdict.Needed), verdict.Service)
		}
	}
}
