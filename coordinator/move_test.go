package coordinator_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// deployOn deploys while only the given nodes are active.
func (c *cluster) deployOn(all []memswarm.Node, do operation, names ...string) {
	c.t.Helper()
	var others []string
	for _, node := range all {
		if !slices.Contains(names, node.Name) {
			others = append(others, node.Name)
		}
	}
	c.setAvailability(swarm.NodeAvailabilityPause, others...)
	c.run(do)
	c.setAvailability(swarm.NodeAvailabilityActive, others...)
}

func TestAMoveRestartsOneTaskAndNeverRunsFewer(t *testing.T) {
	for name, replicas := range map[string]int{"one replica": 1, "three": 3, "many": 21} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				c.deployOn(evenNodes, deploy("s", app("app", "START=5s", replicas, startFirst)), "n1", "n2", "n3")
				from := slices.Min(slices.Collect(maps.Keys(c.running("s_app"))))
				if fewest := c.wantStops(c.running("s_app")[from], func() { c.run(drain(from)) }); fewest["s_app"] != replicas {
					c.t.Errorf("as few as %d ran", fewest["s_app"])
				}
			})
		})
	}
}

func TestOneOfTwoNodesIsDrainedWithoutRunningFewer(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("app", "", 2)))
		since := len(c.Events())
		c.run(drain("n1"))
		if _, fewest := c.stops(since); fewest["s_app"] != 2 {
			c.t.Errorf("as few as %d ran", fewest["s_app"])
		}
	})
}

func TestALoneStopFirstReplicaNeverRunsTwice(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("app", "STOP=5s", 1)), "n1")
		c.run(drain("n1"))
		up := map[string]bool{}
		for _, event := range c.Events() {
			if up[event.TaskID] = true; event.State != swarm.TaskStateStarting && event.State != swarm.TaskStateRunning {
				delete(up, event.TaskID)
			}
			if len(up) > 1 {
				c.t.Fatalf("two ran at %+v", event)
			}
		}
	})
}

func TestAReplicaThatUsesItsSlotKeepsIt(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("app", `"ID={{.Task.Slot}}"`, 3, startFirst)), "n1", "n2", "n3")
		c.wantStops(1, func() { c.run(drain("n1")) })
		var slots []int
		for _, task := range c.healthy("s_app") {
			slots = append(slots, task.Slot)
		}
		if slices.Sort(slots); !slices.Equal(slots, []int{1, 2, 3}) {
			c.t.Errorf("the slots are %v", slots)
		}
	})
}

func TestAFailedMoveLeavesTheOldTaskAlone(t *testing.T) {
	for behaviour, phrase := range map[string]string{"FAIL_ON=n2": "undone, as the new task failed", "HANG_ON=n2": "undone, as the new task was not healthy"} {
		t.Run(behaviour, func(t *testing.T) {
			onSwarm(t, evenNodes[:2], func(c *cluster) {
				c.deployOn(evenNodes[:2], deploy("s", app("app", behaviour, 1, startFirst)), "n1")
				c.wantStops(0, func() { c.fail(drain("n1"), phrase) })
				if replicas := *c.service("s_app").Spec.Mode.Replicated.Replicas; replicas != 1 {
					c.t.Errorf("it has %d replicas", replicas)
				}
			})
		})
	}
}

func TestAFailedStopFirstMoveGoesBack(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.deployOn(evenNodes[:2], deploy("s", app("app", "FAIL_ON=n2", 1)), "n1")
		c.fail(drain("n1"), "the move was undone")
		c.awaitRunning("s_app", 1)
		c.wantRunning("s_app", counts{"n1": 1})
	})
}

// The new task is one of many on its node, which is where Swarm's own choice would be a healthy one.
func TestAnInterruptedMoveRemovesTheStartingTaskAndNoOther(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "START=1m", 16)))
		c.wantStops(0, func() {
			m := c.command()
			wait := c.start(m, drain("n1"))
			time.Sleep(10 * time.Second)
			for _, node := range evenNodes {
				c.TouchNode(node.Name)
			}
			if m.interrupt(); wait() == nil {
				c.t.Error("the drain reported success")
			}
			c.must(c.atRest())
		})
		c.wantRunning("s_app", counts{"n1": 4, "n2": 4, "n3": 4, "n4": 4})
	})
}

func TestADrainWorksWhereNoNodeCanBeLabelled(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "", 4)))
		c.pauseABrokenGlobalUpdate(len(evenNodes))
		before := c.running("frail_global")
		_, err := c.runAs(c.command(), drain("n1"))
		c.must(err)
		time.Sleep(time.Minute)
		if delete(before, "n1"); c.running("s_app")["n1"] > 0 || len(c.healthy("s_app")) != 4 {
			c.t.Errorf("it runs on %v", c.running("s_app"))
		}
		c.wantRunning("frail_global", before)
	})
}

func TestAMoveIsNotBegunOnceItsRoomHasGone(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 16, "a"), node("n2", 32, "a")}
	onSwarm(t, nodes, func(c *cluster) {
		lone := app("app", "", 1, "resources: {reservations: {memory: 10G}}")
		c.deployOn(nodes, deploy("s", lone), "n1")
		replan := options
		replan.Replan = true
		c.wantStops(0, func() {
			wait := c.start(c.command(), deployWith(replan, "s", lone, app("slow", "START=1m", 1)))
			time.Sleep(10 * time.Second)
			c.run(deploy("other", app("app", "", 1, "resources: {reservations: {memory: 24G}}")))
			c.must(wait())
		})
		c.wantNotice("no longer has room")
	})
}

func TestALoneStartFirstReplicaWithASlotAndALoginMoves(t *testing.T) {
	// Swarm keeps either of two tasks in a slot, so a mistake here shows only at times.
	for range 20 {
		onSwarm(t, evenNodes, func(c *cluster) {
			c.deployOn(evenNodes, deployWith(withLogin("secret"), "s", app("app", `"ID={{.Task.Slot}}"`, 1, startFirst)), "n1")
			c.wantStops(1, func() { c.run(drain("n1")) })
		})
	}
}
