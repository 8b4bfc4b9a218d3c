package operate

import (
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/placement"
)

// runOne runs an operation of one step, which choose picks for an inventory.
func (e *Executor) runOne(ctx context.Context, name string, scope backend.Scope, choose func(backend.Inventory) (step, error)) error {
	_, err := run(ctx, e, operation[step]{name: name, plan: func(_ context.Context, view backend.View) (planned[step], error) {
		chosen, err := choose(view.Inventory())
		return planned[step]{scope: scope, steps: []step{chosen}}, err
	}})
	return err
}

// Remove deletes a stack, and reports whether there was one.
func (e *Executor) Remove(ctx context.Context, stack string) (found bool, err error) {
	remove := &removeStack{name: stack}
	err = e.runOne(ctx, "rm "+stack, backend.Scope{Stack: stack}, func(inventory backend.Inventory) (step, error) {
		var changes []eventlog.Change
		for _, service := range inventory.Services {
			if service.Stack == stack {
				changes = append(changes, eventlog.Removed(service.Name, stack))
			}
		}
		return logAs(eventlog.Remove, changes, remove), nil
	})
	return remove.wasFound, err
}

// Release removes what swarmplace has added to a stack or, with no name, to the whole Swarm.
func (e *Executor) Release(ctx context.Context, stack string) (unheld []backend.Pin, err error) {
	release, scope := &releaseStack{name: stack}, backend.Scope{Stack: stack, All: stack == ""}
	err = e.runOne(ctx, "release "+stack, scope, func(inventory backend.Inventory) (step, error) {
		isMember := func(service placement.Service) bool { return service.Stack == stack }
		if stack != "" && !inventory.Plain && !slices.ContainsFunc(inventory.Services, isMember) {
			return nil, backend.NoSuchStack(stack)
		}
		return release, nil
	})
	return release.unheld, err
}

// SetStrategy sets the cluster's default strategy.
func (e *Executor) SetStrategy(ctx context.Context, strategy placement.Strategy) error {
	return e.runOne(ctx, "strategy "+string(strategy), backend.Scope{}, func(backend.Inventory) (step, error) {
		return setStrategy(strategy), badinput.Mark(placement.Options{Strategy: strategy}.Validate())
	})
}

// Activate lets a node take tasks again.
func (e *Executor) Activate(ctx context.Context, node string) error {
	return e.makeAvailable(ctx, "activate "+node, node, placement.Active)
}

func (e *Executor) makeAvailable(ctx context.Context, name, node string, to placement.Availability) error {
	return e.runOne(ctx, name, backend.Scope{Node: node}, func(inventory backend.Inventory) (step, error) {
		for _, known := range inventory.Nodes {
			if known.Name == node {
				return changeAvailability(&known, to), nil
			}
		}
		return nil, noSuchNode(node, inventory.Nodes)
	})
}

func noSuchNode(name string, nodes []placement.Node) error {
	var known []string
	for _, node := range nodes {
		known = append(known, node.Name)
	}
	return badinput.Errorf("%s", suggest.Unknown("node", name, known, "swarmplace nodes"))
}
