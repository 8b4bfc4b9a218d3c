package coordinator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

func TestADetachedDeployMakesTheMovesOfItsPlan(t *testing.T) {
	nodes := evenNodes[:2]
	onSwarm(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("a", "", 1), app("b", "", 1)), "n1")
		detached := optionsWith(func(o *coordinator.Options) { o.Detach = true })
		moves := c.run(deployWith(detached, "s", app("a", "", 1, "labels: {swarmplace.apart: b}"), app("b", "", 1))).Plan.Moves
		if len(moves) != 1 || c.nodeOf("s_a") == c.nodeOf("s_b") {
			c.t.Fatalf("the moves were %v, and they run on %s and %s", moves, c.nodeOf("s_a"), c.nodeOf("s_b"))
		}
		wantEqual(c, "the log", c.decisions(), []string{"moved " + moves[0].Service + " n1>n2 deploy"})
	})
}

func TestADetachedDeployDoesNotWaitForItsTasks(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.succeed(deployWith(optionsWith(func(o *coordinator.Options) { o.Detach = true }), "s", app("app", "START=20s", 2)))
		c.wantRunning("s_app", counts{})
		c.must(c.atRest())
		c.awaitOn("s_app", counts{"n1": 1, "n2": 1})
	})
}

func TestAMoveThatADeploysWriteMakesIsLogged(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("app", "", 1, constrained("node.hostname == n1"))))
		c.run(deploy("s", app("app", "", 1, constrained("node.hostname == n2"))))
		wantEqual(c, "the log", c.decisions(), []string{"moved s_app n1>n2 deploy"})
	})
}

func TestAMoveThatSwarmRollsBackIsLoggedAsFailed(t *testing.T) {
	const rollsBack = "update_config: {failure_action: rollback}"
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("app", "V=1", 2, rollsBack)))
		c.fail(deploy("s", app("app", "FAIL=1", 2, rollsBack, constrained("node.hostname == n2"))), "rolled back")
		c.awaitOn("s_app", counts{"n1": 1, "n2": 1})
		wantEqual(c, "the log", c.decisions(), []string{"failed s_app n1>n2 deploy"})
	})
}

func TestADeploysMoveWaitsForItsTaskToSettle(t *testing.T) {
	nodes := evenNodes[:2]
	onSwarm(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("app", "", 2)), "n1")
		since := len(c.Events())
		c.run(deployWith(optionsWith(func(o *coordinator.Options) { o.Replan, o.Settle = true, 20*time.Second }), "s", app("app", "", 2)))
		stops, _ := c.stops(since)
		for _, task := range c.healthy("s_app") {
			if task.Node == "n2" && (len(stops) != 1 || stops[0].At.Sub(task.At) < 20*time.Second) {
				c.t.Errorf("the new task ran at %s, and these stopped: %+v", stamp(task.At), stops)
			}
		}
		c.wantRunning("s_app", counts{"n1": 1, "n2": 1})
	})
}

// Swarm cannot be steered onto big once that has four of the eight, so the replica too many on small must go to mid.
func TestARepairGoesToAPlannedNodeThatSwarmCanReach(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "V=1", 8, large)))
		c.wantRunning("s_app", counts{"big": 5, "mid": 2, "small": 1})
		c.succeed(deploy("s", app("app", "V=2", 8, large)))
		c.wantRunning("s_app", counts{"big": 4, "mid": 3, "small": 1})
		c.wantNotice("on small, which is over its ceiling, so it moves to mid")
		wantEqual(c, "the log", c.decisions(), []string{"moved s_app small>mid deploy"})
		c.must(c.atRest())
	})
}

func TestAReplanWarnsOfAGapAndIsDoneOnlyAfterItsMove(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 8, "a"), node("n2", 64, "a")}
	onSwarm(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("app", "", 1, large)), "n1")
		m := c.command()
		m.onProgress = func(event coordinator.Event) {
			if event.Phase == coordinator.PhaseDone && c.running("s_app")["n2"] == 0 {
				c.t.Error("it is said to be done before it has moved")
			}
		}
		result, err := c.runAs(m, deployWith(replanning, "s", app("app", "", 1, large)))
		c.must(err)
		c.wantRunning("s_app", counts{"n2": 1})
		c.wantPhrases(strings.Join(result.Warnings, "\n"), "s_app is down while it moves")
	})
}
