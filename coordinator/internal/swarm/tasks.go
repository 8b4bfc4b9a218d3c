package swarm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// taskList is one service's tasks, by slot and then from the oldest to the newest.
type taskList []*api.Task

func tasksByService(tasks []api.Task, services []api.Service) map[string]taskList {
	lists := map[string]taskList{}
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

func (l taskList) where(keep func(*api.Task) bool) taskList {
	return slices.DeleteFunc(slices.Clone(l), func(task *api.Task) bool { return !keep(task) })
}

func (l taskList) any(match func(*api.Task) bool) bool { return slices.ContainsFunc(l, match) }

// slot identifies a replica across restarts. A global service has one per node.
type slot struct {
	number int
	nodeID string
}

func slotOf(task *api.Task) slot {
	if task.Slot == 0 {
		return slot{nodeID: task.NodeID}
	}
	return slot{number: task.Slot}
}

// latest returns the newest task of each slot, passing over what an undone move left behind.
func (l taskList) latest() taskList {
	newest := make(map[slot]*api.Task, len(l))
	for _, task := range l {
		older := newest[slotOf(task)]
		if older == nil || !isLive(older) || isLive(task) || taskDifference(older, &task.Spec).AltersTasks() {
			newest[slotOf(task)] = task
		}
	}
	return l.where(func(task *api.Task) bool { return newest[slotOf(task)] == task })
}

// perNode counts the tasks that have a node, by node ID.
func (l taskList) perNode() steering.Counts {
	counts := steering.Counts{}
	for _, task := range l {
		if task.NodeID != "" {
			counts[task.NodeID]++
		}
	}
	return counts
}

func hasEnded(task *api.Task) bool {
	switch task.Status.State {
	case api.TaskStateComplete, api.TaskStateShutdown, api.TaskStateFailed, api.TaskStateRejected,
		api.TaskStateRemove, api.TaskStateOrphaned:
		return true
	}
	return false
}

// isLive reports whether Swarm wants the task to run, now or soon.
func isLive(task *api.Task) bool {
	return task.DesiredState != api.TaskStateShutdown && !hasEnded(task)
}

func isRunning(task *api.Task) bool { return isLive(task) && task.Status.State == api.TaskStateRunning }

func isComplete(task *api.Task) bool { return task.Status.State == api.TaskStateComplete }

func hasFailed(task *api.Task) bool {
	return task.Status.State == api.TaskStateFailed || task.Status.State == api.TaskStateRejected
}

func isUnassigned(task *api.Task) bool { return isLive(task) && task.NodeID == "" }

// isUnschedulable reports whether the scheduler has looked at the task and found no node.
func isUnschedulable(task *api.Task) bool {
	return isLive(task) && task.Status.State == api.TaskStatePending && task.Status.Err != ""
}

// isStopping reports whether the task is about to free its room. One on a dead
// node looks the same for a day, so the grace period is all that it is given.
func (b *Backend) isStopping(task *api.Task) bool {
	grace := defaultStopGrace
	if container := task.Spec.ContainerSpec; container != nil && container.StopGracePeriod != nil {
		grace = *container.StopGracePeriod
	}
	return task.DesiredState == api.TaskStateShutdown && task.Status.State == api.TaskStateRunning && b.age(task.UpdatedAt) < grace
}

// isStranded reports whether the task's node went down before it ran. An update waits for such a task for a day.
func (b *Backend) isStranded(task *api.Task) bool {
	return task.DesiredState == api.TaskStateShutdown && task.NodeID != "" && task.Status.State != api.TaskStateRunning && !hasEnded(task) && b.age(task.UpdatedAt) > strandedLimit
}

const defaultStopGrace = 10 * time.Second

// keepsSlot reports whether the task has ended in a way that spec's restart policy leaves alone.
func keepsSlot(spec *api.ServiceSpec, task *api.Task) bool {
	policy := spec.TaskTemplate.RestartPolicy
	triesLimited := servicespec.NeverRestarts(spec) || policy != nil && policy.MaxAttempts != nil && *policy.MaxAttempts > 0
	return isComplete(task) && !servicespec.RestartsAlways(spec) || hasFailed(task) && triesLimited
}

func taskError(task *api.Task) string {
	switch {
	case task.Status.Err != "" || !isComplete(task):
		return cmp.Or(task.Status.Err, fmt.Sprintf("the task is %s", task.Status.State))
	case hasHealthCheck(&task.Spec):
		// Docker keeps no error for an unhealthy container that stops cleanly when told to.
		return "the task was stopped as an unhealthy container, or ended by itself, with exit code 0"
	}
	return "the task exited with code 0, and its restart policy restarts it"
}

func hasHealthCheck(spec *api.TaskSpec) bool {
	container := spec.ContainerSpec
	return container != nil && container.Healthcheck != nil && !slices.Contains(container.Healthcheck.Test, "NONE")
}

func taskDifference(task *api.Task, template *api.TaskSpec) servicespec.Difference {
	return servicespec.FieldsOf(&api.ServiceSpec{TaskTemplate: task.Spec}).Against(servicespec.FieldsOf(&api.ServiceSpec{TaskTemplate: *template}))
}
