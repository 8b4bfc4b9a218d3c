package reconciler

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// readyTimeout allows for a slow first health check.
const readyTimeout = 5 * time.Minute

// updater takes services a step at a time towards what is wanted. It edits the state, and does nothing else.
type updater struct {
	*Status
	now time.Time
	// replacedAt is when each service last had a task take over.
	replacedAt map[string]time.Time
}

// updateConfig is the one that governs what the service is doing now.
func (s *Service) updateConfig() swarm.UpdateConfig {
	config := s.Current.Spec.UpdateConfig
	if s.Rollout == rollingBack {
		config = cmp.Or(s.Current.Spec.RollbackConfig, config)
	}
	return *cmp.Or(config, &swarm.UpdateConfig{Parallelism: 1})
}

func (u updater) advance(s *Service) {
	if slices.Contains(u.Stopped, s.Current.Spec.Name) {
		for _, slot := range s.Slots {
			if slot.Next = nil; slot.Task != nil {
				slot.Task.setStopped(true)
			}
		}
		return
	}
	active := 0
	for _, slot := range s.Slots {
		u.observe(s, slot)
		if slot.Next != nil {
			u.checkNext(s, slot)
		}
		if slot.Next != nil {
			active++
		}
	}
	config := s.updateConfig()
	isHeldBack := s.Rollout == Paused || s.Rollout == deploying && u.awaited(s) != ""
	for _, slot := range s.Slots {
		mayReplace := (config.Parallelism == 0 || uint64(active) < config.Parallelism) &&
			u.now.Sub(u.replacedAt[s.Current.Spec.Name]) >= config.Delay
		switch {
		case s.IsSettled(slot) || slot.Next != nil || !u.takesTasks(slot.HostID):
		case slot.Task != nil && u.Up[slot.Task.HostID] == nil:
			// A failover waits for nothing, and so does not risk a version that is unproven.
			lost := slot.Task
			if slot.Task = s.newTask(slot); !s.isProven() {
				slot.Task.Revision = lost.Revision
			}
		case isHeldBack:
		case slot.Task == nil:
			slot.Task = s.newTask(slot)
		case mayReplace:
			slot.Next = s.newTask(slot)
			active++
		}
		if t := slot.Task; t != nil {
			t.setStopped(u.State.Hosts[t.HostID].Drained || slot.Next != nil && !s.startsFirst(slot))
		}
	}
	isUntried := s.Rollout == deploying && len(s.Slots) > 0 && !slices.ContainsFunc(s.Slots, s.IsSettled)
	if !isUntried && !slices.ContainsFunc(s.Slots, func(slot *Slot) bool { return !s.IsSettled(slot) && u.takesTasks(slot.HostID) }) {
		s.Rollout = map[Rollout]Rollout{rollingBack: rolledBack, rolledBack: rolledBack, Paused: Paused}[s.Rollout]
	}
}

func (s *Service) newTask(slot *Slot) *Task {
	return &Task{ID: strings.ToLower(rand.Text()[:25]), HostID: slot.HostID, Revision: s.Current.Revision, CreatedAt: time.Now()}
}

// startsFirst reports whether a slot's next task runs beside its present one.
func (s *Service) startsFirst(slot *Slot) bool {
	isAsked := servicespec.StartsFirst(new(s.updateConfig()))
	if slot.Next.HostID != slot.Task.HostID {
		return isAsked || slot.Next.Revision == slot.Task.Revision && len(s.Slots) > 1
	}
	model, _ := s.model()
	return isAsked && len(model.HostPorts) == 0
}

// observe records what must not be forgotten when a host is lost.
func (u updater) observe(s *Service, slot *Slot) {
	for _, t := range slot.Tasks() {
		c := u.conditionOf(t)
		s.ImageVolume = s.ImageVolume || c.ImageVolume
		switch {
		case c.State == container.StateRunning || c.State == container.StateRestarting:
			t.Resuming = false
		// It has not finished: it ended well on the signal of an engine that was shutting down.
		case c.EndedBeforeEngine && !servicespec.NeverRestarts(&s.versionOf(t).Spec):
		case c.State == container.StateExited && !t.Stopped && !t.Resuming && !t.Ended && !servicespec.RestartsAlways(&s.versionOf(t).Spec):
			t.Ended, t.ExitCode = true, c.ExitCode
		}
	}
}

// checkNext lets a slot's next task take over once it has proved itself. Until then
// the present one is kept, if only stopped, so that a failure costs nothing.
func (u updater) checkNext(s *Service, slot *Slot) {
	next, config := slot.Next, s.updateConfig()
	isMove := next.Revision == slot.Task.Revision
	settle := cmp.Or(config.Monitor, swarmrules.DefaultMonitor)
	if isMove {
		settle = slot.Settle
	}
	c, failure := u.conditionOf(next), ""
	switch {
	case next.HostID != slot.HostID || next.Revision != s.Current.Revision:
		slot.Next = nil
		return
	case c.phase == unknown && next.HostID == slot.Task.HostID:
		slot.Next = nil // it is tried again when the host is back
		return
	case c.phase == failed || c.phase == unknown || u.Failures[next.ID] != nil:
		failure = c.reason
	case c.Restarts > 0:
		failure = "it exited soon after it started"
	case c.isReady(settle) || u.Up[slot.Task.HostID] == nil && !s.waitsForItsHost():
		slot.Task, slot.Next, slot.Failed, u.replacedAt[s.Current.Spec.Name] = next, nil, nil, u.now
		return
	case c.phase != running && c.Age > readyTimeout:
		failure = fmt.Sprintf("it was not healthy after %s", readyTimeout)
	default:
		return
	}
	if slot.Next, failure = nil, cmp.Or(failure, "it could not be started"); !isMove && config.FailureAction == swarm.UpdateFailureActionContinue {
		slot.Task = next
		return
	}
	slot.Failed, next.Stopped = next, true
	if isMove {
		slot.HostID, slot.MoveError = slot.Task.HostID, failure
	} else {
		u.fail(s, failure)
	}
}

// fail ends a service's rollout, and those that wait for it, which must not take its old version for the new.
func (u updater) fail(s *Service, failure string) {
	switch {
	case s.Rollout == rollingBack:
		s.Rollout, s.Failure = Paused, s.Failure+"; and its rollback failed too: "+failure
	case s.updateConfig().FailureAction == swarm.UpdateFailureActionPause || len(s.Earlier) == 0:
		s.Rollout, s.Failure = Paused, failure
	default:
		u.rollBack(s, failure)
	}
	name := s.Current.Spec.Name
	for _, other := range u.State.Services {
		if other.Rollout == deploying && slices.ContainsFunc(other.Current.DependsOn, func(d compose.Dependency) bool { return d.Service == name }) {
			u.fail(other, "it depends on "+name+", whose update failed")
		}
	}
}

func (u updater) rollBack(s *Service, failure string) {
	// The others on its network go where the plan said, so it must too.
	isTied := u.isTied(s)
	s.Current, s.Earlier[0] = s.Earlier[0], s.Current
	s.Rollout, s.Failure = rollingBack, failure
	s.setReplicas(len(s.Slots))
	for _, slot := range s.Slots {
		if slot.Next = nil; slot.Task != nil && slot.Task.Revision == s.Current.Revision && !isTied {
			slot.HostID = slot.Task.HostID
		}
	}
}

func (st *Status) isTied(s *Service) bool {
	ties := func(s *Service) []string {
		if model, _ := s.model(); !model.Independent && !model.Mode.IsGlobal() {
			return model.LocalNetworks
		}
		return nil
	}
	own := ties(s)
	for _, other := range st.State.Services {
		if other != s && slices.ContainsFunc(ties(other), func(network string) bool { return slices.Contains(own, network) }) {
			return true
		}
	}
	return false
}
