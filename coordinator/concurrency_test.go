package coordinator_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

func (c *cluster) startSlowRollout() (wait func() error) {
	c.t.Helper()
	version := func(number int) operation {
		return deploy("slow", app("app", fmt.Sprint("VERSION=", number), 3, "update_config: {delay: 1m}"))
	}
	c.run(version(1))
	wait = c.start(c.command(), version(2))
	time.Sleep(5 * time.Second)
	return wait
}

func TestStacksDoNotWaitForARollout(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		slow, started := c.startSlowRollout(), time.Now()
		var waits []func() error
		for i := range 5 {
			waits = append(waits, c.start(c.command(), deploy(fmt.Sprint("s", i), app("app", "", 2))))
		}
		for _, wait := range waits {
			c.must(wait())
		}
		if took := time.Since(started); took > 3*time.Second {
			c.t.Errorf("they took %s, of which a task's start is 1s", took)
		}
		c.must(errors.Join(slow(), c.atRest()))
	})
}

func TestTwoCommandsOnOneServiceTakeTurns(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		slow, started := c.startSlowRollout(), time.Now()
		_, err := c.runAs(c.command(), scale("slow_app", 4))
		c.must(errors.Join(err, slow()))
		c.wantNotice(`waiting for "deploy slow" on `)
		c.wantNotice("which holds slow_app")
		if took := time.Since(started); took < time.Minute || len(c.healthy("slow_app")) != 4 {
			c.t.Errorf("after %s it runs on %v", took, c.running("slow_app"))
		}
	})
}

func TestRoomIsClaimedBeforeItsTasksExist(t *testing.T) {
	nodes := []memswarm.Node{node("big", 40, "a"), node("mid", 32, "a")}
	onSwarm(t, nodes, func(c *cluster) {
		const most = "labels: {swarmplace.demand.memory: 25G}"
		first, secondIsDone := c.command(), make(chan struct{})
		// The first stands still once it has made its network, which is after its turn and before its service.
		first.AfterWrite(func(write memswarm.Write) {
			if write.Kind == "network" {
				<-secondIsDone
			}
		})
		wait := c.start(first, deploy("a", app("app", "", 1, most)))
		time.Sleep(time.Second)
		_, err := c.runAs(c.command(), deploy("b", app("app", "", 1, most)))
		close(secondIsDone)
		c.must(errors.Join(err, wait()))
		if a, b := c.running("a_app"), c.running("b_app"); !maps.Equal(a, counts{"big": 1}) || !maps.Equal(b, counts{"mid": 1}) {
			c.t.Errorf("they run on %v and %v", a, b)
		}
	})
}

func TestNothingIsPlacedOnANodeThatIsBeingDrained(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "START=1m", 1, large, startFirst)))
		wait := c.start(c.command(), drain("big"))
		time.Sleep(5 * time.Second)
		_, err := c.runAs(c.command(), deploy("t", app("app", "", 1, large)))
		if c.must(err); c.running("t_app")["big"] > 0 {
			c.t.Error("it was placed on that node")
		}
		c.must(wait())
	})
}
