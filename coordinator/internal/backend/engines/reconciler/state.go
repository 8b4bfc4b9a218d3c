// Package reconciler keeps a cluster of plain engines as it is wanted.
//
// A [Reconciler] runs in the coordinator's agent. It holds the wanted [State], takes each [Edit]
// whole or not at all, and sends every host the commands that bring it into line.
package reconciler

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// State is what the cluster should look like. It is stored, in format [stateVersion].
type State struct {
	Stamp wire.Stamp `json:"stamp"`
	// Hosts is keyed by ID, and Services and Homes by service.
	Hosts    map[string]*host    `json:"hosts"`
	Services map[string]*Service `json:"services"`
	Homes    map[string]Home     `json:"homes"`
	// Previous has each stack as it was before its last change.
	Previous map[string][]Version `json:"previous"`
	// Blobs holds secrets, configs and registry logins by digest. It never leaves the reconciler unsealed.
	Blobs       map[string][]byte    `json:"blobs"`
	Strategy    placement.Strategy   `json:"strategy,omitempty"`
	Decisions   []autopilot.Decision `json:"decisions,omitempty"`
	Copies      []backend.Copy       `json:"copies,omitempty"`
	Maintenance backend.Maintenance  `json:"maintenance,omitzero"`
	Events      eventlog.Log         `json:"events,omitzero"`
}

func newState() *State {
	return &State{Hosts: map[string]*host{}, Services: map[string]*Service{}, Homes: map[string]Home{}, Previous: map[string][]Version{}, Blobs: map[string][]byte{}}
}

// clone shares the blobs' bytes, which never change.
func (s *State) clone() *State {
	shallow, clone := *s, newState()
	shallow.Blobs = nil
	encoded, _ := json.Marshal(shallow) // it is plain data
	_ = json.Unmarshal(encoded, clone)
	clone.Blobs = maps.Clone(s.Blobs)
	return clone
}

type host struct {
	Description swarm.NodeDescription `json:"description"`
	Labels      map[string]string     `json:"labels,omitempty"`
	Address     string                `json:"address"`
	Drained     bool                  `json:"drained,omitempty"`
}

// Home is where a service's named volumes are. It outlives the service.
type Home struct {
	HostID  string   `json:"host_id"`
	Volumes []string `json:"volumes,omitempty"`
}

// Service is one service's versions and replicas.
type Service struct {
	Current Version `json:"current"`
	// Earlier has the version to go back to if an update fails, and then others that tasks still run.
	Earlier []Version `json:"earlier,omitempty"`
	Slots   []*Slot   `json:"slots"`
	Rollout Rollout   `json:"rollout,omitempty"`
	// Failure says why the last update was paused or rolled back.
	Failure string `json:"failure,omitempty"`
	// ImageVolume is remembered, since a host that is lost cannot be asked.
	ImageVolume bool `json:"image_volume,omitempty"`
}

// Rollout is how far a service has come towards its current version. The zero value is all the way.
type Rollout string

// The stages of a rollout.
const (
	deploying   Rollout = "deploying"
	Paused      Rollout = "paused"
	rollingBack Rollout = "rolling-back"
	rolledBack  Rollout = "rolled-back"
)

// Version is all that a service's containers are made from.
type Version struct {
	Spec swarm.ServiceSpec `json:"spec"`
	// Secrets and Configs give each one's blob, by name. Login is a blob too.
	Secrets map[string]string `json:"secrets,omitempty"`
	Configs map[string]string `json:"configs,omitempty"`
	Login   string            `json:"login,omitempty"`
	// Networks has those that are not external.
	Networks  map[string]client.NetworkCreateOptions `json:"networks,omitempty"`
	DependsOn []compose.Dependency                   `json:"depends_on,omitempty"`
	// Revision stays the same for as long as containers need not be replaced.
	Revision string `json:"revision"`
}

// Slot is one replica.
type Slot struct {
	// Number is 0 for a global service.
	Number int `json:"number"`
	// HostID is where it should be. It is empty while no host has room.
	HostID string `json:"host_id"`
	// Task is what it has, and Next what is about to take over.
	Task *Task `json:"task,omitempty"`
	Next *Task `json:"next,omitempty"`
	// Failed is the last that could not take over. It is kept, stopped, for its logs.
	Failed *Task `json:"failed,omitempty"`
	// Settle is how long the task of a move must stay up, and MoveError why the last one did not.
	Settle    time.Duration `json:"settle_ns,omitempty"`
	MoveError string        `json:"move_error,omitempty"`
}

// Task is one container.
type Task struct {
	ID        string    `json:"id"`
	HostID    string    `json:"host_id"`
	Revision  string    `json:"revision"`
	CreatedAt time.Time `json:"created_at,omitzero"`
	// Stopped is wanted while its successor starts, or its host is drained. Resuming follows that, until it runs again.
	Stopped  bool `json:"stopped,omitempty"`
	Resuming bool `json:"resuming,omitempty"`
	// Ended says that its restart policy lets it rest, so that nothing runs it again.
	Ended    bool `json:"ended,omitempty"`
	ExitCode int  `json:"exit_code,omitempty"`
}

func (t *Task) setStopped(stopped bool) {
	if t.Stopped != stopped {
		t.Stopped, t.Resuming = stopped, !stopped
	}
}

// Tasks returns those of Task, Next and Failed that exist.
func (s *Slot) Tasks() []*Task {
	return slices.DeleteFunc([]*Task{s.Task, s.Next, s.Failed}, func(t *Task) bool { return t == nil })
}

// IsSettled reports whether a replica has a task of the current version, on the host that it should be on.
func (s *Service) IsSettled(slot *Slot) bool {
	return slot.Task != nil && slot.Next == nil && slot.Task.HostID == slot.HostID && slot.Task.Revision == s.Current.Revision
}

func (s *Service) versionOf(t *Task) *Version {
	if i := slices.IndexFunc(s.Earlier, func(v Version) bool { return v.Revision == t.Revision }); i >= 0 && t.Revision != s.Current.Revision {
		return &s.Earlier[i]
	}
	return &s.Current
}

// model has its labels' error too, and no replicas.
func (s *Service) model() (placement.Service, error) {
	model, err := servicespec.PlainModel(s.Current.Spec, s.Current.Networks)
	model.LocalData = model.LocalData || s.ImageVolume
	return model, err
}

// waitsForItsHost reports whether a replica must wait for its host, however long that is gone.
func (s *Service) waitsForItsHost() bool {
	model, _ := s.model()
	return model.HasLocalData() || model.Movable == placement.NeverMove || model.Mode.IsGlobal()
}

// Stack returns the name of the service's stack.
func (s *Service) Stack() string { return servicespec.Stack(s.Current.Spec.Labels) }

func (s *Service) setReplicas(count int) {
	if s.Current.Spec.Mode.Global == nil {
		s.Current.Spec.Mode.Replicated = &swarm.ReplicatedService{Replicas: new(uint64(count))}
	}
}

// dropUnused drops the versions and blobs that nothing refers to.
func (s *State) dropUnused() {
	inUse := map[string]bool{}
	note := func(versions ...Version) {
		for _, v := range versions {
			for _, digest := range slices.Concat(slices.Collect(maps.Values(v.Secrets)), slices.Collect(maps.Values(v.Configs)), []string{v.Login}) {
				inUse[digest] = true
			}
		}
	}
	for _, service := range s.Services {
		if len(service.Earlier) > 1 {
			others := slices.DeleteFunc(service.Earlier[1:], func(v Version) bool {
				return !slices.ContainsFunc(service.Slots, func(slot *Slot) bool { return slot.Task != nil && slot.Task.Revision == v.Revision })
			})
			service.Earlier = service.Earlier[:1+len(others)]
		}
		note(service.Current)
		note(service.Earlier...)
	}
	for _, versions := range s.Previous {
		note(versions...)
	}
	maps.DeleteFunc(s.Blobs, func(digest string, _ []byte) bool { return !inUse[digest] })
}
