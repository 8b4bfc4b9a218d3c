package reconciler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// Status is the wanted state, without its blobs, beside what the hosts were last seen to have.
type Status struct {
	Version int    `json:"version"`
	State   *State `json:"state"`
	// Up has the hosts that answer, by ID.
	Up map[string]*wire.Survey `json:"up"`
	// Failures is keyed by task ID.
	Failures map[string]*failure `json:"troubles"`
	// Starting says that the reconciler has not yet heard what the hosts hold.
	Starting bool `json:"starting"`
	// Fault says why nothing may be changed.
	Fault    string   `json:"fault"`
	Warnings []string `json:"warnings"`
	Locked   bool     `json:"locked"`
	// Stopped names the services that the lock's holder keeps stopped. It is not stored, so it ends with the lock.
	Stopped []string `json:"stopped,omitempty"`
	// Self is the ID of the coordinator's host.
	Self string `json:"self,omitempty"`
}

// failure is what has gone wrong with a task since it last ran well.
type failure struct {
	Count int    `json:"count"`
	Last  string `json:"last"`
	at    time.Time
}

// phase is how a task is doing, in Swarm's words where it has one.
type phase string

const (
	pending   phase = "pending"
	preparing phase = "preparing"
	starting  phase = "starting"
	running   phase = "running"
	complete  phase = "complete"
	failed    phase = "failed"
	stopped   phase = "shutdown"
	// unknown is that of a task whose host does not answer.
	unknown phase = "unknown"
)

// condition is a task's phase, with the container's figures and the reason for a bad one.
type condition struct {
	wire.ContainerState
	phase  phase
	reason string
}

func (st *Status) conditionOf(t *Task) condition {
	if t == nil {
		return condition{phase: pending}
	}
	var c condition
	survey, exists := st.Up[t.HostID], false
	if survey != nil {
		c.ContainerState, exists = survey.Containers[t.ID]
	}
	if failure := st.Failures[t.ID]; failure != nil {
		c.reason = failure.Last
	}
	switch {
	case t.Ended && t.ExitCode == 0:
		c.phase, c.reason = complete, ""
	case t.Ended:
		c.phase, c.reason = failed, fmt.Sprintf("it exited with code %d, and its restart policy allows no more tries", t.ExitCode)
	case survey == nil:
		c.phase, c.reason = unknown, "its host does not answer"
	case t.Stopped && c.State != container.StateRunning:
		c.phase = stopped
	case !exists || c.State == container.StateCreated || (t.Resuming || c.EndedBeforeEngine) && c.State == container.StateExited:
		c.phase = preparing
	case c.State != container.StateRunning && c.State != container.StatePaused:
		c.phase, c.reason = failed, c.lastExit()
	case c.Health == container.Unhealthy:
		c.phase, c.reason = failed, unhealthy
	case c.Health == container.Starting:
		c.phase = starting
	default:
		c.phase, c.reason = running, ""
	}
	return c
}

const unhealthy = "unhealthy container: it fails its health check"

func (c *condition) lastExit() string {
	if c.OutOfMemory {
		return "it was killed for want of memory"
	}
	return fmt.Sprintf("it exited with code %d", c.ExitCode)
}

// isReady reports whether a task has run for so long, or has done its work.
func (c *condition) isReady(settle time.Duration) bool {
	return c.phase == complete || c.phase == running && c.Up >= settle
}

// awaited returns the service that s may not start before, if there is one. One that cannot run for lack of a host holds up nothing.
func (st *Status) awaited(s *Service) string {
	for _, dependency := range s.Current.DependsOn {
		other := st.State.Services[dependency.Service]
		if other != nil && slices.ContainsFunc(other.Slots, func(slot *Slot) bool {
			c := st.conditionOf(slot.Task)
			isDone := c.phase == complete || c.phase == running && !dependency.Completes
			return st.takesTasks(slot.HostID) && (!other.IsSettled(slot) || !isDone)
		}) {
			return dependency.Service
		}
	}
	return ""
}

func (st *Status) takesTasks(hostID string) bool {
	return st.Up[hostID] != nil && st.State.Hosts[hostID] != nil && !st.State.Hosts[hostID].Drained
}

func (st *Status) nodes() (nodes []swarm.Node) {
	for _, id := range slices.Sorted(maps.Keys(st.State.Hosts)) {
		h := st.State.Hosts[id]
		node := swarm.Node{ID: id, Description: h.Description, Status: swarm.NodeStatus{Addr: h.Address, State: swarm.NodeStateDown}}
		if node.Spec.Labels = h.Labels; h.Drained {
			node.Spec.Availability = swarm.NodeAvailabilityDrain
		}
		if st.Up[id] != nil {
			node.Status.State = swarm.NodeStateReady
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// HostNames is keyed by ID.
func (st *Status) HostNames() map[string]string { return servicespec.NameNodes(st.nodes()) }

// HostID is empty if no host has the name.
func (st *Status) HostID(name string) string {
	for id, known := range st.HostNames() {
		if known == name {
			return id
		}
	}
	return ""
}

// Spec returns a copy of a running service's, or nil.
func (st *Status) Spec(name string) *swarm.ServiceSpec {
	if s := st.State.Services[name]; s != nil {
		return new(servicespec.Clone(&s.Current.Spec))
	}
	return nil
}

// Inventory implements [backend.View].
func (st *Status) Inventory() backend.Inventory {
	inventory := backend.Inventory{
		Snapshot: placement.Snapshot{Plain: true, Strategy: st.State.Strategy},
		Busy:     st.Locked, Decisions: st.State.Decisions, Warnings: slices.Clone(st.Warnings),
		ContainerLabels: map[string]map[string]string{}, Held: map[string]bool{}, WritableBinds: map[string][]string{},
		Copies: st.State.Copies, Maintenance: st.State.Maintenance,
		Events:    func() (eventlog.Log, error) { return st.State.Events.Clone(), nil },
		Sightings: func() eventlog.View { return eventlog.View{Now: time.Now()} },
	}
	names := st.HostNames()
	inventory.Self, inventory.Leader = names[st.Self], names[st.Self]
	for _, node := range st.nodes() {
		model := servicespec.Node(&node, names[node.ID])
		if survey := st.Up[node.ID]; survey != nil {
			model.Networks, model.SpareNetworks = survey.Networks, survey.SpareNetworks
		}
		inventory.Nodes = append(inventory.Nodes, model)
	}
	for _, name := range slices.Sorted(maps.Keys(st.State.Homes)) {
		h := st.State.Homes[name]
		inventory.Homes = append(inventory.Homes, placement.Home{Service: name, Node: names[h.HostID], Volumes: h.Volumes})
	}
	for _, name := range slices.Sorted(maps.Keys(st.State.Services)) {
		s := st.State.Services[name]
		model, err := s.model()
		if err != nil {
			inventory.Warnings = append(inventory.Warnings, fmt.Sprintf("ignored in the running service %s: %v", name, err))
		}
		inventory.Held[name], inventory.WritableBinds[name] = true, servicespec.WritableBinds(&s.Current.Spec)
		inventory.ContainerLabels[name] = s.Current.Spec.TaskTemplate.ContainerSpec.Labels
		for _, slot := range s.Slots {
			c := st.conditionOf(slot.Task)
			entry := backend.Task{Service: name, Stack: s.Stack(), Slot: slot.Number, Image: model.Image, State: string(c.phase), Error: c.reason}
			if slot.Task != nil {
				entry.CreatedAt = slot.Task.CreatedAt
				entry.ID, entry.Image = slot.Task.ID, servicespec.Image(&s.versionOf(slot.Task).Spec.TaskTemplate)
			}
			switch {
			case c.phase == complete:
				model.Finished++
				continue
			case st.takesTasks(slot.HostID):
				entry.Node = names[slot.HostID]
			case slot.HostID == "":
				entry.Error = "no host has room for it"
			default:
				entry.Error = "waiting for " + names[slot.HostID] + ", which is down or drained"
			}
			model.Updating = model.Updating || !s.IsSettled(slot) && entry.Node != ""
			inventory.Tasks = append(inventory.Tasks, entry)
		}
		st.ExcuseStranded(&model, s)
		inventory.Services = append(inventory.Services, model)
	}
	return inventory
}

// stranded returns the replicas that must wait for a host which is away.
func (st *Status) stranded(s *Service) []*Slot {
	away := slices.DeleteFunc(slices.Clone(s.Slots), func(slot *Slot) bool { return slot.HostID == "" || st.takesTasks(slot.HostID) })
	if len(away) == 0 || !s.waitsForItsHost() {
		return nil
	}
	return away
}

// ExcuseStranded keeps the planner from finding a second place for such replicas. It returns the host of one, if any.
func (st *Status) ExcuseStranded(model *placement.Service, s *Service) (hostID string) {
	stranded := st.stranded(s)
	switch {
	case len(stranded) == 0:
		return ""
	case model.Mode.IsGlobal():
	case !slices.ContainsFunc(s.Slots, func(slot *Slot) bool { return slot.HostID != stranded[0].HostID }):
		// As a service that is stuck, it also keeps those on its network from starting without it.
		model.Constraints = append(model.Constraints, "node.id == "+stranded[0].HostID)
	default:
		model.Replicas = max(0, model.Replicas-len(stranded))
	}
	return stranded[0].HostID
}

// CountsOf returns where a service's replicas are, in name order.
func (st *Status) CountsOf(s *Service) (counts []placement.NodeCount) {
	names, replicas := st.HostNames(), map[string]int{}
	for _, slot := range s.Slots {
		if slot.Task != nil && st.takesTasks(slot.Task.HostID) {
			replicas[names[slot.Task.HostID]]++
		}
	}
	for name, count := range replicas {
		counts = append(counts, placement.NodeCount{Node: name, Replicas: count})
	}
	slices.SortFunc(counts, func(a, b placement.NodeCount) int { return cmp.Compare(a.Node, b.Node) })
	return counts
}
