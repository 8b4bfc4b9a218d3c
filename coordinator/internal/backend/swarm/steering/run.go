package steering

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Goal is what steering wants of a service.
type Goal interface {
	// Next returns the next step, or nil if there is none. It does no I/O, and reads no clock.
	Next(Service) Step
	// GiveUp says that a step could not be made, or had no effect. The goal must then come to an end without it.
	GiveUp(reason string)
}

// Swarm is one service in a Swarm.
type Swarm interface {
	// Look reads the service after the given time.
	Look(ctx context.Context, after time.Duration) (Service, error)
	// Write makes a step. It returns a [Refusal] for one that would do harm.
	Write(context.Context, Step) error
}

// Refusal says why a step was not made.
type Refusal string

func (r Refusal) Error() string { return string(r) }

const (
	// lookGap keeps a service narrowed for little longer than the scheduler's own 50 ms.
	lookGap = 15 * time.Millisecond
	// stepLimit is many times the second that a busy scheduler may take.
	stepLimit = 5 * time.Second
)

// Run makes a goal's steps, one after another, and returns the service as it was last seen.
// After an error the service may still be steered; [Recover] gives the goal that ends that.
func Run(ctx context.Context, swarm Swarm, goal Goal) (Service, error) {
	seen, err := swarm.Look(ctx, 0)
	for err == nil {
		var refusal Refusal
		switch step := goal.Next(seen).(type) {
		case nil:
			return seen, nil
		case Wait:
			seen, err = swarm.Look(ctx, step.For)
		default:
			if err = swarm.Write(ctx, step); err == nil {
				seen, err = await(ctx, swarm, goal, step)
			} else if errors.As(err, &refusal) {
				goal.GiveUp(string(refusal))
				seen, err = swarm.Look(ctx, 0)
			}
		}
	}
	return seen, err
}

func await(ctx context.Context, swarm Swarm, goal Goal, step Step) (Service, error) {
	seen, err := swarm.Look(ctx, 0)
	for started := seen.Now; err == nil && !step.isDone(seen, seen.Now.Sub(started)); {
		if seen.Now.Sub(started) > stepLimit {
			goal.GiveUp("Swarm's scheduler did not answer in time")
			break
		}
		seen, err = swarm.Look(ctx, lookGap)
	}
	return seen, err
}

// Step is one write to Swarm, or a wait. The types in this file, and [Try], are all that there are.
type Step interface {
	// isDone reports whether the step has had its effect, so long after it was made.
	isDone(s Service, waited time.Duration) bool
}

// Narrowing leaves the scheduler only the wanted choice for a new task.
type Narrowing struct {
	// Deny lists the nodes to close, and Only, if set, is the one node that this leaves.
	Deny []string
	Only string
	// Cap closes the nodes that have so many tasks. Unlike Deny, it does not bind those that run.
	Cap int
	// Point is a node to prefer. It wins while it has fewer tasks than all the others together.
	Point string
}

// Add raises the replica count, and waits until the scheduler has dealt with the new tasks.
type Add struct {
	Narrowing
	Replicas int
}

func (a Add) isDone(s Service, _ time.Duration) bool {
	return len(s.slots()) >= a.Replicas && !s.has(Waiting)
}

// Mark gives so many Slots on Nodes a second task, which no node can run. A scale-down removes such slots first.
// With no nodes it is a test: only a task that any change of placement would restart gets a second.
type Mark struct {
	Nodes []string
	Slots int
}

// probeFor is many times what Swarm's updater takes to make its first task.
const probeFor = 500 * time.Millisecond

func (m Mark) isDone(s Service, waited time.Duration) bool {
	if len(m.Nodes) == 0 {
		return len(s.markedSlots()) > 0 || waited >= probeFor
	}
	// A failover can take a task off the nodes before it is marked.
	onNodes := s.where(func(task Task) bool { return task.holdsSlot() && slices.Contains(m.Nodes, task.Node) })
	return len(s.markedSlots()) >= min(m.Slots, len(onNodes))
}

// Replace stops one task on a denied node, and waits until the next task of its slot has a node.
type Replace struct {
	Narrowing
	earlier map[string]bool
}

func (r Replace) isDone(s Service, _ time.Duration) bool {
	return slices.ContainsFunc(s.Tasks, func(task Task) bool { return !r.earlier[task.ID] }) && !s.has(Waiting)
}

// Open gives the service its own placement back, with a count that need not be the last.
type Open struct{ Replicas int }

// repeatAfter is how soon a count is written again. Swarm does not retry a removal that met a conflict.
const repeatAfter = time.Second

func (o Open) isDone(s Service, waited time.Duration) bool {
	return len(s.slots()) == o.Replicas && len(s.markedSlots()) == 0 || waited >= repeatAfter
}

// Finish writes the spec as the user gave it.
type Finish struct{ Replicas int }

func (f Finish) isDone(s Service, waited time.Duration) bool {
	return !s.RollbackSteered || (len(s.slots()) == f.Replicas || waited >= repeatAfter) && !s.has(Waiting)
}

// Lower writes that spec with a lower count, to drop the tasks that have no node.
type Lower struct{ Replicas int }

func (l Lower) isDone(s Service, waited time.Duration) bool { return Open(l).isDone(s, waited) }

// Repeat writes that spec again, so that `docker service rollback` cannot return to a steering spec.
type Repeat struct{}

func (Repeat) isDone(Service, time.Duration) bool { return true }

// Labels holds a service's label, by node ID. [Closed] closes a node. Nodes with
// any other value, and those with none, are the groups that tasks are spread over.
type Labels map[string]string

// Closed is the value in [Labels] for a node that takes no task.
const Closed = "closed"

// Relabel gives the nodes exactly these labels, as far as that is harmless.
type Relabel struct{ Labels Labels }

func (Relabel) isDone(Service, time.Duration) bool { return true }

// Send writes a new version, and waits until so many of its tasks have a node.
type Send struct {
	assigned int
	earlier  map[string]bool
}

// stopPatience is how long nodes stay closed for a new task that needs the room of one that is stopping.
const stopPatience = 2 * time.Second

func (u Send) isDone(s Service, waited time.Duration) bool {
	fresh := s.where(func(task Task) bool { return !u.earlier[task.ID] && task.Node != "" })
	if s.has(Unschedulable) && len(fresh) < u.assigned {
		return !s.has(Stopping) && !s.has(Waiting) && waited >= stopPatience/4 || waited >= stopPatience
	}
	isLeft := func(task Task) bool { return task.State == Waiting || task.holdsSlot() && task.Outdated }
	isComplete := len(s.slots()) == s.Replicas && u.assigned <= s.Replicas && !slices.ContainsFunc(s.Tasks, isLeft)
	return len(fresh) >= u.assigned || isComplete || s.Halted || waited >= 2*stopPatience
}

// Wait writes nothing, and looks again after a while.
type Wait struct{ For time.Duration }

func (Wait) isDone(Service, time.Duration) bool { return true }
