package memswarm

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/swarmkit/v2/api"
)

// TaskEvent is a task just after a change. Service and Node are names, and Node is empty until the task has one.
type TaskEvent struct {
	At                    time.Time
	Service, TaskID, Node string
	Slot                  int
	State, Desired        swarm.TaskState
	Err                   string
}

// SpecChange is a service's spec just after it was created or changed.
type SpecChange struct {
	At   time.Time
	Spec swarm.ServiceSpec
}

// Events returns every change of a task so far, in order. Deleting a task adds no event.
func (s *Swarm) Events() []TaskEvent {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	return slices.Clone(s.journal.events)
}

// SpecChanges returns every change of a service's spec so far, in order, Swarm's own rollbacks included.
// Writing the same spec again is no change.
func (s *Swarm) SpecChanges() []SpecChange {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	changes := make([]SpecChange, len(s.journal.specs))
	for i, entry := range s.journal.specs {
		changes[i].At = entry.at
		s.check(clientSpec(entry.spec, &changes[i].Spec))
	}
	return changes
}

// clientSpec fills out with spec as a client would read it.
func clientSpec(spec *api.ServiceSpec, out *swarm.ServiceSpec) error {
	service, err := convert.ServiceFromGRPC(api.Service{Spec: *spec})
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(service.Spec)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, out)
}

// journal records changes as they are committed, so it is never behind what the API shows.
type journal struct {
	mu     sync.Mutex
	events []TaskEvent
	specs  []specEntry
	// The maps are keyed by ID.
	nodeNames map[string]string
	lastEvent map[string]TaskEvent
	lastSpec  map[string]*api.ServiceSpec
}

type specEntry struct {
	at   time.Time
	spec *api.ServiceSpec
}

func newJournal() *journal {
	return &journal{
		nodeNames: map[string]string{},
		lastEvent: map[string]TaskEvent{},
		lastSpec:  map[string]*api.ServiceSpec{},
	}
}

func (j *journal) record(actions []api.StoreAction) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, action := range actions {
		if action.Action == api.StoreActionKindRemove {
			continue
		}
		switch target := action.Target.(type) {
		case *api.StoreAction_Node:
			j.nodeNames[target.Node.ID] = target.Node.Description.Hostname
		case *api.StoreAction_Task:
			j.recordTask(target.Task)
		case *api.StoreAction_Service:
			j.recordService(target.Service)
		}
	}
}

func (j *journal) recordTask(task *api.Task) {
	event := TaskEvent{
		Service: task.ServiceAnnotations.Name,
		TaskID:  task.ID,
		Node:    j.nodeNames[task.NodeID],
		Slot:    int(task.Slot),
		State:   stateName(task.Status.State),
		Desired: stateName(task.DesiredState),
		Err:     task.Status.Err,
	}
	if event == j.lastEvent[task.ID] {
		return
	}
	j.lastEvent[task.ID] = event
	event.At = time.Now()
	j.events = append(j.events, event)
}

func (j *journal) recordService(service *api.Service) {
	spec := service.Spec.Copy()
	if reflect.DeepEqual(spec, j.lastSpec[service.ID]) {
		return
	}
	j.lastSpec[service.ID] = spec
	j.specs = append(j.specs, specEntry{at: time.Now(), spec: spec})
}

func stateName(state api.TaskState) swarm.TaskState {
	return swarm.TaskState(strings.ToLower(state.String()))
}
