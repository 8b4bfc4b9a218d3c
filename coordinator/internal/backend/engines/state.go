// Package engines runs services on Docker Engines that are in no Swarm.
//
// A [Daemon] in the coordinator's agent holds the wanted state, and keeps every
// host in line with it. A command plans as it does for a Swarm, hands the result
// to the daemon as an edit, and watches. So whichever of them dies, nothing is left half done.
package engines

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// state is what the cluster should look like. It is stored, in format [stateVersion].
type state struct {
	Stamp wire.Stamp `json:"stamp"`
	// Hosts is keyed by ID, and Services and Homes by service.
	Hosts    map[string]*host    `json:"hosts"`
	Services map[string]*service `json:"services"`
	Homes    map[string]home     `json:"homes"`
	// Previous has each stack as it was before its last change.
	Previous map[string][]version `json:"previous"`
	// Blobs holds secrets, configs and registry logins by digest. It never leaves the daemon unsealed.
	Blobs     map[string][]byte    `json:"blobs"`
	Strategy  placement.Strategy   `json:"strategy,omitempty"`
	Decisions []autopilot.Decision `json:"decisions,omitempty"`
}

func newState() *state {
	return &state{Hosts: map[string]*host{}, Services: map[string]*service{}, Homes: map[string]home{}, Previous: map[string][]version{}, Blobs: map[string][]byte{}}
}

// clone shares the blobs' bytes, which never change.
func (s *state) clone() *state {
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

// home is where a service's named volumes are. It outlives the service.
type home struct {
	HostID  string   `json:"host_id"`
	Volumes []string `json:"volumes,omitempty"`
}

type service struct {
	Current version `json:"current"`
	// Earlier has the version to go back to if an update fails, and then others that tasks still run.
	Earlier []version `json:"earlier,omitempty"`
	Slots   []*slot   `json:"slots"`
	Rollout rollout   `json:"rollout,omitempty"`
	// Failure says why the last update was paused or rolled back.
	Failure string `json:"failure,omitempty"`
	// ImageVolume is remembered, since a host that is lost cannot be asked.
	ImageVolume bool `json:"image_volume,omitempty"`
}

// rollout is how far a service has come towards its current version. The zero value is all the way.
type rollout string

const (
	deploying   rollout = "deploying"
	paused      rollout = "paused"
	rollingBack rollout = "rolling-back"
	rolledBack  rollout = "rolled-back"
)

// version is all that a service's containers are made from.
type version struct {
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

// slot is one replica.
type slot struct {
	// Number is 0 for a global service.
	Number int `json:"number"`
	// HostID is where it should be. It is empty while no host has room.
	HostID string `json:"host_id"`
	// Task is what it has, and Next what is about to take over.
	Task *task `json:"task,omitempty"`
	Next *task `json:"next,omitempty"`
	// Failed is the last that could not take over. It is kept, stopped, for its logs.
	Failed *task `json:"failed,omitempty"`
	// Settle is how long the task of a move must stay up, and MoveError why the last one did not.
	Settle    time.Duration `json:"settle_ns,omitempty"`
	MoveError string        `json:"move_error,omitempty"`
}

// task is one container.
type task struct {
	ID       string `json:"id"`
	HostID   string `json:"host_id"`
	Revision string `json:"revision"`
	// Stopped is wanted while its successor starts, or its host is drained. Resuming follows that, until it runs again.
	Stopped  bool `json:"stopped,omitempty"`
	Resuming bool `json:"resuming,omitempty"`
	// Ended says that its restart policy lets it rest, so that nothing runs it again.
	Ended    bool `json:"ended,omitempty"`
	ExitCode int  `json:"exit_code,omitempty"`
}

func (t *task) setStopped(stopped bool) {
	if t.Stopped != stopped {
		t.Stopped, t.Resuming = stopped, !stopped
	}
}

func (s *slot) tasks() []*task {
	return slices.DeleteFunc([]*task{s.Task, s.Next, s.Failed}, func(t *task) bool { return t == nil })
}

func (s *service) isSettled(slot *slot) bool {
	return slot.Task != nil && slot.Next == nil && slot.Task.HostID == slot.HostID && slot.Task.Revision == s.Current.Revision
}

func (s *service) versionOf(t *task) *version {
	if i := slices.IndexFunc(s.Earlier, func(v version) bool { return v.Revision == t.Revision }); i >= 0 && t.Revision != s.Current.Revision {
		return &s.Earlier[i]
	}
	return &s.Current
}

// model has its labels' error too, and no replicas.
func (s *service) model() (placement.Service, error) {
	model, err := servicespec.PlainModel(s.Current.Spec)
	model.LocalData = model.LocalData || s.ImageVolume
	return model, err
}

// staysPut reports whether a replica must wait for its host, however long that is gone.
func (s *service) staysPut() bool {
	model, _ := s.model()
	return model.KeepsData() || model.Movable == placement.NeverMove || model.Mode.IsGlobal()
}

func (s *service) stack() string { return servicespec.Stack(s.Current.Spec.Labels) }

func (s *service) setReplicas(count int) {
	if s.Current.Spec.Mode.Global == nil {
		s.Current.Spec.Mode.Replicated = &swarm.ReplicatedService{Replicas: new(uint64(count))}
	}
}

// tidy drops the versions and blobs that nothing refers to.
func (s *state) tidy() {
	inUse := map[string]bool{}
	note := func(versions ...version) {
		for _, v := range versions {
			for _, digest := range slices.Concat(slices.Collect(maps.Values(v.Secrets)), slices.Collect(maps.Values(v.Configs)), []string{v.Login}) {
				inUse[digest] = true
			}
		}
	}
	for _, service := range s.Services {
		if len(service.Earlier) > 1 {
			others := slices.DeleteFunc(service.Earlier[1:], func(v version) bool {
				return !slices.ContainsFunc(service.Slots, func(slot *slot) bool { return slot.Task != nil && slot.Task.Revision == v.Revision })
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
