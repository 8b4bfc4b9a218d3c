package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/compose/convert"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// Remove deletes a stack's services, secrets, configs and networks. It returns
// once their tasks and networks are gone, so that a deploy can follow at once.
// It reports whether the stack had anything to remove. Volumes are left alone.
func (l *Lock) Remove(ctx context.Context, stack string) (found bool, err error) {
	b, state := l.backend, l.State
	held := claim{Stack: stack}
	for i := range state.services {
		if spec := &state.services[i].Spec; servicespec.Stack(spec.Labels) == stack {
			held.add(state, spec, nil)
		}
	}
	if err := l.publishClaim(ctx, held); err != nil {
		return false, err
	}
	var errs []error
	remove := func(kind, name string, labels map[string]string, call func() error) {
		if servicespec.Stack(labels) != stack {
			return
		}
		found = true
		if err := call(); err != nil && !errdefs.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("remove %s %s: %w", kind, name, err))
			return
		}
		b.noticef("removed %s %s", kind, name)
	}
	for _, service := range state.services {
		remove("service", service.Spec.Name, service.Spec.Labels, func() error {
			_, err := b.docker.ServiceRemove(ctx, service.ID, client.ServiceRemoveOptions{})
			return err
		})
	}
	if len(errs) > 0 {
		return found, errors.Join(errs...)
	}
	if err := b.awaitTasksGone(ctx, state, stack); err != nil {
		return found, err
	}
	for _, secret := range state.secrets {
		remove("secret", secret.Spec.Name, secret.Spec.Labels, func() error {
			_, err := b.docker.SecretRemove(ctx, secret.ID, client.SecretRemoveOptions{})
			return err
		})
	}
	for _, config := range state.configs {
		remove("config", config.Spec.Name, config.Spec.Labels, func() error {
			_, err := b.docker.ConfigRemove(ctx, config.ID, client.ConfigRemoveOptions{})
			return err
		})
	}
	for _, network := range state.networks {
		remove("network", network.Name, network.Labels, func() error { return b.removeNetwork(ctx, network.ID) })
	}
	if record := state.config(historyRecord(stack).Name); record != nil && len(errs) == 0 {
		if _, err := b.docker.ConfigRemove(ctx, record.ID, client.ConfigRemoveOptions{}); err != nil {
			errs = append(errs, fmt.Errorf("remove config %s: %w", record.Spec.Name, err))
		}
	}
	return found, errors.Join(errs...)
}

// awaitTasksGone waits for the stack's tasks to stop, but not for those on a
// node that is down, which cannot say that they have.
func (b *Backend) awaitTasksGone(ctx context.Context, state *State, stack string) error {
	for {
		tasks, err := b.docker.TaskList(ctx, client.TaskListOptions{Filters: client.Filters{}.Add("label", convert.LabelNamespace+"="+stack)})
		if err != nil {
			return fmt.Errorf("list the tasks of %s: %w", stack, err)
		}
		left := 0
		for i := range tasks.Items {
			if task := &tasks.Items[i]; !swarmrules.HasEnded(task) && state.isReady(task.NodeID) {
				left++
			}
		}
		if left == 0 {
			return nil
		}
		if err := backend.Pause(ctx, awaitInterval); err != nil {
			return fmt.Errorf("%d tasks of %s have not stopped: %w", left, stack, err)
		}
	}
}

// removeNetwork removes a network, and waits until the manager's own engine has
// let go of it. Until then, a new network of the same name would be refused.
func (b *Backend) removeNetwork(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for removed := false; ; {
		_, err := b.docker.NetworkRemove(ctx, id, client.NetworkRemoveOptions{})
		switch {
		case errdefs.IsNotFound(err):
			return nil
		case err == nil && !removed:
			removed = true
			continue
		case err != nil && !removed && !strings.Contains(err.Error(), "in use by task"):
			return err
		}
		if stopped := backend.Pause(ctx, awaitInterval); stopped != nil {
			return errors.Join(err, stopped)
		}
	}
}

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
			if err := l.release(ctx, service); err != nil {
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

// release also gives a service its own count back, since nothing will return what it has yielded afterwards.
func (l *Lock) release(ctx context.Context, service *api.Service) error {
	if err := l.strip(ctx, service); err != nil || service.Spec.Labels[labels.Yielded] == "" {
		return err
	}
	if swarmrules.IsUpdating(service) {
		return errors.New("it has yielded replicas, and is being updated; finish that, or roll it back, and run this again")
	}
	l.backend.noticef("%s gets back what it has yielded; Swarm leaves a replica pending while there is no room", service.Spec.Name)
	return l.backend.updateService(ctx, service.ID, func(current *api.Service, raw rawSpec) error {
		spec := current.Spec
		backend.Request{}.KeepYieldIn(&spec, nil)
		return raw.setSteering(&spec)
	})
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
	model, _ := servicespec.Model(asWritten(service.Spec), nil) // a bad label does not keep it from being released
	s := l.steer(l.State, service)
	if restarts, err := s.restartsAtAnyWrite(ctx, l.State, service, &model); err != nil {
		return err
	} else if restarts {
		return errors.New(olderEngineBar + "; its next `docker stack deploy` releases it")
	}
	if s.hasWritten {
		if err := s.run(ctx, &steering.Resize{Replicas: s.replicas}); err != nil {
			return err
		}
	}
	if err := l.rewritePlacement(ctx, service.ID, l.asDeployed); err != nil {
		return err
	}
	if slices.ContainsFunc(steering.WithoutHandles(service.Spec).TaskTemplate.Placement.Constraints, isLevelConstraint) {
		l.backend.noticef("the required levels of %s no longer bind it, since Swarm has no constraint for \"at least\"", service.Spec.Name)
	}
	return nil
}
