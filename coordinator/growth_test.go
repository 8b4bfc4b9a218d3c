package coordinator_test

import (
	"context"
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

// slowVersion is a service of two replicas, whose update and rollback each need room for an extra task for over a minute.
func slowVersion(number, gibibytes int, more ...string) string {
	const pace = "{order: start-first, delay: 1m}"
	more = append(more, reserves(gibibytes), usesLittle, "update_config: "+pace, "rollback_config: "+pace)
	return app("app", fmt.Sprint("START=10s, VERSION=", number), 2, more...)
}

// slowChanges each begin to replace the tasks of u_app, given its next version.
var slowChanges = map[string]func(c *cluster, next string) (wait func() error){
	"swarmplace's update": func(c *cluster, next string) func() error { return c.start(c.command(), deploy("u", next)) },
	"Docker's update":     (*cluster).startDockerUpdate,
	"Docker's rollback":   (*cluster).startDockerRollback,
}

func (c *cluster) startDockerUpdate(next string) (wait func() error) {
	c.dockerDeploy("u", next)
	return func() error { return c.awaitUpdate(swarm.UpdateStateCompleted) }
}

func (c *cluster) startDockerRollback(next string) (wait func() error) {
	c.must(c.startDockerUpdate(next)())
	service := c.service("u_app")
	_, err := c.docker.ServiceUpdate(c.t.Context(), service.ID, client.ServiceUpdateOptions{Version: service.Version, Spec: service.Spec, Rollback: "previous"})
	c.must(err)
	return func() error { return c.awaitUpdate(swarm.UpdateStateRollbackCompleted) }
}

func (c *cluster) awaitUpdate(want swarm.UpdateState) error {
	for started := time.Now(); time.Since(started) < 15*time.Minute; time.Sleep(time.Second) {
		if status := c.service("u_app").UpdateStatus; status != nil && status.State == want {
			return nil
		}
	}
	return fmt.Errorf("u_app has not reached the state %q", want)
}

// startScaler runs one replica of s_web, which the agent can grow to four of so many GiB.
func (c *cluster) startScaler(gibibytes int, more ...string) {
	c.t.Helper()
	const labels = `labels: {swarmplace.demand.memory: 10M, swarmplace.scale.memory: 1G, swarmplace.replicas.min: "1", swarmplace.replicas.max: "4"}`
	c.agents.restart(coordinator.ServeConfig{Autoscale: coordinator.RebalanceOn})
	c.agents.demand(gib)
	c.run(deploy("s", app("web", "", 1, append(more, reserves(gibibytes), labels)...)))
	time.Sleep(2 * time.Minute)
}

// withAScalerBeside runs a service as u_app, and then the scaler.
func withAScalerBeside(t *testing.T, service string, gibibytes int, test func(*cluster)) {
	t.Helper()
	withAgents(t, roomForFour, func(c *cluster) {
		c.run(deploy("u", service))
		c.startScaler(gibibytes)
		test(c)
	})
}

// wantGrowthAfter raises the load between two tasks of a change, and checks that the change ends and s_web then grows in full.
func (c *cluster) wantGrowthAfter(wait func() error) {
	c.t.Helper()
	time.Sleep(20 * time.Second)
	c.agents.demand(4 * gib)
	c.must(wait())
	c.awaitRunning("s_web", 4)
	c.wantNotice("the rest has to wait, since the update of u_app needs the room")
}

func TestAutoscalingLeavesAnUpdateItsRoom(t *testing.T) {
	for name, begin := range slowChanges {
		t.Run(name, func(t *testing.T) {
			withAScalerBeside(t, slowVersion(1, 5), 2, func(c *cluster) { c.wantGrowthAfter(begin(c, slowVersion(2, 5))) })
		})
	}
}

func nodesOf(gibibytes []int64) (nodes []memswarm.Node) {
	for i, size := range gibibytes {
		nodes = append(nodes, node(fmt.Sprint("n", i+1), size, "a"))
	}
	return nodes
}

func TestAutoscalingAllowsForEachKindOfUpdate(t *testing.T) {
	onN1 := constrained("node.hostname == n1")
	startingIn := func(start, service string) string { return strings.Replace(service, "START=10s", "START="+start, 1) }
	global := func(service string) string { return strings.Replace(service, "replicas: 2", "mode: global", 1) }
	for name, test := range map[string]struct {
		gibibytes     []int64
		before, after string
		// wait comes on top of the time after which the load rises.
		wait time.Duration
	}{
		"a larger reservation":  {[]int64{4, 14}, slowVersion(1, 2, onN1), startingIn("1m", slowVersion(2, 5)), 0},
		"a slow start":          {[]int64{4, 14}, slowVersion(1, 2, onN1), startingIn("3m", slowVersion(2, 5)), 2 * time.Minute},
		"a smaller reservation": {[]int64{6, 6, 4}, slowVersion(1, 6), slowVersion(2, 2), 0},
		"a global service":      {[]int64{10, 8}, global(slowVersion(1, 4)), global(slowVersion(2, 4)), 0},
		"a new port":            {[]int64{10, 10}, slowVersion(1, 5), withKeys(slowVersion(1, 5), "ports: ['80:80']"), 0},
		"other nodes": {
			[]int64{10, 14}, slowVersion(1, 5, onN1), startingIn("1m", slowVersion(2, 5, constrained("node.hostname == n2"))), 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, nodesOf(test.gibibytes), func(c *cluster) {
				c.dockerDeploy("u", test.before)
				c.awaitRunning("u_app", 2)
				c.startScaler(2)
				wait := c.startDockerUpdate(test.after)
				time.Sleep(test.wait)
				c.wantGrowthAfter(wait)
			})
		})
	}
}

// n2 has room for the update's task throughout, but the service is held to its data.
func TestAutoscalingLeavesRoomAtTheHomeOfAnUpdatesData(t *testing.T) {
	withAgents(t, []memswarm.Node{node("n1", 17, "a"), node("n2", 8, "a")}, func(c *cluster) {
		c.run(deploy("u", withVolume(strings.Replace(slowVersion(1, 4), "replicas: 2", "replicas: 1", 1))))
		c.must(c.dockerUpdate("u_app", "", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(2)) }))
		c.awaitOn("u_app", counts{"n1": 2})
		c.startScaler(2, constrained("node.hostname == n1"))
		c.must(c.dockerUpdate("u_app", "", func(spec *swarm.ServiceSpec) { spec.TaskTemplate.ForceUpdate++ }))
		c.wantGrowthAfter(func() error { return c.awaitUpdate(swarm.UpdateStateCompleted) })
	})
}

func TestAutoscalingUsesTheRoomThatAnUpdateDoesNotNeed(t *testing.T) {
	for name, test := range map[string]struct {
		gibibytes []int64
		keys      []string
	}{
		"beside it":                   {[]int64{25}, nil},
		"on nodes that it cannot use": {[]int64{15, 4, 4, 4}, []string{constrained("node.hostname != n1")}},
		"where many nodes each have room for one of the two": {slices.Repeat([]int64{6}, 7), nil},
	} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, nodesOf(test.gibibytes), func(c *cluster) {
				c.run(deploy("u", slowVersion(1, 5)))
				c.startScaler(2, test.keys...)
				wait := c.startDockerUpdate(slowVersion(2, 5))
				time.Sleep(20 * time.Second)
				c.agents.demand(4 * gib)
				c.wantWithin(20*time.Second, func() { c.awaitRunning("s_web", 4) })
				c.must(wait())
			})
		})
	}
}

func TestAutoscalingUsesARoomyClusterBesideAnUpdateThatFillsEveryNode(t *testing.T) {
	const port = "ports: [{target: 80, published: 80, mode: host}]"
	for name, edit := range map[string]*strings.Replacer{
		"a global service with a host port": strings.NewReplacer("replicas: 2", "mode: global", "start-first", "stop-first", "image:", port+", image:"),
		"a replica on each node":            strings.NewReplacer("replicas: 2", "replicas: 3, placement: {max_replicas_per_node: 1}", "start-first", "stop-first"),
	} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, nodesOf([]int64{32, 32, 32}), func(c *cluster) {
				c.dockerDeploy("u", edit.Replace(slowVersion(1, 1)))
				c.startScaler(2)
				wait := c.startDockerUpdate(edit.Replace(slowVersion(2, 2)))
				c.agents.demand(4 * gib)
				c.wantWithin(20*time.Second, func() { c.awaitRunning("s_web", 4) })
				c.must(wait())
			})
		})
	}
}

func TestAutoscalingMakesRoomBesideAnUpdateOnOtherNodes(t *testing.T) {
	withAgents(t, nodesOf([]int64{10, 32}), func(c *cluster) {
		onN1, onN2 := constrained("node.hostname == n1"), constrained("node.hostname == n2")
		c.run(deploy("u", slowVersion(1, 5, onN2)))
		c.run(deploy("batch", app("encode", "", 4, reserves(2), yieldsToOne, onN1)))
		c.startScaler(2, onN1)
		c.agents.restart(coordinator.ServeConfig{Autoscale: coordinator.RebalanceOn, Rebalance: coordinator.RebalanceOn})
		wait := c.startDockerUpdate(slowVersion(2, 5, onN2))
		c.agents.demand(4 * gib)
		c.wantWithin(time.Minute, func() { c.awaitRunning("s_web", 4) })
		c.must(wait())
	})
}

// A replica that waits for a node would race the update's next task for the room of each old one.
func TestAutoscalingTakesNoRoomThatAnUpdateIsFreeing(t *testing.T) {
	version := func(number, gibibytes int, order string) string {
		return app("app", fmt.Sprint("START=30s, STOP=40s, VERSION=", number), 3, reserves(gibibytes), usesLittle, "update_config: {delay: 1m, order: "+order+"}")
	}
	for name, test := range map[string]struct {
		order               string
		node, before, after int
	}{
		"start-first, to a smaller reservation": {"start-first", 17, 4, 3},
		"stop-first, to a smaller reservation":  {"stop-first", 14, 4, 3},
		"stop-first":                            {"stop-first", 16, 4, 4},
	} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, nodesOf([]int64{int64(test.node)}), func(c *cluster) {
				c.dockerDeploy("u", version(1, test.before, test.order))
				c.awaitRunning("u_app", 3)
				c.startScaler(2)
				c.agents.demand(4 * gib)
				c.must(c.startDockerUpdate(version(2, test.after, test.order))())
				wantEqual(c, "the replicas of u_app", len(c.healthy("u_app")), 3)
				c.eventually("s_web to grow", func() bool { return len(c.healthy("s_web")) > 1 })
			})
		})
	}
}

func TestAutoscalingGoesOnBesideAnUpdateThatCannotEnd(t *testing.T) {
	t.Run("whose task has no node", func(t *testing.T) {
		withAScalerBeside(t, slowVersion(1, 5), 2, func(c *cluster) {
			c.dockerDeploy("u", slowVersion(2, 5, constrained("node.hostname == absent")))
			c.agents.demand(4 * gib)
			c.awaitRunning("s_web", 4)
		})
	})
	t.Run("that is paused", func(t *testing.T) {
		const once = "restart_policy: {condition: none}"
		withAScalerBeside(t, slowVersion(1, 5, once), 3, func(c *cluster) {
			c.dockerDeploy("u", strings.Replace(slowVersion(2, 5, once), "START=10s", "CRASH_AFTER=2s", 1))
			c.must(c.awaitUpdate(swarm.UpdateStatePaused))
			c.agents.demand(4 * gib)
			c.awaitRunning("s_web", 4)
		})
	})
}

func giveBack() operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) error {
		return coordinator.GiveBack(ctx, co, "batch_encode")
	})
}

func TestWhatAnUpdateDoesNotNeedIsGivenBack(t *testing.T) {
	onSwarm(t, []memswarm.Node{node("n1", 20, "a")}, func(c *cluster) {
		c.run(deploy("u", slowVersion(1, 4)))
		c.run(deploy("batch", app("encode", "", 4, reserves(3), yieldsToOne)))
		c.run(deployWith(makingRoom, "shop", app("api", "", 1, reserves(9), important)))
		c.dockerRemove("shop_api")
		wait := c.startDockerUpdate(slowVersion(2, 4))
		time.Sleep(20 * time.Second)
		c.succeed(giveBack())
		wantEqual(c, "what is owed", c.owed("batch_encode"), 2)
		c.must(wait())
	})
}

func TestAReplicaIsNotGivenBackIntoAnUpdatesRoom(t *testing.T) {
	for name, begin := range slowChanges {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, roomForFour, func(c *cluster) {
				c.run(deploy("u", slowVersion(1, 5)))
				c.run(deploy("batch", app("encode", "", 2, reserves(5), yieldsToOne)))
				c.run(deployWith(makingRoom, "shop", app("api", "", 1, reserves(5), important)))
				c.dockerRemove("shop_api")
				wait := begin(c, slowVersion(2, 5))
				time.Sleep(20 * time.Second)
				// The agent has other work, so it comes back at its next look.
				c.wantWithin(5*time.Second, func() {
					_, err := c.runAs(c.command(), giveBack())
					c.must(err)
				})
				c.must(wait())
				c.succeed(giveBack())
				c.awaitRunning("batch_encode", 2)
			})
		})
	}
}
