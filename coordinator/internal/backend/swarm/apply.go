package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// method is how a change is made. Changes are made in this order, which frees room before it is needed.
type method int

const (
	// byAmending is one write that starts no task.
	byAmending method = iota
	byShrinking
	byRolling
	byGrowing
	// A global service needs no steering. It goes last, since no node can be labelled during its update.
	asGlobal
)

// Apply makes the changes of the last comparison, and returns once Swarm has
// assigned their tasks and every service has its own spec again.
func (d *Deployment) Apply(ctx context.Context, plan placement.Plan) error {
	due := d.dueChanges(plan)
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
	d.recordSamples(ctx, plan)
	return nil
}

// dueChanges returns the changes that need a write, with their targets and methods, in the order to make them.
func (d *Deployment) dueChanges(plan placement.Plan) (due []*change) {
	nodes := map[string]placement.Node{}
	for _, node := range d.state.modelNodes() {
		nodes[node.ID] = node
	}
	for _, c := range d.changes {
		if !c.isDue(plan) {
			continue
		}
		c.doomed = d.doomedTasks(c, nodes)
		c.afterWrite = d.deferMoves(plan, c, nodes)
		if c.method = d.methodOf(c); len(c.differs) > 0 || c.login.changed || c.current == nil || len(c.laterMoves) == 0 {
			due = append(due, c)
		}
	}
	slices.SortStableFunc(due, func(a, b *change) int { return cmp.Compare(a.method, b.method) })
	return due
}

// doomedTasks returns the IDs of the tasks that Swarm will replace, whether or not their template differs.
func (d *Deployment) doomedTasks(c *change, nodes map[string]placement.Node) map[string]bool {
	doomed := map[string]bool{}
	if c.restartsAll {
		for _, task := range d.state.hasOldLogin(c.current) {
			doomed[task.ID] = true
		}
	}
	for _, task := range d.state.tasks[c.serviceID] {
		// Swarm also replaces a task that has no node yet, for any change of placement.
		mustLeave := swarmrules.IsLive(task) && c.differs.Under(servicespec.PlacementFields) && (task.NodeID == "" || !swarmrules.Meets(nodes[task.NodeID], &c.model))
		if mustLeave || c.differs.AltersEndpoint() || servicespec.IsJob(&c.spec) {
			doomed[task.ID] = true
		}
	}
	return doomed
}

// deferMoves returns where a service is to be after its update. An update can
// empty a node that no longer qualifies; any other move is made by itself, later.
func (d *Deployment) deferMoves(plan placement.Plan, c *change, nodes map[string]placement.Node) steering.Counts {
	target := d.target(plan, c)
	if c.laterMoves = nil; c.replacesAll() {
		return target
	}
	for _, move := range plan.Moves {
		from, to := d.state.nodeIDs[move.From], d.state.nodeIDs[move.To]
		if move.Service == c.spec.Name && (len(c.doomed) == 0 || swarmrules.Meets(nodes[from], &c.model)) {
			c.laterMoves = append(c.laterMoves, move)
			target[from]++
			target[to]--
		}
	}
	return target
}

// target returns a service's planned replicas by node ID.
func (d *Deployment) target(plan placement.Plan, c *change) steering.Counts {
	target := steering.Counts{}
	for _, count := range backend.PlanOf(&plan, c.spec.Name).Nodes {
		target[d.state.nodeIDs[count.Node]] = count.Replicas
	}
	return target
}

func (d *Deployment) methodOf(c *change) method {
	switch {
	case servicespec.IsGlobal(&c.spec):
		return asGlobal
	case servicespec.IsJob(&c.spec) || c.replacesAll() || len(c.doomed) > 0:
		return byRolling
	case c.current == nil || servicespec.Replicas(&c.spec) > servicespec.Replicas(&c.current.Spec):
		return byGrowing
	case servicespec.Replicas(&c.spec) < servicespec.Replicas(&c.current.Spec):
		return byShrinking
	}
	return byAmending
}

func (c *change) replacesAll() bool { return c.kind == placement.Replaced || c.restartsAll }

// finishTurn makes the writes that other operations' plans depend on, and then lets those go ahead.
func (d *Deployment) finishTurn(ctx context.Context, due []*change) error {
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
func (d *Deployment) makeChanges(ctx context.Context, due []*change) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A pointer could not be moved on during a global service's update, and would mislead.
	points := !slices.ContainsFunc(due, func(c *change) bool { return c.method == asGlobal && c.replacesAll() })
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

func about(c *change, err error) error {
	if err != nil {
		return fmt.Errorf("service %s: %w", c.spec.Name, err)
	}
	return nil
}
