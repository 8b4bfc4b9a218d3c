package reconciler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// maxPending is how many commands one host is given at once.
	maxPending = 8
	// commandTimeout allows for a slow pull.
	commandTimeout = 15 * time.Minute
	maxBackoff     = time.Minute
	// youngFor is how long a container is watched closely.
	youngFor = 15 * time.Second
)

// pendingCommand is one command under way, or one that has ended since the host was last surveyed.
type pendingCommand struct {
	isRun   bool
	cancel  context.CancelFunc
	endedAt time.Time
}

// dispatch gives the host the commands that its survey calls for, and reports whether it should be surveyed again soon.
func (w *hostWorker) dispatch(ctx context.Context, commands *sync.WaitGroup, survey *wire.Survey, askedAt time.Time) (isBusy bool) {
	if survey == nil || !w.mayAct() {
		return w.Starting
	}
	due := w.due(survey)
	for key, c := range w.pending {
		switch {
		case !c.endedAt.IsZero() && c.endedAt.Before(askedAt):
			delete(w.pending, key)
		case c.isRun && !w.wantsRunning(key):
			c.cancel()
		}
	}
	for key, command := range due {
		if w.pending[key] != nil || len(w.pending) >= maxPending || w.Failures[key].isBackingOff() {
			continue
		}
		if command.Restart != "" {
			w.noteFailure(key, unhealthy)
		}
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		c := &pendingCommand{isRun: command.Run != nil, cancel: cancel}
		w.pending[key], command.Stamp = c, w.State.Stamp
		commands.Go(func() {
			defer cancel()
			result, err := w.command(ctx, w.id, command)
			w.mu.Lock()
			defer w.mu.Unlock()
			if c.endedAt = time.Now(); err != nil && !errors.Is(err, errUnreachable) && !errors.Is(ctx.Err(), context.Canceled) {
				w.noteFailure(key, err.Error())
			} else if err == nil && !result.Later && c.isRun {
				delete(w.Failures, key)
			}
			if err == nil && !result.Later {
				w.wake()
			}
		})
	}
	for _, c := range survey.Containers {
		isBusy = isBusy || c.Up < youngFor || c.Health == container.Starting
	}
	return isBusy || len(w.pending) > 0
}

func (f *failure) isBackingOff() bool {
	return f != nil && time.Since(f.at) < min(time.Second<<min(f.Count, 10), maxBackoff)
}

func (w *hostWorker) noteFailure(key, text string) {
	t := cmp.Or(w.Failures[key], &failure{})
	if t.Last != text {
		w.Logger.Warn("a task or a network is in trouble", "host", w.State.Hosts[w.id].Description.Hostname, "id", key, "error", text)
	}
	t.Count, t.Last, t.at = t.Count+1, text, time.Now()
	w.Failures[key] = t
}

// eachTask visits the tasks that this host should have.
func (w *hostWorker) eachTask(visit func(*Service, *Slot, *Task)) {
	for _, s := range w.State.Services {
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				if t.HostID == w.id {
					visit(s, slot, t)
				}
			}
		}
	}
}

func (w *hostWorker) wantsRunning(taskID string) (wanted bool) {
	w.eachTask(func(_ *Service, _ *Slot, t *Task) { wanted = wanted || t.ID == taskID && !t.Stopped })
	return wanted
}

// due returns the commands that would bring the host into line, by task or network.
func (w *hostWorker) due(survey *wire.Survey) map[string]wire.Command {
	due, wanted := map[string]wire.Command{}, map[string]bool{}
	w.eachTask(func(_ *Service, _ *Slot, t *Task) { wanted[t.ID] = true })
	isTidy := true
	for id := range survey.Containers {
		if !wanted[id] {
			due[id], isTidy = wire.Command{Remove: id}, false
		}
	}
	w.eachTask(func(s *Service, slot *Slot, t *Task) {
		v := s.versionOf(t)
		for _, attachment := range v.Spec.TaskTemplate.Networks {
			wanted[NetworkKey(attachment.Target)] = true
		}
		c := w.conditionOf(t)
		isAtRest := c.State == "" || c.State == container.StateCreated || c.State == container.StateExited || c.State == container.StateDead
		switch {
		case t.Stopped && !isAtRest:
			due[t.ID] = wire.Command{Stop: t.ID}
		case t.Stopped || t.Ended || t == slot.Next && slot.Task.Stopped && w.conditionOf(slot.Task).phase != stopped && !slot.Task.Ended:
		case isAtRest && !isTidy && s.waitsForItsHost(): // what is leaving may still be writing to its data
		case isAtRest:
			run, err := runOf(v, slot.Number, t, w.State.Hosts[w.id], w.State.Blobs)
			if err != nil {
				w.noteFailure(t.ID, err.Error())
				return
			}
			run.Exclusive = slot.Next == nil || slot.Task.Stopped
			due[t.ID] = wire.Command{Run: run}
		case c.Health == container.Unhealthy && t == slot.Task && !servicespec.NeverRestarts(&v.Spec):
			due[t.ID] = wire.Command{Restart: t.ID}
		}
	})
	for _, name := range survey.Networks {
		if !wanted[NetworkKey(name)] && isTidy {
			due[NetworkKey(name)] = wire.Command{RemoveNetwork: name}
		}
	}
	return due
}

// NetworkKey stands for a network where a task has its ID.
func NetworkKey(name string) string { return "network " + name }
