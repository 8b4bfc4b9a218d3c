package swarm

import (
	"fmt"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Inventory translates the state into the planner's terms.
func (s *State) Inventory() backend.Inventory {
	inventory := backend.Inventory{StackOf: map[string]string{}, Barred: map[string]string{}, Held: map[string]bool{}}
	inventory.Nodes = s.modelNodes()
	s.diagnose(&inventory)
	inventory.Decisions, inventory.DecisionsError = decisionsRecord.Read(s.configs)
	s.readRecords(&inventory)
	drivers := s.networkDrivers()
	for i := range s.services {
		service := &s.services[i]
		model, err := servicespec.Model(asWritten(s.withoutHold(service.Spec)), drivers)
		if err != nil {
			inventory.Warnings = append(inventory.Warnings, fmt.Sprintf("ignored in the running service %s: %v", service.Spec.Name, err))
		}
		if stack := servicespec.Stack(service.Spec.Labels); stack != "" && !slices.Contains(inventory.Stacks, stack) {
			inventory.Stacks = append(inventory.Stacks, stack)
		}
		tasks := s.tasks[service.ID]
		if !servicespec.RestartsAlways(&service.Spec) && !servicespec.IsJob(&service.Spec) {
			model.Finished = min(len(tasks.Latest().Where(swarmrules.IsComplete)), max(0, model.Replicas-len(tasks.Latest().Live())))
		}
		model.Updating = swarmrules.IsUpdating(service) || tasks.Any(swarmrules.IsUnassigned) || s.stored(service) != service
		inventory.Services = append(inventory.Services, model)
		if len(s.hasOldLogin(service)) > 0 {
			inventory.Barred[service.Spec.Name] = oldLoginBar
		}
		if len(levelConstraints(model.Require)) > 0 && !slices.ContainsFunc(steering.WithoutHandles(service.Spec).TaskTemplate.Placement.Constraints, isLevelConstraint) {
			inventory.Unbound = append(inventory.Unbound, service.Spec.Name)
		}
		inventory.StackOf[service.Spec.Name] = servicespec.Stack(service.Spec.Labels)
		inventory.Held[service.Spec.Name] = s.isHeld(service.Spec.Name)

		starting := tasks.Where(func(task *api.Task) bool { return swarmrules.IsLive(task) && !swarmrules.IsRunning(task) })
		for _, task := range append(tasks.Where(swarmrules.IsRunning), starting...) {
			inventory.Tasks = append(inventory.Tasks, backend.Task{
				ID: task.ID, Service: service.Spec.Name, Stack: servicespec.Stack(service.Spec.Labels), Slot: task.Slot,
				Node: s.nodeNames[task.NodeID], Image: servicespec.Image(&task.Spec),
				State: string(task.Status.State), Error: task.Status.Err,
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
