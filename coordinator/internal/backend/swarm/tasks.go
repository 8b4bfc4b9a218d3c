package swarm

import (
	"context"
	"fmt"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// describe translates a service into steering's terms. Its tasks keep their order.
func (b *Backend) describe(service *api.Service, tasks swarmrules.TaskList) steering.Service {
	seen := steering.Service{
		Replicas: int(servicespec.Replicas(&service.Spec)), Now: time.Now(),
		Steered: steering.IsSteered(&service.Spec), RollbackSteered: steering.IsSteered(service.PreviousSpec),
	}
	seen.Narrowed = seen.Steered && steering.IsNarrowed(&service.Spec)
	taken := map[int]bool{}
	for _, task := range tasks {
		taken[task.Slot] = taken[task.Slot] || task.DesiredState != api.TaskStateShutdown
	}
	for i, task := range tasks {
		isLast := i == len(tasks)-1 || tasks[i+1].Slot != task.Slot
		one := steering.Task{ID: task.ID, Slot: task.Slot, Node: task.NodeID, Err: task.Status.Err}
		one.State = b.stateOf(task, &service.Spec, isLast && !taken[task.Slot])
		switch {
		case swarmrules.HasEnded(task):
			one.Err = swarmrules.TaskError(task)
		case !swarmrules.IsLive(task):
			one.Err = "Swarm gave it up, as its node has gone down or been drained"
		case task.NodeID == "":
			one.Stuck = seen.Steered && one.State == steering.Unschedulable || b.isStuck(service, task)
		}
		if one.State == steering.Waiting {
			one.Node = ""
		}
		seen.Tasks = append(seen.Tasks, one)
	}
	return seen
}

// stateOf takes isSlotIdle to mean that the task is the newest in a slot where Swarm wants none running.
func (b *Backend) stateOf(task *api.Task, spec *api.ServiceSpec, isSlotIdle bool) steering.State {
	switch {
	case swarmrules.IsRunning(task):
		return steering.Running
	case swarmrules.IsLive(task) && task.NodeID != "":
		return steering.Starting
	case swarmrules.IsUnschedulable(task) || swarmrules.IsLive(task) && steering.IsUnschedulable(task.Spec.Placement) || b.isOverlooked(task, forgottenAfter):
		return steering.Unschedulable
	case swarmrules.IsLive(task):
		return steering.Waiting
	case task.DesiredState == api.TaskStateComplete || isSlotIdle && swarmrules.KeepsSlot(spec, task):
		return steering.Finished
	case task.DesiredState != api.TaskStateShutdown:
		return steering.Waiting // it has only just ended, and Swarm is about to replace it
	case b.isStopping(task):
		return steering.Stopping
	}
	return steering.Gone
}

// rules returns what Swarm allows a service.
func (s *State) rules(model *placement.Service, serviceID string) steering.Rules {
	rules := steering.Rules{Cap: model.MaxPerNode, Spreads: len(model.Spread), NestsSafely: swarmrules.NestsSafely(s.nodes), Others: steering.Counts{}}
	if len(model.HostPorts) > 0 {
		rules.Cap = 1
	}
	names, _ := placement.Eligible(s.modelNodes(), model) // the planner has accepted the service
	for _, name := range names {
		rules.Open = append(rules.Open, s.nodeIDs[name])
	}
	slices.Sort(rules.Open)
	for id, tasks := range s.tasks {
		for _, task := range tasks {
			if id != serviceID && swarmrules.IsLive(task) {
				rules.Others[task.NodeID]++
			}
		}
	}
	return rules
}

// isHung reports whether an update is waiting for a task on a node that has gone down.
func (b *Backend) isHung(service *api.Service, tasks swarmrules.TaskList) bool {
	if service == nil || swarmrules.UpdateStateOf(service) != api.UpdateStateUpdating || service.UpdateStatus.StartedAt == nil {
		return false
	}
	return service.Spec.Mode.Replicated != nil && !steering.IsSteered(&service.Spec) && tasks.Any(func(task *api.Task) bool {
		return b.isStranded(task) && !task.CreatedAt.Before(*service.UpdateStatus.StartedAt)
	})
}

// resume restarts Swarm's updater with a new token, which replaces no task that is up to date.
func (b *Backend) resume(ctx context.Context, service *api.Service) error {
	// The update would make the new version its own rollback target.
	if config := service.Spec.UpdateConfig; config != nil && config.FailureAction == api.UpdateFailureActionRollback {
		return fmt.Errorf("its update waits for a task on a node that has gone down; bring the node back, remove it with `docker node rm`, or run `docker service rollback %s`", service.Spec.Name)
	}
	b.noticef("resuming the update of %s, which was waiting for a task on a node that has gone down; that overwrites the target of `docker service rollback`", service.Spec.Name)
	return b.updateService(ctx, service.ID, func(current *api.Service, raw rawSpec) error {
		if differ(&current.Spec, &service.Spec) {
			return errSkip
		}
		return raw.set(steering.Rules{}.WithHandle(current.Spec, steering.NewToken()).TaskTemplate.Placement, "TaskTemplate", "Placement")
	})
}

// isStopping reports whether the task is about to free its room. One on a dead
// node looks the same for a day, so the grace period is all that it is given.
func (b *Backend) isStopping(task *api.Task) bool {
	grace := swarmrules.DefaultStopGrace
	if container := task.Spec.ContainerSpec; container != nil && container.StopGracePeriod != nil {
		grace = *container.StopGracePeriod
	}
	return task.DesiredState == api.TaskStateShutdown && task.Status.State == api.TaskStateRunning && b.age(task.UpdatedAt) < grace
}

// isStranded reports whether the task's node went down before it ran. An update waits for such a task for a day.
func (b *Backend) isStranded(task *api.Task) bool {
	return task.DesiredState == api.TaskStateShutdown && task.NodeID != "" && task.Status.State != api.TaskStateRunning && !swarmrules.HasEnded(task) && b.age(task.UpdatedAt) > stopPatience
}
