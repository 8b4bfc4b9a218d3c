// Package diff compares a stack, as it is wanted, with what runs. It is pure, and it is
// the only comparison: a Swarm, plain engines and a cluster file all go through it.
package diff

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Stack is what an operation wants to run.
type Stack struct {
	// Name is empty if only replica counts change.
	Name     string
	Services []Service
	// Prune asks that the stack's other services be removed.
	Prune bool
}

// Service is one service that is wanted.
type Service struct {
	Model placement.Service
	// Wanted and Running are its settings, in the form that its backend stores. Running is nil if it is new.
	Wanted, Running servicespec.Fields
	// AtLeast is the least that the change counts as, for a reason that the settings do not show.
	AtLeast placement.Change
	// Retry asks that it be deployed even if nothing differs.
	Retry bool
}

// Diff is how the cluster differs from a [Stack].
type Diff struct {
	// Changes has an entry for each wanted service, in the same order, whether or not it differs.
	Changes []Change
	// Remove names the services to prune.
	Remove   []string
	Warnings []string
	plain    bool
}

// Change is one wanted service beside the running one.
type Change struct {
	// Model is the wanted service. Its Change says what kind of difference there is.
	Model placement.Service
	// Running is nil if the service is new.
	Running *placement.Service
	// Fields lists what differs in the spec, and Settings the same in a stack file's words.
	Fields   servicespec.Difference
	Settings []string
	retry    bool
}

// Compare sets stack beside the snapshot. members names the services that the stack has now.
func Compare(stack Stack, snapshot placement.Snapshot, members []string) (Diff, error) {
	running := make(map[string]*placement.Service, len(snapshot.Services))
	for i := range snapshot.Services {
		running[snapshot.Services[i].Name] = &snapshot.Services[i]
	}
	d := Diff{plain: snapshot.Plain}
	var refusals []error
	for _, service := range stack.Services {
		name := service.Model.Name
		change := Change{Model: service.Model, Running: running[name], retry: service.Retry}
		if change.Running != nil {
			change = change.Between(service.Wanted, service.Running)
			change.Model.Change = max(change.kind(), service.AtLeast)
			refusals = append(refusals, d.checkIdentity(change, stack.Name == "" || slices.Contains(members, name)))
		}
		d.Changes = append(d.Changes, change)
		delete(running, name)
	}
	for _, name := range members {
		if running[name] != nil && stack.Prune {
			d.Remove = append(d.Remove, name)
		} else if running[name] != nil {
			d.Warnings = append(d.Warnings, name+" is not in this version of the stack, and is left running; --prune removes it")
		}
	}
	return d, badinput.Mark(errors.Join(refusals...))
}

// Between returns the change with the differences between two versions of its settings.
func (c Change) Between(wanted, running servicespec.Fields) Change {
	c.Fields, c.Settings = wanted.Against(running), wanted.Settings(running)
	return c
}

func (c Change) kind() placement.Change {
	switch {
	case swarmrules.ReplacesTasks(c.Model.Mode, c.Fields):
		return placement.Replaced
	case len(c.Fields.Without("Mode.Replicated")) > 0:
		return placement.Amended
	}
	return placement.Unchanged
}

func (d Diff) checkIdentity(c Change, isMember bool) error {
	switch name := c.Model.Name; {
	case !isMember:
		return fmt.Errorf("service %s: a service of that name exists outside this stack; remove it, or rename one of them", name)
	case c.Model.Mode == c.Running.Mode:
		return nil
	case d.plain:
		return fmt.Errorf("service %s: its mode has changed; deploy once without it and with --prune, or rename it", name)
	default:
		return fmt.Errorf("service %s: its mode has changed, which Swarm does not allow; run `docker service rm %[1]s` first", name)
	}
}

// Request returns what the planner is to place.
func (d Diff) Request() placement.Request {
	request := placement.Request{Remove: d.Remove}
	for _, c := range d.Changes {
		request.Services = append(request.Services, c.Model)
	}
	return request
}

// PlanOf returns a wanted service's part of a plan.
func PlanOf(plan placement.Plan, name string) *placement.ServicePlan {
	i, _ := slices.BinarySearchFunc(plan.Services, name, func(s placement.ServicePlan, name string) int {
		return cmp.Compare(s.Name, name)
	})
	return &plan.Services[i]
}

// IsDue reports whether the service needs a write, for its settings or for the plan.
func (c Change) IsDue(plan placement.Plan) bool {
	return len(c.Fields) > 0 || c.retry || PlanOf(plan, c.Model.Name).Action != placement.None
}

// Restarts counts the running replicas that the plan replaces or moves.
func (c Change) Restarts(plan placement.Plan) int {
	if c.Model.Change != placement.Replaced {
		return c.moves(plan)
	}
	return len(c.Running.Running) - c.Stops(plan)
}

// Stops counts the running replicas that the plan has no node for.
func (c Change) Stops(plan placement.Plan) int {
	count := len(c.Running.Running)
	for _, node := range PlanOf(plan, c.Model.Name).Nodes {
		count -= node.Replicas
	}
	return max(0, count)
}

func (c Change) moves(plan placement.Plan) (count int) {
	for _, move := range plan.Moves {
		if move.Service == c.Model.Name {
			count++
		}
	}
	return count
}

// LacksImage names the nodes that should fetch the image before any of the service's tasks is stopped.
func (c Change) LacksImage(plan placement.Plan) (nodes []string) {
	if c.Running == nil || len(c.Running.Running) == 0 {
		return nil
	}
	isNew, movesAny := c.Model.Image != c.Running.Image, c.moves(plan) > 0
	for _, planned := range PlanOf(plan, c.Model.Name).Nodes {
		isThere := func(replica placement.Replica) bool { return replica.Node == planned.Node }
		if isNew || movesAny && !slices.ContainsFunc(c.Running.Running, isThere) {
			nodes = append(nodes, planned.Node)
		}
	}
	return nodes
}

// CheckWriters refuses a start-first update of a service that is held to its volume.
func (d Diff) CheckWriters(plan placement.Plan) error {
	const refusal = "service %s: a start-first update would run two tasks on its volume on %s at once; " +
		"set `order: stop-first` under update_config, or pass --allow-two-writers"
	var refusals []error
	for _, c := range d.Changes {
		overlaps := c.Model.Change == placement.Replaced && c.Model.StartFirst
		// A plain engine that is away may still run its container.
		if home := PlanOf(plan, c.Model.Name).Home; overlaps && home != "" && (d.plain || len(c.Running.Running) > 0) {
			refusals = append(refusals, fmt.Errorf(refusal, c.Model.Name, home))
		}
	}
	return badinput.Mark(errors.Join(refusals...))
}
