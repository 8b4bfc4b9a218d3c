package coordinator_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

const usesLittle = `labels: {swarmplace.demand.memory: 10M, swarmplace.demand.cpus: "0"}`

// startTightUpdate begins a start-first update of three replicas, on nodes with room for four.
// Each new task takes 10 s to start, and a minute passes before the next.
func (c *cluster) startTightUpdate() (wait func() error) {
	c.t.Helper()
	version := func(number int) operation {
		return deploy("s", app("app", fmt.Sprint("START=10s, VERSION=", number), 3, reserves(5), usesLittle, "update_config: {order: start-first, delay: 1m}"))
	}
	c.run(version(1))
	return c.start(c.command(), version(2))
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
				c.wantNotice("room is short until the changes to s_app have ended")
				wantEqual(c, "the replicas that run", len(c.healthy("s_app"))+len(c.healthy("t_app")), 4)
			})
		})
	}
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
		if took := time.Since(started); err != nil || result.Plan.Fits() || took > 125*time.Second {
			c.t.Errorf("after %s it fits: %t, with %v", took, result.Plan.Fits(), err)
		}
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
