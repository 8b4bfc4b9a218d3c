package coordinator_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func forceAdopt(service, node string) operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) error {
		_, err := co.Adopt(ctx, service, node, true)
		return err
	})
}

// eraseHold does what a plain `docker stack deploy` does to a held service.
func (c *cluster) eraseHold(service string) {
	c.t.Helper()
	c.must(c.dockerUpdate(service, "", func(spec *swarm.ServiceSpec) { spec.TaskTemplate.Placement.Constraints = nil }))
}

func TestAServiceAwayFromItsDataIsLoudAndIsNotPinnedThere(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		for node, size := range map[string]wire.VolumeSize{
			"n1": {Bytes: 3 * gib, ChangedAt: time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)},
			"n2": {Bytes: 5 * mib, ChangedAt: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)},
		} {
			c.agents.on(node, func(h *hostScript) { h.sizes = map[string]wire.VolumeSize{"s_data": size} })
		}
		c.deployOn(nodes, deploy("s", database), "n1")
		c.agents.on("n1", storesData)
		c.agents.on("n2", storesData)
		c.eraseHold("s_db")
		time.Sleep(time.Minute)
		c.wantNotice("s_db is not held to its data on n1")
		c.agents.request("/metrics", "", http.StatusOK, `swarmplace_service_unheld{service="s_db"} 1`, `swarmplace_service_away_from_data{service="s_db"} 0`)

		c.setAvailability(swarm.NodeAvailabilityDrain, "n1")
		c.awaitOn("s_db", counts{"n2": 1})
		c.setAvailability(swarm.NodeAvailabilityActive, "n1")
		time.Sleep(time.Minute)
		const away = "s_db runs on n2, away from its data on n1"
		wantEqual(c, "the log lines", c.countNotices(0, away), 1)
		c.agents.request("/v1/overview", "", http.StatusOK, away)
		c.agents.request("/metrics", "", http.StatusOK, `swarmplace_service_away_from_data{service="s_db"} 1`)
		c.wantFinding("data", coordinator.Fault, away)
		wantEqual(c, "the local data", c.data(), []coordinator.Data{dataOn("n1", "s_db", coordinator.DataAway)})
		for _, do := range []operation{deploy("s", database), scale("s_db", 1), planWith(options, "s", database)} {
			c.wantRefused(do, away, "3072 MiB, last changed 2026-03-02", "5 MiB, last changed 2026-03-01", "data adopt s_db n1", "data adopt s_db n2")
		}
		c.wantPhrases(describe(c.run(deploy("other", app("app", "", 1)))), away)

		c.run(adopt("s_db", "n1"))
		c.wantNotice("s_db stops on n2")
		c.wantRunning("s_db", counts{"n1": 1})
		c.wantUnchanged(deploy("s", database))
	})
}

func TestAnAgentRestoresAnErasedHoldIfAsked(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.restart(coordinator.ServeConfig{RestoreHolds: true})
		c.deployOn(evenNodes[:2], deploy("s", database), "n1")
		c.wantStops(0, func() { c.eraseHold("s_db") })
		c.wantNotice("s_db is held to n1 again")
		wantEqual(c, "the local data", c.data(), []coordinator.Data{dataOn("n1", "s_db", coordinator.DataHeld)})
	})
}

func TestAnAdoptionDoesNotStartADatabaseEmptyOrLeaveItPending(t *testing.T) {
	onSwarm(t, evenNodes[:3], func(c *cluster) {
		const half = "resources: {reservations: {memory: 20G}}"
		c.deployOn(evenNodes[:3], deploy("s", withVolume(app("db", "", 1, half, constrained("node.labels.zone == a")))), "n1")
		c.wantRefused(adopt("s_db", "n2"), "might start empty", "--force")
		c.wantRefused(forceAdopt("s_db", "n3"), "does not meet its constraints")
		c.run(forceAdopt("s_db", "n2"))
		c.wantRunning("s_db", counts{"n2": 1})

		c.run(deploy("other", app("app", "", 1, half, constrained("node.hostname == n1"))))
		c.fail(forceAdopt("s_db", "n1"), "n1 is now the home, but")
	})
}

func TestABindMountOnANetworkFileSystemIsNoLocalData(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		pages := []string{"/mnt/pages"}
		wiki := withKeys(app("app", "", 1), "volumes: ['/mnt/pages:/pages']")
		c.agents.on("n1", func(h *hostScript) { h.paths, h.remotePaths = pages, pages })
		c.agents.on("n2", func(h *hostScript) { h.paths = pages })
		c.deployOn(nodes, deploy("s", wiki), "n1")
		c.wantNoFit(drain("n1"))
		c.setAvailability(swarm.NodeAvailabilityDrain, "n2")
		wantEqual(c, "the services with local data", len(c.data()), 1)
		c.setAvailability(swarm.NodeAvailabilityActive, "n2")

		c.agents.on("n2", func(h *hostScript) { h.remotePaths = pages })
		wantEqual(c, "the local data", c.data(), nil)
		plan := planWith(options, "s", wiki)
		wantEqual(c, "the offline plan", outline(plan(c.t.Context(), c.offline())), outline(c.runAs(c.command(), plan)))
		c.run(drain("n1"))
		c.wantRunning("s_app", counts{"n2": 1})
	})
}

func TestEachSlotReturnsToItsOwnVolume(t *testing.T) {
	withAgents(t, evenNodes, func(c *cluster) {
		owners := map[int]string{1: "n4", 2: "n1", 4: "n2"}
		for slot, node := range owners {
			c.agents.on(node, func(h *hostScript) { h.Volumes = []string{fmt.Sprint("own-", slot)} })
		}
		c.run(deploy("s", withKeys(app("app", "", 4), "volumes: ['own:/data']")))
		for _, task := range c.healthy("s_app") {
			if owner, has := owners[task.Slot]; has {
				wantEqual(c, fmt.Sprint("the node of slot ", task.Slot), task.Node, owner)
			}
		}
	})
}

func TestAnAdoptionLeavesAnotherNodesCopyAlone(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", withVolume(app("one", "", 1, constrained("node.hostname == n1"))), withVolume(app("two", "", 1, constrained("node.hostname == n2")))))
		c.wantStops(0, func() { c.run(adopt("s_one", "n1")) })
	})
}
