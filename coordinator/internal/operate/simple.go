package operate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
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
	err = e.runOne(ctx, "rm "+stack, backend.Scope{Stack: stack}, func(backend.Inventory) (step, error) { return remove, nil })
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
	return e.runOne(ctx, "activate "+node, backend.Scope{Node: node}, func(inventory backend.Inventory) (step, error) {
		for _, known := range inventory.Nodes {
			if known.Name == node {
				return setAvailability{known.ID, placement.Active}, nil
			}
		}
		return nil, noSuchNode(node)
	})
}

func noSuchNode(name string) error {
	return badinput.Errorf("there is no node named %s; `swarmplace nodes` lists them", name)
}

// Adopt makes node the home of a service's volumes, and of every service that shares one, and returns their names.
func (e *Executor) Adopt(ctx context.Context, service, node string, force bool) ([]string, error) {
	op := operation[map[string][]string]{name: "data adopt " + service}
	op.plan = func(ctx context.Context, view backend.View) (p planned[map[string][]string], err error) {
		cluster, err := e.Observe(ctx, view)
		if err != nil {
			return p, err
		}
		p.result = sharers(&cluster, service)
		p.scope.Services, p.steps = slices.Collect(maps.Keys(p.result)), []step{setHome{p.result, node}}
		return p, badinput.Mark(checkAdoption(&cluster, service, node, p.result[service], force))
	}
	op.announce = func(volumes map[string][]string) {
		if len(volumes[service]) == 0 {
			e.noticef("no service is named %s yet, so this waits for its deploy; the name must include the stack's, as in shop_db", service)
		}
	}
	volumes, err := run(ctx, e, op)
	return slices.Sorted(maps.Keys(volumes)), err
}

// sharers returns the named volumes of a service, and of each with a home that shares one with those, by service.
func sharers(cluster *observe.Cluster, service string) map[string][]string {
	group, homes := map[string][]string{service: nil}, cluster.Snapshot.Homes
	if running := cluster.Service(service); running != nil {
		group[service] = running.Volumes
	} else if i := slices.IndexFunc(homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		group[service] = homes[i].Volumes
	}
	for shared, grown := group[service], true; grown; {
		grown = false
		for _, home := range homes {
			if _, in := group[home.Service]; !in && slices.ContainsFunc(home.Volumes, func(v string) bool { return slices.Contains(shared, v) }) {
				group[home.Service], shared, grown = home.Volumes, slices.Concat(shared, home.Volumes), true
			}
		}
	}
	return group
}

func checkAdoption(cluster *observe.Cluster, service, node string, volumes []string, force bool) error {
	target := cluster.Node(node)
	if target == nil {
		return noSuchNode(node)
	}
	if running := cluster.Service(service); running != nil {
		if len(volumes) == 0 || running.Mode.IsGlobal() {
			return fmt.Errorf("%s is global or has no named local volume, so it has no home to change", service)
		}
		if running.Data != "" || slices.ContainsFunc(running.Running, func(r placement.Replica) bool { return r.Node != running.Running[0].Node }) {
			return fmt.Errorf("%s runs on several nodes, or is labelled swarmplace.data, so it has no one home", service)
		}
		if allowed, _ := placement.Eligible([]placement.Node{*target}, running); len(allowed) == 0 && !force {
			return fmt.Errorf("%s could not run on %s, which is not active or does not meet its constraints; see `swarmplace explain %[1]s`, or pass --force", service, node)
		}
	}
	for _, volume := range volumes {
		if !force && !target.Stale && !target.VolumesUnknown && !slices.Contains(target.Volumes, volume) {
			return fmt.Errorf("%s has no volume %s, so %s would start empty; restore the volume there first, or pass --force", node, volume, service)
		}
	}
	return nil
}
