package coordinator_test

import (
	"context"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

func byStrategy(strategy placement.Strategy) coordinator.Options {
	return optionsWith(func(o *coordinator.Options) { o.Placement.Strategy = strategy })
}

func setStrategy(strategy placement.Strategy) operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) error {
		return co.SetDefaultStrategy(ctx, strategy)
	})
}

func TestEveryStrategyDeploysAsItPlans(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		web := app("web", "START=0s", 3, "labels: {swarmplace.demand.memory: 2G}")
		db := app("db", "START=0s", 1, "labels: {swarmplace.demand.memory: 4G}")
		for _, strategy := range placement.Strategies() {
			result := c.run(deployWith(byStrategy(strategy), "s", web, db))
			wantEqual(c, "the strategy", result.Plan.Strategy, strategy)
			c.wantPhrases(describe(result), "s_db by "+string(strategy))
			c.dockerRemove("s_web", "s_db")
		}
		// Each command is a new process, so what one has learned reaches the next only through the Swarm.
		wantEqual(c, "the samples stored", len(c.observe().Snapshot.Samples), 2*len(placement.Strategies()))

		c.run(setStrategy("cmr"))
		c.wantRefused(setStrategy("best"), "best")
		db = app("db", "", 1, "labels: {swarmplace.strategy: binpack}")
		c.wantPhrases(describe(c.succeed(planWith(options, "s", web, db))), "s_web by cmr", "s_db by binpack")
		c.wantPhrases(describe(c.succeed(planWith(byStrategy("gmm"), "s", web, db))), "s_web by gmm", "s_db by binpack")
	})
}

func (c *cluster) setLevel(node, level string) {
	c.t.Helper()
	c.editNode(node, func(spec *swarm.NodeSpec) { spec.Labels["swarmplace.attribute.reliability"] = level })
}

func TestRequiredLevelsHoldThroughFailover(t *testing.T) {
	withAgents(t, evenNodes, func(c *cluster) {
		c.setLevel("n2", "2")
		c.setLevel("n3", "3")
		c.setLevel("n4", "4")
		service := app("app", "", 2, `labels: {swarmplace.require.reliability: "3"}`, "restart_policy: {delay: 100ms}")
		c.run(deploy("s", service))
		c.wantRunning("s_app", counts{"n3": 1, "n4": 1})
		c.wantPhrases(describe(c.wantUnchanged(deployWith(explaining, "s", service))), "reliability level is 2, and 3 is required")

		// Left to itself Swarm would choose an empty node.
		c.agents.stop()
		c.setAvailability(swarm.NodeAvailabilityDrain, "n3")
		c.awaitOn("s_app", counts{"n4": 2})

		// A manager's agent keeps up with a level that changes afterwards.
		c.agents.restart(coordinator.ServeConfig{})
		c.setLevel("n2", "3")
		c.setAvailability(swarm.NodeAvailabilityDrain, "n4")
		c.awaitOn("s_app", counts{"n2": 2})
	})
}

func TestRulesBetweenServicesSurviveRedeploys(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		const prefer = "swarmplace.prefer: node.hostname == n1"
		stack := func(first, second, webNode, cacheRules string) operation {
			return deploy("s",
				app("primary", first, 1, "labels: {swarmplace.apart: standby, "+prefer+"}"),
				app("standby", second, 1, "labels: {"+prefer+"}"),
				app("cache", first, 1, "labels: {swarmplace.with: web"+cacheRules+"}"),
				app("web", second, 1, constrained("node.hostname == "+webNode)))
		}
		for _, version := range []operation{stack("V=1", "V=1", "n2", ""), stack("V=2", "V=1", "n2", ""), stack("V=2", "V=2", "n3", "")} {
			c.run(version)
			if primary, standby := c.running("s_primary"), c.running("s_standby"); primary["n1"]+standby["n1"] != 1 {
				c.t.Errorf("primary is on %v and standby on %v", primary, standby)
			}
			c.wantRunning("s_cache", c.running("s_web"))
		}
		c.wantNoWrites(func() {
			c.fail(stack("V=2", "V=2", "n3", ", swarmplace.apart: web"), "s_cache must be with s_web, but s_cache must be apart from s_web")
		})
	})
}
