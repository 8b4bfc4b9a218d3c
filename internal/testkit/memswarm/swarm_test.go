package memswarm_test

import (
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

var oneEach = map[string]int{"idn1": 1, "idn2": 1}

func TestRollingUpdateReplacesOneTaskAtATime(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(2))
		before := len(c.Events())
		c.update(client.ServiceUpdateOptions{Spec: web(2, "START=3s")})
		time.Sleep(time.Minute)

		var order []swarm.TaskState
		for _, event := range c.Events()[before:] {
			if event.State == event.Desired && event.State != swarm.TaskStateReady {
				order = append(order, event.State)
			}
		}
		expect(t, "order", order, []swarm.TaskState{"shutdown", "running", "shutdown", "running"})
		expect(t, "update", c.service().UpdateStatus.State, swarm.UpdateStateCompleted)

		c.update(client.ServiceUpdateOptions{Spec: c.service().Spec, Rollback: "previous"})
		changes := c.SpecChanges()
		expect(t, "spec changes", len(changes), 3)
		expect(t, "spec after the rollback", changes[2].Spec, changes[0].Spec)
	})
}

func TestFailedTaskPausesAnUpdate(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(2))
		c.update(client.ServiceUpdateOptions{Spec: web(2, "FAIL=1")})
		time.Sleep(time.Minute)
		expect(t, "update", c.service().UpdateStatus.State, swarm.UpdateStatePaused)
	})
}

func TestFailover(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(2))
		c.KillNode("n-2")
		time.Sleep(14 * time.Second)
		expect(t, "before the node is down", c.count(swarm.TaskStateRunning), oneEach)
		time.Sleep(10 * time.Second)
		expect(t, "while it is down", c.count(swarm.TaskStateRunning), map[string]int{"idn1": 2, "idn2": 1})
		c.ReviveNode("n-2")
		time.Sleep(time.Second)
		expect(t, "once it is back", c.count(swarm.TaskStateRunning), map[string]int{"idn1": 2})
	})
}

func TestNodeWriteWakesTheEnforcer(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(2))
		// The replacement hangs, so the old task stays on a node that the spec denies.
		spec := web(2, "HANG=1")
		spec.TaskTemplate.Placement = &swarm.Placement{Constraints: []string{"node.id != idn2"}}
		spec.UpdateConfig = &swarm.UpdateConfig{Parallelism: 1, Order: swarm.UpdateOrderStartFirst}
		c.update(client.ServiceUpdateOptions{Spec: spec})
		time.Sleep(time.Minute)
		expect(t, "running", c.count(swarm.TaskStateRunning), oneEach)
		c.TouchNode("n-2")
		expect(t, "rejected", c.count(swarm.TaskStateRejected), map[string]int{"idn2": 1})
	})
}

func TestNewLeaderFinishesAnUpdate(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(2))
		c.update(client.ServiceUpdateOptions{Spec: web(2, "START=3s")})
		go c.ChangeLeader(5 * time.Second)
		time.Sleep(time.Second)
		if _, err := c.Client().NodeList(t.Context(), client.NodeListOptions{}); err == nil {
			t.Error("a call succeeded without a leader")
		}
		time.Sleep(time.Minute)
		expect(t, "update", c.service().UpdateStatus.State, swarm.UpdateStateCompleted)
		expect(t, "running", c.count(swarm.TaskStateRunning), oneEach)
	})
}

func TestJobCompletes(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		spec := web(0, "EXIT_AFTER=2s", "FAIL_ON=n-2")
		spec.Mode = swarm.ServiceMode{GlobalJob: &swarm.GlobalJob{}}
		// A restart is still waiting when the test ends.
		spec.TaskTemplate.RestartPolicy = &swarm.RestartPolicy{Condition: "on-failure", Delay: new(time.Hour)}
		c.create(spec)
		time.Sleep(2 * time.Second)
		expect(t, "complete", c.count(swarm.TaskStateComplete), map[string]int{"idn1": 1})
		expect(t, "failed", c.count(swarm.TaskStateFailed), map[string]int{"idn2": 1})
	})
}

func TestHostPortAllowsOneTaskANode(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		spec := web(3)
		spec.EndpointSpec = &swarm.EndpointSpec{Ports: []swarm.PortConfig{
			{TargetPort: 80, PublishedPort: 80, PublishMode: swarm.PortConfigPublishModeHost},
			{TargetPort: 81},
		}}
		c.create(spec)
		expect(t, "running", c.count(swarm.TaskStateRunning), oneEach)
		expect(t, "pending", c.count(swarm.TaskStatePending), map[string]int{"": 1})
		expect(t, "chosen port", c.service().Endpoint.Ports[1].PublishedPort, 30000)
	})
}
