package swarm

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/client"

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
	if err := l.record(ctx, held); err != nil {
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
		if err := pause(ctx, awaitInterval); err != nil {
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
		if stopped := pause(ctx, awaitInterval); stopped != nil {
			return errors.Join(err, stopped)
		}
	}
}
