package memswarm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state"
	"github.com/moby/swarmkit/v2/manager/state/store"
	"github.com/moby/swarmkit/v2/protobuf/ptypes"
)

// agent plays the allocator, the dispatcher and every node's agent.
type agent struct {
	store *store.MemoryStore
	check func(error)

	mu        sync.Mutex
	hasLeader bool
	// diedAt is keyed by node ID, and stoppingSince by task ID.
	diedAt, stoppingSince map[string]time.Time
	lastPort              uint32
}

// step makes whatever change is due to the object with this ID. It runs under the agent's mutex.
type step func(tx store.Tx, id string) error

func newAgent(s *store.MemoryStore, check func(error)) *agent {
	return &agent{store: s, check: check, diedAt: map[string]time.Time{}, stoppingSince: map[string]time.Time{}}
}

// run acts on the store for one leader's term.
func (a *agent) run(ctx context.Context) {
	events, cancel := state.Watch(a.store.WatchQueue(),
		api.EventCreateTask{}, api.EventUpdateTask{}, api.EventCreateService{}, api.EventUpdateService{})
	defer cancel()
	a.setHasLeader(true)
	defer a.setHasLeader(false)
	a.catchUp()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			switch event := event.(type) {
			case api.EventCreateTask:
				a.do(a.advanceTask, event.Task.ID)
			case api.EventUpdateTask:
				a.do(a.advanceTask, event.Task.ID)
			case api.EventCreateService:
				a.do(a.allocateService, event.Service.ID)
			case api.EventUpdateService:
				a.do(a.allocateService, event.Service.ID)
			}
		}
	}
}

func (a *agent) setHasLeader(hasLeader bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hasLeader = hasLeader
}

// catchUp takes the steps that were dropped while there was no leader or a node was dead.
func (a *agent) catchUp() {
	a.check(errors.Join(
		doForAll(a, store.FindNodes, a.reportNode),
		doForAll(a, store.FindServices, a.allocateService),
		doForAll(a, store.FindTasks, a.advanceTask),
	))
}

func doForAll[T api.StoreObject](a *agent, find finder[T], s step) error {
	objects, err := find.in(a.store, store.All)
	for _, object := range objects {
		a.do(s, object.GetID())
	}
	return err
}

func (a *agent) do(s step, id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.hasLeader {
		a.check(a.store.Update(func(tx store.Tx) error { return s(tx, id) }))
	}
}

func (a *agent) after(delay time.Duration, s step, id string) {
	time.AfterFunc(delay, func() { a.do(s, id) })
}

// advanceTask moves a task on by one state. The event of that write brings the next.
func (a *agent) advanceTask(tx store.Tx, id string) error {
	task := store.GetTask(tx, id)
	if task == nil || task.Status.State > api.TaskStateRunning {
		return nil
	}
	if task.Status.State == api.TaskStateNew {
		return a.allocateTask(tx, task)
	}
	node := store.GetNode(tx, task.NodeID)
	_, isDead := a.diedAt[task.NodeID]
	if node == nil || isDead || task.Status.State < api.TaskStateAssigned {
		return nil
	}
	script, err := readScript(task.Spec.GetContainer().Env, node.Description.Hostname)
	if err != nil {
		return fmt.Errorf("service %s: %w", task.ServiceAnnotations.Name, err)
	}
	next, due := a.nextState(task, script)
	if next == task.Status.State {
		return nil
	}
	if wait := time.Until(due); wait > 0 {
		a.after(wait, a.advanceTask, id)
		return nil
	}
	setState(task, next)
	return store.UpdateTask(tx, task)
}

// nextState returns the state that a task is heading for, and when it gets there. The zero time means at once.
func (a *agent) nextState(task *api.Task, s script) (api.TaskState, time.Time) {
	current := task.Status.State
	since := time.Unix(task.Status.Timestamp.Seconds, int64(task.Status.Timestamp.Nanos))
	isUnwanted := task.DesiredState >= api.TaskStateShutdown
	switch {
	case isUnwanted && current < api.TaskStateStarting:
		return api.TaskStateShutdown, time.Time{}
	case isUnwanted:
		if _, isStopping := a.stoppingSince[task.ID]; !isStopping {
			a.stoppingSince[task.ID] = time.Now()
		}
		return api.TaskStateShutdown, a.stoppingSince[task.ID].Add(s.stop)
	case current == api.TaskStateAssigned:
		return api.TaskStateAccepted, time.Time{}
	case current == api.TaskStateAccepted:
		return api.TaskStatePreparing, time.Time{}
	case current == api.TaskStatePreparing:
		return api.TaskStateReady, time.Time{}
	case current == api.TaskStateReady && task.DesiredState > api.TaskStateReady:
		return api.TaskStateStarting, time.Time{}
	case current == api.TaskStateStarting && s.fails:
		return api.TaskStateFailed, since.Add(s.start)
	case current == api.TaskStateStarting && !s.hangs:
		return api.TaskStateRunning, since.Add(s.start)
	case current == api.TaskStateRunning && s.crashes:
		return api.TaskStateFailed, since.Add(s.exitAfter)
	case current == api.TaskStateRunning && s.exits:
		return api.TaskStateCompleted, since.Add(s.exitAfter)
	}
	return current, time.Time{}
}

func setState(task *api.Task, next api.TaskState) {
	status := &task.Status
	status.State, status.Message, status.Err = next, strings.ToLower(next.String()), ""
	status.Timestamp, status.AppliedAt = ptypes.MustTimestampProto(time.Now()), ptypes.MustTimestampProto(time.Now())
	switch next {
	case api.TaskStateStarting:
		status.RuntimeStatus = &api.TaskStatus_Container{Container: &api.ContainerStatus{ContainerID: "c" + task.ID}}
	case api.TaskStateRunning:
		status.PortStatus = &api.PortStatus{Ports: hostPorts(task)}
	case api.TaskStateFailed:
		status.Err = "task: non-zero exit (1)"
		status.GetContainer().ExitCode = 1
	}
}
