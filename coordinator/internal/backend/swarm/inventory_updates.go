package swarm

import (
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// rollingUpdates gives [backend.Inventory.RollingUpdates].
func (s *State) rollingUpdates() (updates []backend.RollingUpdate) {
	for i := range s.services {
		service, tasks := &s.services[i], s.tasks[s.services[i].ID]
		isRolling, startsFirst := swarmrules.Rolling(service)
		if !isRolling || s.cannotEnd(service) {
			continue
		}
		update := backend.RollingUpdate{Service: service.Spec.Name, StartsFirst: startsFirst}
		if !startsFirst {
			update.Waiting = len(tasks.Where(swarmrules.IsUnassigned))
		}
		// A global service's task names its node before the scheduler has found room there.
		placed := tasks.Live().Where(func(task *api.Task) bool { return task.NodeID != "" && task.Status.State != api.TaskStatePending })
		newest := placed.Latest()
		for _, task := range placed.Where(func(task *api.Task) bool { return swarmrules.MayBeReplaced(service, task) }) {
			update.Old = append(update.Old, backend.OldTask{
				ID: task.ID, Node: s.nodeNames[task.NodeID], Reserved: swarmrules.ReservedBy(task), HasSuccessor: !slices.Contains(newest, task),
			})
		}
		if len(update.Old)+update.Waiting > 0 {
			updates = append(updates, update)
		}
	}
	return updates
}

// cannotEnd reports whether a new task of an update that is under way has long found no node, or has lost its node before it ran.
func (s *State) cannotEnd(service *api.Service) bool {
	return s.tasks[service.ID].Any(func(task *api.Task) bool {
		hasNoNode := swarmrules.IsUnschedulable(task) && s.backend.age(task.CreatedAt) >= steering.StartLimit
		return (hasNoNode || s.backend.isStranded(task)) && !swarmrules.MayBeReplaced(service, task)
	})
}
