package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const overRacks = ", {spread: node.labels.rack}"

// randomSpreadStack draws a new version of a service that spreads over zones, and perhaps over racks within them.
func randomSpreadStack(draw *rand.Rand, version int, nodeMemory int64) string {
	preferences := "{spread: node.labels.zone}" + []string{"", overRacks}[draw.IntN(2)]
	order := []string{"start-first", "stop-first"}[draw.IntN(2)]
	perNode := []int{0, 0, 2, 3}[draw.IntN(4)]
	reserved := nodeMemory * []int64{1, 8, 16, 24}[draw.IntN(4)] / 100
	stack := oneService("V1", 1+draw.IntN(7),
		fmt.Sprintf("update_config: {order: %s, parallelism: %d, monitor: 100ms}", order, draw.IntN(5)),
		fmt.Sprintf("placement: {max_replicas_per_node: %d, preferences: [%s]}", perNode, preferences),
		fmt.Sprintf("resources: {reservations: {memory: %dM}}", reserved/lab.MiB),
		`labels: {swarmplace.demand.memory: 10M, swarmplace.demand.cpus: "0"}`)
	return onHostNetwork(withKeys(stack, fmt.Sprintf("environment: {VERSION: %d}", version)))
}

// Where a plan warns that the engine's own scheduler can hang, the stack takes its advice and keeps one preference.
//
// SWARMPLACE_LAB_SEED draws the changes. A scheduler that has hung stays so, so one probe serves a round of them.
func TestRandomChangesKeepTheSchedulerAlive(t *testing.T) {
	long(t)
	const changes, stacks, refused = 100, 4, 3
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SWARMPLACE_LAB_SEED"), "1"), 10, 64)
	must(t, err)
	draw := rand.New(rand.NewPCG(seed, 0))
	c := freshCluster(t)
	c.restartManagerOnFailure()
	memory := c.reservableMemory()
	capacities := map[string]int64{}
	for i, node := range c.Nodes {
		c.run(0, fmt.Sprintf("docker node update --label-add zone=%d --label-add rack=%d %s", i/2, i%2, node.Name))
		capacities[node.Name] = memory / lab.MiB
	}
	c.shape(capacities)

	var exists [stacks]bool
	made, refusals, warnings := 0, 0, 0
	for round := 0; made < changes; round++ {
		var commands [stacks]*lab.Process
		var asked [stacks]string
		for i := range stacks {
			// Both are always drawn, so that a refusal does not shift the later draws.
			stack, line := randomSpreadStack(draw, round, memory), fmt.Sprintf("scale s%d_app=%d", i, 1+draw.IntN(9))
			asked[i] = line
			if draw.IntN(3) > 0 || !exists[i] {
				c.write(fmt.Sprintf("s%d.yml", i), stack)
				line = fmt.Sprintf("deploy s%d.yml", i)
				plan, err := c.Manager.Run(t.Context(), "sh", "-c", fmt.Sprintf("swarmplace plan s%d.yml 2>&1", i))
				must(t, err)
				if strings.Contains(plan.Stdout, "can hang Swarm's scheduler") {
					warnings, stack = warnings+1, strings.Replace(stack, overRacks, "", 1)
					c.write(fmt.Sprintf("s%d.yml", i), stack)
				}
				asked[i] = stack
			}
			commands[i] = c.startIn(c.Manager, "swarmplace "+line+" --settle 0s --timeout 90s")
		}
		for i, command := range commands {
			result, err := command.Wait(t.Context())
			must(t, err)
			switch {
			case result.ExitCode == refused:
				refusals++
			case result.ExitCode != 0:
				t.Errorf("seed %d, round %d, stack s%d:\n%s\n%v", seed, round, i, asked[i], result)
			case exists[i]:
				made++
			default:
				exists[i] = true
			}
		}
		c.wantSchedulerAlive(fmt.Sprintf("round %d of seed %d", round, seed))
		if t.Failed() || refusals > 2*changes {
			// The lab's own report comes after the manager's restart, which replaces tasks.
			const describe = `docker inspect -f '{{.Slot}} {{.NodeID}} {{.Status.State}} {{.Spec.ContainerSpec.Env}} {{.Spec.Resources.Reservations.MemoryBytes}} ` +
				`{{index .Spec.ContainerSpec.Labels "com.docker.stack.namespace"}}' $(docker service ps -q -f desired-state=running $(docker service ls -q))`
			tasks, _ := c.Manager.Run(t.Context(), "sh", "-c", describe) // the manager may be what has failed
			t.Fatalf("stopped after %d changes and %d refusals, with these tasks:\n%s", made, refusals, tasks.Stdout)
		}
	}
	t.Logf("%d changes were made, %d of them after a warning, and %d refused", made, warnings, refusals)
}
