package coordinator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func (c *cluster) availability(name string) swarm.NodeAvailability {
	c.t.Helper()
	found, err := c.docker.NodeInspect(c.t.Context(), "id"+name, client.NodeInspectOptions{})
	c.must(err)
	return found.Node.Spec.Availability
}

func (c *cluster) wantAvailability(name string, want swarm.NodeAvailability) {
	c.t.Helper()
	wantEqual(c, "the availability of "+name, c.availability(name), want)
}

// drainAmidArrivals drains n1, where another of Docker's tasks arrives after each of so many passes.
func (c *cluster) drainAmidArrivals(arrivals int) (moved coordinator.MoveResult, err error) {
	c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1)), "n1")
	m := c.command()
	m.afterUnlock = func() {
		if arrivals == 0 {
			return
		}
		name := fmt.Sprint("app", arrivals)
		arrivals--
		c.dockerDeploy("late", app(name, "", 1, constrained("node.hostname == n1")))
		c.awaitRunning("late_"+name, 1)
		c.dockerDeploy("late", app(name, "", 1))
		c.eventually("the update to end", func() bool {
			status := c.service("late_" + name).UpdateStatus
			return status == nil || status.State == swarm.UpdateStateCompleted
		})
	}
	_, err = c.runAs(m, moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true}, &moved))
	c.must(c.atRest())
	return moved, err
}

func TestADrainSucceedsWhenItsLastPassEmptiesTheNode(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		moved, err := c.drainAmidArrivals(3)
		c.must(err)
		wantEqual(c, "the moves planned and made", []int{len(moved.Plan.Steps), moved.Made}, []int{4, 4})
		c.wantRunning("late_app1", counts{"n2": 1})
		c.wantAvailability("n1", swarm.NodeAvailabilityDrain)
	})
}

func TestADrainGivesUpWhileTasksKeepArriving(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		_, err := c.drainAmidArrivals(4)
		c.wantPhrases(fmt.Sprint(err), "tasks keep arriving")
		c.wantRunning("late_app1", counts{"n1": 1})
		c.wantAvailability("n1", swarm.NodeAvailabilityActive)
	})
}

func TestAFailedPullSaysThatNothingWasChangedOnlyIfSo(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("a", "", 1), app("b", "", 1)), "n1")
		failAfter := func(moves int) {
			c.agents.with(func(s *agentScript) {
				s.pullError = func(string, wire.Order) string {
					if c.countNotices(0, "moving ") < moves {
						return ""
					}
					return "the disk is full"
				}
			})
		}
		failAfter(0)
		c.wantNoWrites(func() { c.fail(drain("n1"), "so nothing was changed") })

		failAfter(1)
		var moved coordinator.MoveResult
		_, err := c.runAs(c.command(), moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true}, &moved))
		c.wantPhrases(fmt.Sprint(err), "was not moved", "on n2: the disk is full")
		if strings.Contains(fmt.Sprint(err), "nothing was changed") || moved.Made != 1 || c.nodeOf("s_a") == c.nodeOf("s_b") {
			c.t.Errorf("after %d moves: %v", moved.Made, err)
		}
		c.must(c.atRest())
	})
}

func TestAMoveIsNotMadeToANodeThatHasGoneSilent(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		c.deployOn(nodes, deploy("s", app("app", "", 1)), "n1")
		silence := func(coordinator.MoveResult) { c.agents.silence("n2") }
		c.wantKept("s_app", 1, func() {
			c.fail(moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true, Planned: silence}, new(coordinator.MoveResult)), "n2 has stopped reporting")
		})
	})
}

func TestADrainThatFailsIsUndoneAndLogged(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		var moved coordinator.MoveResult
		draining := moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true}, &moved)
		c.deployOn(nodes, deploy("s", app("app", "FAIL_ON=n2", 1, startFirst)), "n1")
		before := c.service("s_app").Spec.UpdateConfig
		for range 2 {
			c.wantKept("s_app", 1, func() { c.fail(draining, "the move was undone") })
			wantEqual(c, "the moves planned and made", []int{len(moved.Plan.Steps), moved.Made}, []int{1, 0})
			wantEqual(c, "the update config", c.service("s_app").Spec.UpdateConfig, before)
			c.wantRunning("s_app", counts{"n1": 1})
		}

		c.run(deploy("s", app("app", "FAIL_ON=n2", 1, "update_config: {order: stop-first}")))
		c.fail(draining, "the move was undone")
		wantEqual(c, "whether the plan warns of a gap", moved.Plan.Steps[0].Gap, true)
		c.awaitOn("s_app", counts{"n1": 1})
		c.wantAvailability("n1", swarm.NodeAvailabilityActive)
		const failed = "failed s_app n1>n2 drain"
		wantEqual(c, "the log", c.decisions(), []string{failed, failed, failed})
	})
}
