package coordinator_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func impatient(mode coordinator.RebalanceMode) coordinator.ServeConfig {
	return coordinator.ServeConfig{Rebalance: mode, Policy: coordinator.RebalancePolicy{Sustain: 4 * time.Second}}
}

// overload leaves n1 over its ceiling, with a replica that could go to n2.
func (c *cluster) overload() {
	c.agents.use("s_app", 4*gib)
	c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1, large, startFirst)), "n1")
	c.agents.hold("n1", 22*gib)
}

func (c *cluster) awaitDecision(prefix string) {
	c.t.Helper()
	c.eventually(prefix, func() bool {
		time.Sleep(2 * time.Second) // each look is a command
		return slices.ContainsFunc(c.decisions(), func(line string) bool { return strings.HasPrefix(line, prefix) })
	})
}

func TestTheAutomaticModeMovesWithAZeroPolicy(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.overload()
		c.agents.restart(coordinator.ServeConfig{Rebalance: coordinator.RebalanceOn})
		time.Sleep(10*time.Minute - time.Second)
		c.wantRunning("s_app", counts{"n1": 1})
		c.awaitOn("s_app", counts{"n2": 1})
		c.awaitDecision("moved s_app n1>n2 overload automatic")
	})
}

func TestOnlyTheLeadersAgentMoves(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.overload()
		c.agents.with(func(s *agentScript) { s.isFollower = true })
		c.agents.restart(impatient(coordinator.RebalanceOn))
		c.wantNoWrites(func() { time.Sleep(15 * time.Second) })
		c.agents.with(func(s *agentScript) { s.isFollower = false })
		c.awaitOn("s_app", counts{"n2": 1})
	})
}

func TestTheAutomaticModeLogsAnImageThatCannotBePulled(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.overload()
		c.agents.with(func(s *agentScript) {
			s.pullError = func(string, wire.Order) string { return "no space left on device" }
		})
		c.agents.restart(impatient(coordinator.RebalanceOn))
		c.wantKept("s_app", 1, func() {
			c.awaitDecision("failed s_app n1>n2 overload automatic")
			c.awaitDecision("unrelieved")
		})
	})
}

func TestTheAutomaticModeRestoresRulesAfterALoss(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.setAvailability(swarm.NodeAvailabilityPause, "n1")
		c.run(deploy("s",
			app("primary", "", 1, "labels: {swarmplace.apart: standby, swarmplace.prefer: node.hostname == n2}"),
			app("standby", "", 1, `labels: {swarmplace.movable: "true"}`),
			app("cache", "", 1, startFirst, "labels: {swarmplace.with: standby}")))
		c.wantRunning("s_cache", counts{"n3": 1})
		c.wantKept("s_primary", 1, func() {
			c.KillNode("n3")
			c.awaitOn("s_standby", counts{"n2": 1})
			c.awaitOn("s_cache", counts{"n2": 1})

			c.agents.restart(impatient(coordinator.RebalanceReport))
			c.setAvailability(swarm.NodeAvailabilityActive, "n1")
			c.awaitDecision("proposed s_standby n2>n1 rule automatic")
			time.Sleep(5 * time.Second)
			c.wantRunning("s_standby", counts{"n2": 1})

			c.agents.restart(impatient(coordinator.RebalanceOn))
			c.awaitOn("s_standby", counts{"n1": 1})
			c.awaitOn("s_cache", counts{"n1": 1})
			c.eventually("the agent to finish", func() bool { return c.atRest() == nil })
		})
		moved := slices.DeleteFunc(c.decisions(), func(line string) bool { return !strings.HasPrefix(line, "moved") })
		wantEqual(c, "the moves", moved, []string{"moved s_standby n2>n1 rule automatic", "moved s_cache n2>n1 rule automatic"})
	})
}

func TestADrainedNodeIsRefilled(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		// No one of these is worth a move for balance.
		var services []string
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			c.agents.use("s_"+name, 2*gib)
			services = append(services, app(name, "", 1, startFirst))
		}
		c.run(deploy("s", services...))
		c.run(drain("n2"))
		c.succeed(activate("n2"))
		c.agents.restart(impatient(coordinator.RebalanceOn))
		c.eventually("half of them to be back", func() bool { return strings.Count(strings.Join(c.decisions(), "\n"), "n1>n2 refill automatic") == 3 })
		c.awaitRest()
		c.wantStops(0, func() { time.Sleep(time.Minute) })
	})
}

func TestTheAutomaticModeSaysWhatHoldsAMoveBack(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.use("s_app", 4*gib)
		c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1, large)), "n1")
		c.agents.hold("n1", 24*gib)
		c.agents.restart(impatient(coordinator.RebalanceOn))
		c.wantKept("s_app", 1, func() { c.awaitDecision("held s_app n1>n2 overload automatic") })
		c.wantNotice("clients would notice the move")
	})
}
