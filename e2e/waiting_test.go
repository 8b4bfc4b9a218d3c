package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// deployBesideASlowRollout deploys five stacks at once in a fresh cluster. It returns the time
// until all their tasks run, and how many tasks the rollout has yet to replace by then.
func deployBesideASlowRollout(tb testing.TB, d deployer) (elapsed time.Duration, outdated int) {
	tb.Helper()
	const stacks, replicas, slowReplicas, slowly = 5, 2, 4, "update_config: {delay: 20s}"
	c := freshCluster(tb)
	c.deployWith(oneService("V1", slowReplicas, slowly), d)
	old := c.tasksIn(swarm.TaskStateRunning, d.app())
	c.startDeploy(d, oneService("V2", slowReplicas, slowly))
	c.waitForFirstReplacement(old, d.app())
	c.write("quick.yml", oneService("V1", replicas, `labels: {quick: ""}`))

	began := time.Now()
	var commands []*lab.Process
	for i := range stacks {
		commands = append(commands, c.startIn(c.Manager, fmt.Sprint(d.command, " -c quick.yml quick", i)))
	}
	c.wait("the five stacks to run", func(ctx context.Context) error {
		options := client.ServiceListOptions{Filters: client.Filters{}.Add("label", "quick"), Status: true}
		services, err := c.Manager.Engine.ServiceList(ctx, options)
		if err != nil {
			return err
		}
		var running uint64
		for _, service := range services.Items {
			running += service.ServiceStatus.RunningTasks
		}
		return equal(running, stacks*replicas)
	})
	elapsed, outdated = time.Since(began), len(c.stillRunning(old, d.app()))
	c.wantSuccess(commands...)
	return elapsed, outdated
}

func TestStacksDoNotWaitForASlowRollout(t *testing.T) {
	for _, d := range deployers {
		elapsed, outdated := deployBesideASlowRollout(t, d)
		t.Logf("%s: five stacks ran after %.1f s, with %d tasks of the rollout to go", d.name, elapsed.Seconds(), outdated)
		if outdated == 0 {
			t.Errorf("under %s they did not run before the rollout had reached its last task", d.name)
		}
	}
}

// BenchmarkDeployBesideASlowRollout times five stacks, from the start of
// their commands until all ten tasks run, under both tools by turns.
func BenchmarkDeployBesideASlowRollout(b *testing.B) {
	const rounds = 4
	spent, runs := map[deployer]float64{}, 0.0
	for b.Loop() {
		for round := range rounds {
			runs++
			for turn := range deployers {
				d := deployers[(round+turn)%len(deployers)]
				elapsed, _ := deployBesideASlowRollout(b, d)
				spent[d] += elapsed.Seconds()
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent[byDocker]/runs, "docker-s")
	b.ReportMetric(spent[bySwarmplace]/runs, "swarmplace-s")
	b.ReportMetric(spent[bySwarmplace]/spent[byDocker], "ratio")
}
