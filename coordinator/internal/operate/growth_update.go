package operate

import (
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// runningUpdate says how much room one rolling update still needs.
type runningUpdate struct {
	backend.RollingUpdate
	service *placement.Service
	// allowed names the nodes that the new version may run on.
	allowed []string
}

// allowedNodes adds the hold to a service's data, which its model leaves out.
func allowedNodes(c *observe.Cluster, service *placement.Service) []string {
	allowed, _ := placement.Eligible(c.Snapshot.Nodes, service) // Swarm has accepted the constraints
	for _, home := range c.Snapshot.Homes {
		if home.Service == service.Name && c.Held[service.Name] {
			return slices.DeleteFunc(allowed, func(node string) bool { return node != home.Node })
		}
	}
	return allowed
}

// isGlobal says that each new task must start on the node of the old one.
func (u *runningUpdate) isGlobal() bool { return u.service.Mode == placement.Global }

// handsOn reports whether the room that an old task frees will do for a new one.
func (u *runningUpdate) handsOn(task backend.OldTask) bool {
	freed := task.Reserved
	freed.Generic = maps.Clone(freed.Generic)
	return slices.Contains(u.allowed, task.Node) && swarmrules.Take(&freed, u.service.Reserved)
}

// needsRoomBeside reports whether the successor of a global service's old task has yet to find room that is free now.
func (u *runningUpdate) needsRoomBeside(task backend.OldTask) bool {
	return !task.HasSuccessor && (u.StartsFirst || !u.handsOn(task))
}

// extraTasks counts the new tasks that need room which is free now. The old tasks that hand their room
// on need none if they stop first, and otherwise one between them.
func (u *runningUpdate) extraTasks() int {
	count, needsOne, isFreeingOne := u.Waiting, false, false
	for _, task := range u.Old {
		switch {
		case u.isGlobal() && u.needsRoomBeside(task):
			count++
		case u.isGlobal():
		case task.HasSuccessor:
			isFreeingOne = isFreeingOne || u.handsOn(task)
		case u.handsOn(task):
			needsOne = u.StartsFirst
		default:
			count++
		}
	}
	if needsOne && !isFreeingOne {
		count++
	}
	return count
}
