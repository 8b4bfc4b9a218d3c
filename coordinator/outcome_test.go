package coordinator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// wantWithin checks how long do takes, on virtual time.
func (c *cluster) wantWithin(limit time.Duration, do func()) {
	c.t.Helper()
	started := time.Now()
	if do(); time.Since(started) > limit {
		c.t.Errorf("it took %s, want at most %s", time.Since(started), limit)
	}
}

func TestAGoodVersionDeploysAgainAfterARollback(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		version := func(environment string) operation {
			// Without a delay, Swarm sometimes starts on the next slot as it turns back, and leaves two tasks there.
			return deploy("s", app("app", environment, 3, "update_config: {order: start-first, delay: 1s, failure_action: rollback}"))
		}
		c.run(version("VERSION=1"))
		c.fail(version("VERSION=2, FAIL=1"), "rolled back")
		c.wantWithin(time.Minute, func() {
			c.run(version("VERSION=1"))
			c.run(scale("s_app", 4))
		})
	})
}

func TestAServiceThatRunsOnAScheduleIsNotWaitedForInVain(t *testing.T) {
	settling := options
	settling.Settle = 5 * time.Second
	onSwarm(t, evenNodes, func(c *cluster) {
		cron := func(environment string) operation {
			return deployWith(settling, "s", app("app", environment, 1, "restart_policy: {condition: any, delay: 120s}"))
		}
		for _, environment := range []string{"EXIT_AFTER=2s", "EXIT_AFTER=2s", "EXIT_AFTER=2s, VERSION=2", "EXIT_AFTER=2s, VERSION=2"} {
			c.wantWithin(20*time.Second, func() {
				_, err := c.runAs(c.command(), cron(environment))
				c.must(err)
			})
			time.Sleep(30 * time.Second)
		}
		c.fail(cron("CRASH_AFTER=2s"), "non-zero exit")
	})
}

func TestALabelLetsADeployNotWait(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.wantWithin(10*time.Second, func() {
			_, err := c.runAs(c.command(), deploy("s", app("slow", "START=1h", 1, `labels: {swarmplace.wait: "false"}`), app("web", "", 2)))
			c.must(err)
		})
		wantEqual(c, "the replicas of the other service", len(c.healthy("s_web")), 2)
	})
}

func TestATaskThatEndedIsCalledUnhealthyOrExited(t *testing.T) {
	for unhealthy, want := range map[bool]string{true: "unhealthy container", false: "exited with code 0"} {
		withAgents(t, evenNodes[:1], func(c *cluster) {
			c.agents.on("n1", func(h *hostScript) { h.unhealthy = unhealthy })
			settling := options
			settling.Settle = 5 * time.Second
			_, err := c.runAs(c.command(), deployWith(settling, "s", withKeys(app("app", "EXIT_AFTER=2s", 1), "healthcheck: {test: check}")))
			if told := fmt.Sprint(err); !strings.Contains(told, want) || strings.Contains(told, "unhealthy") != unhealthy {
				c.t.Errorf("got %v, want %q alone", err, want)
			}
		})
	}
}

func TestAJobsTasksTakeTurnsBesideTheStacksServices(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		const third = "resources: {reservations: {memory: 10G}}"
		told := describe(c.run(deploy("s", app("convert", "EXIT_AFTER=1m", 12, "mode: replicated-job", third), app("web", "", 3, third))))
		c.wantPhrases(told, "take turns")
		completed := map[int]bool{}
		for _, event := range c.Events() {
			if event.Service == "s_convert" && event.State == "complete" {
				completed[event.Slot] = true
			}
		}
		wantEqual(c, "the tasks that completed", len(completed), 12)
		c.wantNoFit(deploy("t", app("job", "", 3, "mode: replicated-job", "resources: {reservations: {memory: 40G}}")))
	})
}

// A job is steered only to its set of nodes, so Swarm would put as many of its tasks on each.
func TestAJobLeavesTheStacksServicesTheirRoom(t *testing.T) {
	onSwarm(t, []memswarm.Node{node("n1", 7, "a"), node("n2", 16, "a")}, func(c *cluster) {
		job := app("job", "EXIT_AFTER=1m", 4, "mode: replicated-job", reserves(1))
		c.run(deploy("s", job, app("web", "", 1, reserves(6), constrained("node.hostname == n1"))))
	})
}

func TestAnUnhealthyServerIsNotTakenForAScheduledRun(t *testing.T) {
	withAgents(t, evenNodes[:1], func(c *cluster) {
		c.agents.on("n1", func(h *hostScript) { h.unhealthy = true })
		server := withKeys(app("app", "EXIT_AFTER=2s", 1, "restart_policy: {delay: 1h}"), "healthcheck: {test: check}")
		detached := options
		detached.Detach = true
		_, err := c.runAs(c.command(), deployWith(detached, "s", server))
		c.must(err)
		time.Sleep(5 * time.Minute)
		if _, err := c.runAs(c.command(), deploy("s", server)); err == nil {
			c.t.Error("it reported success")
		}
	})
}
