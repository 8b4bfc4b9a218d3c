// Package backend is all that the coordinator knows of a Swarm, or of a set of plain engines.
package backend

import (
	"context"
	"errors"
	"time"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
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
	Close()
}

// View is a cluster at one moment.
type View interface {
	// Inventory returns a copy that is the caller's to change.
	Inventory() Inventory
	// Compare sets a wish beside the cluster. It fails on whatever can be seen
	// to stop the deployment halfway, and writes nothing.
	Compare(context.Context, Wish) (Deployment, error)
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
	// Release works even if ctx has ended.
	Release(context.Context) error
}

// Wish is what an operation wants: a Stack, the Rollback of the one so named, or else a Scale.
type Wish struct {
	Stack    *compose.Stack
	Rollback string
	// Scale is keyed by service.
	Scale map[string]uint64
	DeployOptions
	Images *images.Resolver
	// DryRun says that the deployment will not be applied.
	DryRun bool
}

// Deployment is a wish on its way: planned, accepted, applied and awaited, in that order.
type Deployment interface {
	// Request is what to plan.
	Request() placement.Request
	// Accept completes the comparison with what the plan decided, and corrects the
	// plan's actions for what the planner cannot see. It writes nothing.
	Accept(context.Context, *placement.Plan) (Accepted, error)
	// Apply returns once every task has its node. The comparison must have been a [Lock]'s.
	Apply(context.Context, placement.Plan) error
	// Await waits until the services run or have failed. It needs no lock. The first
	// call may return moves that are still due.
	Await(context.Context, placement.Plan) ([]Outcome, []placement.Move, error)
}

// Accepted is what applying a plan would come to.
type Accepted struct {
	Review   Review
	Warnings []string
	// Pulls lists the new images that nodes should fetch before any old task stops.
	Pulls []Pull
	// Writes is false if there is nothing to apply.
	Writes bool
}
