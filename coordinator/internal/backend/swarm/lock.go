package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"golang.org/x/sync/semaphore"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Lock is a share of the cluster's lock: first the turn to plan, and then the right to change what was claimed.
type Lock struct {
	// State is as it was when the turn began.
	*State
	backend *Backend
	lease   *lease.Lease
	// others are the claims of the operations that were under way then.
	others []claim
	held   claim
	// moves are those that have been claimed, and not yet made.
	moves []placement.Move
	// isReserved says that held covers all that the operation will do, and is to stay as it is.
	isReserved bool
	// steering is held by the one move that may write. The others wait for their new tasks meanwhile.
	steering *semaphore.Weighted

	mu sync.Mutex
	// unfinished holds the names of the services that may be steered still, or have labels on nodes.
	unfinished map[string]bool
}

// Holder names this holding of the lock, for [Backend.Sweeper].
func (l *Lock) Holder() string { return l.lease.Holder }

func (b *Backend) contender(operation string) *lease.Contender {
	host, _ := os.Hostname() // only for people to read
	return &lease.Contender{Store: b.docker, Operation: fmt.Sprintf("%q on %s, process %d", operation, host, os.Getpid())}
}

func (b *Backend) newLock(held *lease.Lease) *Lock {
	return &Lock{backend: b, lease: held, others: readClaims(held.Others), unfinished: map[string]bool{}, steering: semaphore.NewWeighted(1)}
}

// Lock implements [backend.Backend].
func (b *Backend) Lock(ctx context.Context, operation string, scope backend.Scope) (backend.Lock, error) {
	contender := b.contender(operation)
	contender.Conflict = func(encoded string) string {
		for _, other := range readClaims([]lease.Holder{{Claim: encoded}}) {
			return other.conflict(scope)
		}
		return ""
	}
	held, err := contender.Acquire(ctx, func(other string) { b.noticef("waiting for %s", other) })
	if err != nil {
		return nil, err
	}
	lock := b.newLock(held)
	if lock.State, err = lock.clearUp(ctx); err != nil {
		return nil, errors.Join(err, lock.giveUp(ctx))
	}
	lock.heldBy = lock
	return lock, nil
}

// giveUp lets go of a lock whose holder has done nothing of its own. What it took over from the dead stays on record.
func (l *Lock) giveUp(ctx context.Context) error {
	if l.lease.Interrupted != "" {
		l.lease.Abandon()
		return nil
	}
	return l.Unlock(ctx)
}

func (l *Lock) setUnfinished(service string, isUnfinished bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unfinished[service] = true; !isUnfinished {
		delete(l.unfinished, service)
	}
}

func (l *Lock) isUnfinished(service string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unfinished[service]
}

// unlockTimeout bounds the clearing up that goes on after the caller has gone.
const unlockTimeout = 20 * time.Second

// Unlock clears up and gives the lock back, even if ctx has ended. If it cannot
// clear up, it leaves its share to expire, so that the next holder will.
func (l *Lock) Unlock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockTimeout)
	defer cancel()
	if unfinished := maps.Clone(l.unfinished); len(unfinished) > 0 {
		if err := l.finish(ctx, func(service string) bool { return unfinished[service] }); err != nil {
			l.lease.Abandon()
			return fmt.Errorf("could not clear up, which a manager's agent or `swarmplace sweep` will do: %w", err)
		}
	}
	return l.lease.Release(ctx)
}

// Refresh implements [backend.Lock].
func (l *Lock) Refresh(ctx context.Context, services []string) error {
	for started := time.Now(); ; {
		state, err := l.backend.observe(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(services, state.isStillStopping) || time.Since(started) > swarmrules.StopLimit {
			l.State, state.heldBy = state, l
			return nil
		}
		if err := backend.Pause(ctx, awaitInterval); err != nil {
			return err
		}
	}
}

// isStillStopping reports whether a task that a service no longer wants holds its reservations and ports yet.
func (s *State) isStillStopping(name string) bool {
	service := s.service(name)
	if service == nil {
		return false
	}
	hasTooMany := service.Spec.Mode.Replicated != nil && uint64(len(s.tasks[service.ID].Live())) > servicespec.Replicas(&service.Spec)
	return hasTooMany || slices.ContainsFunc(slices.Concat(s.tasks[service.ID], s.removed), func(task *api.Task) bool {
		return task.ServiceID == service.ID && !isStaying(task) && !swarmrules.HasEnded(task) && s.isReady(task.NodeID)
	})
}
