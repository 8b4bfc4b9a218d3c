package reconciler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
)

const (
	// maxTries is how often a command may fail on a host before the user hears of it.
	maxTries = 3
	// crashPatience is how long a container may keep exiting, as one does until a database next to it answers.
	crashPatience = 30 * time.Second
)

// Awaited is a service that a command is waiting for.
type Awaited struct {
	Name, Revision string
	// IsSent says that the command has changed the service, and Before is the status that it planned on.
	IsSent bool
	Before *Status
	Settle time.Duration
}

// Progress says how far a service has come. others has the last such event of each service.
func (st *Status) Progress(c Awaited, others map[string]backend.Event) backend.Event {
	s := st.State.Services[c.Name]
	event := backend.Event{Service: c.Name, Phase: backend.Starting}
	with := func(phase backend.Phase, detail string) backend.Event {
		event.Phase, event.Detail = phase, detail
		return event
	}
	if s == nil {
		return with(backend.Failed, "it was removed meanwhile")
	}
	var failure string
	unproven, away, wasAway := 0, 0, 0
	for _, slot := range s.Slots {
		condition := st.conditionOf(cmp.Or(slot.Next, slot.Task))
		event.Wanted, event.Detail = event.Wanted+1, cmp.Or(event.Detail, condition.reason)
		if slot.Next != nil {
			event.Phase = backend.Updating
		}
		switch {
		case slot.MoveError != "" && c.IsSent:
			failure = "a replica could not move, and stays where it was: " + slot.MoveError
		case s.IsSettled(slot) && condition.isReady(0):
			// One that has been restarted may be between two crashes.
			event.Ready++
			if !condition.isReady(max(c.Settle, time.Duration(min(condition.Restarts, 5))*time.Second)) {
				unproven++
			}
		case !st.takesTasks(slot.HostID):
			if away++; !c.Before.takesTasks(slot.HostID) {
				wasAway++
			}
		case s.IsSettled(slot) && st.hasGivenUp(slot.Task, &condition):
			failure = "its tasks keep failing: " + cmp.Or(condition.reason, "it exits soon after it starts")
		}
	}
	awaited := st.awaited(s)
	switch {
	case s.Rollout == rollingBack:
		return with(backend.Updating, "rolling back: "+s.Failure)
	case s.Rollout == rolledBack && s.Current.Revision != c.Revision && event.Ready+away < event.Wanted && failure == "":
		return with(backend.Updating, "rolling back: "+s.Failure)
	case s.Rollout == rolledBack && s.Current.Revision != c.Revision:
		return with(backend.Failed, "the update failed and was rolled back: "+s.Failure)
	case s.Rollout == Paused:
		return with(backend.Failed, "the update failed and is paused: "+s.Failure)
	case s.Current.Revision != c.Revision:
		return with(backend.Failed, "someone else has deployed another version meanwhile")
	case failure != "":
		return with(backend.Failed, failure)
	case s.Rollout == deploying && others[awaited].Phase == backend.Failed:
		return with(backend.Failed, "it waits for "+awaited+", which has failed")
	case s.Rollout == deploying && awaited != "":
		return with(backend.Starting, "waiting for "+awaited)
	case event.Ready+away < event.Wanted:
		return event
	case away > wasAway && s.waitsForItsHost():
		return with(backend.Failed, "its host went down meanwhile")
	case away > wasAway:
		return with(backend.Starting, "its host went down meanwhile, so it waits for another")
	case unproven > 0:
		return with(backend.Verifying, "")
	case away > 0:
		return with(backend.Stuck, "its host is down or drained, and no other takes it")
	}
	return with(backend.Done, "")
}

func (st *Status) hasGivenUp(t *Task, c *condition) bool {
	failure := st.Failures[t.ID]
	return t.Ended || failure != nil && failure.Count >= maxTries || c.Restarts >= maxTries && c.Age > crashPatience && c.phase == failed
}

// IsTidy reports whether the hosts that answer have removed every container that is no longer wanted, or cannot.
func (st *Status) IsTidy() bool {
	wanted := map[string]bool{}
	for _, s := range st.State.Services {
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				wanted[t.ID] = true
			}
		}
	}
	for _, survey := range st.Up {
		for id := range survey.Containers {
			if !wanted[id] && st.Failures[id] == nil {
				return false
			}
		}
	}
	return true
}

// HaveGone takes the IDs of tasks, and the keys of networks. A network that another stack has joined stays.
func (st *Status) HaveGone(keys []string) (bool, error) {
	left := map[string]bool{}
	for _, survey := range st.Up {
		for id := range survey.Containers {
			left[id] = true
		}
		for _, name := range survey.Networks {
			left[NetworkKey(name)] = true
		}
	}
	for _, s := range st.State.Services {
		for _, attachment := range s.Current.Spec.TaskTemplate.Networks {
			delete(left, NetworkKey(attachment.Target))
		}
	}
	for _, key := range keys {
		if failure := st.Failures[key]; left[key] && failure != nil && failure.Count >= maxTries {
			return true, fmt.Errorf("%s cannot be removed, though the coordinator keeps trying: %s", key, failure.Last)
		}
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return left[key] }), nil
}

// HaveStopped reports whether no container of some services runs, on the hosts that answer.
func (st *Status) HaveStopped(names []string) (bool, error) {
	for _, name := range names {
		if !slices.Contains(st.Stopped, name) {
			return false, fmt.Errorf("%s %w", name, backend.ErrStartedMeanwhile)
		}
		s := st.State.Services[name]
		if s != nil && slices.ContainsFunc(s.Slots, func(slot *Slot) bool {
			state := st.conditionOf(slot.Task).State
			return state == container.StateRunning || state == container.StateRestarting || state == container.StatePaused
		}) {
			return false, nil
		}
	}
	return true, nil
}
