package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Deployment is a plan that is ready to be applied to a Swarm.
type Deployment struct {
	*target
	changes []*applied
	pruned  []*api.Service
	// loginDigests is keyed by login.
	loginDigests map[string]string
	hasAwaited   bool
}

// applied is a change, and what has come of it so far.
type applied struct {
	change
	// serviceID is empty until the change has been sent. sentAt is on the manager's clock.
	serviceID string
	sentAt    time.Time
	// drift is the first known reason why the replicas may not end up as planned.
	drift   string
	monitor *monitor
}

func (c *applied) isSent() bool { return c.serviceID != "" }

// id is empty for a service that has yet to be created.
func (c *applied) id() string {
	if c.current != nil {
		return c.current.ID
	}
	return c.serviceID
}

// Apply implements [backend.Deployment]. When it returns, every service has its own spec again.
func (d *Deployment) Apply(ctx context.Context) error {
	due := d.due()
	if !d.lock.isReserved {
		if err := d.finishTurn(ctx, claim{}); err != nil {
			return err
		}
	}
	if err := d.recordPrevious(ctx); err != nil {
		d.backend.noticef("`swarmplace rollback` will not have the version before this one: %v", err)
	}
	if err := d.writeResources(ctx); err != nil {
		return err
	}
	for _, service := range d.pruned {
		if _, err := d.backend.docker.ServiceRemove(ctx, service.ID, client.ServiceRemoveOptions{}); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("remove service %s: %w", service.Spec.Name, err)
		}
		d.backend.noticef("removed service %s", service.Spec.Name)
	}
	defer d.recordSent(ctx)
	if err := d.makeChanges(ctx, due); err != nil {
		return err
	}
	if d.request.Yielded == nil {
		d.recordSamples(ctx)
	}
	return nil
}

// due returns the changes that need a write, in the order in which they are made.
func (d *Deployment) due() []*applied {
	due := slices.DeleteFunc(slices.Clone(d.changes), func(c *applied) bool { return !c.needsWrite })
	slices.SortStableFunc(due, func(a, b *applied) int { return cmp.Compare(a.method, b.method) })
	return due
}

// Reserve implements [backend.Deployment].
func (d *Deployment) Reserve(ctx context.Context, others []placement.ServicePlan) error {
	d.lock.isReserved = true
	return d.finishTurn(ctx, d.lock.claimOf(others))
}

// finishTurn makes the writes that other operations' plans depend on, and then lets those go ahead. It adds the deployment's claim to held.
func (d *Deployment) finishTurn(ctx context.Context, held claim) error {
	refused, err := d.lock.deriveLabels(ctx, d.requirements(), d.state.nodes)
	if err != nil {
		return err
	}
	held.Stack = d.stack.Name
	for _, c := range d.due() {
		for _, node := range c.afterWrite.Nodes() {
			if refused[node] != "" && d.state.lacksLevelLabel(node, &c.spec) {
				return fmt.Errorf("service %s needs a label for its required level, but %s; settle that, and deploy again", c.spec.Name, refused[node])
			}
		}
		held.add(d.state, &c.spec, c.afterWrite)
		if c.current != nil && c.replacesAll() && c.model.StartFirst && c.model.Mode == placement.Replicated {
			held.addStartFirst(&c.current.Spec)
		}
	}
	for _, service := range d.pruned {
		held.add(d.state, &service.Spec, nil)
	}
	// A home is on record before its first task can write anything.
	if d.homesChange() {
		if err := homesRecord.Update(ctx, d.backend.docker, d.editHomes); err != nil {
			return err
		}
	}
	return d.lock.publishClaim(ctx, held)
}

// makeChanges starts the changes one by one, so that no more than one service is ever
// narrowed, and follows the rolling updates side by side.
func (d *Deployment) makeChanges(ctx context.Context, due []*applied) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Node labels cannot change during a global service's update, so no preference may rest on them.
	points := !slices.ContainsFunc(due, func(c *applied) bool { return c.method == asGlobal && c.replacesAll() })
	failures := make([]error, len(due))
	var following sync.WaitGroup
	for i, c := range due {
		d.backend.notify(backend.Event{Service: c.spec.Name, Phase: backend.Placing, Wanted: c.afterWrite.Total()})
		var err error
		if c.method == asJob || c.method == inTurns {
			d.awaitNodes(ctx, due[:i])
		}
		switch c.method {
		case byRolling, asJob:
			var follow func() error
			if follow, err = d.startRollout(ctx, c, points); err == nil {
				following.Go(func() { failures[i] = about(c, follow()) })
			}
		case byGrowing, byShrinking:
			err = d.resize(ctx, c, due[:i])
		default:
			err = d.sendOnce(ctx, c)
		}
		if err != nil {
			cancel()
			following.Wait()
			return about(c, err)
		}
	}
	following.Wait()
	return errors.Join(failures...)
}

func about(c *applied, err error) error {
	if err != nil {
		return fmt.Errorf("service %s: %w", c.spec.Name, err)
	}
	return nil
}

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
		if d.hasLogin(&c.change) || mayHaveOldLogin(c.current, c.tasks) || c.tasks.Any(swarmrules.IsUnassigned) {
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
	return d.backend.writeService(ctx, c.id(), serviceWrite{login: c.login.token}, func(service *api.Service, raw rawSpec) error {
		if clean, err := steering.Clean(service.Spec); err != nil {
			return err
		} else if differ(&clean, &c.current.Spec) {
			return errForeignUpdate
		}
		err := raw.setSteering(&spec)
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
