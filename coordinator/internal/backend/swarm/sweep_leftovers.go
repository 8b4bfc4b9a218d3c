package swarm

import (
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// leftover is something that an operation has yet to undo, on one service.
type leftover struct {
	service string
	// nodeID names a node that has the service's label. It is empty for what is in the service itself.
	nodeID string
	// delayedBy says why it cannot be undone now without harm, if it cannot.
	delayedBy string
}

// leftovers lists what operations have not undone, among the services that isWanted picks.
func (s *State) leftovers(isWanted func(service string) bool) (found []leftover) {
	for _, node := range s.nodes {
		kept := withoutSteeringLabels(node.Spec.Labels, isWanted)
		if len(kept) == len(node.Spec.Labels) {
			continue
		}
		harm := harmOfLabels(node, kept, s.asStored(), s.tasks)
		for _, label := range slices.Sorted(maps.Keys(node.Spec.Labels)) {
			if service, isOurs := steering.ServiceOfLabel(label); isOurs && isWanted(service) {
				found = append(found, leftover{service, node.ID, harm})
			}
		}
	}
	for _, service := range s.asStored() {
		tasks := s.tasks[service.ID]
		isSteered := steering.IsSteered(&service.Spec)
		if !isWanted(service.Spec.Name) || !isSteered && !steering.IsSteered(service.PreviousSpec) && !s.hasStuckTask(&service) {
			continue
		}
		entry := leftover{service: service.Spec.Name}
		if _, err := steering.Clean(service.Spec); err != nil {
			entry.delayedBy = err.Error()
		} else if swarmrules.HasNewVersion(&service, tasks) && (!isSteered || !steering.IsNarrowed(&service.Spec)) {
			entry.delayedBy = "a write would hurry its update, or resume it"
		}
		found = append(found, entry)
	}
	return found
}

func withoutSteeringLabels(labels map[string]string, isWanted func(service string) bool) map[string]string {
	labels = maps.Clone(labels)
	maps.DeleteFunc(labels, func(label, _ string) bool {
		service, isOurs := steering.ServiceOfLabel(label)
		return isOurs && isWanted(service)
	})
	return labels
}

func everyService(string) bool { return true }

// forgottenAfter is several times the second within which a working scheduler gives a task a node, or a reason.
const forgottenAfter = 4 * time.Second

// isForgotten reports whether the scheduler has dropped a task. It does that to one that finds
// no node after its service has been written to, and then does not try it again, even once there is room.
func (b *Backend) isForgotten(service *api.Service, task *api.Task) bool {
	return swarmrules.IsUnassigned(task) && b.isOverlooked(task, forgottenAfter) && task.CreatedAt.Before(service.UpdatedAt)
}

// isStuck reports whether a task will get no node unless it is made again.
func (b *Backend) isStuck(service *api.Service, task *api.Task) bool {
	isDenied := swarmrules.IsUnassigned(task) && steering.IsNarrowing(task.Spec.Placement) && !swarmrules.HasPlacementOf(service, task)
	return isDenied && swarmrules.IsUnschedulable(task) || b.isForgotten(service, task)
}

// hasStuckTask looks only at the services that swarmplace has written to.
func (s *State) hasStuckTask(service *api.Service) bool {
	if service.Spec.Mode.Replicated == nil {
		return false
	}
	stuck := s.tasks[service.ID].Where(func(task *api.Task) bool { return s.backend.isStuck(service, task) })
	if len(stuck) == 0 {
		return false
	}
	_, isOurs := s.lastDeployOf(service)
	return isOurs || steering.IsNarrowing(stuck[0].Spec.Placement) || differ(&service.Spec, new(steering.WithoutHandles(service.Spec)))
}
