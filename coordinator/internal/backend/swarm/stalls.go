package swarm

import (
	"context"
	"fmt"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// isHung reports whether an update is waiting for a task on a node that has gone down.
func (b *Backend) isHung(service *api.Service, tasks swarmrules.TaskList) bool {
	if service == nil || swarmrules.UpdateStateOf(service) != api.UpdateStateUpdating || service.UpdateStatus.StartedAt == nil {
		return false
	}
	return service.Spec.Mode.Replicated != nil && !steering.IsSteered(&service.Spec) && tasks.Any(func(task *api.Task) bool {
		return b.isStranded(task) && task.CreatedAt.After(*service.UpdateStatus.StartedAt)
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
		return raw.set(steering.WithHandle(current.Spec, steering.NewToken()).TaskTemplate.Placement, "TaskTemplate", "Placement")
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
