package swarmrules

import (
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// UpdateStateOf is empty for a service that has had no update since its last write.
func UpdateStateOf(service *api.Service) api.UpdateState {
	if service.UpdateStatus == nil {
		return ""
	}
	return service.UpdateStatus.State
}

// IsUpdating reports whether a rollout, or its rollback, is under way or paused.
func IsUpdating(service *api.Service) bool {
	state := UpdateStateOf(service)
	return state != "" && state != api.UpdateStateCompleted && state != api.UpdateStateRollbackCompleted
}

// IsHalted reports whether Swarm has paused the service's update, or turned it back.
func IsHalted(service *api.Service) bool {
	state := UpdateStateOf(service)
	return state != "" && state != api.UpdateStateUpdating && state != api.UpdateStateCompleted
}

// TaskDifference compares a task with a template.
func TaskDifference(task *api.Task, template *api.TaskSpec) servicespec.Difference {
	return servicespec.FieldsOf(&api.ServiceSpec{TaskTemplate: task.Spec}).Against(servicespec.FieldsOf(&api.ServiceSpec{TaskTemplate: *template}))
}

// HasPlacementOf reports whether a task's own copy of the placement is that of its service.
func HasPlacementOf(service *api.Service, task *api.Task) bool {
	return !TaskDifference(task, &service.Spec.TaskTemplate).Under(servicespec.PlacementFields)
}

// HasNewVersion reports whether a rolling update has tasks yet to replace.
func HasNewVersion(service *api.Service, tasks TaskList) bool {
	return tasks.Any(func(task *api.Task) bool {
		return IsLive(task) && TaskDifference(task, &service.Spec.TaskTemplate).AltersTasks()
	})
}

// IsSettled reports whether a write to the service would leave its tasks as they are.
func IsSettled(service *api.Service, tasks TaskList) bool {
	live := tasks.Live()
	return !HasNewVersion(service, tasks) && len(live) == len(live.Latest())
}

const (
	// DefaultStopGrace is how long a container gets to stop, and DefaultMonitor how long an update watches a new task.
	DefaultStopGrace, DefaultMonitor = 10 * time.Second, 5 * time.Second
	// StopLimit is how long Swarm itself waits for a task to stop.
	StopLimit = time.Minute
)

// ReplacesTasks reports whether a service's tasks are made again when its spec changes in these fields.
func ReplacesTasks(mode placement.Mode, changed servicespec.Difference) bool {
	return changed.AltersTasks() || changed.AltersEndpoint() || mode.IsJob() && len(changed) > 0
}
