package coordinator_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

const overZones = "placement: {preferences: [{spread: node.labels.zone}]}"

func TestACreateIsExactAndWritesToNoNode(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		if nodes := c.writes("node", deploy("s", app("app", "", 8, large), app("lone", "", 1))); len(nodes) > 0 {
			c.t.Errorf("it wrote to %v", nodes)
		}
		c.wantRunning("s_app", counts{"big": 5, "mid": 2, "small": 1})
		tasks := map[string]bool{}
		for _, event := range c.Events() {
			tasks[event.TaskID] = true
		}
		if rules := c.service("s_app").Spec.TaskTemplate.Placement; len(tasks) != 9 || len(rules.Constraints)+len(rules.Preferences) > 0 {
			c.t.Errorf("it made %d tasks for 9 replicas, and left the placement %+v", len(tasks), rules)
		}
		if all := c.writes("service", deploy("s", app("app", "", 8, large), app("lone", "", 1))); len(all) > 0 {
			c.t.Errorf("an unchanged stack wrote to %v", all)
		}
	})
}

func TestANodeIsLabelledOnceAtMost(t *testing.T) {
	nodes := append(slices.Clone(unevenNodes), node("tiny", 8, "a"))
	onSwarm(t, nodes, func(c *cluster) {
		c.run(deploy("s", app("app", "", 4, large)))
		var written []string
		for _, replicas := range []int{6, 4, 6, 8, 4, 8} {
			before := len(c.healthy("s_app"))
			c.wantStops(max(0, before-replicas), func() { written = append(written, c.writes("node", scale("s_app", replicas))...) })
		}
		if once := slices.Compact(slices.Sorted(slices.Values(written))); len(written) == 0 || len(once) != len(written) {
			c.t.Errorf("it wrote to %v", written)
		}
	})
}

func TestAScaleDownTakesFromTheFullestAndStartsNothing(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "", 12, large, overZones)))
		c.dockerDeploy("load", app("app", "", 1, "placement: {constraints: [node.hostname == n1]}", "resources: {reservations: {memory: 19G}}"))
		c.awaitRunning("load_app", 1)
		since := len(c.Events())
		c.wantStops(8, func() { c.run(scale("s_app", 4)) })
		c.wantRunning("s_app", counts{"n2": 2, "n3": 1, "n4": 1})
		for _, event := range c.Events()[since:] {
			if event.State == swarm.TaskStateAssigned {
				c.t.Errorf("a task was given a node: %+v", event)
			}
		}
	})
}

func TestAScaleDownLeavesItToSwarmWhileAReplicaIsUnhealthy(t *testing.T) {
	onSwarm(t, evenNodes[:3], func(c *cluster) {
		c.dockerDeploy("s", app("app", "HANG_ON=n3", 6))
		c.dockerDeploy("load", app("app", "", 1, "placement: {constraints: [node.hostname == n1]}", "resources: {reservations: {memory: 30G}}"))
		c.awaitRunning("s_app", 4)
		m := c.command()
		time.AfterFunc(time.Minute, m.interrupt) // the other replica on n3 never turns healthy
		c.wantStops(0, func() { _, _ = c.runAs(m, scale("s_app", 5)) })
	})
}

func TestRoomThatAScaleDownFreesIsWaitedFor(t *testing.T) {
	const half = "resources: {reservations: {memory: 20G}}"
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", app("old", "STOP=8s", 4, half)))
		c.run(deploy("s", app("new", "", 2, half), app("old", "STOP=8s", 2, half)))
	})
}

func TestAFailoverDuringACreateIsNotHeldUp(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		m := c.command()
		m.AfterWrite(func(write memswarm.Write) {
			if write.Kind == "service" && len(c.SpecChanges()) == 2 {
				c.setAvailability(swarm.NodeAvailabilityDrain, "big")
			}
		})
		started := time.Now()
		result, err := c.runAs(m, deploy("s", app("app", "", 8, large)))
		c.must(err)
		if took := time.Since(started); took > 3*time.Second || len(c.healthy("s_app")) != 8 || result.Outcomes[0].Drift == "" {
			c.t.Errorf("after %s it runs on %v, and reports %v", took, c.running("s_app"), result.Outcomes)
		}
	})
}

func TestALoginCanBeRefreshedAfterAnyOperation(t *testing.T) {
	for name, replicas := range map[string]int{"one replica": 1, "several": 2} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				c.run(deployWith(withLogin("first"), "s", app("app", "", replicas, large)))
				if replicas > 1 {
					replicas++
					c.run(scale("s_app", replicas))
				}
				for name := range c.running("s_app") {
					c.run(drain(name))
					break
				}
				c.wantStops(0, func() { c.run(deployWith(withLogin("second"), "s", app("app", "", replicas, large))) })
				if got := c.RegistryLogin("s_app"); got != "second" {
					c.t.Errorf("the login is %q", got)
				}
			})
		})
	}
}

func TestALoginThatDockerChangedCostsNoRestart(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.dockerDeploy("s", app("app", "", 2, large))
		c.awaitRunning("s_app", 2)
		c.must(c.dockerUpdate("s_app", "new", func(*swarm.ServiceSpec) {}))
		c.wantStops(0, func() {
			_, err := c.runAs(c.command(), scale("s_app", 3))
			c.must(err)
			for _, task := range c.healthy("s_app") {
				c.fail(drain(task.Node), "registry login has changed")
				break
			}
		})
		if got := c.running("s_app"); len(got) != 3 {
			c.t.Errorf("it runs on %v", got)
		}
	})
}

func TestAJobRunsOnceWhereItIsPlanned(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		for round := range 3 {
			since := len(c.Events())
			result := c.run(deploy("s", app("job", fmt.Sprint("EXIT_AFTER=1s, ROUND=", round), 1, "mode: replicated-job", large)))
			ran := slices.DeleteFunc(c.Events()[since:], func(e memswarm.TaskEvent) bool { return e.State != swarm.TaskStateAssigned })
			if len(ran) != 1 || ran[0].Node != result.Plan.Services[0].Nodes[0].Node {
				c.t.Errorf("it is planned on %v, and ran as %+v", result.Plan.Services[0].Nodes, ran)
			}
		}
	})
}

func TestALargeClusterGetsNoLongListOfDeniedNodes(t *testing.T) {
	var nodes []memswarm.Node
	for i := range 150 {
		nodes = append(nodes, node(fmt.Sprint("n", i), int64(16+i), "a"))
	}
	onSwarm(t, nodes, func(c *cluster) {
		c.run(deploy("s", app("app", "", 3, large)))
		for _, change := range c.SpecChanges() {
			if constraints := change.Spec.TaskTemplate.Placement.Constraints; len(constraints) > 1 {
				c.t.Fatalf("a spec has %d constraints", len(constraints))
			}
		}
	})
}
