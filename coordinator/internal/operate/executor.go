// Package operate carries out every operation that changes a cluster.
//
// An operation is a function that turns a view of the cluster into typed steps, and writes
// nothing. [run] is the one place that takes the lock and runs steps. To add a kind of
// operation, write such a function, with a new step if it needs a new kind of write.
// Steps check no rule of placement, so every move must come from the planner.
package operate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/eventlog"
)

// Executor acts on one cluster, one operation at a time.
type Executor struct {
	Backend backend.Backend
	observe.Observer
	// Docker asks registries about images.
	Docker client.DistributionAPIClient
	// Notify must be safe for concurrent use.
	Notify func(backend.Event)
	// Guard, if set, is called with the lock held, and what it returns once the lock has been given back.
	Guard func(holder string) (dismiss func())
	Now   func() time.Time
	// Author signs its events.
	Author eventlog.Author
}

// Close releases the connections to the cluster and to its agent.
func (e *Executor) Close() {
	e.Backend.Close()
	e.Agent.Close()
}

// Observe reads the cluster, with its load.
func (e *Executor) Observe(ctx context.Context) (observe.Cluster, error) {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return observe.Cluster{}, err
	}
	return e.AddLoad(ctx, view)
}

// ObserveMounts also asks the nodes about the services' bind mounts.
func (e *Executor) ObserveMounts(ctx context.Context) (observe.Cluster, error) {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return observe.Cluster{}, err
	}
	return e.ForMoves(ctx, view)
}

func (e *Executor) noticef(format string, args ...any) {
	e.Notify(backend.Event{Notice: fmt.Sprintf(format, args...)})
}

// operation is one kind of change, with a result of type R.
type operation[R any] struct {
	// name is what other commands say that they are waiting for.
	name string
	// plan is called on a first view and, if there is anything to do, again under the lock. It may be called on further views.
	plan func(context.Context, backend.View) (planned[R], error)
	// announce, if set, sees the final plan before anything is changed.
	announce func(R)
}

// planned is what an operation would do to one view of the cluster.
type planned[R any] struct {
	result R
	// scope is what the steps must have to themselves.
	scope backend.Scope
	// pulls are made before the lock is taken, so that a slow registry holds nobody up.
	pulls []pull
	steps []step
	// isProvisional says that another operation is under way, so even a plan with no steps must wait its turn.
	isProvisional bool
	// lacksRoom makes the operation wait, if others hold the room only until they end.
	lacksRoom bool
	// starves names others' updates whose room the steps would take, which also makes it wait.
	starves []string
}

// step is one write, or one series of them, made under the lock.
type step interface {
	run(context.Context, *Executor, backend.Lock) error
}

// run plans an operation, pulls its images, takes the lock, plans again, and runs the steps.
// The first plan means that an operation which is refused, or has nothing to do, writes nothing.
// The result is empty if the operation failed before it had a final plan.
func run[R any](ctx context.Context, e *Executor, op operation[R]) (result R, err error) {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return result, err
	}
	first, err := op.plan(ctx, view)
	if err == nil {
		err = e.pullFirst(ctx, first.pulls)
	}
	if err != nil {
		return result, err
	}
	announce := func(final planned[R]) {
		result = final.result
		if op.announce != nil {
			op.announce(result)
		}
	}
	room := &roomWait[R]{op: op, isPulled: len(first.steps) > 0}
	if len(first.steps) == 0 && !first.isProvisional && !room.isDue(ctx, view, first) {
		announce(first)
		return result, nil
	}
	for {
		mustWait := false
		err = e.locked(ctx, op.name, first.scope, func(lock backend.Lock) error {
			final, err := op.plan(ctx, lock)
			if err != nil {
				return err
			}
			if mustWait = room.isDue(ctx, lock, final); mustWait {
				return nil
			}
			announce(final)
			for _, step := range final.steps {
				if err := step.run(ctx, e, lock); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil || !mustWait {
			return result, err
		}
		if err := room.pause(ctx, e); err != nil {
			return result, err
		}
	}
}

// locked runs act with scope to itself, on a view that was read in its turn.
func (e *Executor) locked(ctx context.Context, name string, scope backend.Scope, act func(backend.Lock) error) error {
	lock, err := e.Backend.Lock(ctx, name, scope)
	if err != nil {
		return err
	}
	dismiss := func() {}
	if e.Guard != nil && lock.Holder() != "" {
		dismiss = e.Guard(lock.Holder())
	}
	err = act(lock)
	switch unlockErr := lock.Unlock(ctx); {
	case unlockErr == nil:
		dismiss()
	case err != nil:
		return errors.Join(err, unlockErr)
	default:
		e.noticef("%v", unlockErr)
	}
	return err
}

// sweepGap paces a sweep that is waiting to see whether a holder of the lock lives.
const sweepGap = 250 * time.Millisecond

// Sweep clears up after operations that died. With deadHolder, it keeps trying after an error.
func (e *Executor) Sweep(ctx context.Context, deadHolder string) error {
	for sweeper := e.Backend.Sweeper(deadHolder); sweeper != nil; {
		again, err := sweeper.Sweep(ctx, true)
		if err == nil && !again || err != nil && deadHolder == "" {
			return err
		}
		if err := backend.Pause(ctx, sweepGap); err != nil {
			return err
		}
	}
	return nil
}
