package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// Release removes what swarmplace has added to a stack or, with no name, to the whole
// Swarm, and restarts nothing. It returns the homes that no longer hold anything.
func (l *Lock) Release(ctx context.Context, stack string) (unheld []backend.Pin, err error) {
	if l.homesError != nil {
		return nil, l.homesError
	}
	var errs []error
	// A home whose service is gone names no stack, so it goes only with the whole Swarm.
	isReleased := func(service string) bool {
		spec := l.spec(service)
		return stack == "" || spec != nil && servicespec.Stack(spec.Labels) == stack
	}
	kept := map[string]bool{}
	for i := range l.services {
		if service := &l.services[i]; isReleased(service.Spec.Name) {
			if err := l.strip(ctx, service); err != nil {
				errs = append(errs, fmt.Errorf("%s is not released, and its stack's records stay: %w", service.Spec.Name, err))
				kept[service.Spec.Name], kept[historyRecord(servicespec.Stack(service.Spec.Labels)).Name] = true, true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.homes)) {
		if h := l.homes[name]; isReleased(name) && !kept[name] {
			unheld = append(unheld, backend.Pin{Service: name, Node: l.homeName(h), Constraint: holdConstraint(h.NodeID), Volumes: h.Volumes})
		}
	}
	err = homesRecord.Update(ctx, l.backend.docker, func(recorded *homes) {
		maps.DeleteFunc(*recorded, func(name string, _ home) bool { return isReleased(name) && !kept[name] })
		kept[homesRecord.Name] = len(*recorded) > 0
	})
	now, observeErr := l.backend.observe(ctx)
	if err = errors.Join(err, observeErr); err != nil {
		return unheld, errors.Join(append(errs, err)...)
	}
	required := requirementsOf(now.services).with(l.others)
	refused, err := l.backend.relabel(ctx, slices.Sorted(maps.Keys(now.nodeNames)), func(_ string, labels map[string]string) {
		if required.derive(labels); stack == "" {
			maps.DeleteFunc(labels, isStandingLabel)
		}
	})
	errs = append(errs, err)
	for _, node := range slices.Sorted(maps.Keys(refused)) {
		errs = append(errs, fmt.Errorf("%s keeps its labels, since %s; settle that, and run this again", now.nodeNames[node], refused[node]))
	}
	for _, config := range now.configs {
		if name := config.Spec.Name; store.IsDocument(config) && !kept[name] && (stack == "" || name == historyRecord(stack).Name) {
			_, err := l.backend.docker.ConfigRemove(ctx, config.ID, client.ConfigRemoveOptions{})
			errs = append(errs, err)
		}
	}
	return unheld, errors.Join(errs...)
}

func (l *Lock) strip(ctx context.Context, service *api.Service) error {
	hasTraces := func(spec *api.ServiceSpec) bool {
		return spec != nil && len(servicespec.FieldsOf(new(l.asDeployed(*spec))).Against(servicespec.FieldsOf(spec))) > 0
	}
	switch {
	case !hasTraces(&service.Spec) && !hasTraces(service.PreviousSpec):
		return nil
	case servicespec.IsJob(&service.Spec):
		return errors.New("any update would run the job again; its next `docker stack deploy` releases it")
	case swarmrules.IsUpdating(service) || l.stored(service) != service:
		return errors.New("it is being updated, or its update is paused; finish that, or roll it back, and run this again")
	case len(l.hasOldLogin(service)) > 0:
		return errors.New(oldLoginBar + "; its next `docker stack deploy` releases it")
	}
	// The second update changes nothing but the rollback target, which would bring it all back.
	for _, edit := range []func(*api.Service, rawSpec) error{
		func(current *api.Service, raw rawSpec) error {
			return raw.set(l.asDeployed(current.Spec).TaskTemplate.Placement, "TaskTemplate", "Placement")
		},
		func(*api.Service, rawSpec) error { return nil },
	} {
		if err := l.lease.Check(ctx); err != nil {
			return err
		}
		if err := l.backend.updateService(ctx, service.ID, edit); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(steering.WithoutHandles(service.Spec).TaskTemplate.Placement.Constraints, isLevelConstraint) {
		l.backend.noticef("the required levels of %s no longer bind it, since Swarm has no constraint for \"at least\"", service.Spec.Name)
	}
	return nil
}
