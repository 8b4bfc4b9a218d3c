package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// wantGrowthToSpare adds services to a stack under each deployer in turn, and
// checks that the tasks which setUp returns, by service, all run on.
func (c cluster) wantGrowthToSpare(setUp func() map[string][]string) {
	c.tb.Helper()
	// Swarm writes to a node when a network first reaches it, so the global service takes it everywhere beforehand.
	const stack = "version: \"3.8\"\nservices:\n  base: {image: V1, deploy: {mode: global}}\n"
	c.deployWith(stack, deployers...)
	c.waitForTasks(2*len(c.Nodes), swarm.TaskStateRunning, "control_base", "ours_base")
	bystanders := setUp()
	for _, d := range deployers {
		c.deployWith(stack+"  one: {image: V1}\n  two: {image: V1, deploy: {replicas: 2}}\n", d)
		for service, kept := range c.keptTasks(bystanders, harmShowsIn) {
			c.tb.Logf("%s: %s kept %d of %d tasks", d.name, service, kept, len(bystanders[service]))
			if kept < len(bystanders[service]) {
				c.tb.Errorf("a deploy by %s stopped tasks of %s", d.name, service)
			}
		}
	}
}

// A write to a node makes Swarm replace its outdated global tasks at once.
func TestADeploySparesGlobalServicesInMidUpdate(t *testing.T) {
	c := freshCluster(t)
	c.wantGrowthToSpare(func() map[string][]string {
		const create = "docker service create -d --mode global --restart-delay 1h "
		c.run(0, create+"--name paused "+lab.WorkloadV1)
		c.run(0, create+"--name slow --update-delay 1h "+lab.WorkloadV1)
		old := c.waitForTasks(len(c.Nodes), swarm.TaskStateRunning, "slow")
		healthy := c.waitForTasks(len(c.Nodes), swarm.TaskStateRunning, "paused")
		c.run(0, "docker service update -d --update-delay 1h --args '--exit-after 1ms --exit-code 1' paused")
		c.run(0, "docker service update -d --image "+lab.WorkloadV2+" slow")
		c.waitFor("docker service inspect -f {{.UpdateStatus.State}} paused | grep paused")
		c.waitForFirstReplacement(old, "slow")
		return map[string][]string{"paused": c.stillRunning(healthy, "paused"), "slow": c.stillRunning(old, "slow")}
	})
}

// After a write to a node, older engines count its finished jobs' reservations, and reject what no longer fits.
func TestADeploySparesTasksBesideFinishedJobs(t *testing.T) {
	c := freshCluster(t)
	// Only a new leader forgets the tasks of a removed job, whose reservations would haunt later tests.
	t.Cleanup(c.restartManager)
	c.wantGrowthToSpare(func() map[string][]string {
		create := fmt.Sprintf("docker service create -d --reserve-memory %d ", c.reservableMemory()*6/10)
		c.run(0, create+"--name job --mode global-job "+lab.WorkloadV1+" --exit-after 1ms")
		c.waitFor(fmt.Sprintf("[ $(docker service ps --format {{.CurrentState}} job | grep -c Complete) = %d ]", len(c.Nodes)))
		c.run(0, fmt.Sprint(create, "--name large --replicas ", len(c.Nodes), " ", lab.WorkloadV1))
		return map[string][]string{"large": c.waitForTasks(len(c.Nodes), swarm.TaskStateRunning, "large")}
	})
}

// patientCheck leaves a task that is not healthy in the state "starting".
const patientCheck = "healthcheck: {test: [CMD, /workload, health], interval: 1s, start_period: 1h}"

func TestAStuckUpdateKeepsItsOldTasksThroughNodeWrites(t *testing.T) {
	c := freshCluster(t)
	// Three replicas on two nodes are split 2/1.
	stack := withKeys(oneService("V1", 3, "update_config: {order: start-first}",
		"placement: {max_replicas_per_node: 3, constraints: [node.role == worker, node.hostname != big]}"), patientCheck)
	c.deployWith(stack, deployers...)
	old := map[string][]string{}
	for _, d := range deployers {
		must(t, equal(len(c.running(d.app())), 2))
		old[d.app()] = c.tasksIn(swarm.TaskStateRunning, d.app())
		c.startDeploy(d, withKeys(stack, "command: [--unhealthy]"))
	}
	c.waitForTasks(2, swarm.TaskStateStarting, byDocker.app(), bySwarmplace.app())
	wantAllKept := func(write string) {
		kept := c.keptTasks(old, harmShowsIn)
		for _, d := range deployers {
			t.Logf("%s: %d of 3 old tasks run after %s", d.name, kept[d.app()], write)
			if kept[d.app()] < 3 {
				t.Errorf("the update by %s has lost a healthy task", d.name)
			}
		}
	}

	c.run(0, "docker network create -d overlay new && docker service create -d --name other --mode global --network new "+lab.WorkloadV1)
	c.waitForTasks(len(c.Nodes), swarm.TaskStateRunning, "other")
	wantAllKept("a new network")
	c.labelEveryNode()
	wantAllKept("new node labels")
}

// Docker's nearest thing to a move that is given up is a forced start-first update that is rolled back.
func TestAnInterruptedDrainKeepsTheOldTask(t *testing.T) {
	c := freshCluster(t)
	// Each replica has two nodes to itself, and never turns healthy on the second.
	lone := func(constraints, second string) string {
		stack := oneService("V1", 1, "update_config: {order: start-first, monitor: 1s}",
			"rollback_config: {order: start-first, monitor: 1s}", "placement: {constraints: ["+constraints+"]}")
		return withKeys(stack, patientCheck, "command: [--unhealthy-on, "+second+"]", `environment: {NODE: "{{.Node.Hostname}}"}`)
	}
	c.run(0, "docker node update --availability pause manager && docker node update --availability pause small-2")
	c.deployWith(lone("node.hostname != small-1, node.hostname != small-2", "manager"), byDocker)
	c.deployWith(lone("node.hostname != big, node.hostname != manager", "small-2"), bySwarmplace)
	c.run(0, "docker node update --availability active manager && docker node update --availability active small-2")
	old, specs := map[string][]string{}, map[string]swarm.ServiceSpec{}
	for _, d := range deployers {
		old[d.app()], specs[d.app()] = c.tasksIn(swarm.TaskStateRunning, d.app()), c.service(d.app()).Spec
	}

	c.run(0, "docker service update -d --force "+byDocker.app())
	drain := c.startIn(c.Manager, "swarmplace drain small-1 --apply")
	c.waitForTasks(2, swarm.TaskStateStarting, byDocker.app(), bySwarmplace.app())
	c.labelEveryNode()
	t.Log("old tasks that run after the labels:", c.keptTasks(old, 10*time.Second))
	c.run(0, "docker service rollback -d "+byDocker.app())
	must(t, drain.Signal(t.Context(), syscall.SIGTERM))
	result, err := drain.Wait(t.Context())
	must(t, err)
	t.Log("the drain ended with", result)

	kept := c.keptTasks(old, harmShowsIn)
	for _, d := range deployers {
		service := d.app()
		isAlone := c.watchUntil(15*time.Second, func() bool { return len(c.taskIDs(service)) == 1 })
		t.Logf("%s: %d of 1 old tasks kept, running on %v", d.name, kept[service], c.running(service))
		if !isAlone || len(c.stillRunning(old[service], service)) != 1 {
			t.Errorf("%s: want the old task and no other:\n%s", d.name, c.run(0, "docker service ps --no-trunc "+service).Stdout)
		}
		if diff := cmp.Diff(specs[service], c.service(service).Spec); diff != "" {
			t.Errorf("%s left the spec changed:\n%s", d.name, diff)
		}
	}
}
