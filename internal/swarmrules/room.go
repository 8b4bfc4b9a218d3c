package swarmrules

import (
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Occupant is what one task holds on its node.
type Occupant struct {
	Reserved  placement.Reservation
	HostPorts []placement.HostPort
}

// OccupantOf returns what a task of a service's present version holds.
func OccupantOf(service *placement.Service) Occupant {
	return Occupant{service.Reserved, service.HostPorts}
}

// ReservedBy returns a task's own reservation, which during an update can differ from its service's.
func ReservedBy(task *api.Task) placement.Reservation {
	if task.Spec.Resources == nil {
		return placement.Reservation{}
	}
	return servicespec.Reservation(task.Spec.Resources.Reservations)
}

// WouldStart reports whether Swarm would give a task of service to a node. own counts the service's
// tasks there, and occupants has all the node's tasks.
func WouldStart(service *placement.Service, node placement.Node, own int, occupants []Occupant) bool {
	allowed, _ := placement.Eligible([]placement.Node{node}, service) // Swarm has accepted the constraints
	if len(allowed) == 0 || service.MaxPerNode > 0 && own >= service.MaxPerNode {
		return false
	}
	for _, occupant := range occupants {
		if slices.ContainsFunc(occupant.HostPorts, func(port placement.HostPort) bool { return slices.Contains(service.HostPorts, port) }) {
			return false
		}
	}
	// A task that reserves nothing starts even where more is reserved than the node has.
	left := Free(node, occupants)
	return !reserves(service) || Take(&left, service.Reserved)
}

// Free returns what a node has left beside its tasks. It is negative where more is reserved than the node has.
func Free(node placement.Node, occupants []Occupant) placement.Reservation {
	left := node.Reservable
	left.Generic = maps.Clone(left.Generic)
	for _, occupant := range occupants {
		Take(&left, occupant.Reserved)
	}
	return left
}

// Take subtracts a reservation from what is left, and reports whether there was enough.
func Take(left *placement.Reservation, reserved placement.Reservation) bool {
	left.NanoCPUs -= reserved.NanoCPUs
	left.MemoryBytes -= reserved.MemoryBytes
	for kind, count := range reserved.Generic {
		if left.Generic[kind] < count {
			return false
		}
		if count > 0 { // a node with none has no map
			left.Generic[kind] -= count
		}
	}
	return left.NanoCPUs >= 0 && left.MemoryBytes >= 0
}

// SetsRoomAside reports whether Swarm counts a replica of service against its node.
func SetsRoomAside(service *placement.Service) bool {
	return reserves(service) || len(service.HostPorts) > 0
}

func reserves(service *placement.Service) bool {
	return service.Reserved.NanoCPUs+service.Reserved.MemoryBytes > 0 || len(service.Reserved.Generic) > 0
}
