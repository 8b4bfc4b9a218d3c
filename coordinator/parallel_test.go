package coordinator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/placement"
)

// crowd puts three services that are slow to start on n1 alone. One may fail elsewhere.
func (c *cluster) crowd(lastFails bool) {
	last := map[bool]string{false: "START=20s", true: "FAIL_ON=n2, FAIL_ON=n3, FAIL_ON=n4"}[lastFails]
	c.deployOn(evenNodes, deploy("s", app("a", "START=20s", 1, large, startFirst), app("b", "START=20s", 1, large, startFirst), app("c", last, 1, large, startFirst)), "n1")
}

// closedToNodes counts the services whose spec has a placement of ours.
func (c *cluster) closedToNodes() (count int) {
	services, err := c.docker.ServiceList(c.t.Context(), client.ServiceListOptions{})
	c.must(err)
	for _, service := range services.Items {
		if strings.Contains(service.Spec.Labels["swarmplace.steering"], `"narrowed"`) {
			count++
		}
	}
	return count
}

func TestMovesRunSideBySide(t *testing.T) {
	for parallel, rounds := range map[int]int{0: 1, 2: 2, 1: 3} {
		t.Run(fmt.Sprint(parallel), func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				c.crowd(false)
				m, started := c.command(), time.Now()
				m.AfterWrite(func(memswarm.Write) {
					if narrowed := c.closedToNodes(); narrowed > 1 {
						c.t.Errorf("%d services are narrowed at once", narrowed)
					}
				})
				var moved coordinator.MoveResult
				fewest := c.wantStops(3, func() {
					result, err := c.runAs(m, moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true, Parallel: parallel}, &moved))
					c.must(err)
					wantEqual(c, "the rounds of 20 s that it took", int(time.Since(started)/(20*time.Second)), rounds)
					c.must(c.asPlanned(result))
				})
				c.must(c.atRest())
				wantEqual(c, "the fewest that ran", fewest, counts{"s_a": 1, "s_b": 1, "s_c": 1})
			})
		})
	}
}

func TestAFailedMoveLetsThoseUnderWayEnd(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.crowd(true)
		var moved coordinator.MoveResult
		c.wantKept("s_c", 1, func() {
			c.fail(moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true}, &moved), "the move was undone")
		})
		wantEqual(c, "the moves that were made", moved.WasMade, []bool{true, true, false})
	})
}

func TestADeathAfterAnyWriteOfMovesSideBySide(t *testing.T) {
	for number, wasKilled := 1, true; wasKilled; number++ {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				c.crowd(false)
				since := len(c.Events())
				wasKilled = c.killAfter(drain("n1"), func(write memswarm.Write) bool { return write.Number == number })
				if narrowed := c.closedToNodes(); narrowed > 1 {
					c.t.Errorf("%d services are narrowed", narrowed)
				}
				c.run(sweep(""))
				time.Sleep(time.Minute)
				_, fewest := c.stops(since)
				for _, service := range []string{"s_a", "s_b", "s_c"} {
					wantEqual(c, "the replicas of "+service+" now, and at the fewest", []int{len(c.healthy(service)), fewest[service]}, []int{1, 1})
				}
			})
		})
	}
}

func TestAnOperatorsMove(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("app", "", 3, startFirst), withVolume(app("db", "", 1))), "n1", "n2", "n3")
		move := func(service, from, to string, apply bool) operation {
			return moveWith(coordinator.MoveOptions{One: placement.Move{Service: service, From: from, To: to}, Apply: apply}, new(coordinator.MoveResult))
		}
		c.wantNoWrites(func() { c.succeed(move("s_app", "n1", "n2", false)) })
		c.wantStops(1, func() { c.run(move("s_app", "n1", "n2", true)) })
		c.wantRunning("s_app", counts{"n2": 2, "n3": 1})
		c.wantNoFit(move("s_db", c.nodeOf("s_db"), "n4", true))
		c.wantRefused(move("s_app", "n1", "n4", true), "has no replica on n1")
		wantEqual(c, "the log", c.decisions(), []string{"moved s_app n1>n2 request"})
	})
}
