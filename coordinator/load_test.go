package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/advice"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

var smallNodes = []memswarm.Node{node("n1", 2, "a"), node("n2", 2, "a")}

func (c *cluster) advice() advice.Advice {
	c.t.Helper()
	seen := c.observe()
	given, err := advice.For(c.t.Context(), time.Now(), seen.Snapshot, placement.Options{}, seen.Held, func(string) bool { return true })
	c.must(err)
	return given
}

// Memory held outside Swarm is invisible to Swarm's own scheduler.
func TestMemoryHeldOutsideSwarmCounts(t *testing.T) {
	withAgents(t, smallNodes, func(c *cluster) {
		service := app("app", "", 1, "resources: {reservations: {memory: 900M}}")
		for full, free := range map[string]string{"n1": "n2", "n2": "n1"} {
			c.agents.hold(full, 1434*mib)
			c.agents.hold(free, 0)
			c.run(deploy("s", service))
			c.wantRunning("s_app", counts{free: 1})
			c.run(removeStack)
		}
		c.agents.hold("n1", 1434*mib)
		c.agents.hold("n2", 1434*mib)
		c.wantNoFit(deploy("s", service), "MiB short (needs 900 MiB")
		c.run(deployWith(optionsWith(func(o *coordinator.Options) { o.Placement.Overcommit = true }), "s", service))
	})
}

// The replicas use nothing yet, so only their counted demand can push later ones away.
func TestQuickDeploysDoNotPileUp(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 4, "a"), node("idle", 4, "a"), node("n3", 4, "a"), node("n4", 4, "a")}
	withAgents(t, nodes, func(c *cluster) {
		for _, node := range []string{"n1", "n3", "n4"} {
			c.agents.hold(node, 600*mib)
		}
		total := counts{}
		for i := range 10 {
			stack := fmt.Sprint("s", i)
			c.run(deploy(stack, app("app", "START=0s", 1, `labels: {swarmplace.demand.memory: 400M, swarmplace.demand.cpus: "0"}`)))
			if total[c.nodeOf(stack+"_app")]++; total["idle"] == 0 {
				c.t.Fatalf("the first went to %v, and not to the idle node", total)
			}
		}
		if total["idle"] > 5 || len(total) != 4 {
			c.t.Errorf("ten deploys landed on %v", total)
		}
	})
}

func TestLiveLoadCanBeRequired(t *testing.T) {
	withAgents(t, smallNodes, func(c *cluster) {
		planning := planWith(options, "s", app("app", "", 1))
		strictly := func() string {
			m := c.command()
			m.requiresLive = true
			_, err := c.runAs(m, planning)
			return fmt.Sprint(err)
		}
		wantEqual(c, "the error", strictly(), "<nil>")
		c.agents.silence("n2")
		c.wantPhrases(strictly(), "no fresh sample from n2")
		c.agents.silence("n1")
		c.wantPhrases(strictly(), "no fresh sample from any node")
		c.agents.stop()
		c.wantPhrases(strictly(), "live load is required", "no agent answers")
		c.wantPhrases(describe(c.succeed(planning)), "no live load")
	})
}

func TestASizeIsLearnedAndRemembered(t *testing.T) {
	withAgents(t, smallNodes, func(c *cluster) {
		service := app("app", "", 1)
		greedy := withImage("other", app("app", "", 1, "resources: {limits: {memory: 100M}}"))
		c.agents.use("s_app", 900*mib)
		c.run(deploy("s", service))
		// This one is killed at its limit before any sample can show what it needs.
		c.agents.on("n1", func(h *hostScript) {
			h.kills = []wire.Kill{{ContainerID: "c1", Service: "greedy_app", Image: "other", MemoryBytes: 100 * mib}}
		})
		time.Sleep(history.WarmUp + 10*time.Second)
		c.wantPhrases(describe(c.succeed(planWith(options, "greedy", greedy))), "memory 100 MiB (history)")
		c.wantPhrases(describe(c.succeed(planWith(options, "s", service))), "memory 900 MiB (history)")
		wantEqual(c, "the advice", c.advice().Reservations, []advice.Reservation{{Service: "s_app", Advised: placement.Reservation{MemoryBytes: 912 * mib}}})
		c.run(removeStack)
		c.agents.restart(coordinator.ServeConfig{})

		// A guess would fit on either node.
		c.agents.hold("n1", 1300*mib)
		c.agents.hold("n2", 1300*mib)
		c.wantNoFit(deploy("s", service), "(history)", "MiB short (needs 900")
		c.agents.hold("n2", 0)
		c.run(deploy("s", service))
		c.wantRunning("s_app", counts{"n2": 1})
		other, err := c.runAs(c.command(), planWith(options, "other", service))
		c.must(err)
		c.wantPhrases(describe(other), "(image history)")
	})
}

func TestAHotDataNodeLosesOnlyItsStatelessNeighbours(t *testing.T) {
	nodes := evenNodes[:3]
	withAgents(t, nodes, func(c *cluster) {
		c.agents.use("s_db", 6*gib)
		c.agents.use("s_web", 5*gib)
		c.deployOn(nodes, deploy("s", database, app("web", "", 1, startFirst)), "n2")
		c.agents.hold("n2", 17*gib)
		since := len(c.Events())
		c.wantKept("s_db", 1, func() {
			c.run(rebalance())
			if log := c.decisions(); len(log) != 1 || !strings.HasSuffix(log[0], "overload") || c.nodeOf("s_web") == "n2" {
				c.t.Errorf("the moves were %v", log)
			}
			c.run(drain(c.nodeOf("s_web")))

			var moved coordinator.MoveResult
			c.wantNoFit(moveWith(coordinator.MoveOptions{Drain: "n2", Apply: true}, &moved))
			c.wantPhrases(fmt.Sprint(moved.Plan.Stuck), "s_db cannot leave n2: its data is there")
		})
		if _, fewest := c.stops(since); fewest["s_web"] != 1 {
			c.t.Error("at one time web had no healthy replica")
		}
		c.wantPhrases(fmt.Sprint(c.advice().Losses), "s_db cannot leave n2: its data is there")
	})
}

func TestARebalanceKeepsToTheStacksThatAreNamed(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("shop", app("app", "", 2)), "n1")
		c.deployOn(nodes, deploy("shop_eu", app("app", "", 2)), "n1")
		seen := c.observe()
		wantEqual(c, "the stack", seen.StackOf("shop_eu_app"), "shop_eu")
		proposed, err := seen.PlanMoves(c.t.Context(), coordinator.MoveOptions{})
		c.must(err)
		if !slices.ContainsFunc(proposed.Plan.Moves, func(m placement.Move) bool { return !seen.IsIn(m.Service, []string{"shop"}) }) {
			c.t.Fatalf("the other stack would not have moved anyway: %v", proposed.Plan.Moves)
		}
		var moved coordinator.MoveResult
		c.wantRefused(moveWith(coordinator.MoveOptions{Stacks: []string{"shpo"}, Apply: true}, &moved), "no stack named shpo")
		c.run(moveWith(coordinator.MoveOptions{Stacks: []string{"shop"}, Apply: true}, &moved))
		c.wantRunning("shop_app", counts{"n1": 1, "n2": 1})
		c.wantRunning("shop_eu_app", counts{"n1": 2})
	})
}
