package coordinator_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// evenedOut runs four replicas as 3 and 1, and returns an update of all at once. That cannot be steered, so Swarm evens it out.
func (c *cluster) evenedOut(labels string) operation {
	c.t.Helper()
	c.run(deploy("s", allAtOnce(1, labels)))
	c.wantRunning("s_app", counts{"n1": 3, "n2": 1})
	return deploy("s", allAtOnce(2, labels))
}

func allAtOnce(version int, labels string) string {
	return app("app", fmt.Sprint("VERSION=", version), 4, reserves(4), labels, "update_config: {parallelism: 0}")
}

var largeAndSmall = []memswarm.Node{node("n1", 20, "a"), node("n2", 10, "a")}

func TestADriftThatTakesAnothersRoomIsRepaired(t *testing.T) {
	for name, after := range map[string]time.Duration{"whose task waits": 3 * time.Second, "who has only claimed it": 15 * time.Second} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, largeAndSmall, func(c *cluster) {
				update := c.evenedOut(usesLittle)
				other := c.command()
				// It stands still once it has made its network, which is after its turn and before its service.
				other.AfterWrite(func(write memswarm.Write) {
					if write.Kind == "network" {
						time.Sleep(after)
					}
				})
				wait := c.start(other, deploy("t", app("app", "", 1, reserves(6), usesLittle, constrained("node.hostname == n2"))))
				time.Sleep(time.Second)
				_, err := c.runAs(c.command(), update)
				c.must(errors.Join(err, wait(), c.atRest()))
				c.wantNotice("on n2, where t_app needs its room, so it moves to n1")
				c.wantRunning("t_app", counts{"n2": 1})
			})
		})
	}
}

func TestADriftIsLeftWhereAWaitingTaskWouldNotFitEither(t *testing.T) {
	onSwarm(t, largeAndSmall, func(c *cluster) {
		update := c.evenedOut(usesLittle)
		c.dockerDeploy("t", app("app", "", 1, reserves(7), usesLittle, constrained("node.hostname == n2")))
		c.wantStops(4, func() {
			_, err := c.runAs(c.command(), update)
			c.must(err)
		})
		c.wantRunning("s_app", counts{"n1": 2, "n2": 2})
	})
}

func TestAHarmlessDriftTakesNoSecondTurn(t *testing.T) {
	onSwarm(t, largeAndSmall, func(c *cluster) {
		update, m, locks := c.evenedOut(usesLittle), c.command(), map[string]bool{}
		m.AfterWrite(func(write memswarm.Write) {
			if write.Name == "swarmplace-lock" {
				locks[write.ID] = true
			}
		})
		_, err := c.runAs(m, update)
		c.must(err)
		c.wantRunning("s_app", counts{"n1": 2, "n2": 2})
		wantEqual(c, "how often the lock was taken", len(locks), 1)
	})
}

// losingItsNode returns a command under which n1 is paused once a move has begun.
func (c *cluster) losingItsNode() *command {
	m := c.command()
	m.AfterWrite(func(write memswarm.Write) {
		if write.Kind == "service" && c.countNotices(0, "moving s_app") > 0 {
			c.setAvailability(swarm.NodeAvailabilityPause, "n1")
		}
	})
	return m
}

func TestARepairThatLosesItsNodeDoesNotFailTheDeploy(t *testing.T) {
	onSwarm(t, largeAndSmall, func(c *cluster) {
		update := c.evenedOut("labels: {swarmplace.demand.memory: 4500M}")
		_, err := c.runAs(c.losingItsNode(), update)
		c.must(errors.Join(err, c.atRest()))
		c.wantNotice("the replica stays where it was")
		c.wantRunning("s_app", counts{"n1": 2, "n2": 2})
	})
}

func TestAReplanThatLosesItsNodeFails(t *testing.T) {
	onSwarm(t, largeAndSmall, func(c *cluster) {
		c.evenedOut(usesLittle)
		replanning := optionsWith(func(o *coordinator.Options) { o.Replan = true })
		_, err := c.runAs(c.losingItsNode(), deployWith(replanning, "s", allAtOnce(2, usesLittle)))
		c.wantPhrases(fmt.Sprint(err), "move s_app from n2 to n1", "the replica stays where it was")
		c.must(c.atRest())
	})
}

func TestARepairGoesWhereThereIsStillRoom(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 20, "a"), node("n2", 20, "a"), node("n3", 9, "a"), node("n4", 9, "a")}
	for _, full := range slices.Repeat([]string{"n1", "n2"}, 3) { // the replicas' slots, which pair them with nodes, fall at random
		onSwarm(t, nodes, func(c *cluster) {
			version := func(number int) operation {
				return deploy("s", app("app", fmt.Sprint("VERSION=", number), 8, reserves(4), usesLittle, "update_config: {parallelism: 0}"))
			}
			c.run(version(1))
			c.wantRunning("s_app", counts{"n1": 3, "n2": 3, "n3": 1, "n4": 1})
			update := c.start(c.command(), version(2))
			time.Sleep(3 * time.Second)
			c.dockerDeploy("t", app("filler", "", 1, reserves(12), usesLittle, constrained("node.hostname == "+full)),
				app("app", "", 1, reserves(5), usesLittle, constrained("node.hostname == n3")))
			c.must(update())
			c.awaitRunning("t_app", 1)
		})
	}
}
