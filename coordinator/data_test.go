package coordinator_test

import (
	"context"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

func (c *cluster) data() []coordinator.Data {
	c.t.Helper()
	return ask(c, func(co *coordinator.Coordinator, ctx context.Context) ([]coordinator.Data, error) {
		data, _, err := co.Data(ctx)
		return data, err
	})
}

func dataOn(node, service string, state coordinator.DataState) coordinator.Data {
	return coordinator.Data{Service: service, Nodes: []string{node}, Volumes: []string{"s_data"}, State: state}
}

func storesData(h *hostScript) { h.Volumes, h.VolumesUnknown = []string{"s_data"}, false }

var database = withVolume(app("db", "", 1))

func TestAVolumeIsWaitedForWhileANodeHasNotListedItsOwn(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.hold("n3", 20*gib)
		c.agents.on("n3", func(h *hostScript) { h.VolumesUnknown = true })
		c.wantRefused(deploy("s", database), "its data may be on n3")
		c.agents.on("n3", storesData)
		c.run(deploy("s", database))
		c.wantRunning("s_db", counts{"n3": 1})
	})
}

func TestAVolumeThatNoAgentCanLookForGetsAWarning(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		want := placement.Warning{Kind: placement.WarnUnseenVolumes, Service: "s_db", Node: "n1, n2"}
		c.wantPhrases(describe(c.run(deploy("s", database))), want.String())
	})
}

func TestAVolumeThatIsRemoteElsewhereIsLocalWhereVolumesAreUnknown(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		c.agents.on("n2", func(h *hostScript) { h.RemoteVolumes = []string{"s_data"} })
		c.deployOn(nodes, deploy("s", database), "n1")
		wantEqual(c, "the local data", c.data(), nil)

		c.agents.on("n1", func(h *hostScript) { h.VolumesUnknown = true })
		wantEqual(c, "the local data", c.data(), []coordinator.Data{dataOn("n1", "s_db", coordinator.DataUnheld)})
		c.wantNoFit(drain("n1"))

		c.agents.on("n1", func(h *hostScript) { h.RemoteVolumes, h.VolumesUnknown = []string{"s_data"}, false })
		c.run(drain("n1"))
		c.wantRunning("s_db", counts{"n2": 1})
	})
}

func TestAdoptionSettlesWhereDataIs(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		stack := deploy("s", database, withVolume(app("backup", "", 1)), app("web", "", 1))
		wantAt := func(node string, state coordinator.DataState) {
			c.t.Helper()
			wantEqual(c, "the local data", c.data(), []coordinator.Data{dataOn(node, "s_backup", state), dataOn(node, "s_db", state)})
		}
		c.agents.on("n1", storesData)
		c.agents.on("n2", storesData)
		c.wantRefused(stack, "n1, n2", "swarmplace data adopt")
		c.run(adopt("s_db", "n2"))
		c.wantNotice("no service is named s_db yet")
		c.run(stack)
		wantAt("n2", coordinator.DataHeld)

		c.wantRefused(adopt("s_db", "n3"), "n3 has no volume s_data", "--force")
		c.wantRefused(adopt("s_db", "n9"), "no node named n9")
		c.wantRefused(adopt("s_web", "n1"), "no named local volume")
		adopted := ask(c, func(co *coordinator.Coordinator, ctx context.Context) ([]string, error) {
			return co.Adopt(ctx, "s_db", "n1", false)
		})
		wantEqual(c, "the adopted", adopted, []string{"s_backup", "s_db"})
		c.awaitOn("s_db", counts{"n1": 1})
		c.awaitOn("s_backup", counts{"n1": 1})

		// The record outlasts the stack, and needs no agent.
		c.run(removeStack)
		wantAt("n1", coordinator.DataKept)
		c.agents.stop()
		c.run(stack)
		c.wantRunning("s_db", counts{"n1": 1})
	})
}

func TestABindMountGoesWhereItsSourceIs(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		site := deploy("s", withKeys(app("app", "", 1), "volumes: ['/srv/site:/site:ro']"))
		c.wantNoFit(site, "/srv/site")
		c.agents.hold("n3", 20*gib)
		c.agents.on("n3", func(h *hostScript) { h.paths = []string{"/srv/site"} })
		c.run(site)
		c.wantRunning("s_app", counts{"n3": 1})
	})
}

func TestAnImagesOwnVolumeKeepsAReplicaOnItsNode(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.with(func(s *agentScript) { s.imageVolume["s_app"] = true })
		c.run(deploy("s", app("app", "", 1, constrained("node.hostname == n1"))))
		if data := c.data(); len(data) != 1 || data[0].Service != "s_app" {
			c.t.Errorf("the local data is %v", data)
		}
		c.wantNoFit(deploy("s", app("app", "", 1, constrained("node.hostname == n2"))), "its data is on n1", "swarmplace.data: disposable")
	})
}
