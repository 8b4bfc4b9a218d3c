package engines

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
	// maxChores is how many commands one host is given at once.
	maxChores = 8
	// choreTimeout allows for a slow pull.
	choreTimeout = 15 * time.Minute
	maxBackoff   = time.Minute
	// youngFor is how long a container is watched closely.
	youngFor = 15 * time.Second
)

// chore is one command under way, or one that has ended since the host was last surveyed.
type chore struct {
	isRun   bool
	cancel  context.CancelFunc
	endedAt time.Time
}

// dispatch gives the host the commands that its survey calls for, and reports whether it should be surveyed again soon.
func (l *link) dispatch(ctx context.Context, chores *sync.WaitGroup, survey *wire.Survey, askedAt time.Time) (isBusy bool) {
	if survey == nil || !l.mayAct() {
		return l.Starting
	}
	due := l.due(survey)
	for key, c := range l.chores {
		switch {
		case !c.endedAt.IsZero() && c.endedAt.Before(askedAt):
			delete(l.chores, key)
		case c.isRun && !l.wantsRunning(key):
			c.cancel()
		}
	}
	for key, command := range due {
		trouble := l.Troubles[key]
		if l.chores[key] != nil || len(l.chores) >= maxChores || trouble != nil && time.Since(trouble.at) < min(time.Second<<min(trouble.Count, 10), maxBackoff) {
			continue
		}
		if command.Restart != "" {
			l.noteTrouble(key, unhealthy)
		}
		ctx, cancel := context.WithTimeout(ctx, choreTimeout)
		c := &chore{isRun: command.Run != nil, cancel: cancel}
		l.chores[key], command.Stamp = c, l.State.Stamp
		chores.Go(func() {
			defer cancel()
			result, err := l.command(ctx, l.id, command)
			l.mu.Lock()
			defer l.mu.Unlock()
			if c.endedAt = time.Now(); err != nil && !errors.Is(err, errUnreachable) && !errors.Is(ctx.Err(), context.Canceled) {
				l.noteTrouble(key, err.Error())
			} else if err == nil && !result.Later && c.isRun {
				delete(l.Troubles, key)
			}
			if err == nil && !result.Later {
				l.wake()
			}
		})
	}
	for _, c := range survey.Containers {
		isBusy = isBusy || c.Up < youngFor || c.Health == container.Starting
	}
	return isBusy || len(l.chores) > 0
}

func (l *link) noteTrouble(key, text string) {
	t := cmp.Or(l.Troubles[key], &trouble{})
	if t.Last != text {
		l.Logger.Warn("a task or a network is in trouble", "host", l.State.Hosts[l.id].Description.Hostname, "id", key, "error", text)
	}
	t.Count, t.Last, t.at = t.Count+1, text, time.Now()
	l.Troubles[key] = t
}

// eachTask visits the tasks that this host should have.
func (l *link) eachTask(visit func(*service, *slot, *task)) {
	for _, s := range l.State.Services {
		for _, slot := range s.Slots {
			for _, t := range slot.tasks() {
				if t.HostID == l.id {
					visit(s, slot, t)
				}
			}
		}
	}
}

func (l *link) wantsRunning(taskID string) (wanted bool) {
	l.eachTask(func(_ *service, _ *slot, t *task) { wanted = wanted || t.ID == taskID && !t.Stopped })
	return wanted
}

// due returns the commands that would bring the host into line, by task or network.
func (l *link) due(survey *wire.Survey) map[string]wire.Command {
	due, wanted := map[string]wire.Command{}, map[string]bool{}
	l.eachTask(func(_ *service, _ *slot, t *task) { wanted[t.ID] = true })
	isTidy := true
	for id := range survey.Containers {
		if !wanted[id] {
			due[id], isTidy = wire.Command{Remove: id}, false
		}
	}
	l.eachTask(func(s *service, slot *slot, t *task) {
		v := s.versionOf(t)
		for _, attachment := range v.Spec.TaskTemplate.Networks {
			wanted[networkKey(attachment.Target)] = true
		}
		c := l.conditionOf(t)
		isAtRest := c.State == "" || c.State == container.StateCreated || c.State == container.StateExited || c.State == container.StateDead
		switch {
		case t.Stopped && !isAtRest:
			due[t.ID] = wire.Command{Stop: t.ID}
		case t.Stopped || t.Ended || t == slot.Next && slot.Task.Stopped && l.conditionOf(slot.Task).phase != stopped && !slot.Task.Ended:
		case isAtRest && !isTidy && s.staysPut(): // what is leaving may still be writing to its data
		case isAtRest:
			run, err := runOf(v, slot.Number, t, l.State.Hosts[l.id], l.State.Blobs)
			if err != nil {
				l.noteTrouble(t.ID, err.Error())
				return
			}
			run.Exclusive = slot.Next == nil || slot.Task.Stopped
			due[t.ID] = wire.Command{Run: run}
		case c.Health == container.Unhealthy && t == slot.Task && !servicespec.NeverRestarts(&v.Spec):
			due[t.ID] = wire.Command{Restart: t.ID}
		}
	})
	for _, name := range survey.Networks {
		if !wanted[networkKey(name)] && isTidy {
			due[networkKey(name)] = wire.Command{RemoveNetwork: name}
		}
	}
	return due
}

func networkKey(name string) string { return "network " + name }
