package coordinator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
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
	for started := time.Now(); time.Since(started) < 5*time.Minute; time.Sleep(time.Second) {
		if status := c.service("u_app").UpdateStatus; status != nil && status.State == want {
			return nil
		}
	}
	return fmt.Errorf("u_app has not reached the state %q", want)
}

// withAScalerBeside runs a service as u_app, and one replica of s_web, which can grow to four of so many GiB.
func withAScalerBeside(t *testing.T, service string, gibibytes int, test func(*cluster)) {
	t.Helper()
	const labels = `labels: {swarmplace.demand.memory: 10M, swarmplace.scale.memory: 1G, swarmplace.replicas.min: "1", swarmplace.replicas.max: "4"}`
	withAgents(t, roomForFour, func(c *cluster) {
		c.agents.restart(coordinator.ServeConfig{Autoscale: coordinator.RebalanceOn})
		c.agents.demand(gib)
		c.run(deploy("u", service))
		c.run(deploy("s", app("web", "", 1, reserves(gibibytes), labels)))
		time.Sleep(2 * time.Minute)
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
	t.Run("of a global service", func(t *testing.T) {
		global := func(number int) string {
			return strings.Replace(slowVersion(number, 4), "replicas: 2", "mode: global", 1)
		}
		withAScalerBeside(t, global(1), 2, func(c *cluster) { c.wantGrowthAfter(c.startDockerUpdate(global(2))) })
	})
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

func TestAReplicaIsNotGivenBackIntoAnUpdatesRoom(t *testing.T) {
	giveBack := action(func(ctx context.Context, co *coordinator.Coordinator) error {
		return coordinator.GiveBack(ctx, co, "batch_encode")
	})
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
					_, err := c.runAs(c.command(), giveBack)
					c.must(err)
				})
				c.must(wait())
				c.succeed(giveBack)
				c.awaitRunning("batch_encode", 2)
			})
		})
	}
}
