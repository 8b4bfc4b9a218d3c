package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// BenchmarkDeploy times ten services of two replicas, from the start of the
// command until all twenty tasks run, under both tools by turns.
func BenchmarkDeploy(b *testing.B) {
	const services, replicas, rounds = 10, 2, 4
	c := freshCluster(b)
	var stack strings.Builder
	stack.WriteString("version: \"3.8\"\nservices:\n")
	for i := range services {
		fmt.Fprintf(&stack, "  app%d: {image: V1, deploy: {replicas: %d}}\n", i, replicas)
	}
	c.write("stack.yml", stack.String())
	tools := [][]string{{"docker", "stack", "deploy", "-c", "stack.yml", "s"}, {"swarmplace", "deploy", "stack.yml", "s"}}

	var spent [2]time.Duration
	runs := 0
	for b.Loop() {
		for round := range rounds {
			runs++
			for turn := range tools {
				tool := (round + turn) % len(tools)
				spent[tool] += c.timeUntilRunning(tools[tool], services*replicas)
				c.run(0, "swarmplace rm s")
				c.waitForCalm()
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent[0].Seconds()/float64(runs), "docker-s")
	b.ReportMetric(spent[1].Seconds()/float64(runs), "swarmplace-s")
	b.ReportMetric(spent[1].Seconds()/spent[0].Seconds(), "ratio")
}

func (c cluster) timeUntilRunning(command []string, tasks int) time.Duration {
	c.tb.Helper()
	started := time.Now()
	process, err := c.Manager.Start(c.tb.Context(), lab.Command{Args: command})
	must(c.tb, err)
	c.wait("every task to run", func(ctx context.Context) error {
		list, err := c.Manager.Engine.TaskList(ctx, client.TaskListOptions{Filters: client.Filters{}.Add("desired-state", "running")})
		running := 0
		for _, task := range list.Items {
			if task.Status.State == swarm.TaskStateRunning {
				running++
			}
		}
		if err == nil && running < tasks {
			err = fmt.Errorf("%d run", running)
		}
		return err
	})
	elapsed := time.Since(started)
	result, err := process.Wait(c.tb.Context())
	must(c.tb, err)
	if result.ExitCode != 0 {
		c.tb.Fatalf("%v: %v", command, result)
	}
	return elapsed
}

// waitForCalm waits until the CPU spent on the last command has faded from the samples.
func (c cluster) waitForCalm() {
	c.tb.Helper()
	for _, node := range c.Nodes {
		must(c.tb, node.WaitLoad(c.tb.Context(), func(load lab.NodeLoad) bool { return load.Used.CPUs < 0.5*load.Capacity.CPUs }))
	}
}
