package swarm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	// crashLimit failures of one replica make a crash loop. At Swarm's default
	// delay that is half a minute, for a database next to it to start answering.
	crashLimit = 5
	// unschedulableLimit is how long a task may find no node, with its service no longer steered.
	unschedulableLimit = 20 * time.Second
	// recentRestart is how young a task must be for an earlier failure in its slot to cast doubt on it.
	recentRestart = time.Minute
)

// monitor judges, look by look, whether one service has come up.
type monitor struct {
	*applied
	deployment *Deployment
	event      backend.Event

	// before holds the tasks from before the operation, as they were then.
	before       map[string]*api.Task
	runningSince map[string]time.Time
	counted      map[string]bool
	crashes      map[swarmrules.Replica]int
	lastError    string
	blockedSince time.Time
}

func (d *Deployment) newMonitor(c *applied) *monitor {
	m := &monitor{
		applied: c, deployment: d,
		event:  backend.Event{Service: c.spec.Name, Phase: backend.Starting},
		before: map[string]*api.Task{}, runningSince: map[string]time.Time{}, counted: map[string]bool{}, crashes: map[swarmrules.Replica]int{},
	}
	failedSlots := map[swarmrules.Replica]bool{}
	for _, task := range c.tasks {
		m.before[task.ID] = task
		m.counted[task.ID] = swarmrules.HasEnded(task)
		if swarmrules.IsRunning(task) && (!failedSlots[swarmrules.ReplicaOf(task)] || d.backend.age(task.CreatedAt) > recentRestart) {
			m.runningSince[task.ID] = time.Time{} // it has nothing left to prove
		}
		failedSlots[swarmrules.ReplicaOf(task)] = swarmrules.HasFailed(task)
	}
	return m
}

func (m *monitor) isFinal() bool { return backend.IsFinal(m.event.Phase) }

func (m *monitor) startingWell() bool { return !m.isFinal() && m.lastError == "" }

// occupies reports whether task counts towards where the service is.
func (m *monitor) occupies(task *api.Task) bool {
	return swarmrules.IsLive(task) || swarmrules.IsComplete(task) && m.before[task.ID] == nil && !servicespec.RestartsAlways(&m.spec)
}

// observe updates m.event from one look. A service that was done can still fail while others are awaited.
func (m *monitor) observe(service *api.Service, tasks swarmrules.TaskList, othersStarting bool) {
	if m.event.Phase == backend.Failed {
		return
	}
	if service == nil {
		m.set(backend.Failed, "it was removed meanwhile")
		return
	}
	if m.deferred {
		m.set(backend.Failed, "it was not updated, so as not to kill a run in progress; deploy again when that has ended")
		return
	}
	if m.scaledByOthers {
		m.set(backend.Done, "")
		return
	}
	crashLoop := m.noteFailures(tasks, othersStarting)
	// Swarm pauses an update for any task that ends early, even one that is meant to.
	isOnlyPaused := swarmrules.UpdateStateOf(service) == api.UpdateStatePaused && m.lastError == "" && !swarmrules.HasNewVersion(service, tasks) &&
		tasks.Any(func(task *api.Task) bool { return m.before[task.ID] == nil && swarmrules.IsScheduledRun(&m.spec, task) })
	if m.isSent() && swarmrules.IsHalted(service) && !isOnlyPaused {
		m.judgeHalt(service)
		return
	}
	current := m.currentTasks(service, tasks)
	unproven := m.count(service, current, tasks)
	oldLeft := tasks.Any(func(task *api.Task) bool {
		// Swarm does not update a global service's task on a paused node.
		passedOver := servicespec.IsGlobal(&m.spec) && m.atEnd[task.NodeID] == 0
		return swarmrules.IsLive(task) && !passedOver && m.before[task.ID] != nil && m.deployment.backend.replaces(m.applied, task, service)
	})
	blocked := current.Where(func(task *api.Task) bool { return swarmrules.IsUnassigned(task) || swarmrules.IsUnschedulable(task) })
	takesTurns := servicespec.IsJob(&m.spec) && len(current.Live()) > len(blocked)
	if len(blocked) == 0 || takesTurns || tasks.Any(m.deployment.backend.isStopping) {
		m.blockedSince = time.Now()
	}
	m.blockedSince = cmp.Or(m.blockedSince, time.Now())
	givenUp := current.Where(func(task *api.Task) bool {
		return swarmrules.HasFailed(task) && (task.DesiredState == api.TaskStateShutdown || servicespec.IsJob(&m.spec) && servicespec.NeverRestarts(&m.spec))
	})

	switch missing := m.event.Wanted - m.event.Ready; {
	case missing > 0 && len(givenUp) > 0:
		m.set(backend.Failed, "a task failed, and its restart policy allows no more tries: "+swarmrules.TaskError(givenUp[0]))
	case missing > 0 && crashLoop:
		m.set(backend.Failed, "its tasks keep failing: "+m.lastError)
	case oldLeft && swarmrules.UpdateStateOf(service) == api.UpdateStatePaused:
		m.set(backend.Failed, fmt.Sprintf("its last update is still paused; resume it with `docker service update %s`, or roll it back", m.spec.Name))
	case missing > 0 && m.spec.Mode.Replicated != nil && missing <= min(m.planned.Unplaced, len(blocked.Where(swarmrules.IsUnschedulable))) && unproven == 0:
		m.set(backend.Stuck, swarmrules.TaskError(blocked[0]))
	case missing > 0 && len(blocked) > 0 && time.Since(m.blockedSince) > unschedulableLimit:
		m.set(backend.Failed, swarmrules.TaskError(blocked[0]))
	case missing > 0 || oldLeft:
		m.set(m.busyPhase(), m.waitingFor(current))
	case unproven > 0 || swarmrules.UpdateStateOf(service) == api.UpdateStateUpdating:
		m.set(backend.Verifying, "")
	default:
		m.set(backend.Done, "")
	}
}

func (m *monitor) set(phase backend.Phase, detail string) {
	m.event.Phase, m.event.Detail = phase, detail
}

func (m *monitor) busyPhase() backend.Phase {
	if m.kind == placement.Replaced && !servicespec.IsJob(&m.spec) {
		return backend.Updating
	}
	return backend.Starting
}

// noteFailures counts the tasks that have newly failed, and reports whether a replica is in a crash loop.
func (m *monitor) noteFailures(tasks swarmrules.TaskList, excusable bool) (crashLoop bool) {
	for _, task := range tasks {
		exited := swarmrules.IsComplete(task) && servicespec.RestartsAlways(&m.spec) && m.before[task.ID] == nil && !swarmrules.IsScheduledRun(&m.spec, task)
		if (swarmrules.HasFailed(task) || exited) && !m.counted[task.ID] {
			m.counted[task.ID], m.lastError = true, swarmrules.TaskError(task)
			if !excusable {
				m.crashes[swarmrules.ReplicaOf(task)]++
			}
		}
		crashLoop = crashLoop || m.crashes[swarmrules.ReplicaOf(task)] >= crashLimit
	}
	return crashLoop
}

// judgeHalt fails an update that Swarm stopped, once any rollback has run its course.
func (m *monitor) judgeHalt(service *api.Service) {
	cause := cmp.Or(m.lastError, service.UpdateStatus.Message)
	switch swarmrules.UpdateStateOf(service) {
	case api.UpdateStateRollbackStarted:
		m.set(backend.Updating, "rolling back: "+cause)
	case api.UpdateStateRollbackCompleted:
		m.set(backend.Failed, "the update failed and was rolled back: "+cause)
	case api.UpdateStateRollbackPaused:
		m.set(backend.Failed, "the update failed, and so did its rollback: "+cause)
	default:
		m.set(backend.Failed, "the update failed and is paused: "+cause)
	}
}

// currentTasks returns each replica's live task of the wanted version, or else its newest, if that is of this version.
func (m *monitor) currentTasks(service *api.Service, tasks swarmrules.TaskList) swarmrules.TaskList {
	isWanted := func(task *api.Task) bool {
		switch {
		case service.JobStatus != nil && task.JobIteration != nil && *task.JobIteration != service.JobStatus.JobIteration:
			return false
		case m.spec.Mode.Global != nil && m.atEnd[task.NodeID] == 0 && !swarmrules.IsRunning(task) && !swarmrules.IsComplete(task):
			return false // Swarm makes a task even for a node that cannot run it
		}
		return m.before[task.ID] == nil || !m.deployment.backend.replaces(m.applied, task, service)
	}
	// A failed start-first update leaves a newer task in the slot of one that runs on.
	live, isServed := tasks.Live().Where(isWanted).Latest(), map[swarmrules.Replica]bool{}
	for _, task := range live {
		isServed[swarmrules.ReplicaOf(task)] = true
	}
	return append(live, tasks.Latest().Where(func(task *api.Task) bool { return !isServed[swarmrules.ReplicaOf(task)] && isWanted(task) })...)
}

// count sets how many replicas are wanted and ready, and returns how many of those have yet to settle.
func (m *monitor) count(service *api.Service, current, tasks swarmrules.TaskList) (unproven int) {
	switch job := service.Spec.Mode.ReplicatedJob; {
	case job != nil && job.TotalCompletions != nil:
		m.event.Wanted = int(*job.TotalCompletions)
	case servicespec.IsGlobal(&m.spec):
		m.event.Wanted = max(m.atEnd.Total(), len(current))
	default:
		m.event.Wanted = int(servicespec.Replicas(&service.Spec))
	}
	m.event.Ready = 0
	for _, task := range current {
		switch {
		case swarmrules.IsComplete(task) && !servicespec.RestartsAlways(&m.spec), m.awaitsItsNextRun(task, tasks):
			m.event.Ready++
		case swarmrules.IsRunning(task) && !servicespec.IsJob(&m.spec):
			m.event.Ready++
			if _, seen := m.runningSince[task.ID]; !seen {
				m.runningSince[task.ID] = time.Now()
			}
			if time.Since(m.runningSince[task.ID]) < m.deployment.request.Settle {
				unproven++
			}
		}
	}
	return unproven
}

// awaitsItsNextRun reports whether a task is only waiting out the delay after a run of its own version that ended well.
func (m *monitor) awaitsItsNextRun(task *api.Task, tasks swarmrules.TaskList) bool {
	i := slices.Index(tasks, task)
	for _, last := range slices.Backward(tasks[:max(0, i)]) {
		if swarmrules.ReplicaOf(last) == swarmrules.ReplicaOf(task) && swarmrules.HasEnded(last) && last.Status.State != api.TaskStateShutdown {
			return task.DesiredState == api.TaskStateReady && swarmrules.IsScheduledRun(&m.spec, last) && !swarmrules.TaskDifference(last, &task.Spec).AltersTasks()
		}
	}
	return false
}

func (m *monitor) waitingFor(current swarmrules.TaskList) string {
	for _, task := range current {
		switch {
		case swarmrules.IsUnschedulable(task):
			return task.Status.Err
		case m.lastError != "":
			return m.lastError
		case swarmrules.IsLive(task) && task.Status.State == api.TaskStatePreparing:
			return "pulling the image"
		}
	}
	return ""
}
