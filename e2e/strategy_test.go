package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/placement"
)

func TestEveryStrategyDeploysAsItPlans(t *testing.T) {
	long(t)
	c := freshCluster(t)
	const stack = `
version: "3.8"
services:
  web: {image: V1, deploy: {replicas: 3, labels: {swarmplace.demand.memory: 200M}}}
  db: {image: V2, deploy: {labels: {swarmplace.demand.memory: 400M}}}
`
	for _, strategy := range placement.Strategies() {
		t.Run(string(strategy), func(t *testing.T) {
			c := c.in(t)
			if p := c.deploy("s", stack, "--strategy", string(strategy)); p.Strategy != string(strategy) {
				t.Errorf("planned by %s", p.Strategy)
			}
			c.run(0, "swarmplace explain s_db --strategy "+string(strategy), "scored by "+string(strategy))
			c.run(0, "docker service rm s_web s_db")
		})
	}

	// Each command is a new process, so what one has learned reaches the next only through the Swarm.
	samples := func() int { return strings.Count(c.run(0, "swarmplace snapshot").Stdout, "- demand:") }
	if got, want := samples(), 2*len(placement.Strategies()); got != want {
		t.Errorf("%d samples are stored, want %d", got, want)
	}

	c.run(0, "swarmplace strategy cmr; swarmplace strategy", "cmr")
	c.write("s.yml", strings.Replace(stack, "swarmplace.demand.memory: 400M", "swarmplace.strategy: binpack", 1))
	c.run(0, "swarmplace plan s.yml --explain", "s_web: 3 replicas, scored by cmr", "s_db: 1 replica, scored by binpack")
	c.run(0, "swarmplace plan s.yml --explain --strategy gmm", "s_web: 3 replicas, scored by gmm", "s_db: 1 replica, scored by binpack")
}

func TestRequiredLevelsHoldThroughFailover(t *testing.T) {
	c := freshCluster(t)
	setLevel := func(node string, level int) {
		c.run(0, fmt.Sprintf("docker node update --label-add swarmplace.attribute.reliability=%d %s", level, node))
	}
	waitFor := func(node string) {
		c.wait("both replicas to run on "+node, func(ctx context.Context) error {
			now, err := c.Running(ctx, "s_app")
			if err == nil && now[node] != 2 {
				err = fmt.Errorf("they run on %v", now)
			}
			return err
		})
	}
	setLevel("big", 2)
	setLevel("small-1", 3)
	setLevel("small-2", 4)
	stack := oneService("V1", 2, `labels: {swarmplace.require.reliability: "3"}`, "restart_policy: {delay: 100ms}")
	c.deploy("s", stack)
	c.wantRunning("s_app", counts{"small-1": 1, "small-2": 1})
	c.wantNoWrites(func() { c.deploy("s", stack) })
	c.run(0, "swarmplace explain s_app", "reliability level is 2, and 3 is required")

	// Left to itself Swarm would choose an empty node, of which there are two.
	c.stopAgents()
	c.run(0, "docker node update --availability drain small-1")
	waitFor("small-2")

	// A manager's agent keeps up with a level that changes afterwards.
	must(t, c.Manager.StartAgent(t.Context()))
	setLevel("big", 3)
	c.run(0, "docker node update --availability drain small-2")
	waitFor("big")
}

func TestAStackThatFitsOnlyAsAWhole(t *testing.T) {
	c := freshCluster(t)
	node, err := c.Manager.Engine.NodeInspect(t.Context(), "big", client.NodeInspectOptions{})
	must(t, err)
	cpus := float64(node.Node.Description.Resources.NanoCPUs) / 1e9 // every lab node reports the machine's
	var stack strings.Builder
	stack.WriteString("version: \"3.8\"\nservices:\n")
	for i := range 6 {
		fmt.Fprintf(&stack, "  free%d: {image: V1, deploy: {resources: {reservations: {cpus: \"%.3f\"}}}}\n", i, 0.45*cpus)
	}
	fmt.Fprintf(&stack, "  tied: {image: V1, deploy: {resources: {reservations: {cpus: \"%.3f\"}}, placement: {constraints: [node.hostname == big]}}}\n", 0.6*cpus)
	if c.deploy("s", stack.String()); len(c.taskIDs()) != 7 {
		t.Errorf("%d tasks run, want 7", len(c.taskIDs()))
	}
}
