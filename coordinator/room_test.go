package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

var makingRoom = optionsWith(func(o *coordinator.Options) { o.MakeRoom = true })

func reserves(gibibytes int) string {
	return fmt.Sprintf("resources: {reservations: {memory: %dG}}", gibibytes)
}

const (
	yieldsToOne = `labels: {swarmplace.priority: "-10", swarmplace.replicas.min: "1"}`
	important   = `labels: {swarmplace.priority: "100"}`
)

// batch fills two of evenNodes with four replicas. Each takes a while to stop, and holds its reservation until it has.
func batch(replicas int) string {
	return app("encode", "STOP=5s", replicas, reserves(15), yieldsToOne, startFirst)
}

func (c *cluster) owed(service string) int {
	c.t.Helper()
	services := c.observe().Snapshot.Services
	return services[slices.IndexFunc(services, func(s placement.Service) bool { return s.Name == service })].Owed()
}

func (c *cluster) awaitRest() {
	c.t.Helper()
	c.eventually("the agent to finish", func() bool { return c.atRest() == nil })
}

func TestADeployMakesRoomByAMove(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("tools", app("cache", "STOP=5s", 1, reserves(12), startFirst), app("mail", "STOP=5s", 1, reserves(12), startFirst)))
		search := app("search", "", 1, reserves(24))
		if refused := c.wantNoFit(deploy("shop", search)); refused.Room == nil || len(refused.Room.Moves) != 1 {
			c.t.Fatalf("the refusal proposes %+v", refused.Room)
		}
		c.wantNoWrites(func() { c.succeed(planWith(makingRoom, "shop", search)) })

		c.agents.with(func(s *agentScript) {
			s.pullError = func(_ string, order wire.Order) string {
				return map[bool]string{true: "no such host"}[strings.HasPrefix(order.Image, "typo")]
			}
		})
		c.wantNoWrites(func() { c.fail(deployWith(makingRoom, "shop", withImage("typo", search)), "nothing was changed") })

		fewest := c.wantStops(1, func() { c.run(deployWith(makingRoom, "shop", search)) })
		wantEqual(c, "the fewest that ran", fewest["tools_cache"]+fewest["tools_mail"], 2)
		c.wantPhrases(strings.Join(c.decisions(), "\n"), "moved tools_", " room")
	})
}

func TestAYieldIsRecordedKeptAndGivenBack(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("batch", batch(4)))
		api := app("api", "", 1, reserves(15), important, constrained("node.hostname == n1"))
		c.wantNoFit(deploy("shop", api))
		c.wantStops(1, func() {
			result := c.run(deployWith(makingRoom, "shop", api))
			wantEqual(c, "the yields", result.Plan.Yields, []placement.Yield{{Service: "batch_encode", Node: "n1", For: "shop_api"}})
		})
		c.wantRunning("batch_encode", counts{"n1": 1, "n2": 2})

		// Deploying the same file is no reason to refuse, and does not forget the replica.
		c.wantPhrases(describe(c.wantUnchanged(deploy("batch", batch(4)))), "keeps 3 of its 4 replicas")
		c.wantStops(1, func() { c.run(scaleMakingRoom("shop_api", 2)) })
		wantEqual(c, "what is owed", c.owed("batch_encode"), 2)

		c.wantKept("batch_encode", 2, func() {
			c.run(scale("shop_api", 1))
			c.awaitRunning("batch_encode", 3)
			c.awaitRest()
			wantEqual(c, "what is owed", c.owed("batch_encode"), 1)
			c.dockerRemove("shop_api")
			c.awaitRunning("batch_encode", 4)
			c.awaitRest()
		})
		if label := c.service("batch_encode").Spec.Labels["swarmplace.yielded"]; label != "" {
			c.t.Error("the record is still there:", label)
		}
		c.wantUnchanged(deploy("batch", batch(4)))
		c.wantPhrases(strings.Join(c.decisions(), "\n"), "yielded batch_encode n1> yield", "regained batch_encode")
	})
}

func scaleMakingRoom(service string, replicas uint64) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.Scale(ctx, map[string]uint64{service: replicas}, makingRoom)
	}
}

func TestAServiceYieldsToItsOwnStack(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", batch(4)))
		both := []string{batch(4), app("api", "", 1, reserves(15), important)}
		c.wantStops(1, func() { c.run(deployWith(makingRoom, "s", both...)) })
		c.wantUnchanged(deploy("s", both...))
		wantEqual(c, "what is owed", c.owed("s_encode"), 1)
	})
}

func TestAnOperatorsCountEndsWhatIsOwed(t *testing.T) {
	for name, setCount := range map[string]func(*cluster){
		"swarmplace scale": func(c *cluster) { c.run(scale("batch_encode", 3)) },
		"a smaller stack":  func(c *cluster) { c.run(deploy("batch", batch(3))) },
		"docker scale": func(c *cluster) {
			c.must(c.dockerUpdate("batch_encode", "", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(2)) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAgents(t, evenNodes[:2], func(c *cluster) {
				c.run(deploy("batch", batch(4)))
				c.run(deployWith(makingRoom, "shop", app("api", "", 1, reserves(15), important)))
				setCount(c)
				c.dockerRemove("shop_api")
				c.wantNoWrites(func() { time.Sleep(time.Minute) })
				wantEqual(c, "what is owed", c.owed("batch_encode"), 0)
			})
		})
	}
}

func TestADrainMakesRoom(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.deployOn(evenNodes[:3], deploy("batch", batch(4)), "n1", "n2")
		c.run(deploy("shop", app("api", "", 1, reserves(15), important, startFirst)))
		var moved coordinator.MoveResult
		c.wantNoFit(moveWith(coordinator.MoveOptions{Drain: "n3", Apply: true}, &moved))
		wantEqual(c, "the yields proposed", len(moved.Room.Yields), 1)
		fewest := c.wantStops(2, func() {
			c.run(moveWith(coordinator.MoveOptions{Drain: "n3", Apply: true, Request: placement.MoveRequest{MakeRoom: true}}, &moved))
		})
		wantEqual(c, "the fewest that ran", fewest, counts{"batch_encode": 3, "shop_api": 1})
		c.succeed(activate("n3"))
		c.awaitRunning("batch_encode", 4)
	})
}

func TestAPendingTaskGetsInAfterANodesDeath(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.deployOn(evenNodes[:3], deploy("shop", app("api", "", 1, reserves(15), important)), "n3")
		c.run(deploy("batch", batch(5)))
		c.agents.restart(impatient(coordinator.RebalanceReport))
		c.wantKept("batch_encode", 4, func() {
			c.KillNode("n3")
			c.awaitDecision("proposed batch_encode n")
		})
		c.wantRunning("shop_api", counts{})

		c.agents.restart(impatient(coordinator.RebalanceOn))
		c.wantStops(1, func() { c.awaitRunning("shop_api", 1) })
		c.awaitRest()
		wantEqual(c, "the replicas that run, and that are owed", []int{len(c.healthy("batch_encode")), c.owed("batch_encode")}, []int{3, 2})
		c.ReviveNode("n3")
		c.awaitRunning("batch_encode", 5)
	})
}

func TestADeathAfterAnyWriteLosesNoYieldedReplica(t *testing.T) {
	// This takes a yield and a move.
	api := deployWith(makingRoom, "shop", app("api", "", 1, reserves(17), important))
	for number, wasKilled := 1, true; wasKilled; number++ {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withAgents(t, []memswarm.Node{node("n1", 32, "a"), node("n2", 32, "a"), node("tiny", 4, "a")}, func(c *cluster) {
				all := []memswarm.Node{{Name: "n1"}, {Name: "n2"}, {Name: "tiny"}}
				c.deployOn(all, deploy("tools", app("small", "", 2, reserves(2), startFirst)), "n1", "n2")
				c.run(deploy("batch", batch(4)))
				since := len(c.Events())
				wasKilled = c.killAfter(api, func(write memswarm.Write) bool { return write.Number == number })
				wantWhole := func() {
					c.t.Helper()
					service := c.observe().Snapshot.Services[0]
					wantEqual(c, "the count and what is owed", service.Replicas+service.Owed(), 4)
				}
				wantWhole()
				c.awaitRest()
				wantWhole()
				c.succeed(api)
				c.awaitRunning("shop_api", 1)
				c.awaitRunning("batch_encode", 3)
				wantWhole()

				c.dockerRemove("shop_api")
				c.awaitRunning("batch_encode", 4)
				c.awaitRest()
				_, fewest := c.stops(since)
				wantEqual(c, "owed at the end, and the fewest that ran", []int{c.owed("batch_encode"), fewest["batch_encode"], fewest["tools_small"]}, []int{0, 3, 2})
			})
		})
	}
}

func TestADeathAfterAnyWriteOfAGiveBackOwesNothingTwice(t *testing.T) {
	for number, wasKilled := 1, true; wasKilled; number++ {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withAgents(t, evenNodes[:2], func(c *cluster) {
				c.run(deploy("batch", batch(4)))
				c.run(deployWith(makingRoom, "shop", app("api", "", 2, reserves(15), important)))
				c.agents.with(func(s *agentScript) { s.isWorker = true })
				c.dockerRemove("shop_api")
				time.Sleep(time.Second)
				giveBack := action(func(ctx context.Context, co *coordinator.Coordinator) error {
					return coordinator.GiveBack(ctx, co, "batch_encode")
				})
				c.wantKept("batch_encode", 2, func() {
					wasKilled = c.killAfter(giveBack, func(write memswarm.Write) bool { return write.Number == number })
					c.agents.with(func(s *agentScript) { s.isWorker = false })
					c.awaitRunning("batch_encode", 4)
					c.awaitRest()
				})
				c.wantUnchanged(deploy("batch", batch(4)))
			})
		})
	}
}

func TestPlainEnginesMakeRoom(t *testing.T) {
	service := func(name string, replicas, mebibytes int, labels string) string {
		return fmt.Sprintf(`services: {%s: {image: "app:1", deploy: {replicas: %d, resources: {reservations: {memory: %dM}}, %s}}}`, name, replicas, mebibytes, labels)
	}
	plainTest(t, "a b", func(c *plainCluster) {
		deploy := func(stack, text string) coordinator.Result {
			t.Helper()
			result, err := c.connect().Deploy(c.ctx(), c.stack(stack, text), makingRoom)
			c.must(err)
			c.want("it fits", result.Plan.Fits(), true)
			return result
		}
		deploy("batch", service("encode", 2, 700, yieldsToOne))
		result := deploy("shop", service("api", 1, 1500, important))
		c.want("the moves and the yields", []int{len(result.Plan.Moves), len(result.Plan.Yields)}, []int{1, 0})
		result = deploy("mail", service("smtp", 1, 1000, important))
		c.want("the moves and the yields", []int{len(result.Plan.Moves), len(result.Plan.Yields)}, []int{0, 1})
		c.want("the replicas that are left", len(c.live("batch_encode")), 1)
		c.wantNoWrites(func() { deploy("batch", service("encode", 2, 700, yieldsToOne)) })

		_, err := c.connect().Remove(c.ctx(), "mail")
		c.must(err)
		c.wait("the replica to come back", func() bool { return len(c.live("batch_encode")) == 2 })
	})
}

func TestAPendingTaskDoesNotTakeTheRoom(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("batch", batch(4)))
		c.must(c.dockerUpdate("batch_encode", "", func(spec *swarm.ServiceSpec) { *spec.Mode.Replicated.Replicas = 5 }))
		c.dockerDeploy("other", app("junk", "", 1, reserves(15)))
		time.Sleep(5 * time.Second)
		api := deployWith(makingRoom, "shop", app("api", "", 1, reserves(15), important))
		c.wantNoFit(api, "a pending task of other_junk")
		c.dockerRemove("other_junk")
		c.wantStops(1, func() { c.run(api) })
		wantEqual(c, "what is owed", c.owed("batch_encode"), 2)
	})
}

func TestAReleaseRestoresTheCount(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("batch", batch(4)))
		c.run(deployWith(makingRoom, "shop", app("api", "", 1, reserves(15), important)))
		c.agents.with(func(s *agentScript) { s.isWorker = true })
		c.wantStops(0, func() {
			c.succeed(action(func(ctx context.Context, co *coordinator.Coordinator) error {
				_, err := co.Release(ctx, "")
				return err
			}))
		})
		wantEqual(c, "the record", c.service("batch_encode").Spec.Labels["swarmplace.yielded"], "")
		c.dockerRemove("shop_api")
		c.awaitRunning("batch_encode", 4)
	})
}
