package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

func sturdy(image string, replicas int) string {
	return withImage(image, app("app", "", replicas, onWorkers, large, "update_config: {order: start-first, monitor: 1s}"))
}

// wantSound waits until s_app runs in full, with its own spec and nothing of an operation left.
func (c *cluster) wantSound(replicas int) {
	c.t.Helper()
	c.eventually("the cluster to be at rest", func() bool {
		status := c.service("s_app").UpdateStatus
		isUpdated := status == nil || status.State == swarm.UpdateStateCompleted
		return isUpdated && len(c.healthy("s_app")) == replicas && c.atRest() == nil
	})
	spec := c.service("s_app").Spec
	if config := spec.UpdateConfig; *spec.Mode.Replicated.Replicas != uint64(replicas) || config.Delay != 0 || config.Monitor != time.Second {
		c.t.Errorf("it has %d replicas, and the update config %+v", *spec.Mode.Replicated.Replicas, config)
	}
	for _, node := range c.observe().Snapshot.Nodes {
		if node.Availability.String() == "pause" {
			c.t.Errorf("%s is left paused", node.Name)
		}
	}
}

// startUntilUpdating starts an operation, and returns once it has written to a service.
func (c *cluster) startUntilUpdating(m *command, do operation) (wait func() error) {
	c.t.Helper()
	written := make(chan struct{}, 1)
	m.AfterWrite(func(write memswarm.Write) {
		if write.Kind == "service" && len(written) == 0 {
			written <- struct{}{}
		}
	})
	wait = c.start(m, do)
	select {
	case <-written:
	case <-m.ctx.Done():
		c.t.Fatal("it wrote to no service:", wait())
	}
	return wait
}

func TestEventsInTheMiddleOfAnOperation(t *testing.T) {
	nodes := []memswarm.Node{node("manager", 8, "a"), node("big", 30, "a"), node("n1", 20, "a"), node("n2", 20, "a")}
	events := map[string]func(*cluster){
		"another update": func(c *cluster) {
			c.must(c.dockerUpdate("s_app", "", func(spec *swarm.ServiceSpec) { spec.TaskTemplate.ContainerSpec.Env = []string{"THEIRS=1"} }))
		},
		"a drain": func(c *cluster) { c.setAvailability(swarm.NodeAvailabilityDrain, "big") },
		"a death": func(c *cluster) { c.KillNode("big") },
		"a join":  func(c *cluster) { c.Join(node("new", 20, "a")) },
	}
	for kind, do := range map[string]operation{"deploy": deploy("s", sturdy("app:2", 3)), "drain": drain("n1")} {
		for name, event := range events {
			t.Run(name+" in a "+kind, func(t *testing.T) {
				withAgents(t, nodes, func(c *cluster) {
					c.run(deploy("s", sturdy("app:1", 3)))
					m := c.command()
					var result coordinator.Result
					wait := c.startUntilUpdating(m, func(ctx context.Context, co *coordinator.Coordinator) (_ coordinator.Result, err error) {
						result, err = do(ctx, co)
						return result, err
					})
					event(c)
					err := wait()
					// It may fail, but a success must be true.
					switch {
					case m.ctx.Err() != nil:
						c.t.Error("it waited for what could not come:", err)
					case err == nil && kind == "deploy" && c.imageOf("s_app") != "app:2":
						c.t.Error("the image is", c.imageOf("s_app"))
					case err == nil && kind == "drain" && c.running("s_app")["n1"] > 0:
						c.t.Error("the node is not empty")
					}
					isTold := slices.ContainsFunc(result.Outcomes, hasDrift) || c.countNotices(0, "more tasks than it has replicas") > 0
					if err == nil && kind == "deploy" && !isTold {
						c.must(c.asPlanned(result))
					}
					// Swarm does both of these by itself, and the command must have said so.
					for _, phrase := range []string{"more tasks than it has replicas", "is paused"} {
						if strings.Contains(fmt.Sprint(err), phrase) || c.countNotices(0, phrase) > 0 {
							c.must(c.dockerUpdate("s_app", "", func(*swarm.ServiceSpec) {}))
						}
					}
					if name == "a death" {
						c.eventually("its tasks to be given up", func() bool { return c.running("s_app")["big"] == 0 })
					}
					if c.wantSound(3); name == "another update" {
						wantEqual(c, "the environment", c.service("s_app").Spec.TaskTemplate.ContainerSpec.Env, []string{"THEIRS=1"})
					}
				})
			})
		}
	}
}

// Swarm would wait a day for that task.
func TestAnUpdateIsResumedWhenItsFirstTasksNodeDies(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", sturdy("app:1", 2)))
		since := len(c.Events())
		wait := c.startUntilUpdating(c.command(), deploy("s", sturdy("app:2", 2)))
		c.eventually("the first new task to have a node", func() bool {
			for _, event := range c.Events()[since:] {
				if event.State == swarm.TaskStateAssigned {
					c.KillNode(event.Node)
					return true
				}
			}
			return false
		})
		c.must(wait())
		c.wantNotice("resuming the update of s_app")
		c.wantSound(2)
	})
}

func TestClocksAnHourApart(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			withAgents(t, evenNodes, func(c *cluster) {
				c.SetSkew(memswarm.Skew{Manager: skew, Workers: -skew})
				c.agents.restart(coordinator.ServeConfig{})
				began := time.Now()
				c.run(deploy("s", sturdy("app:1", 2)))
				wantEqual(c, "the skew", time.Until(c.service("s_app").CreatedAt).Round(time.Hour), skew)
				c.succeed(deploy("s", sturdy("app:2", 2)))
				c.wantUnchanged(deploy("s", sturdy("app:2", 2)))
				c.run(drain(c.nodeOf("s_app")))
				c.wantSound(2)
				c.fail(deploy("crash", app("app", "FAIL=1", 1, "restart_policy: {delay: 100ms}")), "non-zero exit")
				if c.countNotices(0, "gave up") > 0 || time.Since(began) > 2*time.Minute {
					c.t.Error("something was waited for in vain, for", time.Since(began))
				}
			})
		})
	}
}

// startStalledDeploy starts an update that waits an hour between two replicas.
func (c *cluster) startStalledDeploy(m *command) (wait func() error) {
	const slowly = "update_config: {delay: 1h}"
	c.run(deploy("s", app("app", "V=1", 2, slowly)))
	wait = c.startUntilUpdating(m, deploy("s", app("app", "V=2", 2, slowly)))
	time.Sleep(3 * time.Second)
	if c.atRest() == nil {
		c.t.Fatal("there is nothing to clear up")
	}
	return wait
}

func TestAnInterruptedDeployClearsUpAfterItself(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		m := c.command()
		wait := c.startStalledDeploy(m)
		m.interrupt()
		if err := wait(); !errors.Is(err, context.Canceled) {
			c.t.Errorf("it ended with %v", err)
		}
		c.must(c.atRest())
	})
}

func TestAnAgentClearsUpAfterADeployThatDied(t *testing.T) {
	for name, outage := range map[string]time.Duration{"alone": 0, "with Swarm's leader": 10 * time.Second} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, evenNodes, func(c *cluster) {
				m := c.command()
				wait := c.startStalledDeploy(m)
				m.kill()
				if outage > 0 {
					c.ChangeLeader(outage)
				}
				began := time.Now()
				c.eventually("the cluster to be at rest", func() bool {
					time.Sleep(time.Second)
					return c.atRest() == nil
				})
				if took := time.Since(began); took > 30*time.Second || wait() == nil {
					c.t.Errorf("it took %s, or the deploy reported success", took)
				}
				if c.wantNotice(`cleared up after the interrupted \"deploy s\"`); outage > 0 {
					c.wantNotice("cannot check for interrupted operations")
					c.wantNotice("can check for interrupted operations again")
				}
			})
		})
	}
}

func TestAMoveOutlivesSwarmsLeader(t *testing.T) {
	withAgents(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", sturdy("app", 3)))
		since, m := len(c.Events()), c.command()
		wait := c.startUntilUpdating(m, drain("n2"))
		c.eventually("the new task", func() bool { return len(c.Events()) > since })
		m.kill()
		c.ChangeLeader(10 * time.Second)
		if wait() == nil {
			c.t.Error("the drain reported success")
		}
		c.wantSound(3)
		if _, fewest := c.stops(since); fewest["s_app"] != 3 {
			c.t.Errorf("as few as %d ran", fewest["s_app"])
		}
	})
}
