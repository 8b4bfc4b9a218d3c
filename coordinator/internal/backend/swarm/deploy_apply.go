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
	due := slices.DeleteFunc(slices.Clone(d.changes), func(c *applied) bool { return !c.needsWrite })
	slices.SortStableFunc(due, func(a, b *applied) int { return cmp.Compare(a.method, b.method) })
	if err := d.finishTurn(ctx, due); err != nil {
		return err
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
	d.recordSamples(ctx)
	return nil
}

// finishTurn makes the writes that other operations' plans depend on, and then lets those go ahead.
func (d *Deployment) finishTurn(ctx context.Context, due []*applied) error {
	refused, err := d.lock.deriveLabels(ctx, d.requirements(), d.state.nodes)
	if err != nil {
		return err
	}
	held := claim{Stack: d.stack.Name}
	for _, c := range due {
		for _, node := range c.afterWrite.Nodes() {
			if refused[node] != "" && d.state.lacksLevelLabel(node, &c.spec) {
				return fmt.Errorf("service %s needs a label for its required level, but %s; settle that, and deploy again", c.spec.Name, refused[node])
			}
		}
		held.add(d.state, &c.spec, c.afterWrite)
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
	return d.lock.record(ctx, held)
}

// makeChanges starts the changes one by one, so that no more than one service is ever
// narrowed, and follows the rolling updates side by side.
func (d *Deployment) makeChanges(ctx context.Context, due []*applied) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A pointer could not be moved on during a global service's update, and would mislead.
	points := !slices.ContainsFunc(due, func(c *applied) bool { return c.method == asGlobal && c.replacesAll() })
	failures := make([]error, len(due))
	var following sync.WaitGroup
	for i, c := range due {
		d.backend.notify(backend.Event{Service: c.spec.Name, Phase: backend.Placing, Wanted: c.afterWrite.Total()})
		var err error
		switch c.method {
		case byRolling:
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
