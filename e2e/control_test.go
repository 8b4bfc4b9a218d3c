package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// deployer is a way to deploy. Each has a stack of its own, so that both can work in one cluster.
type deployer struct{ name, command, stack string }

var (
	byDocker     = deployer{"docker", "docker stack deploy", "control"}
	bySwarmplace = deployer{"swarmplace", "swarmplace deploy --settle 0s --timeout 3m", "ours"}
	deployers    = []deployer{byDocker, bySwarmplace}
)

// app names the service of [oneService].
func (d deployer) app() string { return d.stack + "_app" }

// startDeploy deploys in the background.
func (c cluster) startDeploy(d deployer, content string) *lab.Process {
	c.tb.Helper()
	c.write(d.stack+".yml", content)
	return c.startIn(c.Manager, fmt.Sprintf("%s -c %s.yml %[2]s", d.command, d.stack))
}

// deployWith deploys with each deployer at once, and waits until the replicated services run.
func (c cluster) deployWith(content string, each ...deployer) {
	c.tb.Helper()
	var commands []*lab.Process
	for _, d := range each {
		commands = append(commands, c.startDeploy(d, content))
	}
	c.wantSuccess(commands...)
	for _, d := range each {
		_, err := c.WaitStack(c.tb.Context(), d.stack)
		must(c.tb, err)
	}
}

// tasksIn lists the IDs of the tasks that Swarm wants running and that are in this state.
func (c cluster) tasksIn(state swarm.TaskState, services ...string) (ids []string) {
	c.tb.Helper()
	filters := client.Filters{}.Add("desired-state", "running").Add("service", services...)
	tasks, err := c.Manager.Engine.TaskList(c.tb.Context(), client.TaskListOptions{Filters: filters})
	must(c.tb, err)
	for _, task := range tasks.Items {
		if task.Status.State == state {
			ids = append(ids, task.ID)
		}
	}
	return ids
}

func (c cluster) waitForTasks(count int, state swarm.TaskState, services ...string) (ids []string) {
	c.tb.Helper()
	c.wait(fmt.Sprintf("%d tasks of %s to be %s", count, strings.Join(services, " and "), state), func(context.Context) error {
		ids = c.tasksIn(state, services...)
		return equal(len(ids), count)
	})
	return ids
}

// stillRunning returns those of a service's earlier tasks that run now.
func (c cluster) stillRunning(earlier []string, service string) []string {
	c.tb.Helper()
	return slices.DeleteFunc(c.tasksIn(swarm.TaskStateRunning, service), func(id string) bool { return !slices.Contains(earlier, id) })
}

// waitForFirstReplacement waits until an update has replaced one of the old tasks.
func (c cluster) waitForFirstReplacement(old []string, service string) {
	c.tb.Helper()
	c.wait("the update of "+service+" to replace a task", func(context.Context) error {
		return equal(len(c.stillRunning(old, service)), len(old)-1)
	})
	c.waitForTasks(len(old), swarm.TaskStateRunning, service)
}

// watchUntil reports whether something happens within the limit.
func (c cluster) watchUntil(limit time.Duration, hasHappened func() bool) bool {
	ctx, cancel := context.WithTimeout(c.tb.Context(), limit)
	defer cancel()
	return lab.Wait(ctx, "it", func(context.Context) error { return equal(hasHappened(), true) }) == nil
}

// harmShowsIn is far longer than Swarm takes to stop a task after a write to its node.
const harmShowsIn = 3 * time.Second

// keptTasks watches each service's earlier tasks for a while, and counts those that run on.
func (c cluster) keptTasks(earlier map[string][]string, limit time.Duration) counts {
	c.tb.Helper()
	kept := counts{}
	c.watchUntil(limit, func() bool {
		for service, ids := range earlier {
			kept[service] = len(c.stillRunning(ids, service))
		}
		return false
	})
	return kept
}

// labelEveryNode writes to the nodes as an operator might.
func (c cluster) labelEveryNode() {
	c.tb.Helper()
	for _, node := range c.Nodes {
		c.waitFor("docker node update --label-add rack=1 " + node.Name)
	}
}

// reservableMemory is the memory in bytes that Swarm believes each node to have.
func (c cluster) reservableMemory() int64 {
	c.tb.Helper()
	found, err := c.Manager.Engine.NodeInspect(c.tb.Context(), c.Manager.ID, client.NodeInspectOptions{})
	must(c.tb, err)
	return found.Node.Description.Resources.MemoryBytes
}
