package swarmrules_test

import (
	"testing"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

func TestTake(t *testing.T) {
	for name, test := range map[string]struct {
		each placement.Reservation
		want bool
	}{
		"all of the node":  {placement.Reservation{NanoCPUs: 1e9, MemoryBytes: 1 << 29}, true},
		"a byte too much":  {placement.Reservation{MemoryBytes: 1<<29 + 1}, false},
		"a bit more cores": {placement.Reservation{NanoCPUs: 1e9 + 1}, false},
	} {
		onSwarm(t, name, func(c cluster) {
			left := placement.Reservation{NanoCPUs: 2e9, MemoryBytes: 1 << 30}
			first := swarmrules.Take(&left, test.each)
			predicted := swarmrules.Take(&left, test.each) && first
			c.create(replicas(2), constraints("node.hostname == a"), func(s *api.ServiceSpec) {
				reserved := &api.Resources{NanoCPUs: test.each.NanoCPUs, MemoryBytes: test.each.MemoryBytes}
				s.TaskTemplate.Resources = &api.ResourceRequirements{Reservations: reserved}
			})
			c.agree(predicted, len(c.tasks().Where(swarmrules.IsRunning)) == 2, test.want)
		})
	}
}

// Swarm accepts a reservation of no GPUs.
func TestNoneOfAResourceCanBeTakenFromANodeThatHasNone(t *testing.T) {
	if !swarmrules.Take(&placement.Reservation{}, placement.Reservation{Generic: map[string]int64{"gpu": 0}}) {
		t.Error("there was not enough")
	}
}

func TestWouldStart(t *testing.T) {
	const half = 1 << 29
	reserving := func(bytes int64) edit {
		return func(s *api.ServiceSpec) {
			s.TaskTemplate.Resources = &api.ResourceRequirements{Reservations: &api.Resources{MemoryBytes: bytes}}
		}
	}
	hostPort := func(s *api.ServiceSpec) {
		s.EndpointSpec.Ports = []api.PortConfig{{Protocol: "tcp", TargetPort: 80, PublishedPort: 80, PublishMode: api.PortConfigPublishModeHost}}
	}
	for name, test := range map[string]struct {
		edit edit
		want bool
	}{
		"with room":             {reserving(half), true},
		"without":               {reserving(half + 1), false},
		"beside its host port":  {hostPort, false},
		"at its cap for a node": {func(s *api.ServiceSpec) { s.TaskTemplate.Placement.MaxReplicas = 1 }, false},
	} {
		onSwarm(t, name, func(c cluster) {
			c.create(constraints("node.hostname == a"), test.edit)
			model, err := servicespec.Model(c.service().Spec, nil)
			c.must(err)
			first := swarmrules.OccupantOf(&model)
			predicted := swarmrules.WouldStart(&model, servicespec.Node(new(c.node("a")), "a"), 1, []swarmrules.Occupant{first})
			c.update(replicas(2))
			rest()
			c.agree(predicted, len(c.tasks().Where(swarmrules.IsRunning)) == 2, test.want)
		})
	}
}

func TestATaskThatReservesNothingStartsOnAnOverdrawnNode(t *testing.T) {
	node := placement.Node{Name: "a", Availability: placement.Active, Reservable: placement.Reservation{MemoryBytes: 1}}
	if !swarmrules.WouldStart(&placement.Service{}, node, 0, []swarmrules.Occupant{{Reserved: placement.Reservation{MemoryBytes: 2}}}) {
		t.Error("it would not start")
	}
}
