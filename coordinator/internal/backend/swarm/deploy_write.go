package swarm

import (
	"context"
	"errors"
	"fmt"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// steer takes up a change, whose first write sends spec.
func (d *Deployment) steer(c *applied, spec api.ServiceSpec) *steered {
	s := d.lock.steerNew(spec)
	if c.current != nil {
		s = d.lock.steer(d.state, c.current)
	}
	s.spec = spec
	s.send = func(ctx context.Context, spec api.ServiceSpec) (string, error) {
		err := d.send(ctx, c, spec)
		return c.id(), err
	}
	return s
}

// sendOnce makes a change with one write, as Docker would.
func (d *Deployment) sendOnce(ctx context.Context, c *applied) error {
	if err := d.lock.lease.Check(ctx); err != nil {
		return err
	}
	spec := c.spec
	if c.current != nil && !c.replacesAll() {
		d.backend.noteRollbackTarget(d.state, c.current, false)
		// Whatever might restart a task, or replace one that waits for a node, waits for the next version.
		if tasks := c.tasks; d.hasLogin(&c.change) || mayHaveOldLogin(c.current, tasks) || tasks.Any(swarmrules.IsUnassigned) {
			spec = d.withKeptHandles(c)
		}
	}
	return d.send(ctx, c, spec)
}

// withKeptHandles returns the wanted spec, with the very placement of the running service unless the user has changed that.
func (d *Deployment) withKeptHandles(c *applied) api.ServiceSpec {
	spec := c.spec
	if c.current != nil && c.current.Spec.TaskTemplate.Placement != nil && !c.differs.Under(servicespec.PlacementFields) {
		spec.TaskTemplate.Placement = c.current.Spec.TaskTemplate.Placement
	}
	return spec
}

// noteRollbackTarget says so if a write that brings no new version costs a service its rollback target.
// With isEditLost, the settings that the operation itself replaces are lost too.
func (b *Backend) noteRollbackTarget(state *State, service *api.Service, isEditLost bool) {
	if previous := service.PreviousSpec; !isEditLost {
		if previous == nil {
			return
		}
		before, now := state.asDeployed(*previous), state.asDeployed(service.Spec)
		if before.Mode = now.Mode; !differ(&before, &now) {
			return
		}
	}
	b.noticef("this overwrites the target of `docker service rollback %s`; for a stack, `swarmplace rollback` still has the version before", service.Spec.Name)
}

// send creates or updates the service.
func (d *Deployment) send(ctx context.Context, c *applied, spec api.ServiceSpec) error {
	c.sentAt = time.Now().Add(d.backend.clockOffset)
	if c.current != nil {
		if err := d.update(ctx, c, spec); err != nil {
			return fmt.Errorf("update it: %w", err)
		}
		c.serviceID = c.current.ID
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	created, err := d.backend.docker.ServiceCreate(ctx, client.ServiceCreateOptions{Spec: spec, EncodedRegistryAuth: c.login.token})
	if err != nil {
		return fmt.Errorf("create it: %w", err)
	}
	c.serviceID = created.ID
	for _, warning := range created.Warnings {
		d.backend.noticef("%s", warning)
	}
	return nil
}

func (d *Deployment) update(ctx context.Context, c *applied, spec api.ServiceSpec) error {
	// Swarm passes over a task that differs from its service in placement alone,
	// without looking at the ports, so new ports would never reach it.
	if c.differs.AltersEndpoint() && !c.differs.AltersTasks() && c.tasks.Live().Any(func(task *api.Task) bool {
		return swarmrules.TaskDifference(task, &spec.TaskTemplate).Under(servicespec.PlacementFields)
	}) {
		spec.TaskTemplate.ForceUpdate++
	}
	return d.backend.updateWithLogin(ctx, c.id(), c.login.token, func(service *api.Service, raw rawSpec) error {
		if clean, err := steering.Clean(service.Spec); err != nil {
			return err
		} else if differ(&clean, &c.current.Spec) {
			return errForeignUpdate
		}
		err := errors.Join(raw.setSteering(&spec), raw.set(spec.RollbackConfig, "RollbackConfig"))
		if c.differs.AltersEndpoint() {
			err = errors.Join(err, raw.set(spec.EndpointSpec, "EndpointSpec"))
		}
		if c.differs.AltersTasks() {
			return errors.Join(err, raw.set(spec.TaskTemplate, "TaskTemplate"))
		}
		// Swarm tells an empty field from a missing one, so the stored template is the only safe one.
		return errors.Join(err, raw.set(spec.TaskTemplate.ForceUpdate, "TaskTemplate", "ForceUpdate"))
	})
}
