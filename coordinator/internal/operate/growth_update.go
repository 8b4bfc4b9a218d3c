package operate

import (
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
	// isAllowed holds the nodes that the new version may run on.
	isAllowed map[string]bool
	// extra counts the new tasks that need room which is free now.
	extra int
}

func newRunningUpdate(c *observe.Cluster, update backend.RollingUpdate) *runningUpdate {
	u := &runningUpdate{RollingUpdate: update, service: c.Service(update.Service), isAllowed: map[string]bool{}}
	allowed, _ := placement.Eligible(c.Snapshot.Nodes, u.service) // Swarm has accepted the constraints
	// The model leaves out the hold to a service's data.
	for _, home := range c.Snapshot.Homes {
		if home.Service == update.Service && c.Held[update.Service] {
			allowed = slices.DeleteFunc(allowed, func(node string) bool { return node != home.Node })
		}
	}
	for _, node := range allowed {
		u.isAllowed[node] = true
	}
	u.extra = u.extraTasks(u.handsOn)
	return u
}

// isGlobal says that each new task must start on the node of the old one.
func (u *runningUpdate) isGlobal() bool { return u.service.Mode == placement.Global }

// shortfall is what a new task reserves beyond an old one.
func (u *runningUpdate) shortfall(task backend.OldTask) placement.Reservation {
	size := u.service.Reserved
	more := placement.Reservation{
		NanoCPUs: max(0, size.NanoCPUs-task.Reserved.NanoCPUs), MemoryBytes: max(0, size.MemoryBytes-task.Reserved.MemoryBytes), Generic: map[string]int64{},
	}
	for kind, count := range size.Generic {
		more.Generic[kind] = max(0, count-task.Reserved.Generic[kind])
	}
	return more
}

// handsOn reports whether the room that an old task frees will do for a new one.
func (u *runningUpdate) handsOn(task backend.OldTask) bool {
	return u.isAllowed[task.Node] && swarmrules.Take(&placement.Reservation{}, u.shortfall(task))
}

// extraTasks counts the new tasks that need a place of their own. The old tasks that hand their room
// on need none if they stop first, and otherwise one between them.
func (u *runningUpdate) extraTasks(handsOn func(backend.OldTask) bool) int {
	count, needsOne, isFreeingOne := u.Waiting, false, false
	for _, task := range u.Old {
		switch {
		case task.HasSuccessor:
			isFreeingOne = isFreeingOne || handsOn(task)
		case u.isGlobal() && u.StartsFirst, !handsOn(task):
			count++
		default:
			needsOne = u.StartsFirst
		}
	}
	if needsOne && !isFreeingOne {
		count++
	}
	return count
}
