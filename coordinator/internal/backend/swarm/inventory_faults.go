package swarm

import (
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// schedulerLimit is many times the second within which a working scheduler gives a task a node, or a reason.
const schedulerLimit = 30 * time.Second

// holders returns the operations that share the lock.
func (s *State) holders() []lease.Holder {
	config := s.config(lease.ConfigName)
	if config == nil {
		return nil
	}
	holders, _ := lease.Holders(*config) // taking the lock reports what is wrong with it
	return holders
}

// diagnose adds what is under way, what has been left unfinished, and whether Swarm still schedules.
func (s *State) diagnose(inventory *backend.Inventory) {
	var claims []claim
	lock := s.config(lease.ConfigName)
	if inventory.Busy = lock != nil; inventory.Busy && s.backend.age(lock.UpdatedAt) < lease.Expiry {
		claims = readClaims(s.holders())
	}
	for _, holder := range s.holders() {
		inventory.Operations = append(inventory.Operations, holder.Operation)
	}
	for _, left := range s.leftovers(func(service string) bool { return !isClaimed(claims, service) }) {
		inventory.Busy = inventory.Busy || left.delayedBy == ""
		inventory.Leftovers = append(inventory.Leftovers, backend.Leftover{Service: left.service, Node: s.nodeNames[left.nodeID], DelayedBy: left.delayedBy})
	}
	for i := range s.services {
		service := &s.services[i]
		isUnscheduled := func(task *api.Task) bool {
			return s.backend.isOverlooked(task, schedulerLimit) && !s.backend.isForgotten(service, task)
		}
		if s.tasks[service.ID].Any(isUnscheduled) {
			inventory.Unscheduled = append(inventory.Unscheduled, service.Spec.Name)
		}
		if s.hasOldPorts(service) {
			inventory.OldPorts = append(inventory.OldPorts, service.Spec.Name)
		}
	}
}

// isOverlooked reports whether a task has been pending for so long with no word from the scheduler.
func (b *Backend) isOverlooked(task *api.Task, limit time.Duration) bool {
	return swarmrules.IsLive(task) && task.Status.State == api.TaskStatePending && task.Status.Err == "" && b.age(task.UpdatedAt) > limit
}

// hasOldPorts reports whether the last update changed the ports and passed over a task. Swarm does
// that, without a word, to one that differs from its service in placement alone.
func (s *State) hasOldPorts(service *api.Service) bool {
	if service.PreviousSpec == nil || swarmrules.IsUpdating(service) {
		return false
	}
	endpointOf := func(spec *api.ServiceSpec) *api.ServiceSpec { return &api.ServiceSpec{EndpointSpec: spec.EndpointSpec} }
	writtenAt := service.UpdatedAt
	if status := service.UpdateStatus; status != nil && status.StartedAt != nil {
		writtenAt = *status.StartedAt
	}
	return differ(endpointOf(service.PreviousSpec), endpointOf(&service.Spec)) && s.tasks[service.ID].Any(func(task *api.Task) bool {
		return swarmrules.IsRunning(task) && task.CreatedAt.Before(writtenAt) && !swarmrules.HasPlacementOf(service, task)
	})
}
