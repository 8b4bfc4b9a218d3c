package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// restartManager removes every service and restarts the manager's engine. It can be called in a cleanup.
func (c cluster) restartManager() {
	ctx := context.WithoutCancel(c.tb.Context())
	_, err := c.Manager.Run(ctx, "sh", "-c", "docker service rm $(docker service ls -q)")
	must(c.tb, errors.Join(err, c.Manager.Stop(ctx), c.Manager.Boot(ctx)))
}

// restartManagerOnFailure keeps a scheduler that has hung from failing the later tests too.
func (c cluster) restartManagerOnFailure() {
	c.tb.Cleanup(func() {
		if c.tb.Failed() {
			c.restartManager()
		}
	})
}

// wantSchedulerAlive checks that a new service gets a node for its task, and removes it again.
func (c cluster) wantSchedulerAlive(after string) {
	c.tb.Helper()
	must(c.tb, c.probeScheduler(after))
}

func (c cluster) probeScheduler(after string) error {
	c.tb.Helper()
	c.run(0, "docker service create -d --no-resolve-image --name probe "+lab.WorkloadV1)
	ctx, cancel := context.WithTimeout(c.tb.Context(), 20*time.Second)
	defer cancel()
	defer c.run(0, "docker service rm probe")
	return lab.Wait(ctx, "a new service to get a node after "+after, func(ctx context.Context) error {
		tasks, err := c.Manager.Engine.TaskList(ctx, client.TaskListOptions{Filters: client.Filters{}.Add("service", "probe")})
		if err == nil && !slices.ContainsFunc(tasks.Items, func(task swarm.Task) bool { return task.NodeID != "" }) {
			err = errors.New("it has none")
		}
		return err
	})
}

// onHostNetwork spares the service of [oneService] an overlay network, so that its tasks start sooner.
func onHostNetwork(stack string) string {
	return withKeys(stack, "networks: [host]", "command: [--listen=]") + "networks: {host: {external: true}}\n"
}

// Older engines can loop for ever on a service with two levels of spread preferences (moby/swarmkit#3200).
func TestUpdatingASpreadServiceKeepsTheSchedulerAlive(t *testing.T) {
	c := freshCluster(t)
	c.restartManagerOnFailure()
	for node, zone := range map[string]string{"manager": "a", "big": "a", "small-1": "b", "small-2": "b"} {
		c.run(0, "docker node update --label-add zone="+zone+" "+node)
	}
	steps := []struct{ replicas, parallelism int }{{6, 3}, {7, 0}, {5, 2}, {9, 4}}
	for _, tool := range []string{"docker stack deploy", "swarmplace deploy --settle 0s --timeout 30s"} {
		began := time.Now()
		for i, step := range slices.Concat(steps[:1], steps) {
			config := fmt.Sprintf("update_config: {order: start-first, parallelism: %d, monitor: 100ms}", step.parallelism)
			stack := oneService("V1", step.replicas, config, "placement: {preferences: [{spread: node.labels.zone}]}")
			c.write("s.yml", onHostNetwork(withKeys(stack, fmt.Sprintf("environment: {STEP: %d}", i))))
			result, err := c.Manager.Run(t.Context(), "sh", "-c", tool+" -c s.yml s")
			must(t, err)
			c.wantSchedulerAlive(fmt.Sprintf("%s of %+v", tool, step))
			if result.ExitCode != 0 {
				t.Fatalf("%s of %+v: %v", tool, step, result)
			}
			const tasks = "docker inspect $(docker service ps -qf desired-state=running s_app)"
			c.waitFor(fmt.Sprintf("[ $(%s | grep -c STEP=%d) = %d ]", tasks, i, step.replicas))
			_, err = c.WaitRunning(t.Context(), "s_app", step.replicas)
			must(t, err)
		}
		t.Logf("%s: the scheduler outlived every update, in %s", tool, time.Since(began).Round(time.Second))
		c.run(0, "docker stack rm s")
	}
}

// Docker's own scale-up hangs the scheduler of the lab's engine when the racks within the zones are uneven.
func TestScalingOverUnevenRacksKeepsTheSchedulerAlive(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.tb.Cleanup(c.restartManager)
	for i, node := range c.Nodes {
		c.run(0, fmt.Sprintf("docker node update --label-add zone=%d --label-add rack=%d %s", i/2, i%2, node.Name))
	}
	const nested = "preferences: [{spread: node.labels.zone}, {spread: node.labels.rack}]"
	scale := func(command string) error {
		c.write("s.yml", onHostNetwork(oneService("V1", 4, "placement: {constraints: [node.labels.rack == 0], "+nested+"}")))
		c.run(0, "docker stack deploy -c s.yml s")
		_, err := c.WaitRunning(t.Context(), "s_app", 4)
		must(t, err)
		c.run(0, "docker service update --detach --constraint-rm 'node.labels.rack == 0' s_app")
		c.run(0, command+" s_app=6")
		defer c.run(0, "docker stack rm s")
		return c.probeScheduler(command)
	}
	must(t, scale("swarmplace scale --settle 0s --timeout 30s"))
	if scale("docker service scale --detach") == nil {
		t.Error("the scheduler outlived Docker's own scale-up, so this engine does not show the fault")
	}
}
