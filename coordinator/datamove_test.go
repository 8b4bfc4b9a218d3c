package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

func dataMoveTo(node string) coordinator.MoveOptions {
	return coordinator.MoveOptions{One: placement.Move{Service: "s_db", To: node}, WithData: true, Apply: true, Settle: 5 * time.Second}
}

func moveData(node string) operation { return moveWith(dataMoveTo(node), new(coordinator.MoveResult)) }

func (c *cluster) prune(apply bool) (lines []string) {
	c.t.Helper()
	copies := ask(c, func(co *coordinator.Coordinator, ctx context.Context) ([]coordinator.PrunedCopy, error) {
		return co.Prune(ctx, apply)
	})
	for _, old := range copies {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(old.Node, " ", old.State, " ", old.Stays)))
	}
	return lines
}

// withData runs test on three nodes, with the services deployed on their data on n1, beside one that has none.
func withData(t *testing.T, services []string, test func(c *cluster, stack operation)) {
	t.Helper()
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.store("n1", "first")
		stack := deploy("s", append([]string{app("web", "", 3, startFirst)}, services...)...)
		c.run(stack)
		test(c, stack)
	})
}

var sharers = []string{withVolume(app("db", "STOP=3s", 1)), withVolume(app("db-backup", "", 1))}

func TestDataMovesWithAllThatShareIt(t *testing.T) {
	withData(t, sharers, func(c *cluster, stack operation) {
		preview, moved := dataMoveTo("n2"), coordinator.MoveResult{}
		preview.Apply = false
		c.wantNoWrites(func() { c.succeed(moveWith(preview, &moved)) })
		wantEqual(c, "who moves", moved.Data[0].Services, []string{"s_db", "s_db-backup"})
		wantEqual(c, "what is copied", moved.Data[0].Volumes[0].Bytes, scriptedVolumeBytes)

		c.wantStops(2, func() { c.run(moveData("n2")) })
		c.wantRunning("s_db-backup", counts{"n2": 1})
		c.wantWhole("n2")
		c.wantUnchanged(stack)
		c.wantNoWrites(func() { c.succeed(moveData("n2")) })
		c.wantPhrases(strings.Join(c.decisions(), "\n"), "moved s_db n1>n2 data")

		// Docker's own rollback must not send it back to the stale copy.
		c.wantStops(0, func() { c.rollBackByHand("s_db") })

		// The old copy draws nothing back, and is not overwritten unasked.
		c.run(removeStack)
		c.run(stack)
		c.wantRunning("s_db", counts{"n2": 1})
		c.wantRefused(moveData("n1"), "--overwrite")
		c.wantNoWrites(func() { wantEqual(c, "the old copies", c.prune(false), []string{"n1 stale"}) })
		c.prune(true)
		wantEqual(c, "what is left", []int{len(c.agents.rowsOn("n1")), len(c.prune(false))}, []int{0, 0})
		c.run(moveData("n1"))
		c.wantWhole("n1")
	})
}

func TestDataMovesForAServiceThatDockerDeployed(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.store("n1", "first")
		c.setAvailability(swarm.NodeAvailabilityPause, "n2")
		c.dockerDeploy("s", database)
		c.awaitRunning("s_db", 1)
		c.setAvailability(swarm.NodeAvailabilityActive, "n2")
		c.wantStops(1, func() { c.run(moveData("n2")) })
		c.wantWhole("n2")
	})
}

func TestAMoveOfDataIsRefusedWithTheReason(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		c.wantRefused(moveData("n9"), "no node named n9")
		web := dataMoveTo("n2")
		web.One.Service = "s_web"
		c.wantRefused(moveWith(web, new(coordinator.MoveResult)), "no named local volume")

		c.agents.on("n3", func(h *hostScript) { h.diskBytes = 50 * mib })
		c.wantNoFit(moveData("n3"))
		c.setAvailability(swarm.NodeAvailabilityPause, "n2")
		c.wantNoFit(moveData("n2"))
		c.setAvailability(swarm.NodeAvailabilityActive, "n2")

		c.agents.store("n2", "someone else's")
		c.wantRefused(moveData("n2"), "already has a volume s_data", "--overwrite")
		overwrite := dataMoveTo("n2")
		overwrite.Data.Overwrite = true
		c.run(moveWith(overwrite, new(coordinator.MoveResult)))
		c.wantWhole("n2")

		c.agents.on("n2", func(h *hostScript) { h.paths = []string{"/srv"} })
		c.succeed(deploy("s", withKeys(app("db", "", 1), "volumes: ['data:/data', '/srv:/srv']")))
		c.wantRefused(moveData("n1"), "bind mount /srv")
	})
}

func TestAServiceThatFailsOnItsNewCopyGoesBack(t *testing.T) {
	withData(t, []string{withVolume(app("db", "FAIL_ON=n2", 1))}, func(c *cluster, stack operation) {
		c.fail(moveData("n2"), "runs on its data on n1 again")
		c.wantRunning("s_db", counts{"n1": 1})
		c.wantWhole("n1")
		c.wantUnchanged(stack)
		c.prune(true)
		wantEqual(c, "the rows on n2", c.agents.rowsOn("n2"), nil)
	})
}

func TestANewCopyThatWasWrittenToIsKeptWithTheOld(t *testing.T) {
	services := []string{withVolume(app("db", "FAIL_ON=n2", 1)), withVolume(app("db-backup", "", 1))}
	withData(t, services, func(c *cluster, _ operation) {
		_, err := c.runAs(c.command(), moveData("n2"))
		c.wantPhrases(fmt.Sprint(err), "both copies are kept", "swarmplace data adopt s_db n2", "swarmplace data adopt s_db n1")
		c.wantWhole("n2")
		c.wantPhrases(strings.Join(c.prune(true), "\n"), "n1 kept", "has not been seen to run")

		c.run(adopt("s_db", "n1"))
		c.wantRunning("s_db", counts{"n1": 1})
		wantEqual(c, "the old copies", c.prune(false), []string{"n2 stale"})
	})
}

func TestAFailedCopyLeavesTheServiceOnItsData(t *testing.T) {
	for stops, failsFinal := range []bool{false, true} {
		withData(t, []string{database}, func(c *cluster, _ operation) {
			c.agents.with(func(s *agentScript) {
				s.copyFault = func(order wire.CopyOrder) error {
					return map[bool]error{failsFinal: errors.New("no space left on device")}[order.IsFinal]
				}
			})
			c.wantStops(stops, func() { c.fail(moveData("n2"), "no space left on device\nthe real copy is on n1") })
			c.wantRunning("s_db", counts{"n1": 1})
			c.agents.with(func(s *agentScript) { s.copyFault = nil })
			c.run(moveData("n2"))
			c.wantWhole("n2")
		})
	}
}

func TestACopyThatIsKilledAsItBeginsIsResumed(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		m := c.command()
		wait := c.start(m, moveData("n2"))
		c.eventually("a part to arrive", func() bool { return len(c.agents.rowsOn("n2")) > 0 })
		if m.kill(); wait() == nil {
			c.t.Fatal("it was killed too late")
		}
		c.run(moveData("n2"))
		c.wantWhole("n2")
	})
}

func TestAServiceThatIsStartedDuringItsStopStaysOnItsData(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		m := c.command()
		m.AfterWrite(func(write memswarm.Write) {
			// That is the write which says that the copy is verified.
			if write.Kind == "config" && c.countNotices(0, "s_data: sent") == 2 && len(c.healthy("s_db")) == 0 {
				_ = c.dockerUpdate("s_db", "", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(1)) }) // the test fails without it
				time.Sleep(5 * time.Second)
			}
		})
		_, err := c.runAs(m, moveData("n2"))
		c.wantPhrases(fmt.Sprint(err), "the real copy is on n1")
		c.awaitOn("s_db", counts{"n1": 1})
		c.wantWhole("n1")
	})
}

func TestADeathAfterAnyWriteOfADataMoveLosesNothing(t *testing.T) {
	for number, wasKilled := 1, true; wasKilled; number++ {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withData(t, sharers, func(c *cluster, stack operation) {
				c.wantKept("s_web", 3, func() {
					wasKilled = c.killAfter(moveData("n2"), func(write memswarm.Write) bool { return write.Number == number })
					c.awaitRest()
					c.awaitRunning("s_db", 1)
					c.awaitRunning("s_db-backup", 1)
					home := c.data()[0].Nodes[0]
					c.wantRunning("s_db", counts{home: 1})
					c.wantWhole(home)
					c.run(moveData("n2"))
				})
				c.wantWhole("n2")
				c.wantUnchanged(stack)
				wantEqual(c, "the old copies", c.prune(false), []string{"n1 stale"})
			})
		})
	}
}

func TestPruningSparesWhatMayBeTheLastCopy(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		c.run(moveData("n2"))
		c.agents.on("n2", func(h *hostScript) { delete(h.rows, scriptedVolume) })
		c.wantPhrases(strings.Join(c.prune(true), "\n"), "may be the last")
		if len(c.agents.rowsOn("n1")) == 0 {
			c.t.Error("the last copy was removed")
		}
	})
}

func TestTheKeysAloneStartNoCopy(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		c.run(moveData("n2"))
		for _, node := range []string{"idn1", "idn2", "idn3"} {
			for _, action := range []wire.CopyAction{wire.CopySend, wire.CopySum, wire.CopyRemove} {
				request := fmt.Sprintf(`{"version": 1, "node_id": %q, "volume": "s_data", "action": %q}`, node, action)
				c.agents.request("/v1/copy", request, http.StatusForbidden)
			}
		}
		c.agents.takeOrders()
		c.agents.request("/v1/orders", `{"version": 1, "node_ids": ["idn1"], "order": {"copy": {"action": "remove", "volume": "s_data"}}}`, http.StatusOK)
		orders := c.agents.takeOrders()
		if len(orders) != 1 || orders[0].Copy != nil {
			c.t.Errorf("the agents were sent %+v", orders)
		}
	})
}

func TestADrainTakesDataOnlyWhenAsked(t *testing.T) {
	withData(t, sharers, func(c *cluster, stack operation) {
		c.wantNoFit(drain("n1"))
		var moved coordinator.MoveResult
		fewest := c.wantStops(3, func() { c.run(moveWith(coordinator.MoveOptions{Drain: "n1", WithData: true, Apply: true}, &moved)) })
		wantEqual(c, "the fewest of web", fewest["s_web"], 3)
		c.wantAvailability("n1", swarm.NodeAvailabilityDrain)
		c.wantWhole(moved.Data[0].To)
		c.wantUnchanged(stack)
	})
}

func TestAClusterFileShowsAMoveOfData(t *testing.T) {
	withData(t, sharers, func(c *cluster, _ operation) {
		options := dataMoveTo("n2")
		options.Apply = false
		moved, err := c.offline().Move(c.t.Context(), options)
		c.must(err)
		wantEqual(c, "the move", moved.Data, []coordinator.DataMove{{
			Services: []string{"s_db", "s_db-backup"}, From: "n1", To: "n2", Volumes: []coordinator.MovedVolume{{Name: "s_data"}},
		}})
	})
}
