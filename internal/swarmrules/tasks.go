// Package swarmrules states each fact about Swarm's behaviour that swarmplace relies on.
// Its tests check them against real SwarmKit.
package swarmrules

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// TaskList is one service's tasks, by slot and then from the oldest to the newest.
type TaskList []*api.Task

// TasksByService groups tasks by service ID. It leaves out those that a scale-down has removed.
func TasksByService(tasks []api.Task, services []api.Service) map[string]TaskList {
	lists := map[string]TaskList{}
	for i := range tasks {
		if task := &tasks[i]; task.DesiredState != api.TaskStateRemove {
			lists[task.ServiceID] = append(lists[task.ServiceID], task)
		}
	}
	for i := range services {
		if services[i].Spec.Mode.ReplicatedJob != nil {
			for _, task := range lists[services[i].ID] {
				task.Slot++ // jobs count their slots from 0, which otherwise means a global task
			}
		}
	}
	for _, list := range lists {
		slices.SortFunc(list, func(a, b *api.Task) int {
			return cmp.Or(a.Slot-b.Slot, a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
		})
	}
	return lists
}

// Where returns the tasks that keep picks.
func (l TaskList) Where(keep func(*api.Task) bool) TaskList {
	return slices.DeleteFunc(slices.Clone(l), func(task *api.Task) bool { return !keep(task) })
}

// Any reports whether a task matches.
func (l TaskList) Any(match func(*api.Task) bool) bool { return slices.ContainsFunc(l, match) }

// Live returns the tasks that Swarm wants to run.
func (l TaskList) Live() TaskList { return l.Where(IsLive) }

// Replica identifies a replica across restarts. A global service has one per node.
type Replica struct {
	number int
	nodeID string
}

// ReplicaOf returns the replica that a task runs.
func ReplicaOf(task *api.Task) Replica {
	if task.Slot == 0 {
		return Replica{nodeID: task.NodeID}
	}
	return Replica{number: task.Slot}
}

// Latest returns the newest task of each slot, passing over what an undone move left behind.
func (l TaskList) Latest() TaskList {
	newest := make(map[Replica]*api.Task, len(l))
	for _, task := range l {
		older := newest[ReplicaOf(task)]
		if older == nil || !IsLive(older) || IsLive(task) || TaskDifference(older, &task.Spec).AltersTasks() {
			newest[ReplicaOf(task)] = task
		}
	}
	return l.Where(func(task *api.Task) bool { return newest[ReplicaOf(task)] == task })
}

// PerNode counts the tasks that have a node, by node ID.
func (l TaskList) PerNode() map[string]int {
	counts := map[string]int{}
	for _, task := range l {
		if task.NodeID != "" {
			counts[task.NodeID]++
		}
	}
	return counts
}

// HasEnded reports whether the task is in a state that it cannot leave.
func HasEnded(task *api.Task) bool {
	switch task.Status.State {
	case api.TaskStateComplete, api.TaskStateShutdown, api.TaskStateFailed, api.TaskStateRejected,
		api.TaskStateRemove, api.TaskStateOrphaned:
		return true
	}
	return false
}

// IsLive reports whether Swarm wants the task to run, now or soon.
func IsLive(task *api.Task) bool {
	return task.DesiredState != api.TaskStateShutdown && !HasEnded(task)
}

// IsRunning is false for a task that has been told to stop, or has yet to pass its health check.
func IsRunning(task *api.Task) bool { return IsLive(task) && task.Status.State == api.TaskStateRunning }

// IsComplete reports whether the task has exited with code 0.
func IsComplete(task *api.Task) bool { return task.Status.State == api.TaskStateComplete }

// HasFailed reports whether the task has crashed, or could not be started.
func HasFailed(task *api.Task) bool {
	return task.Status.State == api.TaskStateFailed || task.Status.State == api.TaskStateRejected
}

// IsUnassigned reports whether the task is waiting for a node.
func IsUnassigned(task *api.Task) bool { return IsLive(task) && task.NodeID == "" }

// IsUnschedulable reports whether the scheduler has looked at the task and found no node.
func IsUnschedulable(task *api.Task) bool {
	return IsLive(task) && task.Status.State == api.TaskStatePending && task.Status.Err != ""
}

// KeepsSlot reports whether the task has ended in a way that spec's restart policy leaves alone.
func KeepsSlot(spec *api.ServiceSpec, task *api.Task) bool {
	policy := spec.TaskTemplate.RestartPolicy
	triesLimited := servicespec.NeverRestarts(spec) || policy != nil && policy.MaxAttempts != nil && *policy.MaxAttempts > 0
	return IsComplete(task) && (triesLimited || !servicespec.RestartsAlways(spec)) || HasFailed(task) && triesLimited
}

// The reasons for a task to end with code 0 where it is restarted. Swarm does not record which it was.
const (
	Unhealthy = "unhealthy container: it failed its health check, and was stopped"
	Exited    = "the task exited with code 0, and its restart policy restarts it"
)

// TaskError says why a task has ended, or has no node.
func TaskError(task *api.Task) string {
	switch {
	case task.Status.Err != "" || !IsComplete(task):
		return cmp.Or(task.Status.Err, fmt.Sprintf("the task is %s", task.Status.State))
	case hasHealthCheck(&task.Spec):
		return "the task ended with exit code 0; with no agent on its node, only `docker inspect` there shows whether its health check stopped it"
	}
	return Exited
}

// shortestPeriod is the least restart delay that is taken for a schedule, and not for a pause after a crash.
const shortestPeriod = 30 * time.Second

// IsScheduled reports whether a service runs again after a long delay, which is a common way to write cron.
func IsScheduled(spec *api.ServiceSpec) bool {
	policy := spec.TaskTemplate.RestartPolicy
	return servicespec.RestartsAlways(spec) && policy != nil && policy.Delay != nil && *policy.Delay >= shortestPeriod
}

// IsScheduledRun reports whether a task of such a service is known to have ended well.
func IsScheduledRun(spec *api.ServiceSpec, task *api.Task) bool {
	return IsScheduled(spec) && IsComplete(task) && TaskError(task) == Exited
}

func hasHealthCheck(spec *api.TaskSpec) bool {
	container := spec.ContainerSpec
	return container != nil && container.Healthcheck != nil && !slices.Contains(container.Healthcheck.Test, "NONE")
}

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

// Rolling reports whether an update or a rollback is under way and not paused, and if so whether it starts each new task first.
func Rolling(service *api.Service) (isRolling, startsFirst bool) {
	switch UpdateStateOf(service) {
	case api.UpdateStateUpdating:
		return true, servicespec.StartsFirst(service.Spec.UpdateConfig)
	case api.UpdateStateRollbackStarted:
		return true, servicespec.StartsFirst(service.Spec.RollbackConfig)
	default:
		return false, false
	}
}

// MayBeReplaced reports whether the update that is under way may have yet to replace a task.
// A task does not show the ports that it was made with, so any that is older than the update counts.
func MayBeReplaced(service *api.Service, task *api.Task) bool {
	began := service.UpdateStatus.StartedAt
	return began != nil && task.CreatedAt.Before(*began) || TaskDifference(task, &service.Spec.TaskTemplate).AltersTasks()
}

// IsSettled reports whether a write to the service would leave its tasks as they are.
func IsSettled(service *api.Service, tasks TaskList) bool {
	live := tasks.Live()
	return !HasNewVersion(service, tasks) && len(live) == len(live.Latest())
}

const (
	// DefaultStopGrace is how long a container gets to stop.
	DefaultStopGrace = 10 * time.Second
	// DefaultMonitor is how long an update watches a new task.
	DefaultMonitor = 5 * time.Second
	// StopLimit is how long Swarm itself waits for a task to stop.
	StopLimit = time.Minute
)

// ReplacesTasks reports whether a service's tasks are made again when its spec changes in these fields.
func ReplacesTasks(mode placement.Mode, changed servicespec.Difference) bool {
	return changed.AltersTasks() || changed.AltersEndpoint() || mode.IsJob() && len(changed) > 0
}
