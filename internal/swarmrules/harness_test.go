package swarmrules_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// cluster is SwarmKit with the one service "web", driven as plain Docker would.
type cluster struct {
	*memswarm.Swarm
	*testing.T
}

// onSwarm runs a subtest on virtual time, on the nodes a, b and c. Only a has the label "favoured".
func onSwarm(t *testing.T, name string, test func(cluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(cluster{T: t, Swarm: memswarm.Start(t,
				memswarm.Node{Name: "a", CPUs: 2, MemoryBytes: 1 << 30, Labels: map[string]string{"favoured": "1"}},
				memswarm.Node{Name: "b", CPUs: 2, MemoryBytes: 1 << 30},
				memswarm.Node{Name: "c", CPUs: 2, MemoryBytes: 1 << 30},
			)})
		})
	})
}

// edit changes a spec.
type edit = func(*api.ServiceSpec)

func replicas(count int) edit {
	return func(s *api.ServiceSpec) {
		s.Mode = api.ServiceMode{Replicated: &api.ReplicatedService{Replicas: new(uint64(count))}}
	}
}

func env(pairs ...string) edit {
	return func(s *api.ServiceSpec) { s.TaskTemplate.ContainerSpec.Env = pairs }
}

func constraints(rules ...string) edit {
	return func(s *api.ServiceSpec) { s.TaskTemplate.Placement.Constraints = rules }
}

func updating(config api.UpdateConfig) edit {
	return func(s *api.ServiceSpec) { s.UpdateConfig = &config }
}

func global(s *api.ServiceSpec) { s.Mode = api.ServiceMode{Global: &api.GlobalService{}} }

func job(s *api.ServiceSpec) { s.Mode = api.ServiceMode{ReplicatedJob: &api.ReplicatedJob{}} }

func (c cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// rest outlasts a start, and an update of a few replicas.
func rest() { time.Sleep(20 * time.Second) }

func (c cluster) create(edits ...edit) {
	c.Helper()
	spec := api.ServiceSpec{TaskTemplate: api.TaskSpec{ContainerSpec: &api.ContainerSpec{Image: "web:1"}, Placement: &api.Placement{}}}
	// Docker always sends an endpoint. Swarm would not replace a task that has none for the sake of a new port.
	spec.Name, spec.EndpointSpec = "web", &api.EndpointSpec{}
	for _, change := range slices.Concat([]edit{replicas(1)}, edits) {
		change(&spec)
	}
	_, err := c.Client().ServiceCreate(c.Context(), client.ServiceCreateOptions{Spec: spec})
	c.must(err)
	rest()
}

// update does not wait.
func (c cluster) update(edits ...edit) {
	c.Helper()
	service := c.service()
	for _, change := range edits {
		change(&service.Spec)
	}
	_, err := c.Client().ServiceUpdate(c.Context(), "web", client.ServiceUpdateOptions{Version: service.Version, Spec: service.Spec})
	c.must(err)
}

func (c cluster) service() *api.Service {
	c.Helper()
	found, err := c.Client().ServiceInspect(c.Context(), "web", client.ServiceInspectOptions{})
	c.must(err)
	return &found.Service
}

func (c cluster) tasks() swarmrules.TaskList {
	c.Helper()
	found, err := c.Client().TaskList(c.Context(), client.TaskListOptions{})
	c.must(err)
	service := c.service()
	return swarmrules.TasksByService(found.Items, []api.Service{*service})[service.ID]
}

func (c cluster) node(name string) api.Node {
	c.Helper()
	found, err := c.Client().NodeInspect(c.Context(), name, client.NodeInspectOptions{})
	c.must(err)
	return found.Node
}

func (c cluster) write(node api.Node) {
	c.Helper()
	_, err := c.Client().NodeUpdate(c.Context(), node.ID, client.NodeUpdateOptions{Version: node.Version, Spec: node.Spec})
	c.must(err)
}

func (c cluster) setAvailability(name string, to api.NodeAvailability) {
	c.Helper()
	node := c.node(name)
	node.Spec.Availability = to
	c.write(node)
}

// hasNewTask reports whether Swarm has made a task that is not among those before.
func (c cluster) hasNewTask(before swarmrules.TaskList) bool {
	return c.tasks().Any(func(task *api.Task) bool {
		return !before.Any(func(old *api.Task) bool { return old.ID == task.ID })
	})
}

// agree also checks that the case shows what it is meant to.
func (c cluster) agree(rule, swarm, want bool) {
	c.Helper()
	if rule != swarm || swarm != want {
		c.Errorf("the rule says %t and SwarmKit %t, where both should say %t", rule, swarm, want)
	}
}
