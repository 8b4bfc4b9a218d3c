package coordinator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/placement"
)

func linesOf(events []coordinator.LoggedEvent) (lines []string) {
	for _, e := range events {
		e.Cause, _, _ = strings.Cut(e.Cause, ";") // the rest is figures
		lines = append(lines, strings.Replace(fmt.Sprint(e.By, " ", e.Kind, " ", e.Outcome, ": ", e.What()), " done", "", 1))
	}
	return lines
}

func (c *cluster) events() []coordinator.LoggedEvent {
	c.t.Helper()
	cluster := c.observe()
	events, err := cluster.Events()
	c.must(err)
	return events
}

func (c *cluster) origins(service string) (lines []string) {
	cluster := c.observe()
	for _, origin := range cluster.Origins(service, c.events()) {
		lines = append(lines, origin.Node+" "+string(origin.Kind))
	}
	slices.Sort(lines)
	return lines
}

func (c *cluster) hotfix(service string) {
	c.t.Helper()
	c.must(c.dockerUpdate(service, "", func(spec *swarm.ServiceSpec) {
		spec.TaskTemplate.ContainerSpec.Env = append(spec.TaskTemplate.ContainerSpec.Env, "PASSWORD=sesame")
	}))
	time.Sleep(time.Minute)
}

func moveOne(service, from, to string) operation {
	return moveWith(coordinator.MoveOptions{One: placement.Move{Service: service, From: from, To: to}, Apply: true}, new(coordinator.MoveResult))
}

func TestADayWithBothToolsShowsEachOperationOnce(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.hold("n3", 20*gib)
		web := app("web", "", 1, startFirst, constrained("node.hostname != n1"))
		for _, step := range []func(){
			func() { c.run(deploy("s", web)) },
			func() { c.run(moveOne("s_web", "n2", "n3")) },
			func() { c.hotfix("s_web") },
			func() { c.run(rollBack("s")) },
			func() {
				c.run(deploy("s", withImage("app:2", web)))
			},
			func() { c.ChangeLeader(10 * time.Second) },
			func() { c.dockerDeploy("other", app("job", "", 1, constrained("node.hostname == n1"))) },
			func() { c.dockerRemove("other_job") },
			func() { c.run(scale("s_web", 0)) },
			func() { c.setAvailability(swarm.NodeAvailabilityPause, "n2") },
			func() { c.run(scale("s_web", 1)) },
			func() { c.run(activate("n2")) },
			func() { c.KillNode("n3") },
			func() { c.ReviveNode("n3") },
			func() { c.setAvailability(swarm.NodeAvailabilityDrain, "n2") },
			func() { c.run(removeStack) },
		} {
			step()
			time.Sleep(2 * time.Minute)
		}
		events := c.events()
		wantEqual(c, "the events", linesOf(events), []string{
			"command deploy: s_web created (image app:latest)",
			"command move: s_web moved from n2 to n3: request",
			"other change: s_web updated (environment)",
			"command rollback: s_web updated (environment)",
			"command deploy: s_web updated (image app:2)",
			"other change: other_job created (image app:latest)",
			"other change: other_job removed",
			"command scale: s_web scaled from 1 to 0",
			"other node: n2 set to pause",
			"command scale: s_web scaled from 0 to 1",
			"command node: n2 set to active",
			"swarm node: n3 went down",
			"swarm failover: s_web failed over from n3 to n2: n3 went down",
			"swarm node: n3 came back",
			"other node: n2 set to drain",
			"swarm failover: s_web failed over from n2 to n3: n2 was drained",
			"command remove: s_web removed",
		})
		if events[0].Host == "" || events[1].Host == "" {
			c.t.Errorf("no host is named in %+v", events[:2])
		}
		printed, err := json.Marshal(events)
		if timeline := c.agents.request("/v1/timeline", "", http.StatusOK, "failed over"); err != nil || strings.Contains(string(printed)+timeline, "sesame") {
			c.t.Errorf("%v: %s", err, printed)
		}
	})
}

func TestWithoutAgentsACommandLogsWhatOthersDidBeforeIt(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("web", "", 1)))
		c.hotfix("s_web")
		want := []string{"command deploy: s_web created (image app:latest)", "other change: s_web updated (environment)"}
		c.wantNoWrites(func() { wantEqual(c, "the events", linesOf(c.events()), want) })
		c.run(scale("s_web", 2))
		wantEqual(c, "the events", linesOf(c.events()), append(want, "command scale: s_web scaled from 1 to 2"))
	})
}

func TestADeathAfterAnyWriteIsNeverBlamedOnAnotherTool(t *testing.T) {
	for number, wasKilled := 1, true; wasKilled; number++ {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withAgents(t, evenNodes[:2], func(c *cluster) {
				c.run(deploy("s", sturdy("app", 2)))
				wasKilled = c.killAfter(deploy("s", sturdy("app:2", 3)), func(write memswarm.Write) bool { return write.Number == number })
				c.awaitRest()
				time.Sleep(time.Minute)
				lines := strings.Join(linesOf(c.events()), "\n")
				if hasChanged := strings.Contains(c.imageOf("s_app"), "app:2"); hasChanged && !strings.Contains(lines, "app:2") {
					c.t.Errorf("the deploy is not in\n%s", lines)
				}
				if strings.Contains(lines, "other") || strings.Contains(lines, "under-way") {
					c.t.Error(lines)
				}
			})
		})
	}
}

func TestAFailedDeployAndSwarmsRollbackAreLogged(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		const rollsBack = "update_config: {failure_action: rollback}"
		c.run(deploy("s", app("web", "", 1, rollsBack)))
		c.fail(deploy("s", app("web", "FAIL=1", 1, rollsBack)), "rolled back")
		time.Sleep(time.Minute)
		lines := linesOf(c.events())
		c.wantPhrases(strings.Join(lines, "\n"), "command deploy failed: s_web updated (environment)")
		if strings.Contains(strings.Join(lines, "\n"), "other") {
			c.t.Error(lines)
		}
	})
}

func TestEachReplicaSaysWhatPutItThere(t *testing.T) {
	withAgents(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", app("web", "", 3, startFirst, "placement: {max_replicas_per_node: 1}")), "n1", "n2", "n3")
		c.run(moveOne("s_web", "n2", "n4"))
		c.KillNode("n3")
		time.Sleep(2 * time.Minute)
		c.ReviveNode("n3")
		time.Sleep(time.Minute)
		c.run(scale("s_web", 4))
		wantEqual(c, "the origins", c.origins("s_web"), []string{"n1 deploy", "n2 failover", "n3 scale", "n4 move"})

		c.succeed(deploy("t", app("flaky", "CRASH_AFTER=50s", 1, constrained("node.hostname == n1"))))
		time.Sleep(70 * time.Second)
		wantEqual(c, "the origins", c.origins("t_flaky"), []string{"n1 restart"})
	})
}

func rollBackService(stack, service string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.RollbackService(ctx, stack, service, options)
	}
}

func TestOneServiceIsRolledBackAlone(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		version := func(image string) operation {
			return deploy("s", withImage(image, app("web", "", 1)), withImage(image, app("api", "", 1)))
		}
		wantImages := func(web, api string) {
			c.t.Helper()
			wantEqual(c, "the images", []string{c.imageOf("s_web"), c.imageOf("s_api")}, []string{web, api})
		}
		c.run(version("app:1"))
		c.run(version("app:2"))
		c.wantRefused(rollBackService("s", "mail"), "no service named s_mail")
		c.wantStops(1, func() { c.run(rollBackService("s", "web")) })
		wantImages("app:1", "app:2")
		c.run(rollBackService("s", "s_api"))
		wantImages("app:1", "app:1")
	})
}

func TestARollbackNamesTheHotfixThatItUndoes(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", withImage("app:1", app("web", "", 1))))
		c.run(deploy("s", withImage("app:2", app("web", "", 1))))
		c.hotfix("s_web")
		// A new count overwrites Swarm's own memory of the version before the hotfix.
		c.run(scale("s_web", 2))
		c.wantPhrases(describe(c.run(rollBack("s"))), "undoes a change made with another tool at ", "s_web updated (environment)")
		wantEqual(c, "the image", c.imageOf("s_web"), "app:2")

		c.run(deploy("s", withImage("app:3", app("web", "", 1))))
		if said := describe(c.run(rollBack("s"))); strings.Contains(said, "undoes") {
			c.t.Error(said)
		}
	})
}

func TestACommandWaitsThroughAnElection(t *testing.T) {
	for number, wasReached := 0, true; wasReached; number += 2 {
		wasReached = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withAgents(t, evenNodes[:2], func(c *cluster) {
				c.run(deploy("s", sturdy("app", 2)))
				var election sync.WaitGroup
				defer election.Wait()
				elect := func(write memswarm.Write) {
					if write.Number == number {
						wasReached = true
						election.Go(func() { c.ChangeLeader(18 * time.Second) })
						time.Sleep(time.Millisecond)
					}
				}
				m := c.command()
				m.AfterWrite(elect)
				elect(memswarm.Write{})
				_, err := c.runAs(m, deploy("s", sturdy("app:2", 3)))
				c.must(err)
				c.wantSound(3)
			})
		})
	}
}

func TestANewManagerStartsWithItsPeersHistory(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.use("s_web", 3*gib)
		c.run(deploy("s", app("web", "", 1)))
		time.Sleep(10 * time.Minute)
		c.run(removeStack)
		var export func() []byte
		c.agents.with(func(s *agentScript) { export = s.exportHistory })
		learned := export()
		c.agents.with(func(s *agentScript) { s.peerHistory = learned })
		c.agents.stateDir = c.t.TempDir()
		c.agents.restart(coordinator.ServeConfig{})
		demand := func() int64 {
			time.Sleep(time.Minute)
			return c.succeed(planWith(options, "s", app("web", "", 1))).Plan.Services[0].Demand.MemoryBytes
		}
		if demand() >= 3*gib {
			c.t.Fatal("it has learned from a worker")
		}
		c.editNode("n2", func(spec *swarm.NodeSpec) { spec.Role = swarm.NodeRoleManager })
		wantEqual(c, "the demand", demand(), 3*gib)
	})
}

func TestEventsOnPlainEngines(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		const stack = "services: {web: {image: 'web:%d', deploy: {labels: {swarmplace.network: independent, swarmplace.prefer: node.hostname == b}}}, api: {image: 'api:%[1]d', network_mode: none}}"
		c.deploy(fmt.Sprintf(stack, 1))
		c.deploy(fmt.Sprintf(stack, 2))
		_, err := c.connect().RollbackService(c.ctx(), "s", "api", coordinator.Options{})
		c.must(err)
		c.powerOff("b")
		c.waitOn("s_web", plainCounts{"a": 1})
		cluster := c.observe()
		events, err := cluster.Events()
		c.must(err)
		c.wantText(linesOf(events), "s_web created", "s_web updated (image web:2)", "command rollback: s_api updated (image api:1) agent failover", "from b to a: b went down")
		c.wantText(cluster.Origins("s_web", events), "failover by the agent")
	})
}
