// Package engines is the backend for Docker Engines that are in no Swarm.
//
// A command plans as it does for a Swarm, hands the result to the [reconciler] in the coordinator's
// agent as one edit, and watches. So whichever of the two dies, nothing is left half done.
package engines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	callTimeout = 25 * time.Second
	pollGap     = 200 * time.Millisecond
	// outageTolerance lets a command outlast a restart of the coordinator.
	outageTolerance = 30 * time.Second
)

// Backend is a command's connection to the reconciler.
type Backend struct {
	agent  agentapi.Client
	notify func(backend.Event)
}

// ErrNotCoordinator is the error of [Connect] on a plain engine whose agent is not the coordinator.
var ErrNotCoordinator = errors.New("this engine is in no Swarm, and its agent does not coordinate; run this where `swarmplace agent --coordinator` runs, or run `docker swarm init`")

// Connect fails with [agentapi.ErrNoAgent] or [ErrNotCoordinator] where no coordinator runs.
func Connect(ctx context.Context, agent agentapi.Client, notify func(backend.Event)) (*Backend, error) {
	b := &Backend{agent, notify}
	_, err := b.look(ctx)
	if errors.Is(err, agentapi.ErrNoRoute) {
		return nil, ErrNotCoordinator
	}
	return b, err
}

// Sweeper implements [backend.Backend]. The reconciler finishes whatever was asked of it.
func (*Backend) Sweeper(string) backend.Sweeper { return nil }

// Close implements [backend.Backend].
func (*Backend) Close() {}

// view is the reconciler's status at one moment.
type view struct {
	*reconciler.Status
	backend *Backend
}

func (b *Backend) look(ctx context.Context) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	st, err := agentapi.Get[*reconciler.Status](ctx, b.agent, reconciler.StatusPath)
	if err == nil {
		err = wire.CheckVersion(st.Version)
	}
	return view{st, b}, err
}

// watch looks until isDone says so, and waits for a coordinator that is starting or away.
func (b *Backend) watch(ctx context.Context, isDone func(view) (bool, error)) error {
	for heardAt := time.Now(); ; {
		v, err := b.look(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil && v.Fault != "":
			return errors.New(v.Fault)
		case err == nil && !v.Starting:
			if done, err := isDone(v); done || err != nil {
				return err
			}
			heardAt = time.Now()
		case time.Since(heardAt) > outageTolerance:
			return fmt.Errorf("lost touch with the coordinator, which goes on with what it was given once it is back: %w", cmp.Or(err, errors.New("it is still starting")))
		}
		_ = backend.Pause(ctx, pollGap) // the next look sees that ctx has ended
	}
}

func (b *Backend) observe(ctx context.Context) (seen view, err error) {
	err = b.watch(ctx, func(v view) (bool, error) {
		seen = v
		return true, nil
	})
	return seen, err
}

// Read implements [backend.Backend].
func (b *Backend) Read(ctx context.Context) (backend.View, error) { return b.observe(ctx) }

func (b *Backend) edit(ctx context.Context, e reconciler.Edit) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	e.Version = wire.Version
	_, err := agentapi.Post[struct{}](ctx, b.agent, reconciler.EditPath, e)
	return err
}

// Record implements [backend.Backend].
func (b *Backend) Record(ctx context.Context, decisions ...autopilot.Decision) error {
	return b.edit(context.WithoutCancel(ctx), reconciler.Edit{Decisions: decisions})
}

// RecordCopies implements [backend.Backend].
func (b *Backend) RecordCopies(ctx context.Context, changes ...backend.Copy) error {
	return b.edit(context.WithoutCancel(ctx), reconciler.Edit{Copies: changes})
}

// RecordMaintenance implements [backend.Backend].
func (b *Backend) RecordMaintenance(ctx context.Context, now backend.Maintenance) error {
	return b.edit(ctx, reconciler.Edit{Maintenance: &now})
}

// RecordEvents implements [backend.Backend].
func (b *Backend) RecordEvents(ctx context.Context, edit func(*eventlog.Log)) error {
	for {
		v, err := b.observe(ctx)
		if err != nil {
			return err
		}
		log, before := &v.State.Events, v.State.Events.Generation
		if edit(log); log.Generation == before {
			return nil
		}
		// Each conflict means that another writer has finished, so this ends.
		if err := b.edit(ctx, reconciler.Edit{Events: log, EventsAfter: before}); err == nil || !strings.Contains(err.Error(), reconciler.ErrOvertaken.Error()) {
			return err
		}
	}
}

// lock needs no lease: every edit names the state that it was planned on.
type lock struct {
	view
	held io.Closer
}

// Lock implements [backend.Backend].
func (b *Backend) Lock(ctx context.Context, _ string, _ backend.Scope) (backend.Lock, error) {
	waiting := time.AfterFunc(time.Second, func() { b.notify(backend.Event{Notice: "waiting for another operation"}) })
	held, err := b.agent.Open(ctx, http.MethodPost, reconciler.LockPath, nil)
	if waiting.Stop(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	v, err := b.observe(ctx)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	return &lock{v, held}, nil
}

// Afterwards names no service. Operations take turns here, and a replica that is being replaced counts once.
func (v view) Afterwards() (backend.View, []string) { return v, nil }

func (*lock) Holder() string                 { return "" }
func (l *lock) Unlock(context.Context) error { return l.held.Close() }

func (*lock) Release(context.Context, string) ([]backend.Pin, error) {
	return nil, badinput.Errorf("plain engines have nothing to release; with the agents stopped, the containers run on by themselves")
}

// ClaimMoves has nothing to claim, since this lock is not shared.
func (*lock) ClaimMoves(context.Context, []placement.Move, string) error { return nil }

func (*lock) Reserve(context.Context, []placement.ServicePlan, string) error { return nil }

func (l *lock) Refresh(ctx context.Context, _ []string) error {
	return l.backend.watch(ctx, func(v view) (bool, error) {
		l.view = v
		return v.IsTidy(), nil
	})
}

func (l *lock) SetStrategy(ctx context.Context, strategy placement.Strategy) error {
	return l.backend.edit(ctx, reconciler.Edit{Strategy: strategy})
}

func (l *lock) SetAvailability(ctx context.Context, hostID string, to placement.Availability) error {
	return l.backend.edit(ctx, reconciler.Edit{Drained: map[string]bool{hostID: to == placement.Drain}})
}

func (l *lock) Adopt(ctx context.Context, volumes map[string][]string, node string) error {
	return l.backend.edit(ctx, l.adoption(volumes, node))
}

func (l *lock) Rehome(ctx context.Context, volumes map[string][]string, node string) error {
	e := l.adoption(volumes, node)
	e.WhileStopped = true
	return l.backend.edit(ctx, e)
}

func (l *lock) Stop(ctx context.Context, volumes map[string][]string, _ string) error {
	names := slices.Sorted(maps.Keys(volumes))
	if err := l.backend.edit(ctx, reconciler.Edit{Stop: names}); err != nil {
		return err
	}
	return l.backend.watch(ctx, func(v view) (bool, error) { return v.HaveStopped(names) })
}

func (l *lock) adoption(volumes map[string][]string, node string) reconciler.Edit {
	e := reconciler.Edit{Adopt: true, Homes: map[string]reconciler.Home{}}
	for name := range volumes {
		e.Homes[name] = reconciler.Home{HostID: l.HostID(node), Volumes: volumes[name]}
	}
	return e
}

func (l *lock) Move(ctx context.Context, m placement.Move, settle time.Duration) error {
	v, err := l.backend.observe(ctx)
	if err != nil {
		return err
	}
	order := reconciler.Move{Service: m.Service, From: v.HostID(m.From), To: v.HostID(m.To), Settle: settle}
	if s := v.State.Services[m.Service]; s != nil {
		for _, slot := range s.Slots {
			if slot.HostID == order.From {
				order.Slot = slot.Number
			}
		}
	}
	if err = l.backend.edit(ctx, reconciler.Edit{Move: &order}); err == nil {
		err = l.backend.watch(ctx, func(v view) (bool, error) {
			s := v.State.Services[m.Service]
			switch slot := s.Slot(order.Slot); {
			case slot == nil:
				return true, reconciler.ErrOvertaken
			case slot.MoveError != "":
				return true, errors.New("the move was undone, as the new task failed: " + slot.MoveError)
			case slot.HostID != order.To:
				return true, reconciler.ErrOvertaken
			default:
				return s.IsSettled(slot) && v.IsTidy(), nil
			}
		})
	}
	if err != nil {
		return fmt.Errorf("move %s from %s to %s: %w", m.Service, m.From, m.To, err)
	}
	return nil
}

func (l *lock) Remove(ctx context.Context, stack string) (found bool, err error) {
	e := reconciler.Edit{Forget: stack}
	var leaving []string
	names := l.HostNames()
	for _, name := range slices.Sorted(maps.Keys(l.State.Services)) {
		s := l.State.Services[name]
		if s.Stack() != stack {
			continue
		}
		e.Remove = append(e.Remove, name)
		for network := range s.Current.Networks {
			leaving = append(leaving, reconciler.NetworkKey(network))
		}
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				if leaving = append(leaving, t.ID); l.Up[t.HostID] == nil {
					l.backend.notify(backend.Event{Notice: fmt.Sprintf("%s stays on %s until that answers again", name, names[t.HostID])})
				}
			}
		}
	}
	if len(e.Remove) == 0 {
		return false, nil
	}
	if err = l.backend.edit(ctx, e); err == nil {
		err = l.backend.watch(ctx, func(v view) (bool, error) { return v.HaveGone(leaving) })
	}
	for _, name := range e.Remove {
		if err == nil {
			l.backend.notify(backend.Event{Notice: "removed service " + name})
		}
	}
	return true, err
}

// Logs implements [backend.Backend]. It merges the tasks' lines by time, a batch at a time.
func (b *Backend) Logs(ctx context.Context, name string, options backend.LogOptions, emit func(backend.LogLine)) error {
	// after has, for each task that has been read, the time of its last line.
	after, warned := map[string]time.Time{}, map[string]bool{}
	return b.watch(ctx, func(v view) (done bool, _ error) {
		s, names := v.State.Services[name], v.HostNames()
		if s == nil {
			return true, backend.NoSuchService(name, slices.Sorted(maps.Keys(v.State.Services))...)
		}
		var lines []backend.LogLine
		more := false
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				query := wire.LogQuery{TaskID: t.ID, After: options.Since, Tail: options.Tail}
				if last, begun := after[t.ID]; begun {
					query.After, query.Tail = last, -1
				}
				result, err := b.readLogs(ctx, t.HostID, query)
				if err != nil {
					if !warned[t.ID] && ctx.Err() == nil {
						b.notify(backend.Event{Notice: fmt.Sprintf("the logs on %s are missing: %v", names[t.HostID], err)})
					}
					warned[t.ID] = true
					continue
				}
				entry := backend.LogLine{Task: name, Node: names[t.HostID]}
				if slot.Number > 0 {
					entry.Task = fmt.Sprintf("%s.%d", name, slot.Number)
				}
				for _, line := range result.Lines {
					entry.At, entry.Text, after[t.ID] = line.At, line.Text, line.At
					lines = append(lines, entry)
				}
				if _, begun := after[t.ID]; !begun && options.Tail == 0 {
					after[t.ID] = time.Now()
				}
				more = more || result.More
			}
		}
		slices.SortStableFunc(lines, func(a, b backend.LogLine) int { return a.At.Compare(b.At) })
		for _, line := range lines {
			emit(line)
		}
		if done = !more && !options.Follow; done && len(warned) > 0 {
			return true, fmt.Errorf("the logs of %d tasks could not be read", len(warned))
		}
		return done, nil
	})
}

func (b *Backend) readLogs(ctx context.Context, hostID string, query wire.LogQuery) (wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return agentapi.Post[wire.Result](ctx, b.agent, reconciler.LogsPath, reconciler.LogsRequest{HostID: hostID, Query: query})
}
