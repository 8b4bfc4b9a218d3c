package reconciler

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Edit is one change to the wanted state, which is made whole or not at all.
type Edit struct {
	Version int `json:"version"`
	// Stack, if set, has its present services saved as the version to roll back to, or Only that one of them.
	Stack  string            `json:"stack,omitempty"`
	Only   string            `json:"only,omitempty"`
	Put    []Put             `json:"put,omitempty"`
	Blobs  map[string][]byte `json:"blobs,omitempty"`
	Remove []string          `json:"remove,omitempty"`
	// Forget names a stack whose earlier version goes too.
	Forget string `json:"forget,omitempty"`
	// Homes is keyed by service. An entry without a host is deleted.
	Homes map[string]Home `json:"homes,omitempty"`
	// Adopt also sends those services to their new homes.
	Adopt bool `json:"adopt,omitempty"`
	// Stop names services to keep stopped for as long as the lock is held. WhileStopped refuses Homes unless their services are.
	Stop         []string             `json:"stop,omitempty"`
	WhileStopped bool                 `json:"while_stopped,omitempty"`
	Copies       []backend.Copy       `json:"copies,omitempty"`
	Maintenance  *backend.Maintenance `json:"maintenance,omitempty"`
	Move         *Move                `json:"move,omitempty"`
	// Drained is keyed by host ID.
	Drained   map[string]bool      `json:"drained,omitempty"`
	Strategy  placement.Strategy   `json:"strategy,omitempty"`
	Decisions []autopilot.Decision `json:"decisions,omitempty"`
	// Events replaces the log, if that still has the generation EventsAfter.
	Events      *eventlog.Log `json:"events,omitempty"`
	EventsAfter uint64        `json:"events_after,omitempty"`
}

// Put creates or changes a service.
type Put struct {
	Version Version `json:"version"`
	// Replaces is the [Service.Layout] that the plan was made for.
	Replaces string `json:"replaces"`
	// Counts is keyed by host ID. It leaves out the replicas that have ended, or wait for a host.
	Counts map[string]int `json:"counts"`
	// Slots gives the host that a new replica must have, by slot number.
	Slots map[int]string `json:"slots,omitempty"`
}

// Move sends one replica to another host.
type Move struct {
	Service string        `json:"service"`
	Slot    int           `json:"slot"`
	From    string        `json:"from"`
	To      string        `json:"to"`
	Settle  time.Duration `json:"settle_ns"`
}

// Layout changes with all that a plan for the service rests on. It is empty for no service.
func (s *Service) Layout() string {
	if s == nil {
		return ""
	}
	parts := []string{servicespec.Digest(s.Current)}
	for _, slot := range s.Slots {
		parts = append(parts, slot.HostID)
	}
	return servicespec.Digest(parts)
}

// maxReplicas bounds one service, each of whose replicas has a record in the state.
const maxReplicas = 10_000

// ErrOvertaken refuses an edit that was planned on an earlier state.
var ErrOvertaken = errors.New("it changed meanwhile, perhaps in a failover; run the command again")

// apply changes st.State.
func (st *Status) apply(e *Edit) error {
	state := st.State
	if e.Events != nil && e.EventsAfter != state.Events.Generation {
		return ErrOvertaken
	}
	state.Events = *cmp.Or(e.Events, &state.Events)
	maps.Copy(state.Blobs, e.Blobs)
	if e.Stack != "" {
		st.savePrevious(e.Stack, e.Only)
	}
	for _, p := range e.Put {
		if err := st.put(p); err != nil {
			return fmt.Errorf("service %s: %w", p.Version.Spec.Name, err)
		}
	}
	for _, name := range e.Remove {
		delete(state.Services, name)
	}
	delete(state.Previous, e.Forget)
	state.Copies = backend.WithCopies(state.Copies, e.Copies...)
	state.Maintenance = *cmp.Or(e.Maintenance, &state.Maintenance)
	for name, h := range e.Homes {
		if e.WhileStopped && !slices.Contains(st.Stopped, name) {
			return fmt.Errorf("%s %w", name, backend.ErrStartedMeanwhile)
		}
		if state.Homes[name] = h; h.HostID == "" {
			delete(state.Homes, name)
		}
		if s := state.Services[name]; s != nil && e.Adopt {
			for _, slot := range s.Slots {
				if slot.HostID = h.HostID; slot.Task != nil && slot.Task.HostID != h.HostID {
					slot.Task, slot.Next = nil, nil
				}
			}
		}
	}
	for id, drained := range e.Drained {
		if state.Hosts[id] == nil {
			return fmt.Errorf("there is no host %s", id)
		}
		state.Hosts[id].Drained = drained
	}
	state.Strategy, state.Decisions = cmp.Or(e.Strategy, state.Strategy), autopilot.Append(state.Decisions, e.Decisions...)
	if m := e.Move; m != nil {
		s := state.Services[m.Service]
		slot := s.Slot(m.Slot)
		if slot == nil || slot.HostID != m.From || !s.IsSettled(slot) || !st.takesTasks(m.To) {
			return ErrOvertaken
		}
		slot.HostID, slot.Settle, slot.MoveError = m.To, m.Settle, ""
	}
	return nil
}

// Slot returns nil if there is no such service, or no such replica.
func (s *Service) Slot(number int) *Slot {
	if s != nil {
		if i := slices.IndexFunc(s.Slots, func(slot *Slot) bool { return slot.Number == number }); i >= 0 {
			return s.Slots[i]
		}
	}
	return nil
}

// isProven reports whether the current version has been rolled out, and so is worth returning to.
func (s *Service) isProven() bool {
	return s.Rollout != deploying && s.Rollout != Paused || len(s.Earlier) == 0
}

func (st *Status) savePrevious(stack, only string) {
	versions := slices.DeleteFunc(slices.Clone(st.State.Previous[stack]), func(v Version) bool { return only == "" || v.Spec.Name == only })
	for _, name := range slices.Sorted(maps.Keys(st.State.Services)) {
		switch s := st.State.Services[name]; {
		case s.Stack() != stack || only != "" && name != only:
		case s.isProven():
			versions = append(versions, s.Current)
		default:
			versions = append(versions, s.Earlier[0])
		}
	}
	slices.SortFunc(versions, func(a, b Version) int { return cmp.Compare(a.Spec.Name, b.Spec.Name) })
	st.State.Previous[stack] = versions
}

func (st *Status) put(p Put) error {
	if p.Version.Spec.TaskTemplate.ContainerSpec == nil {
		return errors.New("it has no container")
	}
	total := 0
	for _, count := range p.Counts {
		if total += count; count < 0 || count > maxReplicas || total > maxReplicas {
			return fmt.Errorf("its replicas are outside the limit of 0 to %d on plain engines", maxReplicas)
		}
	}
	s := st.State.Services[p.Version.Spec.Name]
	if s.Layout() != p.Replaces {
		return ErrOvertaken
	}
	if s == nil {
		s = &Service{Current: p.Version, Rollout: deploying}
		st.State.Services[p.Version.Spec.Name] = s
	}
	isNew := s.Current.Revision != p.Version.Revision
	// These are judged by the version that they belong to, so that a new label frees nothing by itself.
	staying := st.stranded(s)
	if isNew && s.isProven() {
		s.Earlier = slices.Insert(s.Earlier, 0, s.Current)
	} else if isNew {
		s.Earlier = append(s.Earlier, s.Current)
	}
	if isNew || s.Rollout == Paused {
		s.Rollout = deploying
	} else if s.Rollout == rolledBack {
		s.Rollout = ""
	}
	s.Current = p.Version
	for _, slot := range s.Slots {
		slot.MoveError, slot.Settle, slot.Failed = "", 0, nil
		switch {
		case isNew || slices.Contains(staying, slot):
		case slot.HasFailedForGood():
			slot.Task, slot.Next = nil, nil // to deploy it again is to try it again
		case st.conditionOf(slot.Task).phase == complete:
			staying = append(staying, slot)
		}
	}
	s.arrange(p.Counts, p.Slots, staying)
	return nil
}

// HasFailedForGood reports whether the replica has failed, and its restart policy allows no more tries.
func (s *Slot) HasFailedForGood() bool { return s.Task != nil && s.Task.Ended && s.Task.ExitCode != 0 }

// arrange gives the slots the planned hosts, with as few changes as can be.
func (s *Service) arrange(counts map[string]int, owned map[int]string, staying []*Slot) {
	isGlobal := s.Current.Spec.Mode.Global != nil
	var kept, spare []*Slot
	for _, slot := range s.Slots {
		switch {
		case counts[slot.HostID] > 0 && (isGlobal || !slices.Contains(staying, slot)):
			counts[slot.HostID]--
			kept = append(kept, slot)
		case slices.Contains(staying, slot):
			kept = append(kept, slot)
		case !isGlobal:
			spare = append(spare, slot)
		}
	}
	taken := map[int]bool{}
	for _, slot := range s.Slots {
		taken[slot.Number] = true
	}
	for _, number := range slices.Sorted(maps.Keys(owned)) {
		if host := owned[number]; !taken[number] && counts[host] > 0 {
			kept, taken[number] = append(kept, &Slot{Number: number, HostID: host}), true
			counts[host]--
		}
	}
	var hosts []string
	for _, id := range slices.Sorted(maps.Keys(counts)) {
		hosts = append(hosts, slices.Repeat([]string{id}, max(0, counts[id]))...)
	}
	wanted := len(kept) + len(hosts)
	if !isGlobal {
		wanted = int(servicespec.Replicas(&s.Current.Spec))
	}
	for number := 1; len(kept) < wanted; {
		next := &Slot{}
		if len(spare) > 0 {
			next, spare = spare[0], spare[1:]
		} else if !isGlobal {
			for taken[number] {
				number++
			}
			next.Number, taken[number] = number, true
		}
		if len(hosts) > 0 {
			next.HostID, hosts = hosts[0], hosts[1:]
		}
		kept = append(kept, next)
	}
	// Past the count, those that wait for a host go before those that run.
	slices.SortStableFunc(kept, func(a, b *Slot) int { return slices.Index(staying, a) - slices.Index(staying, b) })
	s.Slots = kept[:wanted]
	slices.SortStableFunc(s.Slots, func(a, b *Slot) int { return a.Number - b.Number })
}
