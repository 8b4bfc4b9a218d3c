package coordinator_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
)

// scaled aims at 1 GiB a replica.
func scaled(more ...string) string {
	const labels = `labels: {swarmplace.scale.memory: 1G, swarmplace.replicas.min: "2", swarmplace.replicas.max: "8", swarmplace.priority: "5"}`
	return app("web", "", 2, append(more, labels, startFirst)...)
}

// demand has the replicas of s_web share so much memory.
func (a *agents) demand(bytes int64) {
	a.with(func(s *agentScript) { s.sharedBytes = map[string]int64{"s_web": bytes} })
}

func autoscale(apply bool, scaled *coordinator.AutoscaleResult) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (_ coordinator.Result, err error) {
		*scaled, err = co.Autoscale(ctx, coordinator.AutoscaleOptions{Apply: apply})
		return scaled.Result, err
	}
}

func withScaler(t *testing.T, mode coordinator.RebalanceMode, test func(*cluster)) {
	t.Helper()
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.restart(coordinator.ServeConfig{Autoscale: mode})
		c.agents.demand(2 * gib)
		c.run(deploy("s", scaled(), app("other", "", 2)))
		time.Sleep(2 * time.Minute)
		test(c)
	})
}

func TestTheAgentGrowsQuicklyAndShrinksSlowly(t *testing.T) {
	withScaler(t, coordinator.RebalanceOn, func(c *cluster) {
		c.agents.hold("n3", 27*gib)
		onHot := c.running("s_web")["n3"]
		c.wantStops(0, func() { c.agents.demand(6 * gib) })
		wantEqual(c, "the replicas, and those on the hot node", []int{len(c.healthy("s_web")), c.running("s_web")["n3"]}, []int{6, onHot})
		c.wantUnchanged(deploy("s", scaled(), app("other", "", 2)))
		time.Sleep(time.Minute)
		c.agents.request("/metrics", "", http.StatusOK, `swarmplace_service_needed_replicas{service="s_web"} 6`, `swarmplace_service_memory_bytes{service="s_web"} 6.44`)

		c.agents.hold("n3", 0)
		c.agents.hold("n2", 20*gib)
		c.agents.demand(gib)
		c.wantStops(0, func() { time.Sleep(8 * time.Minute) })
		c.wantStops(4, func() { time.Sleep(3 * time.Minute) })
		wantEqual(c, "the replicas, and those on the fullest node", []int{len(c.healthy("s_web")), c.running("s_web")["n2"]}, []int{2, 0})
		c.wantPhrases(strings.Join(linesOf(c.events()), "\n"), "agent scale: s_web scaled from 2 to 6: memory: it uses 6144 MiB", "agent scale: s_web scaled from 6 to 2")
		wantEqual(c, "the empty lines in the agent's log", c.countNotices(0, `msg=""`), 0)
	})
}

func TestNothingScalesOnMissingSamples(t *testing.T) {
	withScaler(t, coordinator.RebalanceOn, func(c *cluster) {
		c.run(scale("s_web", 6))
		c.agents.silence("n2")
		c.wantNoWrites(func() { time.Sleep(time.Hour) })
		c.agents.silence("n1")
		c.agents.silence("n3")
		c.agents.demand(20 * gib)
		c.wantNoWrites(func() { time.Sleep(5 * time.Minute) })
	})
}

func TestTheModeReportOnlyLogs(t *testing.T) {
	withScaler(t, coordinator.RebalanceReport, func(c *cluster) {
		c.agents.demand(6 * gib)
		time.Sleep(5 * time.Minute)
		wantEqual(c, "the replicas, and the decisions", []int{len(c.healthy("s_web")), len(c.decisions())}, []int{2, 1})
	})
}

func TestTheCommandGoesStraightToTheCount(t *testing.T) {
	withScaler(t, coordinator.RebalanceOff, func(c *cluster) {
		var result coordinator.AutoscaleResult
		c.agents.demand(2*gib + gib/8)
		c.wantNoWrites(func() { c.run(autoscale(true, &result)) })
		c.agents.demand(12 * gib)
		c.wantNoWrites(func() { c.succeed(autoscale(false, &result)) })
		offline, err := c.offline().Autoscale(c.t.Context(), coordinator.AutoscaleOptions{})
		c.must(err)
		wantEqual(c, "the scalings on a cluster file", offline.Scalings, result.Scalings)
		c.wantStops(0, func() { c.run(autoscale(true, &result)) })
		c.wantPhrases(fmt.Sprint(result.Scalings), "s_web 2 8 8", "calls for 12 replicas")

		// A rollback takes the version back, and leaves the count.
		c.succeed(deploy("s", withImage("app:2", scaled()), app("other", "", 2)))
		c.agents.demand(3 * gib)
		time.Sleep(2 * time.Minute)
		c.run(autoscale(true, &result))
		c.succeed(rollBack("s"))
		wantEqual(c, "after the rollback", fmt.Sprint(len(c.healthy("s_web")), " ", c.imageOf("s_web")), "3 app:latest")
	})
}

func TestAFullClusterGivesWhatItCanAndNamesTheNodeThatWouldHelp(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.demand(7 * gib)
		c.run(deploy("s", scaled(reserves(15))))
		time.Sleep(2 * time.Minute)
		var result coordinator.AutoscaleResult
		_, err := c.runAs(c.command(), autoscale(true, &result))
		c.must(err)
		c.wantPhrases(describe(result.Result), "needs 7 replicas, and there is room for 4", "45 GiB")
		wantEqual(c, "what runs, and what has no node", []int{len(c.healthy("s_web")), result.Plan.Services[0].Unplaced}, []int{4, 3})
	})
}

func TestTheAutomaticModeMakesRoomForGrowthByPriority(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.demand(2 * gib)
		c.run(deploy("s", scaled(reserves(15))))
		c.run(deploy("batch", batch(2)))
		c.agents.restart(coordinator.ServeConfig{Autoscale: coordinator.RebalanceOn})
		c.agents.demand(3 * gib)
		time.Sleep(5 * time.Minute)
		c.wantPhrases(strings.Join(c.decisions(), "\n"), "held s_web")
		wantEqual(c, "what is owed", c.owed("batch_encode"), 0)

		c.agents.restart(coordinator.ServeConfig{Autoscale: coordinator.RebalanceOn, Rebalance: coordinator.RebalanceOn})
		c.awaitRunning("s_web", 3)
		wantEqual(c, "what is owed", c.owed("batch_encode"), 1)
		c.agents.demand(gib)
		time.Sleep(10 * time.Minute)
		c.awaitRunning("batch_encode", 2)
	})
}

func TestAutoscalingOnPlainEngines(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		const stack = `services: {web: {image: web, network_mode: none, deploy: {replicas: 4, labels: {swarmplace.scale.memory: 10G, swarmplace.replicas.min: "2"}}}}`
		c.deploy(stack)
		time.Sleep(2 * time.Minute)
		result, err := c.connect().Autoscale(c.ctx(), coordinator.AutoscaleOptions{Apply: true})
		c.landed(result.Result, err)
		c.want("the replicas", len(c.live("s_web")), 2)
		c.wantNoWrites(func() { c.deploy(stack) })
	})
}

func TestANewServiceStartsWithinItsRange(t *testing.T) {
	onSwarm(t, evenNodes[:3], func(c *cluster) {
		c.run(deploy("s", app("web", "", 1, `labels: {swarmplace.scale.cpus: "1", swarmplace.replicas.min: "3"}`)))
		wantEqual(c, "the replicas", len(c.healthy("s_web")), 3)
	})
}

func TestLabelsThatDoNothingOrTooMuchAreWarnedOf(t *testing.T) {
	onSwarm(t, evenNodes[:3], func(c *cluster) {
		for labels, want := range map[string]string{
			`swarmplace.scale.cpus: "1", swarmplace.replicas.min: "1"`: "s_web may grow to 1,000 replicas",
			`swarmplace.priority: "-10"`:                               "s_web never yields",
			`swarmplace.demand.memory: "64"`:                           "64 bytes",
		} {
			result, err := c.runAs(c.command(), deploy("s", app("web", "", 1, "labels: {"+labels+"}")))
			c.must(err)
			c.wantPhrases(strings.Join(result.Warnings, "\n"), want)
		}
	})
}
