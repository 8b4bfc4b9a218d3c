package coordinator_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

func TestTheAgentServesLoadAndPassesOrdersOn(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.hold("n2", 3*gib)
		time.Sleep(6 * time.Second) // until a sample has been recorded
		var load wire.ClusterLoad
		c.must(json.Unmarshal([]byte(c.agents.request("/v1/load", "", http.StatusOK)), &load))
		if len(load.Nodes) != 2 || load.Nodes[1].Used.MemoryBytes != 3*gib || load.History.Nodes["idn2"].Peak.MemoryBytes != 3*gib {
			c.t.Errorf("the load is %+v", load)
		}

		c.agents.request("/v1/orders", `{"version": 1, "node_ids": ["idn2", "gone"], "paths": ["/srv"], "command": {}}`, http.StatusOK,
			`"idn2":{"missing":["/srv"]}`, `"gone":{"unreachable"`)
		if orders := c.agents.takeOrders(); len(orders) != 1 || orders[0].node != "n2" || orders[0].Command != nil {
			c.t.Errorf("want one order with no command, got %+v", orders)
		}
		c.agents.request("/v1/orders", `{"version": 99, "node_ids": ["idn2"]}`, http.StatusBadRequest, "upgrade swarmplace")
		c.agents.request("/v1/orders", `{`, http.StatusBadRequest)
		wantEqual(c, "the number of orders", len(c.agents.takeOrders()), 0)
	})
}

func TestTheAgentSaysWhetherItMeasures(t *testing.T) {
	withAgents(t, evenNodes[:1], func(c *cluster) {
		c.agents.request("/healthz", "", http.StatusOK, "ok")
		c.agents.on("n1", func(h *hostScript) { h.silentSince = time.Now().Add(-2 * time.Minute) })
		c.agents.request("/healthz", "", http.StatusServiceUnavailable, "the last sample is 2m0s old")
		c.agents.on("n1", func(h *hostScript) { h.hasNoAgent = true })
		c.agents.request("/healthz", "", http.StatusServiceUnavailable, "waiting for the engine")
	})
}

func TestMetricsAndTheDashboardShowTheCluster(t *testing.T) {
	nodes := evenNodes[:3]
	withAgents(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("app", "", 2, onWorkers)), "n3")
		c.run(drain("n3"))
		c.run(activate("n3"))
		c.wantNoFit(deploy("large", app("app", "", 1, "labels: {swarmplace.demand.memory: 1T}")))
		c.dockerDeploy("stuck", app("app", "", 1, constrained("node.labels.none == here")))
		c.agents.hold("n2", 8*gib)
		c.agents.silence("n1")
		time.Sleep(time.Second)
		c.agents.request("/v1/tally", `{"counter": "plans", "outcome": "failed"}`, http.StatusOK)
		c.agents.request("/v1/tally", `{"counter": "plans", "outcome": "lost"}`, http.StatusBadRequest)

		c.wantNoWrites(func() {
			c.agents.request("/metrics", "", http.StatusOK,
				`plans_total{outcome="done"} 1`, `plans_total{outcome="refused"} 1`, `plans_total{outcome="failed"} 1`,
				`moves_total{outcome="moved"} 2`, `node_load_ratio{node="n2",resource="memory"} 0.25`, `node_tasks{node="n2"} 2`,
				`node_stale{node="n1"} 1`, `service_unplaced_replicas{service="stuck_app"} 1`, "cluster_up 1", "agent_leader 1", "agent_members 2")
			c.agents.request("/v1/overview", "", http.StatusOK,
				`"backend":"swarm"`, `"tasks":{"s_app":2}`, `"unplaced":{"stuck_app":1}`, "no fresh sample",
				`"outcome":"proposed","service":"s_app","from":"n2","to":"n3"`, `"outcome":"moved","service":"s_app","from":"n3","to":"n2"`)
			c.agents.request("/v1/explain?service=s_app", "", http.StatusOK, `node.role == worker\" not met`)
			c.agents.request("/v1/explain?service=absent", "", http.StatusNotFound)
			c.agents.request("/", "", http.StatusOK, "<title>")
		})

		c.agents.with(func(s *agentScript) { s.isWorker = true })
		c.agents.request("/v1/overview", "", http.StatusServiceUnavailable, "this host is a worker")
		c.agents.request("/metrics", "", http.StatusOK, "agent_leader 0")
	})
}
