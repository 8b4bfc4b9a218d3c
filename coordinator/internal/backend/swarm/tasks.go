package swarm

import (
	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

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
