package swarm

import (
	"context"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// resize creates or scales a service. earlier holds the changes that have been made before it.
func (d *Deployment) resize(ctx context.Context, c *applied, earlier []*applied) error {
	goal := &steering.Resize{Rules: d.state.rules(&c.model, c.id()), Replicas: int(servicespec.Replicas(&c.spec)), Target: c.afterWrite}
	goal.Slots = map[int]string{}
	for slot, node := range c.planned.Slots {
		goal.Slots[slot] = d.state.nodeIDs[node]
	}
	if reason := d.whyUnsteered(c); reason != "" {
		c.drift = reason
		return d.sendOnce(ctx, c)
	}
	if err := d.awaitRoom(ctx, c, earlier); err != nil {
		return err
	}
	s := d.steer(c, d.withKeptHandles(c))
	if err := d.chooseMeans(ctx, c, s, goal); err != nil {
		return err
	}
	err := s.run(ctx, goal)
	if c.drift = goal.Drift; c.current != nil && s.hasWritten {
		d.backend.noteRollbackTarget(d.state, c.current, c.kind == placement.Amended && s.wasSteered)
	}
	return err
}

// whyUnsteered says why a change of count gets Docker's one write, if it does.
func (d *Deployment) whyUnsteered(c *applied) string {
	tasks := c.tasks
	isAmiss := func(task *api.Task) bool {
		return swarmrules.IsLive(task) && !swarmrules.IsRunning(task) || swarmrules.KeepsSlot(&c.spec, task)
	}
	switch {
	case c.current == nil:
		return ""
	case swarmrules.IsUpdating(c.current) && !swarmrules.IsSettled(c.current, tasks):
		return "Swarm chose, since the service was being updated"
	case tasks.Any(swarmrules.IsUnassigned):
		return "Swarm chose, since a replica was waiting for a node"
	case c.method == byShrinking && (tasks.Latest().Any(isAmiss) || c.model.UsesSlot || c.model.KeepsData()):
		return "Swarm chose which replicas to remove, since they are not all alike"
	case c.method == byShrinking && (c.login.changed || len(d.state.hasOldLogin(c.current)) > 0):
		return "Swarm chose which replicas to remove, since " + oldLoginBar
	}
	return ""
}

// chooseMeans settles whether the service is steered through its spec, through node labels, or not at all.
func (d *Deployment) chooseMeans(ctx context.Context, c *applied, s *steered, goal *steering.Resize) error {
	if d.hasLogin(&c.change) && len(goal.Open) <= steering.MaxClosed {
		// Only tasks that have their service's very placement can take a new login without a restart.
		if !c.tasks.Any(swarmrules.IsLive) {
			s.spec = goal.WithHandle(c.spec, steering.NewToken())
		}
		s.byLabel, goal.Rules = true, goal.ThroughHandle(s.spec)
		if c.method == byGrowing && (s.token() == "" || !goal.AllowsLabels()) {
			goal.GiveUp("Swarm chose, since steering would keep the service from taking a new registry login")
		}
		return nil
	}
	if c.current != nil && (c.login.changed || len(d.state.hasOldLogin(c.current)) > 0) {
		goal.GiveUp("Swarm chose, since " + oldLoginBar)
		return nil
	}
	if c.current == nil {
		return nil
	}
	seen := d.backend.describe(c.current, c.tasks)
	if goal.IsOneWrite(seen) && !differ(&s.spec, &c.spec) {
		return nil
	}
	if restarts, err := s.restartsAtAnyWrite(ctx, d.state, c.current, &c.model); err != nil {
		return err
	} else if restarts {
		d.backend.noticef("%s is being restarted: %s", c.spec.Name, olderEngineBar)
		goal.GiveUp("Swarm chose, since it restarted every task")
		return nil
	}
	restarts, err := s.dropHandles(ctx, c.current, c.tasks)
	if restarts {
		goal.GiveUp("Swarm chose, since " + oldLoginBar)
	}
	return err
}

// dropHandles lets the writes from here on change the service's placement, and rid it
// of its handles, unless a test shows that this would restart its tasks.
func (s *steered) dropHandles(ctx context.Context, service *api.Service, tasks swarmrules.TaskList) (restarts bool, err error) {
	if mayHaveOldLogin(service, tasks) {
		probe := &steering.Probe{}
		if err := s.run(ctx, probe); err != nil || probe.Restarts {
			return probe.Restarts, err
		}
	}
	if s.adjust = steering.WithoutHandles; s.send != nil {
		s.spec = steering.WithoutHandles(s.spec)
	}
	return false, nil
}

// stopPatience outlasts the time that a task gets to stop.
const stopPatience = swarmrules.DefaultStopGrace + 2*time.Second

// awaitRoom waits for the tasks that this deployment has stopped to free the reservations and ports that c is about to need.
func (d *Deployment) awaitRoom(ctx context.Context, c *applied, earlier []*applied) error {
	takesRoom := func(spec *api.ServiceSpec) bool {
		model, _ := servicespec.Model(*spec, nil) // its labels are not needed
		return swarmrules.SetsRoomAside(&model)
	}
	leaving := slices.Clone(d.pruned)
	for _, other := range earlier {
		if other.current != nil && (other.method == byShrinking || other.method == byRolling && other.differs.Under("TaskTemplate.Resources")) {
			leaving = append(leaving, other.current)
		}
	}
	leaving = slices.DeleteFunc(leaving, func(service *api.Service) bool { return !takesRoom(&service.Spec) })
	if c.method != byGrowing || len(leaving) == 0 || !takesRoom(&c.spec) {
		return nil
	}
	isInTheWay := func(task api.Task) bool {
		isStopped := task.DesiredState == api.TaskStateRemove || task.DesiredState == api.TaskStateShutdown
		return isStopped && !swarmrules.HasEnded(&task) && c.afterWrite[task.NodeID] > 0 &&
			slices.ContainsFunc(leaving, func(service *api.Service) bool { return service.ID == task.ServiceID })
	}
	for started := time.Now(); time.Since(started) < stopPatience; {
		if err := backend.Pause(ctx, awaitInterval); err != nil {
			return err
		}
		if tasks, err := d.backend.listTasks(ctx, struct{}{}); err != nil || !slices.ContainsFunc(tasks, isInTheWay) {
			return err
		}
	}
	return nil
}

// assignPatience is many times what the scheduler takes over a task.
const assignPatience = 2 * time.Second

// awaitNodes waits for the scheduler to deal with the replicas that changes have added. It takes the tasks
// of a moment in any order, so a job that is sent at once could get their room. The next write reports any error.
func (d *Deployment) awaitNodes(ctx context.Context, changes []*applied) {
	ctx, cancel := context.WithTimeout(ctx, assignPatience)
	defer cancel()
	wanted := map[string]int{}
	for _, c := range changes {
		if c.method == byGrowing && swarmrules.SetsRoomAside(&c.model) {
			wanted[c.id()] = int(servicespec.Replicas(&c.spec))
		}
	}
	isDealtWith := func(task *api.Task) bool { return task.NodeID != "" || swarmrules.IsUnschedulable(task) }
	w := watcher{docker: d.backend.docker}
	for interval := time.Duration(0); len(wanted) > 0; interval = steering.FollowGap {
		v, err := w.look(ctx, interval, slices.Collect(maps.Keys(wanted)))
		if err != nil {
			return
		}
		maps.DeleteFunc(wanted, func(id string, replicas int) bool { return len(v.tasks[id].Latest().Where(isDealtWith)) >= replicas })
	}
}
