package coordinator_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const usesLittle = `labels: {swarmplace.demand.memory: 10M, swarmplace.demand.cpus: "0"}`

// startTightUpdate begins a start-first update of three replicas, on nodes with room for four.
// Each new task takes 10 s to start, and a minute passes before the next.
func (c *cluster) startTightUpdate() (wait func() error) {
	c.t.Helper()
	c.run(slowStartFirst("s", 1, 3, 5, "1m"))
	return c.start(c.command(), slowStartFirst("s", 2, 3, 5, "1m"))
}

var roomForFour = []memswarm.Node{node("n1", 10, "a"), node("n2", 10, "a")}

func TestADeployWaitsForTheRoomThatAnUpdateNeeds(t *testing.T) {
	for name, after := range map[string]time.Duration{
		"while the first task starts": 5 * time.Second, "between two tasks": 30 * time.Second, "while the last task starts": 145 * time.Second,
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, roomForFour, func(c *cluster) {
				update := c.startTightUpdate()
				time.Sleep(after)
				_, err := c.runAs(c.command(), deploy("t", app("app", "", 1, reserves(5), usesLittle)))
				c.must(errors.Join(err, update(), c.atRest()))
				c.wantNotice("waiting for room, which is short during the changes to s_app")
				wantEqual(c, "the replicas that run", len(c.healthy("s_app"))+len(c.healthy("t_app")), 4)
			})
		})
	}
}

// Its first plan finds no room, and so has no nodes to pull onto.
func TestADeployThatWaitsForRoomStillPullsFirst(t *testing.T) {
	withAgents(t, roomForFour, func(c *cluster) {
		c.run(deploy("t", app("app", "", 1, usesLittle)))
		update := c.startTightUpdate()
		time.Sleep(5 * time.Second)
		c.agents.with(func(s *agentScript) { s.pullError = func(string, wire.Order) string { return "no such host" } })
		_, err := c.runAs(c.command(), deploy("t", withImage("typo", app("app", "", 1, reserves(5), usesLittle))))
		c.wantPhrases(fmt.Sprint(err), "cannot pull typo:latest, so nothing was changed")
		c.must(update())
	})
}

func TestWhatAnUpdatesEndWouldNotHelpDoesNotWaitForIt(t *testing.T) {
	onSwarm(t, roomForFour, func(c *cluster) {
		update := c.startTightUpdate()
		time.Sleep(30 * time.Second)
		started := time.Now()
		tooLarge, err := c.runAs(c.command(), deploy("t", app("app", "", 2, reserves(5), usesLittle)))
		c.must(err)
		wantEqual(c, "whether two more fit", tooLarge.Plan.Fits(), false)
		_, err = c.runAs(c.command(), deploy("u", app("app", "", 2, usesLittle)))
		if took := time.Since(started); took > 5*time.Second {
			c.t.Errorf("they took %s", took)
		}
		c.must(errors.Join(err, update()))
	})
}

func TestAnUpdateThatHangsIsNotWaitedForLong(t *testing.T) {
	onSwarm(t, roomForFour, func(c *cluster) {
		c.dockerDeploy("s", app("app", "", 3, reserves(5), startFirst))
		c.awaitRunning("s_app", 3)
		c.dockerDeploy("s", app("app", "START=1h", 3, reserves(5), startFirst))
		time.Sleep(time.Second)
		started := time.Now()
		result, err := c.runAs(c.command(), deploy("t", app("app", "", 1, reserves(5), usesLittle)))
		if took := time.Since(started); err != nil || result.Plan.Fits() || took > 126*time.Second {
			c.t.Errorf("after %s it fits: %t, with %v", took, result.Plan.Fits(), err)
		}
	})
}

// Swarm restarts the failing task beside the old one for ever, so the newest is never old.
func TestAPausedUpdateIsNotWaitedFor(t *testing.T) {
	onSwarm(t, roomForFour, func(c *cluster) {
		c.dockerDeploy("u", app("app", "", 3, reserves(5), startFirst))
		c.awaitRunning("u_app", 3)
		c.dockerDeploy("u", app("app", "START=30s, FAIL=1", 3, reserves(5), startFirst))
		c.must(c.awaitUpdate(swarm.UpdateStatePaused))
		time.Sleep(10 * time.Second)
		c.wantWithin(time.Second, func() { c.wantNoFit(deploy("t", app("app", "", 1, reserves(5), usesLittle))) })
	})
}

func TestADrainWaitsForTheRoomThatAnUpdateNeeds(t *testing.T) {
	onSwarm(t, roomForFour, func(c *cluster) {
		update := c.startTightUpdate()
		time.Sleep(30 * time.Second)
		c.Join(node("n3", 5, "a"))
		c.dockerDeploy("t", app("app", "", 1, reserves(5), usesLittle))
		c.awaitRunning("t_app", 1)
		c.wantRunning("t_app", counts{"n3": 1})
		_, err := c.runAs(c.command(), drain("n3"))
		c.must(errors.Join(err, update(), c.atRest()))
		wantEqual(c, "the replicas on n3", c.running("t_app")["n3"], 0)
	})
}

func slowStartFirst(stack string, version, replicas, gibibytes int, delay string, more ...string) operation {
	more = append(more, reserves(gibibytes), usesLittle, "update_config: {order: start-first, delay: "+delay+"}")
	return deploy(stack, app("app", fmt.Sprint("START=10s, VERSION=", version), replicas, more...))
}

func TestNothingWaitsForAnUpdateThatHasRoomElsewhere(t *testing.T) {
	for name, do := range map[string]operation{"a drain": drain("n3"), "a deploy": deploy("t", app("app", "", 1, reserves(32), usesLittle))} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes[:2], func(c *cluster) {
				c.run(slowStartFirst("s", 1, 4, 1, "1m"))
				c.Join(evenNodes[2])
				update := c.start(c.command(), slowStartFirst("s", 2, 4, 1, "1m"))
				time.Sleep(30 * time.Second)
				c.wantWithin(5*time.Second, func() { c.succeed(do) })
				c.must(update())
			})
		})
	}
}

func TestADeployWaitsOnlyForTheUpdateInItsWay(t *testing.T) {
	onSwarm(t, append(slices.Clone(roomForFour), node("n3", 100, "b")), func(c *cluster) {
		inA, inB := constrained("node.labels.zone == a"), constrained("node.labels.zone == b")
		c.run(slowStartFirst("s", 1, 3, 5, "10s", inA))
		c.run(slowStartFirst("u", 1, 3, 1, "2m", inB))
		near := c.start(c.command(), slowStartFirst("s", 2, 3, 5, "10s", inA))
		far := c.start(c.command(), slowStartFirst("u", 2, 3, 1, "2m", inB))
		time.Sleep(5 * time.Second)
		c.wantWithin(time.Minute, func() { c.succeed(deploy("t", app("app", "", 1, reserves(5), usesLittle, inA))) })
		c.must(errors.Join(near(), far()))
	})
}

func TestADeployKeepsOutOfTheRoomOfLargerOldTasks(t *testing.T) {
	onSwarm(t, roomForFour[:1], func(c *cluster) {
		c.run(slowStartFirst("s", 1, 2, 4, "1m"))
		first := c.command()
		// It stands still between its claim and its write.
		first.AfterWrite(func(write memswarm.Write) {
			if write.Name == "swarmplace-stack-s" {
				time.Sleep(5 * time.Second)
			}
		})
		update := c.start(first, slowStartFirst("s", 2, 2, 2, "1m"))
		time.Sleep(time.Second)
		c.succeed(deploy("t", app("app", "", 1, reserves(2), usesLittle)))
		c.must(update())
	})
}

func TestAnUpdateBeginsBeforeTheStacksNewServicesTakeItsRoom(t *testing.T) {
	onSwarm(t, []memswarm.Node{node("n1", 9, "a")}, func(c *cluster) {
		c.run(deploy("s", app("app", "", 2, reserves(4), usesLittle, startFirst)))
		c.succeed(deploy("s", app("app", "", 2, reserves(1), usesLittle, startFirst), app("new", "", 1, reserves(3), usesLittle)))
		c.wantRunning("s_new", counts{"n1": 1})
	})
}

func TestUpdatesThatWaitForEachOthersRoomAreRefused(t *testing.T) {
	onSwarm(t, []memswarm.Node{node("n1", 12, "a")}, func(c *cluster) {
		both := func(gibibytes int, order string) operation {
			return deploy("s", app("a", "", 3, reserves(gibibytes), usesLittle, startFirst), app("b", "", 3, reserves(gibibytes), usesLittle, order))
		}
		c.run(both(2, startFirst))
		c.wantNoFit(both(1, startFirst))
		c.succeed(both(1, "update_config: {order: stop-first}"))
	})
}
