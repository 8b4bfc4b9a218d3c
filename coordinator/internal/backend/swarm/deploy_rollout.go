package swarm

import (
	"cmp"
	"context"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// startRollout sends a change that replaces tasks, and returns once the first have a node. follow then steers the rest.
func (d *Deployment) startRollout(ctx context.Context, c *applied, points bool) (follow func() error, err error) {
	isJob := servicespec.IsJob(&c.spec)
	goal := &steering.Rollout{
		Rules: d.state.rules(&c.model, c.id()), Target: c.afterWrite,
		StartFirst: servicespec.StartsFirst(c.spec.UpdateConfig), Batch: 1, Points: points && !isJob,
	}
	if config := c.spec.UpdateConfig; config != nil {
		goal.Batch = int(config.Parallelism)
	}
	if c.planned.Shuffles {
		goal.GiveUp("a start-first update passed one spare node from replica to replica, in an order that Swarm chose")
	}
	progress := &rolloutProgress{applied: c, backend: d.backend, earlier: map[string]bool{}}
	for _, task := range c.tasks {
		progress.earlier[task.ID] = true
	}
	var before steering.Service
	if c.current != nil && !isJob {
		before = d.backend.describe(c.current, c.tasks)
	}
	spec := c.spec
	// A service with a registry login can be given a handle only while all its tasks are replaced.
	if goal.NeedsHandle(before) || d.hasLogin(&c.change) && !isJob {
		// Under a token of its own, a node can be closed before the write, and is not closed to the version before.
		spec = goal.WithHandle(spec, steering.NewToken())
	}
	s := d.steer(c, spec)
	s.review = progress.review
	if err := s.run(ctx, goal); err != nil {
		return nil, err
	}
	return func() error {
		goal.Follow()
		err := s.run(ctx, goal)
		c.drift = cmp.Or(progress.drift, goal.Drift)
		isUnplanned := func(node string) bool { return c.afterWrite[node] == 0 }
		// A command that does not wait makes no repair, so this may be the only word of it.
		if err == nil && c.current != nil && c.model.KeepsData() && slices.ContainsFunc(goal.Placed.Nodes(), isUnplanned) {
			d.backend.noticef("Swarm has put a replica of %s on a node without its data; `swarmplace data ls` shows where it runs", c.spec.Name)
		}
		return err
	}, nil
}

// rolloutProgress tells old tasks from new ones, and reports how far an update has come.
type rolloutProgress struct {
	*applied
	backend *Backend
	// earlier holds the IDs of the tasks from before the change, and outdated those whose template is not the new one.
	earlier, outdated map[string]bool
	// written is the service as it was first seen after the write.
	written *api.Service
	drift   string
}

func (p *rolloutProgress) review(service *api.Service, tasks swarmrules.TaskList, seen *steering.Service) {
	if p.isSent() && p.written == nil {
		p.written, p.outdated = service, map[string]bool{}
		for _, task := range tasks {
			p.outdated[task.ID] = p.earlier[task.ID] && swarmrules.TaskDifference(task, &service.Spec.TaskTemplate).AltersTasks()
		}
	}
	event := backend.Event{Service: p.spec.Name, Phase: backend.Placing, Wanted: p.afterWrite.Total()}
	for i := range seen.Tasks {
		task := &seen.Tasks[i]
		if p.isSent() {
			task.Outdated = p.outdated[task.ID] || p.backend.isStillDoomed(p.applied, task.ID, service)
		} else {
			task.Outdated = p.kind == placement.Replaced || p.doomed[task.ID]
		}
		if task.State == steering.Running && !task.Outdated {
			event.Ready++
		}
	}
	if servicespec.IsJob(&p.spec) {
		seen.Tasks = slices.DeleteFunc(seen.Tasks, func(task steering.Task) bool { return p.earlier[task.ID] })
		return
	}
	if !p.isSent() {
		return
	}
	switch {
	case swarmrules.IsHalted(service):
		seen.Halted = true
	case service.Version != p.written.Version && differ(&service.Spec, &p.written.Spec):
		seen.Halted, p.drift = true, "someone else updated the service meanwhile"
	case p.backend.isHung(service, tasks):
		seen.Halted, p.drift = true, "a node went down meanwhile"
	}
	if p.kind == placement.Replaced {
		event.Phase = backend.Updating
	}
	p.backend.notify(event)
}

// replaces reports whether Swarm's updater is to replace task.
func (b *Backend) replaces(c *applied, task *api.Task, service *api.Service) bool {
	return b.isStillDoomed(c, task.ID, service) || swarmrules.TaskDifference(task, &service.Spec.TaskTemplate).AltersTasks()
}

// isStillDoomed is false for a task that the updater has passed over. Which tasks it
// takes can depend on what Swarm does not show, such as their registry login.
func (b *Backend) isStillDoomed(c *applied, taskID string, service *api.Service) bool {
	const startsWithin = 5 * time.Second
	state := swarmrules.UpdateStateOf(service)
	hasEnded := state == api.UpdateStateCompleted || state == "" && b.age(service.UpdatedAt) > startsWithin
	return c.doomed[taskID] && (!hasEnded || servicespec.IsJob(&c.spec))
}
