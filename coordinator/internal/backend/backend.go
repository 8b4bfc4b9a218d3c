// Package backend is all that the coordinator knows of a Swarm, of a set of plain engines, or of a cluster file.
package backend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/placement"
)

// Backend is a connection to a cluster.
type Backend interface {
	// Read returns what the cluster holds, without its load.
	Read(context.Context) (View, error)
	// Lock waits for the turn to plan, and until no other operation holds anything in scope. It clears up after any that died.
	Lock(ctx context.Context, operation string, scope Scope) (Lock, error)
	// Record adds to the log of moves. It needs no lock.
	Record(context.Context, ...autopilot.Decision) error
	// RecordCopies changes the record of copies, as [WithCopies] does, and RecordMaintenance replaces that of maintain. Neither needs a lock.
	RecordCopies(context.Context, ...Copy) error
	RecordMaintenance(context.Context, Maintenance) error
	// RecordEvents edits the log of events, and starts again if another has written it meanwhile. It needs no lock.
	RecordEvents(ctx context.Context, edit func(*eventlog.Log)) error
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
	// Afterwards returns the cluster as the changes under way will leave it, and the services that hold more room until then.
	Afterwards() (later View, holders []string)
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

// ErrStays is in the error of a move that was undone, with no harm done, because the destination did not take the new task.
var ErrStays = errors.New("the replica stays where it was")

// ErrStartedMeanwhile follows a service's name.
var ErrStartedMeanwhile = errors.New("has been started meanwhile")

// Lock is the right to write, and the view that was read under it. On a Swarm, other operations
// go ahead once this one has claimed what it changes, as applying a plan or removing a stack does.
type Lock interface {
	View
	// ClaimMoves must come before Move. drained, if set, names a node that others are to place nothing on.
	ClaimMoves(ctx context.Context, moves []placement.Move, drained string) error
	// Reserve is [Deployment.Reserve] for an operation that deploys nothing.
	Reserve(ctx context.Context, services []placement.ServicePlan, drained string) error
	// Holder names this holding of the lock, if a sweep must follow its holder's death.
	Holder() string
	// Refresh waits until the tasks that services have given up or moved have stopped, and then reads the cluster again.
	Refresh(ctx context.Context, services []string) error
	// Move returns once the replica has run on its new node for settle, or the move is undone.
	// Several may be under way at once, if they are of different services.
	Move(ctx context.Context, move placement.Move, settle time.Duration) error
	SetAvailability(ctx context.Context, nodeID string, to placement.Availability) error
	// Remove reports whether there was such a stack, once all of it but its volumes has gone.
	Remove(ctx context.Context, stack string) (found bool, err error)
	// Adopt makes node the home of the volumes, which are given by service.
	Adopt(ctx context.Context, volumes map[string][]string, node string) error
	// Stop returns once the services that have these volumes at home have stopped. When the lock
	// is given back, or its holder dies, they start again at whatever home is on record then.
	Stop(ctx context.Context, volumes map[string][]string, home string) error
	// Rehome changes the home of services that have been stopped, and fails with [ErrStartedMeanwhile] unless they still are.
	Rehome(ctx context.Context, volumes map[string][]string, node string) error
	SetStrategy(context.Context, placement.Strategy) error
	// Release removes what swarmplace has added to a stack or, with no name, to the whole cluster.
	Release(ctx context.Context, stack string) (unheld []Pin, err error)
	// Unlock works even if ctx has ended.
	Unlock(context.Context) error
}

// Target is a request that has been resolved against one view.
type Target interface {
	// Prepare works out the writes that would carry out a plan. It changes nothing.
	// Only a write that must fail can show a changed secret, and a dry run does not try that.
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
	// ChangedByOthers names the services to which another tool is known to have given their version.
	ChangedByOthers []string
	// Writes is false if there is nothing to apply.
	Writes bool
}

// Deployment is a plan that is ready to be applied.
type Deployment interface {
	// Reserve claims the room that the plan needs, and the other services that are to make it, until the lock is given back.
	Reserve(ctx context.Context, others []placement.ServicePlan) error
	// Apply returns once every task has its node. The view must have been a [Lock].
	Apply(context.Context) error
	// Await waits until the named services run, or have failed. It needs no lock.
	Await(ctx context.Context, services []string) ([]Outcome, error)
}

// Request is what a deploy, a rollback or a scaling asks for. One of Stack, Rollback and Scale is set.
type Request struct {
	Stack *compose.Stack
	// Rollback names a stack, and Scale is keyed by service.
	Rollback string
	Scale    map[string]uint64
	// Only, if set, names the one service of Rollback that goes back.
	Only string
	// Cause is for the log of events.
	Cause string
	// Yielded gives, for services of Scale, the record to write with the count. The others lose theirs.
	Yielded map[string]*placement.Yielded
	DeployOptions
	Images *images.Resolver
	// DryRun says that the deployment will not be applied.
	DryRun bool
}

// StackName is empty for a scaling.
func (r Request) StackName() string {
	if r.Stack != nil {
		return r.Stack.Name
	}
	return r.Rollback
}

// StackBeside returns [Request.Stack] as it is to be deployed beside the running services. running returns nil for a new one.
func (r Request) StackBeside(running func(name string) *swarm.ServiceSpec) *compose.Stack {
	if r.Reread {
		return r.Stack
	}
	return r.Stack.KeepMisread(running)
}

// Scaled returns the services of [Request.Scale] with their new counts. running returns a copy, or nil.
func (r Request) Scaled(running func(name string) *swarm.ServiceSpec) (*compose.Stack, error) {
	stack := &compose.Stack{}
	for _, name := range slices.Sorted(maps.Keys(r.Scale)) {
		spec := running(name)
		switch {
		case spec == nil:
			return nil, NoSuchService(name)
		case spec.Mode.Replicated == nil:
			return nil, badinput.Errorf("%s is a global service or a job, and has no replica count to set", name)
		}
		setCount(spec, int(r.Scale[name]), r.Yielded[name])
		stack.Services = append(stack.Services, *spec)
	}
	return stack, nil
}

// NoSuchService is the error for a name that nothing has.
func NoSuchService(name string, known ...string) error {
	return badinput.Errorf("%s", suggest.Unknown("service", name, known, "swarmplace ps"))
}

// NoEarlierVersion is the error for a [Request.Rollback] with nothing to return to.
func NoEarlierVersion(stack string) error {
	return badinput.Errorf("there is no earlier version of a stack named %s to return to", stack)
}

// OnlyWanted returns those of a stack's earlier versions that a rollback is for.
func OnlyWanted[V any](r Request, versions []V, name func(V) string) ([]V, error) {
	if len(versions) == 0 {
		return nil, NoEarlierVersion(r.Rollback)
	}
	versions = slices.DeleteFunc(slices.Clone(versions), func(v V) bool { return r.Only != "" && name(v) != r.Only })
	if len(versions) == 0 {
		return nil, badinput.Errorf("the earlier version of %s has no service named %s; `swarmplace ps %[1]s` lists what runs", r.Rollback, r.Only)
	}
	return versions, nil
}

// NoSuchStack is the error for a name that no service's stack has.
func NoSuchStack(name string, known ...string) error {
	return badinput.Errorf("%s", suggest.Unknown("stack", name, known, "swarmplace ps"))
}

// Pause waits for d, or returns why ctx ended.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// EverAllowed names the nodes that a failover could give a service, counting those that are down or drained, since they can come back.
func EverAllowed(nodes []placement.Node, service *placement.Service) []string {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		nodes[i].Down, nodes[i].Availability = false, placement.Active
	}
	allowed, _ := placement.Eligible(nodes, service) // a service that cannot be read has a warning of its own
	return allowed
}

// HasSharedData reports whether all of a service's data is in host paths that every node which could run it has on a network file system.
func HasSharedData(service *placement.Service, nodes []placement.Node) bool {
	if service.Data != "" || service.AllLocal || len(service.DataPaths) == 0 {
		return false
	}
	allowed := EverAllowed(nodes, service)
	return len(allowed) > 0 && !slices.ContainsFunc(nodes, func(node placement.Node) bool {
		runsHere := slices.ContainsFunc(service.Running, func(replica placement.Replica) bool { return replica.Node == node.Name })
		isLocal := func(path string) bool {
			return !slices.Contains(node.RemotePaths, path) && (runsHere || !slices.Contains(node.MissingPaths, path))
		}
		return (runsHere || slices.Contains(allowed, node.Name)) && slices.ContainsFunc(service.DataPaths, isLocal)
	})
}

// CheckPlain refuses what plain engines cannot run: a job, or a depends_on that could never be met.
func CheckPlain(stack *compose.Stack) error {
	cleared := map[string]bool{}
	var visit func(path []string) error
	visit = func(path []string) error {
		name := path[len(path)-1]
		if slices.Index(path, name) < len(path)-1 {
			return fmt.Errorf("depends_on goes round in a circle: %s; drop one", strings.Join(path, ", "))
		}
		for _, dependency := range stack.DependsOn[name] {
			i := slices.IndexFunc(stack.Services, func(s swarm.ServiceSpec) bool { return s.Name == dependency.Service })
			switch {
			case i < 0:
				return fmt.Errorf("service %s depends on %s, which the stack does not have; add it, or drop it from depends_on", name, dependency.Service)
			case dependency.Completes && servicespec.RestartsAlways(&stack.Services[i]):
				return fmt.Errorf("service %s waits for %s to complete, which always restarts; give that `restart: on-failure`", name, dependency.Service)
			case !cleared[dependency.Service]:
				if err := visit(append(slices.Clip(path), dependency.Service)); err != nil {
					return err
				}
			}
		}
		cleared[name] = true
		return nil
	}
	for _, spec := range stack.Services {
		if servicespec.IsJob(&spec) {
			return badinput.Errorf("service %s: plain engines have no job modes; drop the mode, and set restart_policy's condition to on-failure or none", spec.Name)
		}
		if err := visit([]string{spec.Name}); err != nil {
			return badinput.Mark(err)
		}
	}
	return nil
}
