package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// A host is surveyed at the first pace while it has work or young containers, and otherwise at the second.
	busyGap, idleGap = 300 * time.Millisecond, 2 * time.Second
	surveyTimeout    = 10 * time.Second
	// downAfter lets one survey fail before a host takes no more work.
	downAfter = 5 * time.Second
)

// hostWorker is the reconciler's dealings with one host. Reconciler.mu guards its fields.
type hostWorker struct {
	*Reconciler
	id    string
	woken chan struct{}

	held     wire.Stamp
	hasTried bool
	heardAt  time.Time
	// fault says why a host that answers is of no use.
	fault string
	// pending holds what is being done on the host, by task or network.
	pending map[string]*pendingCommand
}

func newHostWorker(r *Reconciler, id string) *hostWorker {
	return &hostWorker{Reconciler: r, id: id, woken: make(chan struct{}, 1), heardAt: time.Now(), pending: map[string]*pendingCommand{}}
}

func (w *hostWorker) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// run has a goroutine for each host, so that one which hangs holds up no other.
func (w *hostWorker) run(ctx context.Context) {
	var commands sync.WaitGroup
	defer commands.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		askedAt := time.Now()
		survey, err := w.survey(ctx)
		w.mu.Lock()
		w.record(survey, err)
		w.step(ctx)
		gap := idleGap
		if w.dispatch(ctx, &commands, survey, askedAt) {
			gap = busyGap
		}
		isForgotten := w.forget(w)
		w.mu.Unlock()
		if isForgotten {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-w.woken:
		case <-time.After(gap):
		}
	}
}

// survey also brings the host's copy of the state up to date, or the reconciler's from the host's.
func (w *hostWorker) survey(ctx context.Context) (*wire.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	w.mu.Lock()
	command := wire.Command{Survey: true, Stamp: w.State.Stamp}
	if w.mayAct() && w.hasTried && w.held != command.Stamp && !w.isAhead(w.held) {
		command.Keep = w.sealed
	}
	w.mu.Unlock()
	result, err := w.command(ctx, w.id, command)
	if errors.Is(err, errUnreachable) {
		return nil, err
	}
	w.mu.Lock()
	w.held = result.Held
	isAhead, lineage := w.isAhead(result.Held), w.State.Stamp.Lineage
	w.mu.Unlock()
	switch {
	case lineage != "" && result.Held.Lineage != "" && result.Held.Lineage != lineage:
		return nil, errors.New("it holds the state of another cluster; to have it join this one, which removes that one's containers, delete wanted.json in its state directory and restart its agent")
	case isAhead:
		if err := w.adopt(ctx); err != nil {
			return nil, fmt.Errorf("its copy of the wanted state cannot be used: %w", err)
		}
	}
	return result.Survey, err
}

func (r *Reconciler) isAhead(held wire.Stamp) bool {
	own := r.State.Stamp
	return held.Generation > own.Generation && (own.Lineage == "" || own.Lineage == held.Lineage)
}

func (w *hostWorker) adopt(ctx context.Context) error {
	result, err := w.command(ctx, w.id, wire.Command{Fetch: true})
	if err != nil {
		return err
	}
	found, err := w.sealer[:1].open(result.State)
	w.mu.Lock()
	defer w.mu.Unlock()
	// A retired key may be in other hands, so it is good only for this host's own copy.
	hasOldSeal := err != nil && w.id == w.fleet.Self
	if hasOldSeal {
		found, err = w.sealer.open(result.State)
	}
	switch {
	case errors.Is(err, errNewerState):
		w.newerState = fmt.Errorf("the wanted state cannot be read: %w", err)
	case err == nil && found.Stamp != result.Held:
		err = errors.New("it is not the version that it is said to be")
	case err == nil && w.isAhead(found.Stamp):
		// Hosts that have answered meanwhile must not vanish from under their links.
		for id, h := range w.State.Hosts {
			found.Hosts[id] = cmp.Or(found.Hosts[id], h)
		}
		w.State, w.sealed, w.digest = found, result.State, w.digestOf(found)
		if hasOldSeal {
			w.digest = "" // so that it is sealed again
		}
		w.Logger.Info("took up the wanted state", "from", w.fleet.Addresses[w.id], "generation", found.Stamp.Generation, "services", len(found.Services))
	}
	return err
}

func (w *hostWorker) record(survey *wire.Survey, err error) {
	fault := ""
	if err != nil && !errors.Is(err, errUnreachable) {
		fault = err.Error()
	}
	if fault != w.fault && fault != "" {
		w.Logger.Warn("a host is in trouble", "address", w.fleet.Addresses[w.id], "error", fault)
	}
	w.fault, w.hasTried = fault, true
	h := w.State.Hosts[w.id]
	if survey == nil {
		if w.Up[w.id] != nil && time.Since(w.heardAt) > downAfter {
			delete(w.Up, w.id)
			w.Logger.Warn("a host is down", "host", h.Description.Hostname, "error", err)
		}
		return
	}
	if w.Up[w.id] == nil {
		w.Logger.Info("a host is up", "host", survey.Description.Hostname)
	}
	w.Up[w.id], w.heardAt = survey, time.Now()
	w.State.Hosts[w.id] = &host{Description: survey.Description, Labels: survey.Labels, Address: w.fleet.Addresses[w.id], Drained: h != nil && h.Drained}
}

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
