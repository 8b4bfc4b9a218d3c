// Package backend is all that the coordinator knows of a Swarm, of a set of plain engines, or of a cluster file.
package backend

import (
	"context"
	"errors"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// Backend is a connection to a cluster.
type Backend interface {
	Observe(context.Context) (View, error)
	// Lock waits for the turn to plan, and until no other operation holds anything in scope. It clears up after any that died.
	Lock(ctx context.Context, operation string, scope Scope) (Lock, error)
	// Record adds to the log of moves. It needs no lock.
	Record(context.Context, ...autopilot.Decision) error
	// Logs calls emit, from one goroutine, with what a service's tasks have printed.
	Logs(ctx context.Context, service string, options LogOptions, emit func(LogLine)) error
	// Sweeper returns nil where an operation that dies leaves nothing behind. It takes deadHolder to be dead.
	Sweeper(deadHolder string) Sweeper
	Close()
}

// Sweeper clears up after operations that died.
type Sweeper interface {
	// Sweep looks once, and reports whether to look again. Unless thorough is set, it is cheap enough to run all day.
	Sweep(ctx context.Context, thorough bool) (again bool, err error)
}

// View is a cluster at one moment.
type View interface {
	// Inventory returns a copy that is the caller's to change.
	Inventory() Inventory
	// Resolve works out the services that a request wants, with their images pinned.
	// It fails on whatever can be seen to stop the deploy halfway, and writes nothing.
	Resolve(context.Context, Request) (Target, diff.Stack, error)
}

// Scope is what an operation must have to itself.
type Scope struct {
	Stack    string
	Services []string
	// Node covers the services that are coming to it, or leaving it.
	Node string
	All  bool
}

// ErrNotBegun is in the error of a move that was left out, since it could not have ended as planned.
var ErrNotBegun = errors.New("it was not begun")

// Lock is the right to write, and the view that was read under it. On a Swarm, other operations
// go ahead once this one has claimed what it changes, as applying a plan or removing a stack does.
type Lock interface {
	View
	// ClaimMoves must come before Move. drained, if set, names a node that others are to place nothing on.
	ClaimMoves(ctx context.Context, moves []placement.Move, drained string) error
	// Holder names this holding of the lock, if a sweep must follow its holder's death.
	Holder() string
	// Move returns once the replica has run on its new node for settle, or the move is undone.
	Move(ctx context.Context, move placement.Move, settle time.Duration) error
	SetAvailability(ctx context.Context, nodeID string, to placement.Availability) error
	// Remove reports whether there was such a stack, once all of it but its volumes has gone.
	Remove(ctx context.Context, stack string) (found bool, err error)
	// Adopt makes node the home of the volumes, which are given by service.
	Adopt(ctx context.Context, volumes map[string][]string, node string) error
	SetStrategy(context.Context, placement.Strategy) error
	// Release removes what swarmplace has added to a stack or, with no name, to the whole cluster.
	Release(ctx context.Context, stack string) (unheld []Pin, err error)
	// Unlock works even if ctx has ended.
	Unlock(context.Context) error
}

// Target is a request that has been resolved against one view.
type Target interface {
	// Prepare works out the writes that would carry out a plan. It writes nothing.
	Prepare(context.Context, diff.Diff, placement.Plan) (Deployment, Summary, error)
}

// Summary is what a [Deployment] will do.
type Summary struct {
	// Diff is the one that was planned for, with what the plan has added, such as a hold to a node.
	Diff diff.Diff
	// Resources lists what is done to networks, secrets and configs.
	Resources, Warnings []string
	// LaterMoves are those of the plan's moves that Apply leaves to be made one by one, once the services run.
	LaterMoves []placement.Move
	// Logins has the registry login that is sent with each service, by name.
	Logins map[string]string
	// Writes is false if there is nothing to apply.
	Writes bool
}

// Deployment is a plan that is ready to be applied.
type Deployment interface {
	// Apply returns once every task has its node. The view must have been a [Lock].
	Apply(context.Context) error
	// Await waits until the named services run, or have failed. It needs no lock.
	Await(ctx context.Context, services []string) ([]Outcome, error)
}
