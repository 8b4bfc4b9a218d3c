package swarm

import (
	"fmt"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Inventory translates the state into the planner's terms.
func (s *State) Inventory() backend.Inventory {
	inventory := backend.Inventory{Barred: map[string]string{}, Held: map[string]bool{}, WritableBinds: map[string][]string{}}
	inventory.Nodes, inventory.RollingUpdates = s.modelNodes(), s.rollingUpdates()
	s.diagnose(&inventory)
	inventory.Decisions, inventory.DecisionsError = decisionsRecord.Read(s.configs)
	inventory.Events, inventory.Sightings = func() (eventlog.Log, error) { return eventsRecord.Read(s.configs) }, s.sightings
	inventory.ClockOffset = s.backend.clockOffset
	inventory.Copies, inventory.CopiesError = copiesRecord.Read(s.configs)
	inventory.Maintenance, inventory.MaintenanceError = maintenanceRecord.Read(s.configs)
	s.readRecords(&inventory)
	s.describeManagers(&inventory)
	drivers := s.networkDrivers()
	for i := range s.services {
		service := &s.services[i]
		model, err := servicespec.Model(asWritten(s.withoutHold(service.Spec)), drivers)
		if err != nil {
			inventory.Warnings = append(inventory.Warnings, fmt.Sprintf("ignored in the running service %s: %v", service.Spec.Name, err))
		}
		tasks := s.tasks[service.ID]
		if !servicespec.RestartsAlways(&service.Spec) && !servicespec.IsJob(&service.Spec) {
			model.Finished = min(len(tasks.Latest().Where(swarmrules.IsComplete)), max(0, model.Replicas-len(tasks.Latest().Live())))
		}
		isChanging := swarmrules.IsUpdating(service) || s.stored(service) != service
		model.Pending = !isChanging && tasks.Any(swarmrules.IsUnassigned)
		model.Updating = isChanging || model.Pending
		inventory.Services = append(inventory.Services, model)
		if len(s.hasOldLogin(service)) > 0 {
			inventory.Barred[service.Spec.Name] = oldLoginBar
		} else if hasFailedTrial(service) {
			inventory.Barred[service.Spec.Name] = olderEngineBar
		}
		if len(levelConstraints(model.Require)) > 0 && !slices.ContainsFunc(steering.WithoutHandles(service.Spec).TaskTemplate.Placement.Constraints, isLevelConstraint) {
			inventory.UnenforcedLevels = append(inventory.UnenforcedLevels, service.Spec.Name)
		}
		if model.LocalData {
			inventory.WritableBinds[service.Spec.Name] = servicespec.WritableBinds(&service.Spec)
		}
		inventory.Held[service.Spec.Name] = s.isHeld(service.Spec.Name)
		if _, isRecorded := s.homes[service.Spec.Name]; !isRecorded && len(model.Volumes) > 0 {
			inventory.Unrecorded = append(inventory.Unrecorded, service.Spec.Name)
		}

		starting := tasks.Where(func(task *api.Task) bool { return swarmrules.IsLive(task) && !swarmrules.IsRunning(task) })
		restartOf := restarts(tasks)
		for _, task := range append(tasks.Where(swarmrules.IsRunning), starting...) {
			inventory.Tasks = append(inventory.Tasks, backend.Task{
				ID: task.ID, Service: service.Spec.Name, Stack: model.Stack, Slot: task.Slot,
				Node: s.nodeNames[task.NodeID], Image: servicespec.Image(&task.Spec),
				State: string(task.Status.State), Error: task.Status.Err, CreatedAt: task.CreatedAt, RestartOf: restartOf[task.ID],
			})
		}
	}
	return inventory
}

func (s *State) modelNodes() []placement.Node {
	nodes := make([]placement.Node, len(s.nodes))
	for i := range s.nodes {
		nodes[i] = servicespec.Node(&s.nodes[i], s.nodeNames[s.nodes[i].ID])
		maps.DeleteFunc(nodes[i].Labels, isSteeringLabel)
		maps.DeleteFunc(nodes[i].Labels, isStandingLabel)
		maps.DeleteFunc(nodes[i].Labels, isDerived)
	}
	return nodes
}

func (s *State) describeManagers(inventory *backend.Inventory) {
	inventory.Self = s.nodeNames[s.backend.nodeID]
	for _, node := range s.nodes {
		switch status := node.ManagerStatus; {
		case status == nil:
		case status.Leader:
			inventory.Leader = s.nodeNames[node.ID]
		case status.Reachability != api.ReachabilityReachable:
			inventory.Unreachable = append(inventory.Unreachable, s.nodeNames[node.ID])
		}
	}
}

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
