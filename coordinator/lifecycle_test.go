package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	onWorkers = "placement: {constraints: [node.role == worker]}"
	rollsBack = "update_config: {failure_action: rollback, monitor: 1s}, rollback_config: {monitor: 1s}"
	probe     = "probe: {image: app, environment: [PRINT=ready], deploy: {mode: global}}"
)

func (c *cluster) logs(service string) []string {
	c.t.Helper()
	return ask(c, func(co *coordinator.Coordinator, ctx context.Context) (lines []string, err error) {
		err = co.Logs(ctx, service, coordinator.LogOptions{Tail: -1}, func(line coordinator.LogLine) {
			if lines = append(lines, fmt.Sprintf("%s@%s %s", line.Task, line.Node, line.Text)); line.At.IsZero() {
				c.t.Errorf("%+v has no time", line)
			}
		})
		return lines, err
	})
}

func TestAStacksWholeLife(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		stack := func(image, environment string) operation {
			return deploy("s", database, probe,
				withImage(image, app("web", environment, 1, rollsBack, onWorkers)),
				withImage(image, app("worker", "", 2, "update_config: {order: start-first, monitor: 1s, parallelism: 2}", onWorkers)))
		}
		c.run(stack("app:1", "PRINT=hello there"))
		c.wantRunning("s_worker", counts{"n2": 1, "n3": 1})
		wantEqual(c, "the log", c.logs("s_web"), []string{"s_web.1@" + c.nodeOf("s_web") + " hello there"})
		wantEqual(c, "the log", c.logs("s_probe"), []string{"s_probe@n1 ready", "s_probe@n2 ready", "s_probe@n3 ready"})
		home := c.nodeOf("s_db")
		wantEqual(c, "the local data", c.data(), []coordinator.Data{dataOn(home, "s_db", coordinator.DataHeld)})
		c.wantPhrases(describe(c.succeed(planWith(explaining, "s", database))), "its data is on "+home)
		c.wantUnchanged(stack("app:1", "PRINT=hello there"))

		c.wantKept("s_db", 1, func() {
			_, err := c.runAs(c.command(), stack("app:1", "FAIL=1"))
			c.wantPhrases(fmt.Sprint(err), "service s_web", "rolled back", "non-zero exit")
			c.must(c.atRest())
			c.awaitRunning("s_web", 1)
			wantEqual(c, "the log", c.logs("s_web"), []string{"s_web.1@" + c.nodeOf("s_web") + " hello there"})

			wantEqual(c, "the change", c.run(stack("app:2", "PRINT=hello there")).Review.Services["s_web"].Changed, []string{"image"})
			c.wantKept("s_worker", 2, func() { c.run(scale("s_worker", 3)) })
			// The workers' scale-down can tip Swarm's choice for web, which must then be told.
			result := c.succeed(rollBack("s"))
			if !slices.ContainsFunc(result.Outcomes, func(o coordinator.Outcome) bool { return o.Service == "s_web" && hasDrift(o) }) {
				c.must(c.asPlanned(result))
			}
			c.must(c.atRest())
			wantEqual(c, "the image", c.imageOf("s_web"), "app:1")
			wantEqual(c, "the workers", len(c.healthy("s_worker")), 2)
		})

		c.run(removeStack)
		wantEqual(c, "what is left", c.stackObjects(), nil)
		for _, host := range c.Hosts() {
			wantEqual(c, "the containers on "+host.Name, host.Containers, nil)
		}
		c.fail(removeStack, "s was not found")
	})
}

func TestDrainedNodesAreActivatedAndFilledAgain(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.run(drain("n1"))
		c.run(drain("n3"))
		c.run(deploy("s", app("app", "FAIL_ON=n1", 2)))
		c.run(activate("n1"))
		c.wantKept("s_app", 2, func() { c.fail(rebalance(), "the move was undone") })
		c.awaitOn("s_app", counts{"n2": 2})

		c.run(drain("n1"))
		c.run(activate("n3"))
		c.wantKept("s_app", 1, func() { c.run(rebalance()) })
		c.run(drain("n2"))
		c.wantRunning("s_app", counts{"n3": 2})
		c.wantAvailability("n2", swarm.NodeAvailabilityDrain)
		wantEqual(c, "the log", c.decisions(), []string{"failed s_app n2>n1 spread", "moved s_app n2>n3 spread", "moved s_app n2>n3 drain"})
		c.wantRefused(activate("n9"), "no node named n9")
	})
}

func TestRollbackScaleReplanAndPrune(t *testing.T) {
	nodes := evenNodes[:2]
	withAgents(t, nodes, func(c *cluster) {
		version := func(image string) string { return withImage(image, app("app", "", 2)) }
		c.setAvailability(swarm.NodeAvailabilityPause, "n2")
		c.run(deploy("s", version("app:1"), app("extra", "", 1)))
		planned := c.succeed(planWith(options, "s", version("app:2")))
		wantEqual(c, "the review", fmt.Sprint(planned.Review.Services), "map[s_app:{[image] 2 0}]")
		c.wantPhrases(describe(planned), "--prune removes it")
		c.succeed(deployWith(pruning, "s", version("app:2")))
		wantEqual(c, "what is left", c.stackObjects(), []string{"service s_app", "network s_default"})

		// Both replicas are on the one node that was active, and only one has to move.
		c.setAvailability(swarm.NodeAvailabilityActive, "n2")
		c.wantKept("s_app", 1, func() {
			wantEqual(c, "the moves", c.run(deployWith(replanning, "s", version("app:2"))).Plan.Moves,
				[]placement.Move{{Service: "s_app", From: "n1", To: "n2"}})
		})
		c.wantUnchanged(deploy("s", version("app:2")))
		c.wantKept("s_app", 2, func() { c.run(scale("s_app", 4)) })

		c.run(rollBack("s"))
		wantEqual(c, "the image", c.imageOf("s_app"), "app:1")
		wantEqual(c, "the replicas", []int{len(c.healthy("s_app")), len(c.healthy("s_extra"))}, []int{2, 1})
		c.wantRefused(rollBack("other"), "no earlier version")
	})
}

func TestAStartFirstUpdateNeedsRoom(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		version := func(image string) operation {
			return deploy("s", withImage(image, app("app", "", 2, startFirst, "placement: {max_replicas_per_node: 1}")))
		}
		c.setAvailability(swarm.NodeAvailabilityDrain, "n3")
		c.run(version("app:1"))
		refused := c.wantNoFit(version("app:2"), "order: stop-first", "max_replicas_per_node", "add a node")
		wantEqual(c, "whether it would hang", refused.Plan.Services[0].Stalls, true)
		c.setAvailability(swarm.NodeAvailabilityActive, "n3")
		c.succeed(version("app:2"))
		if c.imageOf("s_app") != "app:2" || len(c.running("s_app")) != 2 {
			c.t.Errorf("the image is %s, on %v", c.imageOf("s_app"), c.running("s_app"))
		}
	})
}

func TestHonestEnds(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		const neverRestarts = "restart_policy: {condition: none}"
		stack := func(web string) operation {
			return deployWith(optionsWith(func(o *coordinator.Options) { o.Settle = time.Second }), "s", web,
				"job: {image: app, environment: [EXIT_AFTER=2s], deploy: {mode: replicated-job}}",
				app("once", "EXIT_AFTER=100ms", 1, neverRestarts), app("cron", "", 0, neverRestarts))
		}
		web := app("web", "", 1, rollsBack)
		c.succeed(stack(web))
		tasks, err := c.docker.TaskList(c.t.Context(), client.TaskListOptions{Filters: client.Filters{}.Add("service", "s_job")})
		c.must(err)
		if !slices.ContainsFunc(tasks.Items, func(task swarm.Task) bool { return task.Status.State == swarm.TaskStateComplete }) {
			c.t.Error("the deploy ended before its job")
		}

		c.must(c.dockerUpdate("s_cron", "", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(1)) }))
		c.awaitRunning("s_cron", 1)
		c.wantNoWrites(func() { c.wantPhrases(describe(c.succeed(stack(web))), "s_cron has been scaled up from zero") })

		c.fail(stack(app("web", "FAIL=1", 1, rollsBack)), "rolled back")
		c.awaitRunning("s_web", 1)
		c.agents.with(func(s *agentScript) { s.pullError = func(string, wire.Order) string { return "manifest unknown" } })
		c.wantKept("s_web", 1, func() {
			c.wantNoWrites(func() { c.fail(stack(withImage("absent:1", web)), "cannot pull absent:1, so nothing was changed") })
		})
	})
}

func TestACrashIsNoSuccess(t *testing.T) {
	for _, behaviour := range []string{"FAIL=1", "CRASH_AFTER=500ms"} {
		t.Run(behaviour, func(t *testing.T) {
			onSwarm(t, evenNodes[:2], func(c *cluster) {
				settling := optionsWith(func(o *coordinator.Options) { o.Settle = 5 * time.Second })
				// Nothing has changed the second time, and it still does not run.
				for range 2 {
					_, err := c.runAs(c.command(), deployWith(settling, "s", app("app", behaviour, 1, "restart_policy: {delay: 100ms}")))
					c.wantPhrases(fmt.Sprint(err), "service s_app", "non-zero exit (1)")
					c.must(c.atRest())
				}
			})
		})
	}
}
