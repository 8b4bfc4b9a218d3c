package swarmrules_test

import (
	"testing"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

func TestReplacesTasks(t *testing.T) {
	label := func(s *api.ServiceSpec) { s.Labels = map[string]string{"tier": "front"} }
	port := func(s *api.ServiceSpec) {
		s.EndpointSpec = &api.EndpointSpec{Ports: []api.PortConfig{{TargetPort: 80, PublishedPort: 80, PublishMode: "host"}}}
	}
	limit := func(s *api.ServiceSpec) {
		s.TaskTemplate.Resources = &api.ResourceRequirements{Limits: &api.Limit{MemoryBytes: 64 << 20}}
	}
	for name, test := range map[string]struct {
		mode, change edit
		want         bool
	}{
		"nothing":                  {replicas(1), env(), false},
		"a label":                  {replicas(1), label, false},
		"the update's pace":        {replicas(1), updating(api.UpdateConfig{Parallelism: 2}), false},
		"a constraint that is met": {replicas(1), constraints("node.hostname != z"), false},
		"a variable":               {replicas(1), env("A=1"), true},
		"a limit":                  {replicas(1), limit, true},
		"a port":                   {replicas(1), port, true},
		"a forced update":          {replicas(1), func(s *api.ServiceSpec) { s.TaskTemplate.ForceUpdate++ }, true},
		"a global one's label":     {global, label, false},
		"a global one's variable":  {global, env("A=1"), true},
		"a job's label":            {job, label, true},
	} {
		onSwarm(t, name, func(c cluster) {
			c.create(test.mode)
			before, tasks := c.service().Spec, c.tasks()
			after := servicespec.Clone(&before)
			test.change(&after)
			model, err := servicespec.Model(after, nil)
			c.must(err)
			predicted := swarmrules.ReplacesTasks(model.Mode, servicespec.FieldsOf(&after).Against(servicespec.FieldsOf(&before)))
			c.update(test.change)
			rest()
			c.agree(predicted, c.hasNewTask(tasks), test.want)
		})
	}
}

func TestStatesOfAnUpdate(t *testing.T) {
	type verdict struct{ isUpdating, isHalted, hasNewVersion, isSettled bool }
	for name, test := range map[string]struct {
		env    string
		action api.FailureAction
		state  api.UpdateState
		want   verdict
	}{
		"under way":   {"HANG=1", "pause", api.UpdateStateUpdating, verdict{isUpdating: true, hasNewVersion: true}},
		"completed":   {"A=1", "pause", api.UpdateStateCompleted, verdict{isSettled: true}},
		"paused":      {"FAIL=1", "pause", api.UpdateStatePaused, verdict{isUpdating: true, isHalted: true, hasNewVersion: true}},
		"rolled back": {"FAIL=1", "rollback", api.UpdateStateRollbackCompleted, verdict{isHalted: true, isSettled: true}},
	} {
		onSwarm(t, name, func(c cluster) {
			c.create(replicas(3), updating(api.UpdateConfig{Parallelism: 1, Delay: time.Second, FailureAction: test.action}))
			if s := c.service(); swarmrules.IsUpdating(s) || swarmrules.IsHalted(s) {
				c.Errorf("a new service has the update %+v", s.UpdateStatus)
			}
			c.update(env(test.env))
			// A rollback may stop a task that has no node yet. No agent reports its end, so Swarm waits out the limit.
			time.Sleep(swarmrules.StopLimit)
			rest()
			s, tasks := c.service(), c.tasks()
			got := verdict{swarmrules.IsUpdating(s), swarmrules.IsHalted(s), swarmrules.HasNewVersion(s, tasks), swarmrules.IsSettled(s, tasks)}
			if state := swarmrules.UpdateStateOf(s); state != test.state || got != test.want {
				c.Errorf("got %s and %+v, want %s and %+v", state, got, test.state, test.want)
			}
		})
	}
}

func TestDefaultMonitor(t *testing.T) {
	for name, life := range map[string]time.Duration{
		"an exit just inside":  swarmrules.DefaultMonitor - time.Second,
		"an exit just outside": swarmrules.DefaultMonitor + time.Second,
	} {
		onSwarm(t, name, func(c cluster) {
			c.create()
			c.update(env("EXIT_AFTER=" + life.String()))
			rest()
			if isHalted := swarmrules.IsHalted(c.service()); isHalted != (life < swarmrules.DefaultMonitor) {
				c.Errorf("a task that lasts %s leaves the update %s", life, swarmrules.UpdateStateOf(c.service()))
			}
		})
	}
}

func TestStopLimit(t *testing.T) {
	onSwarm(t, "a task that is slow to stop", func(c cluster) {
		c.create(env("STOP=1h"))
		c.update(env())
		time.Sleep(swarmrules.StopLimit - time.Second)
		early := c.tasks().Any(swarmrules.IsRunning)
		time.Sleep(3 * time.Second)
		if late := c.tasks().Any(swarmrules.IsRunning); early || !late {
			c.Errorf("its successor runs before the limit: %t, and after it: %t", early, late)
		}
	})
}

func TestATaskKeepsItsOwnPlacement(t *testing.T) {
	onSwarm(t, "a constraint is added", func(c cluster) {
		c.create()
		c.update(constraints("node.hostname != z"), replicas(2))
		rest()
		s, tasks := c.service(), c.tasks()
		if len(tasks) != 2 || swarmrules.HasPlacementOf(s, tasks[0]) || !swarmrules.HasPlacementOf(s, tasks[1]) {
			c.Errorf("of %d tasks, only the second should have the constraint", len(tasks))
		}
	})
}
