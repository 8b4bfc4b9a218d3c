package coordinator_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

func (c *cluster) pauseABrokenGlobalUpdate(nodes int) {
	c.t.Helper()
	const global = "global: {image: app, environment: [%s], deploy: {mode: global}}"
	c.dockerDeploy("frail", fmt.Sprintf(global, ""))
	c.awaitRunning("frail_global", nodes)
	c.dockerDeploy("frail", fmt.Sprintf(global, "FAIL=1"))
	c.eventually("the update to pause", func() bool {
		status := c.service("frail_global").UpdateStatus
		return status != nil && status.State == swarm.UpdateStatePaused
	})
	time.Sleep(10 * time.Second)
}

func TestAnUpdateIsOneWriteAndKeepsItsNodes(t *testing.T) {
	nodes := append(slices.Clone(evenNodes), node("n5", 32, "a"), node("n6", 32, "b"))
	for name, test := range map[string]struct {
		replicas int
		order    string
	}{
		"one, stop-first": {1, "stop-first"}, "one, start-first": {1, "start-first"},
		"two, stop-first": {2, "stop-first"}, "three, stop-first": {3, "stop-first"}, "four, start-first": {4, "start-first"},
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, nodes, func(c *cluster) {
				version := func(number int) operation {
					return deploy("s", app("app", fmt.Sprint("VERSION=", number), test.replicas, large, "update_config: {order: "+test.order+"}"))
				}
				c.run(version(0))
				before := c.running("s_app")
				for number := range 5 {
					c.wantStops(test.replicas, func() {
						if writes := c.writes("service", version(number+1)); len(writes) != 1 {
							c.t.Errorf("it took %d writes", len(writes))
						}
					})
					c.wantRunning("s_app", before)
					if got := c.service("s_app").PreviousSpec.TaskTemplate.ContainerSpec.Env[0]; got != fmt.Sprint("VERSION=", number) {
						c.t.Errorf("version %d would roll back to %s", number+1, got)
					}
				}
				c.run(scale("s_app", test.replicas+1))
				c.wantNotice("overwrites the target of `docker service rollback s_app`")
			})
		})
	}
}

func TestAPointerNeverStandsBesideAPreference(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		for version, replicas := range []int{3, 6, 7, 5, 9} {
			_, err := c.runAs(c.command(), deploy("s", app("app", fmt.Sprint("VERSION=", version/2), replicas, overZones, startFirst)))
			c.must(err)
		}
		for _, change := range c.SpecChanges() {
			if preferences := change.Spec.TaskTemplate.Placement.Preferences; len(preferences) > 1 {
				c.t.Fatalf("a spec has %d preferences", len(preferences))
			}
		}
	})
}

func TestNoWriteToANodeHarmsABystander(t *testing.T) {
	const most = "placement: {constraints: [node.hostname == n1]}, resources: {reservations: {memory: 20G}}"
	for name, setUp := range map[string]func(*cluster){
		"a paused global update": func(c *cluster) { c.pauseABrokenGlobalUpdate(len(evenNodes)) },
		"a finished job": func(c *cluster) {
			c.dockerDeploy("frail", app("job", "EXIT_AFTER=1s", 1, "mode: replicated-job", most))
			time.Sleep(5 * time.Second)
			// Swarm takes tasks in the order of their IDs, so one of several is sure to come after the job's.
			c.dockerDeploy("frail", app("large", "", 10, "placement: {constraints: [node.hostname == n1]}, resources: {reservations: {memory: 3G}}"))
			c.awaitRunning("frail_large", 10)
		},
		"a task that is on its way off a node": func(c *cluster) {
			c.dockerDeploy("frail", app("app", "HANG_ON=n2", 1, startFirst, "placement: {constraints: [node.hostname == n1]}"))
			c.awaitRunning("frail_app", 1)
			c.dockerDeploy("frail", app("app", "HANG_ON=n2", 1, startFirst, "placement: {constraints: [node.hostname == n2]}"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				c.deployOn(evenNodes, deploy("s", app("app", "VERSION=1", 1)), "n4")
				setUp(c)
				c.wantStops(1, func() {
					for _, do := range []operation{deploy("s", app("app", "VERSION=2", 1)), deployWith(withLogin("secret"), "t", app("app", "", 2)), sweep("")} {
						_, err := c.runAs(c.command(), do)
						c.must(err)
					}
				})
				c.must(c.atRest())
			})
		})
	}
}

func TestOthersWritesToNodesStopNoOldTask(t *testing.T) {
	onSwarm(t, unevenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("app", "", 3, large, startFirst)))
		c.wantStops(0, func() {
			m := c.command()
			wait := c.start(m, deploy("s", app("app", "HANG=1", 3, large, startFirst)))
			for range 200 {
				c.TouchNode("big")
				c.TouchNode("mid")
				time.Sleep(10 * time.Millisecond)
			}
			m.interrupt()
			_ = wait() // it never turns healthy
		})
	})
}

func TestFailoverInASlowUpdateIsAsFastAsDockers(t *testing.T) {
	version := func(number int) string {
		return app("app", fmt.Sprint("VERSION=", number), 2, "update_config: {delay: 5m}", "placement: {max_replicas_per_node: 1}")
	}
	failover := func(update func(*cluster) (stop func())) (took time.Duration) {
		onSwarm(t, evenNodes, func(c *cluster) {
			c.run(deploy("s", version(1)))
			defer update(c)()
			time.Sleep(10 * time.Second)
			for _, task := range c.healthy("s_app") {
				started := time.Now()
				c.KillNode(task.Node)
				c.eventually("the failover", func() bool { return len(c.healthy("s_app")) == 2 && c.running("s_app")[task.Node] == 0 })
				for _, now := range c.healthy("s_app") {
					took = max(took, now.At.Sub(started))
				}
				break
			}
		})
		return took
	}
	docker := failover(func(c *cluster) func() {
		c.dockerDeploy("s", version(2))
		return func() {}
	})
	ours := failover(func(c *cluster) func() {
		m := c.command()
		wait := c.start(m, deploy("s", version(2)))
		return func() { m.interrupt(); _ = wait() }
	})
	if ours > docker {
		t.Errorf("it took %s, and %s under Docker", ours, docker)
	}
}

func TestADriftThatOverloadsANodeIsRepaired(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		version := func(number int) operation {
			return deploy("s", app("app", fmt.Sprint("VERSION=", number), 8, large, "update_config: {parallelism: 0}"))
		}
		c.run(version(1))
		_, err := c.runAs(c.command(), version(2))
		c.must(err)
		c.wantNotice("on small, which is over its ceiling, so it moves to big")
		c.wantNotice("overwrites the target of `docker service rollback s_app`")
		if got := c.running("s_app"); got["small"] != 1 || len(c.healthy("s_app")) != 8 {
			c.t.Errorf("it runs on %v", got)
		}
	})
}

func TestAnUpdateEndsThoughSwarmPassesOverTasks(t *testing.T) {
	const anywhere = "placement: {constraints: [node.labels.zone != z]}"
	for name, before := range map[string]func(*cluster){
		"some have the new login": func(c *cluster) { c.run(deployWith(withLogin("old"), "s", app("app", "", 2))) },
		"Docker had sent the same login": func(c *cluster) {
			c.run(deploy("s", app("app", "", 0)))
			c.must(c.dockerUpdate("s_app", "new", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(3)) }))
			c.awaitRunning("s_app", 3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				before(c)
				c.run(deployWith(withLogin("new"), "s", app("app", "", 3)))
				_, err := c.runAs(c.command(), deployWith(withLogin("new"), "s", app("app", "", 3, anywhere)))
				c.must(err)
			})
		})
	}
}

func TestAGlobalServiceThatHasLeftANodeDoesNotBarWritesToIt(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 32, "a"), node("n2", 32, "b")}
	nodes[1].Labels["swarmplace.attribute.disk"] = "3"
	onSwarm(t, nodes, func(c *cluster) {
		c.dockerDeploy("g", "g: {image: app, environment: [VERSION=1], deploy: {mode: global}}")
		c.awaitRunning("g_g", 2)
		c.dockerDeploy("g", "g: {image: app, environment: [VERSION=2], deploy: {mode: global, placement: {constraints: [node.labels.zone == a]}}}")
		time.Sleep(time.Minute)
		c.run(deploy("s", app("app", "", 1, `labels: {swarmplace.require.disk: "2"}`)))
	})
}

func TestAnUpdateKeepsReplicasWithTheirDataOrSaysSo(t *testing.T) {
	for config, isKept := range map[string]bool{"update_config: {parallelism: 1}": true, "update_config: {parallelism: 2}": true, overZones: false} {
		onSwarm(t, evenNodes, func(c *cluster) {
			db := func(version int) string {
				return fmt.Sprintf("db: {image: app, environment: [VERSION=%d], volumes: ['data:/d'], deploy: {replicas: 3, %s}}", version, config)
			}
			// Swarm would prefer n4, which has no other tasks.
			c.deployOn(evenNodes, deploy("other", app("app", "", 6)), "n1", "n2", "n3")
			c.deployOn(evenNodes, deploy("s", db(1)), "n1", "n2", "n3")
			detached := options
			detached.Detach = true
			_, err := c.runAs(c.command(), deployWith(detached, "s", db(2)))
			c.must(err)
			time.Sleep(time.Minute)
			if isAway := c.running("s_db")["n4"] > 0; isAway && isKept || isAway != (c.countNotices(0, "without its data") > 0) {
				c.t.Errorf("with %s it runs on %v", config, c.running("s_db"))
			}
		})
	}
}

func TestAnUpdateThatHangsDoesNotHoldUpTheNextForLong(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", app("app", "", 3)))
		m, started := c.command(), time.Now()
		wait := c.start(m, deploy("s", app("app", "HANG=1", 3)))
		time.Sleep(time.Second)
		_, err := c.runAs(c.command(), deploy("s", app("app", "", 3)))
		if took := time.Since(started); err != nil || took > 3*time.Minute {
			c.t.Errorf("after %s: %v", took, err)
		}
		m.interrupt()
		_ = wait() // what it waited for never came
	})
}

func TestAChangeOfPortsReachesSteeredTasksOrDoctorSaysSo(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		const web = "web: {image: app, ports: [{target: 80, published: %d, mode: host}], deploy: {replicas: 2}}"
		c.run(deploy("ours", fmt.Sprintf(web, 80)))
		c.wantStops(2, func() { c.run(deploy("ours", fmt.Sprintf(web, 81))) })
		if found := c.findings("updates"); len(found) > 0 {
			c.t.Errorf("doctor says %+v", found)
		}
		c.run(deploy("theirs", fmt.Sprintf(web, 90)))
		c.must(c.dockerUpdate("theirs_web", "", func(spec *swarm.ServiceSpec) { spec.EndpointSpec.Ports[0].PublishedPort = 91 }))
		time.Sleep(time.Minute)
		c.wantFinding("updates", coordinator.Fault, "every task of theirs_web")
	})
}
