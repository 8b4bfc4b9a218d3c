package swarmrules

import (
	"fmt"
	"slices"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// HarmOfWrite says which task Swarm would stop if node were written as given. It is empty if none.
//
// On any write to an active node, Swarm replaces its outdated global tasks at once, whatever their update's
// pace, and rejects the tasks that break their service's constraints or exceed the node's resources.
func HarmOfWrite(node api.Node, services []api.Service, tasks map[string]TaskList) string {
	model := servicespec.Node(&node, node.ID)
	if model.Down || model.Availability != placement.Active {
		return ""
	}
	left := model.Reservable
	for i := range services {
		service := &services[i]
		here := tasks[service.ID].Where(func(task *api.Task) bool { return task.NodeID == node.ID })
		wanted := here.Where(func(task *api.Task) bool { return task.DesiredState != api.TaskStateShutdown })
		isAllowed := len(here) == 0 || Meets(model, &placement.Service{Constraints: constraintsOf(&service.Spec)})
		if service.Spec.Mode.Global != nil && len(here) > 0 && isAllowed && hasOutdated(service, here) {
			return fmt.Sprintf("a write to %s would hurry the update of %s", node.Description.Hostname, service.Spec.Name)
		}
		if len(wanted) > 0 && !isAllowed {
			return fmt.Sprintf("a write to %s would stop a task of %s, whose constraints it does not meet", node.Description.Hostname, service.Spec.Name)
		}
		// Engines before 29.6 count the finished tasks of jobs too.
		for _, task := range wanted {
			if !Take(&left, ReservedBy(task)) {
				const harm = "a write to %s would stop a task, since Swarm counts more reserved there than it has, finished jobs included (see `docker node ps %[1]s`)"
				return fmt.Sprintf(harm, node.Description.Hostname)
			}
		}
	}
	return ""
}

// NestsSafely reports whether every manager has Engine 28.3 or later. An older scheduler loops for ever
// if it assigns several tasks at once under two spread preferences whose inner groups are uneven (moby/swarmkit#3200).
func NestsSafely(nodes []api.Node) bool {
	return !slices.ContainsFunc(nodes, func(node api.Node) bool {
		return node.Spec.Role == api.NodeRoleManager && versions.LessThan(node.Description.Engine.EngineVersion, "28.3")
	})
}

// hasOutdated reports whether a global service's tasks on one node are not just one of its current version.
func hasOutdated(service *api.Service, here TaskList) bool {
	held := here.Where(func(task *api.Task) bool { return task.DesiredState != api.TaskStateShutdown })
	if len(held) == 0 {
		held = here.Latest()
	}
	// A task does not show the ports that it was made with, so the spec before has to tell.
	portsChanged := service.PreviousSpec != nil && IsUpdating(service) &&
		servicespec.FieldsOf(service.PreviousSpec).Against(servicespec.FieldsOf(&service.Spec)).AltersEndpoint()
	return len(held) > 1 || portsChanged || TaskDifference(held[0], &service.Spec.TaskTemplate).AltersTasks()
}

func constraintsOf(spec *api.ServiceSpec) []string {
	if spec.TaskTemplate.Placement == nil {
		return nil
	}
	return spec.TaskTemplate.Placement.Constraints
}

// Meets reports whether a node, if it were active, would meet a service's constraints and required levels.
func Meets(node placement.Node, service *placement.Service) bool {
	node.Down, node.Availability = false, placement.Active
	rules := &placement.Service{Constraints: service.Constraints, Require: service.Require}
	names, _ := placement.Eligible([]placement.Node{node}, rules) // Swarm has accepted the constraints
	return len(names) > 0
}
