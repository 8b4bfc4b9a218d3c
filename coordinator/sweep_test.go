package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// killAfter makes an operation, and kills it after the first write that isLast picks. It reports whether there was one.
func (c *cluster) killAfter(do operation, isLast func(memswarm.Write) bool) (wasKilled bool) {
	m := c.command()
	m.AfterWrite(func(write memswarm.Write) {
		if !wasKilled && isLast(write) {
			wasKilled = true
			m.kill()
		}
	})
	if _, err := c.runAs(m, do); !wasKilled {
		c.must(err)
	}
	return wasKilled
}

func (c *cluster) isMarked(write memswarm.Write) bool {
	return write.Kind == "service" && deniesRunning(new(c.service(write.ID).Spec))
}

func (c *cluster) wantFinding(check string, severity coordinator.Severity, phrase string) {
	c.t.Helper()
	found := c.findings(check)
	if !slices.ContainsFunc(found, func(f coordinator.Finding) bool { return f.Severity == severity && strings.Contains(f.Message, phrase) }) {
		c.t.Errorf("doctor says %+v, want a %s with %q", found, severity, phrase)
	}
}

// narrowed counts the services to which a node is closed, in their spec or by a label.
func (c *cluster) narrowed() (count int) {
	services, err := c.docker.ServiceList(c.t.Context(), client.ServiceListOptions{})
	c.must(err)
	nodes, err := c.docker.NodeList(c.t.Context(), client.NodeListOptions{})
	c.must(err)
	for _, service := range services.Items {
		isClosed := func(node swarm.Node) bool {
			return node.Spec.Labels["swarmplace.steer."+service.Spec.Name] != ""
		}
		if isSteering(&service.Spec) || slices.ContainsFunc(nodes.Items, isClosed) {
			count++
		}
	}
	return count
}

func TestADeathAfterAnyWriteIsSweptUp(t *testing.T) {
	stack := func(version, replicas int) operation {
		environment := fmt.Sprint("VERSION=", version)
		return deploy("s", app("a", environment, replicas, large, startFirst), app("b", environment, 1, startFirst), app("c", environment, 2, startFirst))
	}
	for name, test := range map[string]struct {
		before, do operation
		// fewest is how many of a's tasks must run throughout, and counts what its count may end as.
		fewest int
		counts []int
	}{
		"create":     {deploy("s", app("b", "VERSION=1", 1, startFirst)), stack(1, 6), 0, []int{0, 6}},
		"update":     {stack(1, 2), stack(2, 2), 2, []int{2}},
		"scale up":   {stack(1, 2), scale("s_a", 7), 2, []int{2, 7}},
		"scale down": {stack(1, 8), scale("s_a", 2), 2, []int{8, 2}},
		"drain":      {stack(1, 4), drain("mid"), 4, []int{4}},
	} {
		for number, wasKilled := 1, true; wasKilled; number++ {
			wasKilled = false
			t.Run(fmt.Sprint(name, "-", number), func(t *testing.T) {
				onSwarm(t, append(slices.Clone(unevenNodes), node("spare", 24, "a")), func(c *cluster) {
					c.run(test.before)
					since := len(c.Events())
					wasKilled = c.killAfter(test.do, func(write memswarm.Write) bool { return write.Number == number })
					if narrowed := c.narrowed(); narrowed > 1 {
						c.t.Errorf("%d services are narrowed", narrowed)
					}
					c.run(sweep(""))
					time.Sleep(time.Minute)
					_, fewest := c.stops(since)
					if healthy := len(c.healthy("s_a")); !slices.Contains(test.counts, healthy) || fewest["s_a"] < test.fewest || fewest["s_b"] < 1 {
						c.t.Errorf("%d replicas run, and the fewest were %v", healthy, fewest)
					}
					c.wantFinding("gates", coordinator.OK, "nothing is left")
				})
			})
		}
	}
}

func TestDoctorSeesAPendingTaskAndSweepMendsIt(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("app", "", 2, startFirst)), "n1", "n2")
		if !c.killAfter(drain("n1"), c.isMarked) {
			c.t.Fatal("it made no mark")
		}
		// Under the mark, neither of these can start again.
		c.KillNode("n2")
		c.TouchNode("n1")
		time.Sleep(time.Minute)
		c.wantFinding("gates", coordinator.Fault, "pending task, in s_app")
		c.run(sweep(""))
		c.awaitRunning("s_app", 2)
		c.wantFinding("gates", coordinator.OK, "nothing is left")
		c.wantFinding("scheduler", coordinator.OK, "no task is waiting")
	})
}

func TestRollingBackAMarkFreesTheService(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("app", "", 1, startFirst)), "n1")
		c.killAfter(drain("n1"), c.isMarked)
		time.Sleep(time.Second)
		service := c.service("s_app")
		if undo := service.Spec.Labels["swarmplace.steering.undo"]; undo != "docker service rollback --detach 's_app'" {
			c.t.Fatalf("the command is %q", undo)
		}
		c.wantStops(0, func() {
			_, err := c.docker.ServiceUpdate(c.t.Context(), service.ID, client.ServiceUpdateOptions{Version: service.Version, Spec: service.Spec, Rollback: "previous"})
			c.must(err)
			c.TouchNode("n1")
		})
		c.wantStops(1, func() { c.run(sweep("")) })
	})
}

func TestASweepKeepsWhatSomeoneChangedMeanwhile(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		c.killAfter(deploy("s", app("app", "", 8, large)), func(write memswarm.Write) bool { return write.Kind == "service" })
		c.must(c.dockerUpdate("s_app", "", func(spec *swarm.ServiceSpec) {
			spec.Mode.Replicated.Replicas = new(uint64(6))
			spec.TaskTemplate.Placement.Constraints = append(spec.TaskTemplate.Placement.Constraints, "node.id != idsmall")
		}))
		c.run(sweep(""))
		c.awaitRunning("s_app", 6)
		if spec := c.service("s_app").Spec; *spec.Mode.Replicated.Replicas != 6 || !slices.Equal(spec.TaskTemplate.Placement.Constraints, []string{"node.id != idsmall"}) {
			c.t.Errorf("it has %d replicas, and the placement %+v", *spec.Mode.Replicated.Replicas, spec.TaskTemplate.Placement)
		}
	})
}

func TestTheNextCommandClearsUpAfterOneLongDead(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		c.killAfter(deploy("s", app("app", "", 8, large)), func(write memswarm.Write) bool { return write.Kind == "service" })
		time.Sleep(2 * time.Minute)
		started := time.Now()
		c.run(deploy("other", app("app", "", 1)))
		c.wantNotice(`cleared up after the interrupted "deploy s"`)
		if took := time.Since(started); took > 3*time.Second {
			c.t.Errorf("it took %s", took)
		}
	})
}

func TestAGateThatCannotBeOpenedHarmsNobodyAndBlocksNothing(t *testing.T) {
	// Swarm picks at random the one node that can be opened, and it must not matter which.
	for range 16 {
		onSwarm(t, evenNodes, func(c *cluster) {
			c.deployOn(evenNodes, deploy("s", app("app", "VERSION=1", 1)), "n1")
			c.killAfter(deploy("s", app("app", "VERSION=2", 1)), func(write memswarm.Write) bool { return write.Kind == "service" })
			c.pauseABrokenGlobalUpdate(len(evenNodes))
			c.wantStops(0, func() {
				_, err := c.runAs(c.command(), sweep(""))
				c.must(err)
			})
			c.wantFinding("gates", coordinator.Warning, "would hurry the update of frail_global")
			if constraints := c.service("s_app").Spec.TaskTemplate.Placement.Constraints; len(constraints) > 0 {
				c.t.Errorf("the service is still bound by %v", constraints)
			}
			_, err := c.docker.ServiceRemove(c.t.Context(), "frail_global", client.ServiceRemoveOptions{})
			c.must(err)
			c.run(sweep(""))
		})
	}
}

func TestAReplicaThatFindsNoNodeRunsOnceThereIsRoom(t *testing.T) {
	const half = "resources: {reservations: {memory: 20G}}"
	onSwarm(t, evenNodes, func(c *cluster) {
		// Somebody takes all the room between the plan and its first step.
		m := c.command()
		m.AfterWrite(func(write memswarm.Write) {
			if write.Kind == "network" {
				c.dockerDeploy("other", app("app", "", 4, half))
				time.Sleep(time.Second)
			}
		})
		if _, err := c.runAs(m, deploy("s", app("app", "", 2, half))); err == nil {
			c.t.Error("it reported success")
		}
		c.must(c.atRest())
		c.TouchNode("n1")
		time.Sleep(time.Second)
		c.dockerDeploy("other", app("app", "", 0, half))
		c.awaitRunning("s_app", 2)
	})
}

func TestATaskThatTheSchedulerForgotIsMadeAgain(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1)), "n1")
		c.setAvailability(swarm.NodeAvailabilityDrain, "n2", "n1")
		time.Sleep(10 * time.Millisecond) // the task is made, and the scheduler has yet to look at it
		c.must(c.dockerUpdate("s_app", "", func(*swarm.ServiceSpec) {}))
		time.Sleep(time.Second)
		c.setAvailability(swarm.NodeAvailabilityActive, "n2", "n1")
		if time.Sleep(time.Minute); len(c.healthy("s_app")) > 0 {
			c.t.Fatal("Swarm has not forgotten it")
		}
		c.wantFinding("gates", coordinator.Fault, "pending task, in s_app")
		c.wantFinding("scheduler", coordinator.OK, "no task is waiting")
		c.run(sweep(""))
		c.awaitRunning("s_app", 1)
	})
}

func TestDoctorSaysWhenTheSchedulerHasStopped(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.dockerDeploy("full", app("app", "", 1, "resources: {reservations: {memory: 1T}}"))
		time.Sleep(time.Minute)
		c.wantFinding("scheduler", coordinator.OK, "no task is waiting")

		c.HangScheduler()
		c.fail(deploy("s", app("app", "", 2)), "the task is pending")
		time.Sleep(time.Minute)
		c.wantFinding("scheduler", coordinator.Fault, "has stopped assigning")
		c.ChangeLeader(0)
		c.awaitRunning("s_app", 2)
		c.wantFinding("scheduler", coordinator.OK, "no task is waiting")
	})
}
