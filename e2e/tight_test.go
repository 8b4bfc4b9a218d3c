package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

const (
	onBig      = "placement: {constraints: [node.hostname == big]}"
	onTwo      = "placement: {constraints: [node.role == worker, node.hostname != small-2]}"
	usesLittle = `labels: {swarmplace.demand.memory: 10M, swarmplace.demand.cpus: "0"}`
)

// reserves is the key for so many percent of a node's memory, as Swarm sees it.
func (c cluster) reserves(percent int64) string {
	c.tb.Helper()
	return fmt.Sprintf("resources: {reservations: {memory: %dM}}", c.reservableMemory()*percent/100>>20)
}

// besideABystander runs test in a fresh cluster for each deployer, and checks that a global service keeps its tasks.
func besideABystander(t *testing.T, test func(cluster, deployer)) {
	t.Helper()
	long(t)
	for _, d := range deployers {
		t.Run(d.name, func(t *testing.T) {
			c := freshCluster(t)
			c.run(0, withImages("docker service create -d --name bystander --mode global V1"))
			before := c.waitForTasks(len(c.Nodes), swarm.TaskStateRunning, "bystander")
			test(c, d)
			must(t, equal(len(c.stillRunning(before, "bystander")), len(before)))
		})
	}
}

// wantNoNode checks that a service's task waits for room, and goes on waiting.
func (c cluster) wantNoNode(service string) {
	c.tb.Helper()
	c.waitFor("docker service ps -f desired-state=running " + service + " | grep 'no suitable node'")
	if c.watchUntil(15*time.Second, func() bool { return len(c.tasksIn(swarm.TaskStatePending, service)) == 0 }) {
		c.tb.Errorf("%s found a node after all, so the case shows nothing", service)
	}
}

func TestADeployLeavesAnUpdateItsRoom(t *testing.T) {
	besideABystander(t, func(c cluster, d deployer) {
		version := func(image string) string {
			return oneService(image, 2, onBig, c.reserves(30), usesLittle, "update_config: {order: start-first, delay: 15s, monitor: 1s}")
		}
		c.deployWith(version("V1"), d)
		old := c.tasksIn(swarm.TaskStateRunning, d.app())
		update := c.startDeploy(d, version("V2"))
		c.waitForFirstReplacement(old, d.app())

		other, began := deployer{d.name, d.command, "other"}, time.Now()
		c.deployWith(oneService("V1", 1, onBig, c.reserves(30), usesLittle), other)
		c.tb.Logf("the other stack ran after %.1f s", time.Since(began).Seconds())
		c.wantSuccess(update)
		if d == byDocker {
			c.wantNoNode(d.app())
			return
		}
		c.wantRunning(d.app(), counts{"big": 2})
		must(c.tb, equal(len(c.stillRunning(old, d.app())), 0))
	})
}

// Docker's nearest thing to autoscaling is a scaling at the same moment.
func TestAutoscalingLeavesDockersUpdateItsRoom(t *testing.T) {
	besideABystander(t, func(c cluster, d deployer) {
		const labels = `labels: {swarmplace.demand.memory: 100M, swarmplace.scale.memory: 20M, swarmplace.replicas.min: "1", swarmplace.replicas.max: "1"}`
		c.deployWith(withKeys(oneService("V1", 1, onBig, c.reserves(25), labels), "command: [--memory, 100M]"), d)
		other := deployer{byDocker.name, byDocker.command, "other"}
		version := func(image string) string {
			return oneService(image, 2, onBig, c.reserves(24), "update_config: {order: start-first, delay: 30s, monitor: 1s}")
		}
		c.deployWith(version("V1"), other)
		if d == bySwarmplace {
			c.waitFor("swarmplace autoscale | grep 'calls for'")
		}
		old := c.tasksIn(swarm.TaskStateRunning, other.app())
		c.wantSuccess(c.startDeploy(other, version("V2")))
		c.waitForFirstReplacement(old, other.app())

		if d == byDocker {
			c.run(0, "docker service scale -d "+d.app()+"=2")
			c.wantNoNode(other.app())
			return
		}
		c.run(0, "docker service update -d --label-add swarmplace.replicas.max=2 "+d.app())
		c.waitFor("swarmplace decisions | grep 'the update of other_app needs the room'")
		c.waitFor("docker service inspect -f {{.UpdateStatus.State}} other_app | grep completed")
		c.waitForReplicas(d.app(), 2)
	})
}

// Docker sends a stack's services in any order, so its figures are only logged.
func TestAJobLeavesItsStackRoom(t *testing.T) {
	const jobLasts = 20 * time.Second
	besideABystander(t, func(c cluster, d deployer) {
		// Only a new leader forgets the tasks of a removed job, whose reservations would haunt later tests.
		c.tb.Cleanup(c.restartManager)
		job := fmt.Sprintf("  job: {image: V1, command: [--exit-after, %s], deploy: {mode: replicated-job, replicas: 4, %s}}\n",
			jobLasts, strings.Join([]string{onTwo, c.reserves(20), usesLittle}, ", "))
		began := time.Now()
		command := c.startDeploy(d, oneService("V1", 1, onBig, c.reserves(70), usesLittle)+job)
		c.waitFor("docker service ps " + d.app() + " | grep 'Running .*Running'")
		served := time.Since(began)
		c.waitFor(fmt.Sprintf("[ $(docker service ps --format {{.CurrentState}} %s_job | grep -c Complete) = 4 ]", d.stack))
		c.tb.Logf("the service ran after %.1f s, and the job ended after %.1f s", served.Seconds(), time.Since(began).Seconds())
		c.wantSuccess(command)
		if d == bySwarmplace && (served > jobLasts || time.Since(began) > 2*jobLasts) {
			c.tb.Error("the service has waited for the job, or the job's tasks for each other")
		}
	})
}

// An update of all replicas at once cannot be steered, so Swarm evens out a layout of 3 and 1 under either tool.
func TestADriftGivesBackAnothersRoom(t *testing.T) {
	besideABystander(t, func(c cluster, d deployer) {
		c.shape(unevenNodes)
		version := func(image string) string {
			return oneService(image, 4, onTwo, c.reserves(20), largeSized, "update_config: {parallelism: 0, monitor: 10s}")
		}
		c.deploy(d.stack, version("V1"))
		c.wantRunning(d.app(), counts{"big": 3, "small-1": 1})
		update := c.startDeploy(d, version("V2"))
		c.waitFor(fmt.Sprintf("[ $(docker service ps -f desired-state=running -f node=small-1 %s | grep -c 'workload:v2') = 2 ]", d.app()))

		const create = "docker service create -d --name other --constraint node.hostname==small-1 --reserve-memory %d V1"
		c.run(0, withImages(fmt.Sprintf(create, c.reservableMemory()*7/10)))
		c.wantSuccess(update)
		if d == byDocker {
			c.wantNoNode("other")
			return
		}
		c.waitForReplicas("other", 1)
		c.wantRunning(d.app(), counts{"big": 3, "small-1": 1})
	})
}
