package daemon

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	maxOrdersBytes = 4 << 20
	// parallelOrders spares the registry, which all the nodes pull from.
	parallelOrders = 64
)

// handleAPI adds the routes that give commands the load, and pass their orders on to other agents.
func (d *Daemon) handleAPI(mux *http.ServeMux) {
	mux.HandleFunc("GET "+agentapi.LoadPath, func(w http.ResponseWriter, _ *http.Request) {
		agentapi.Reply(w, d.history.load())
	})
	mux.HandleFunc("POST "+agentapi.CopyPath, d.serveCopy)
	mux.HandleFunc("POST "+agentapi.OrdersPath, func(w http.ResponseWriter, r *http.Request) {
		var orders wire.Orders
		err := agentapi.Decode(w, r, maxOrdersBytes, &orders)
		if err = cmp.Or(err, wire.CheckVersion(orders.Version), orders.Validate()); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// Containers are started, and volumes copied, only by what the cluster has on record.
		orders.Command, orders.Copy = nil, nil
		answers := wire.Answers{Version: wire.Version, Nodes: map[string]wire.Answer{}}
		var mu sync.Mutex
		var group errgroup.Group
		group.SetLimit(parallelOrders)
		for _, id := range orders.NodeIDs {
			group.Go(func() error {
				answer := d.agent.Send(r.Context(), id, orders.Order)
				mu.Lock()
				defer mu.Unlock()
				answers.Nodes[id] = answer
				return nil
			})
		}
		_ = group.Wait()
		agentapi.Reply(w, answers)
	})
}

var counters = map[string]struct {
	help     string
	outcomes []string
}{
	"plans": {"Deploys, rollbacks and scalings run through this agent, by how they ended.", []string{"done", "refused", "failed"}},
	"moves": {"Moves of one replica made through this agent, by how they ended.", []string{string(autopilot.Moved), string(autopilot.Failed)}},
}

// handleCounts adds the route by which commands say how their operations ended.
func handleCounts(mux *http.ServeMux, registry *prometheus.Registry) {
	vectors := map[string]*prometheus.CounterVec{}
	for name, counter := range counters {
		vectors[name] = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "swarmplace_" + name + "_total", Help: counter.help}, []string{"outcome"})
		registry.MustRegister(vectors[name])
		for _, outcome := range counter.outcomes {
			vectors[name].WithLabelValues(outcome) // a series must exist for its first increase to show
		}
	}
	mux.HandleFunc("POST "+agentapi.CountPath, func(w http.ResponseWriter, r *http.Request) {
		var count agentapi.Count
		if err := agentapi.Decode(w, r, 1<<10, &count); err != nil || !slices.Contains(counters[count.Counter].outcomes, count.Outcome) {
			http.Error(w, "there is no such counter or outcome", http.StatusBadRequest)
			return
		}
		vectors[count.Counter].WithLabelValues(count.Outcome).Inc()
		agentapi.Reply(w, struct{}{})
	})
}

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
}
