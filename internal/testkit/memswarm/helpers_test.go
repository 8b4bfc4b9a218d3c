package memswarm_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// cluster is a Swarm of the nodes n-1 and n-2, driven as plain Docker would.
type cluster struct {
	*memswarm.Swarm
	t *testing.T
}

func inCluster(t *testing.T, test func(*testing.T, cluster)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, cluster{t: t, Swarm: memswarm.Start(t,
			memswarm.Node{Name: "n-1", CPUs: 2, MemoryBytes: 1 << 30},
			memswarm.Node{Name: "n-2", CPUs: 2, MemoryBytes: 1 << 30},
		)})
	})
}

func web(replicas uint64, env ...string) swarm.ServiceSpec {
	return swarm.ServiceSpec{
		Annotations:  swarm.Annotations{Name: "web"},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: &replicas}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: "web:1", Env: env}},
	}
}

// create returns once a task with the default script would be running.
func (c cluster) create(spec swarm.ServiceSpec) {
	c.t.Helper()
	_, err := c.Client().ServiceCreate(c.t.Context(), client.ServiceCreateOptions{Spec: spec})
	must(c.t, err)
	time.Sleep(2 * time.Second)
}

func (c cluster) service() swarm.Service {
	c.t.Helper()
	found, err := c.Client().ServiceInspect(c.t.Context(), "web", client.ServiceInspectOptions{})
	must(c.t, err)
	return found.Service
}

func (c cluster) update(options client.ServiceUpdateOptions) {
	c.t.Helper()
	options.Version = c.service().Version
	_, err := c.Client().ServiceUpdate(c.t.Context(), "web", options)
	must(c.t, err)
}

// count returns how many tasks are in state on each node, by ID.
func (c cluster) count(state swarm.TaskState) map[string]int {
	c.t.Helper()
	tasks, err := c.Client().TaskList(c.t.Context(), client.TaskListOptions{Filters: client.Filters{}.Add("service", "web")})
	must(c.t, err)
	counts := map[string]int{}
	for _, task := range tasks.Items {
		if task.Status.State == state {
			counts[task.NodeID]++
		}
	}
	return counts
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
