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
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	callTimeout = 25 * time.Second
	pollGap     = 200 * time.Millisecond
	// outageTolerance lets a command outlast a restart of the coordinator.
	outageTolerance = 30 * time.Second
)

// Backend is a command's connection to the [Daemon].
type Backend struct {
	agent  agentapi.Client
	notify func(backend.Event)
}

// Connect fails with [agentapi.ErrNoAgent] or [agentapi.ErrNoRoute] where no coordinator runs.
func Connect(ctx context.Context, agent agentapi.Client, notify func(backend.Event)) (*Backend, error) {
	b := &Backend{agent, notify}
	_, err := b.look(ctx)
	return b, err
}

// Close implements [backend.Backend].
func (*Backend) Close() {}

// view is a status that can be compared with.
type view struct {
	*status
	backend *Backend
}

func (b *Backend) look(ctx context.Context) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	st, err := agentapi.Get[*status](ctx, b.agent, statusPath)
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
		select {
		case <-ctx.Done():
		case <-time.After(pollGap):
		}
	}
}

func (b *Backend) observe(ctx context.Context) (seen view, err error) {
	err = b.watch(ctx, func(v view) (bool, error) {
		seen = v
		return true, nil
	})
	return seen, err
}

// Observe implements [backend.Backend].
func (b *Backend) Observe(ctx context.Context) (backend.View, error) { return b.observe(ctx) }

func (b *Backend) edit(ctx context.Context, e edit) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	e.Version = wire.Version
	_, err := agentapi.Post[struct{}](ctx, b.agent, editPath, e)
	return err
}

// Record implements [backend.Backend].
func (b *Backend) Record(ctx context.Context, decisions ...autopilot.Decision) error {
	return b.edit(context.WithoutCancel(ctx), edit{Decisions: decisions})
}

// lock needs no lease: every edit names the state that it was planned on.
type lock struct {
	view
	held io.Closer
}

// Lock implements [backend.Backend].
func (b *Backend) Lock(ctx context.Context, _ string, _ backend.Scope) (backend.Lock, error) {
	waiting := time.AfterFunc(time.Second, func() { b.notify(backend.Event{Notice: "waiting for another operation"}) })
	held, err := b.agent.Open(ctx, http.MethodPost, lockPath, nil)
	if waiting.Stop(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	v, err := b.observe(ctx)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	return &lock{v, held}, nil
}

func (*lock) Holder() string                  { return "" }
func (l *lock) Release(context.Context) error { return l.held.Close() }

// ClaimMoves has nothing to claim, since this lock is not shared.
func (*lock) ClaimMoves(context.Context, []placement.Move, string) error { return nil }

func (l *lock) SetStrategy(ctx context.Context, strategy placement.Strategy) error {
	return l.backend.edit(ctx, edit{Strategy: strategy})
}

func (l *lock) SetAvailability(ctx context.Context, hostID string, to placement.Availability) error {
	return l.backend.edit(ctx, edit{Drained: map[string]bool{hostID: to == placement.Drain}})
}

func (l *lock) Adopt(ctx context.Context, volumes map[string][]string, node string) error {
	e := edit{Adopt: true, Homes: map[string]home{}}
	for name := range volumes {
		e.Homes[name] = home{l.hostID(node), volumes[name]}
	}
	return l.backend.edit(ctx, e)
}

func (l *lock) Move(ctx context.Context, m placement.Move, settle time.Duration) error {
	v, err := l.backend.observe(ctx)
	if err != nil {
		return err
	}
	order := move{Service: m.Service, From: v.hostID(m.From), To: v.hostID(m.To), Settle: settle}
	if s := v.State.Services[m.Service]; s != nil {
		for _, slot := range s.Slots {
			if slot.HostID == order.From {
				order.Slot = slot.Number
			}
		}
	}
	if err = l.backend.edit(ctx, edit{Move: &order}); err == nil {
		err = l.backend.watch(ctx, func(v view) (bool, error) {
			s := v.State.Services[m.Service]
			switch slot := s.slot(order.Slot); {
			case slot == nil:
				return true, errOvertaken
			case slot.MoveError != "":
				return true, errors.New("the move was undone, as the new task failed: " + slot.MoveError)
			case slot.HostID != order.To:
				return true, errOvertaken
			default:
				return s.isSettled(slot) && v.isTidy(), nil
			}
		})
	}
	if err != nil {
		return fmt.Errorf("move %s from %s to %s: %w", m.Service, m.From, m.To, err)
	}
	return nil
}

// isTidy reports whether the hosts that answer have removed every container that is no longer wanted, or cannot.
func (st *status) isTidy() bool {
	wanted := map[string]bool{}
	for _, s := range st.State.Services {
		for _, slot := range s.Slots {
			for _, t := range slot.tasks() {
				wanted[t.ID] = true
			}
		}
	}
	for _, survey := range st.Up {
		for id := range survey.Containers {
			if !wanted[id] && st.Troubles[id] == nil {
				return false
			}
		}
	}
	return true
}

func (l *lock) Remove(ctx context.Context, stack string) (found bool, err error) {
	e := edit{Forget: stack}
	var leaving []string
	names := l.hostNames()
	for _, name := range slices.Sorted(maps.Keys(l.State.Services)) {
		s := l.State.Services[name]
		if s.stack() != stack {
			continue
		}
		e.Remove = append(e.Remove, name)
		for network := range s.Current.Networks {
			leaving = append(leaving, networkKey(network))
		}
		for _, slot := range s.Slots {
			for _, t := range slot.tasks() {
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
		err = l.backend.watch(ctx, func(v view) (bool, error) { return v.haveGone(leaving) })
	}
	for _, name := range e.Remove {
		if err == nil {
			l.backend.notify(backend.Event{Notice: "removed service " + name})
		}
	}
	return true, err
}

// haveGone takes the IDs of tasks, and the keys of networks. A network that another stack has joined stays.
func (st *status) haveGone(keys []string) (bool, error) {
	left := map[string]bool{}
	for _, survey := range st.Up {
		for id := range survey.Containers {
			left[id] = true
		}
		for _, name := range survey.Networks {
			left[networkKey(name)] = true
		}
	}
	for _, s := range st.State.Services {
		for _, attachment := range s.Current.Spec.TaskTemplate.Networks {
			delete(left, networkKey(attachment.Target))
		}
	}
	for _, key := range keys {
		if trouble := st.Troubles[key]; left[key] && trouble != nil && trouble.Count >= maxTries {
			return true, fmt.Errorf("%s cannot be removed, though the coordinator keeps trying: %s", key, trouble.Last)
		}
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return left[key] }), nil
}
