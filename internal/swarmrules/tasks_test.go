package swarmrules_test

import (
	"strings"
	"testing"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// tasksOnceOneEnds does not count on Swarm to keep a task that it has replaced.
func (c cluster) tasksOnceOneEnds() swarmrules.TaskList {
	c.Helper()
	for range 100 {
		if tasks := c.tasks(); tasks.Any(swarmrules.HasEnded) {
			return tasks
		}
		time.Sleep(200 * time.Millisecond)
	}
	c.Fatal("no task ends")
	return nil
}

func TestKeepsSlot(t *testing.T) {
	const exits, fails = "EXIT_AFTER=3s", "FAIL=1"
	for name, test := range map[string]struct {
		env    string
		policy *api.RestartPolicy
		want   bool
	}{
		"an exit by default":        {exits, nil, false},
		"a failure by default":      {fails, nil, false},
		"an exit with on-failure":   {exits, &api.RestartPolicy{Condition: "on-failure"}, true},
		"a failure with on-failure": {fails, &api.RestartPolicy{Condition: "on-failure"}, false},
		"an exit with none":         {exits, &api.RestartPolicy{Condition: "none"}, true},
		"a failure with none":       {fails, &api.RestartPolicy{Condition: "none"}, true},
		"the last failure allowed":  {fails, &api.RestartPolicy{MaxAttempts: new(uint64(1))}, true},
		"the last exit allowed":     {exits, &api.RestartPolicy{MaxAttempts: new(uint64(1))}, true},
	} {
		onSwarm(t, name, func(c cluster) {
			c.create(env(test.env), func(s *api.ServiceSpec) { s.TaskTemplate.RestartPolicy = test.policy })
			before := c.tasksOnceOneEnds()
			predicted := swarmrules.KeepsSlot(&c.service().Spec, before.Where(swarmrules.HasEnded).Latest()[0])
			rest()
			c.agree(predicted, !c.hasNewTask(before), test.want)
		})
	}
}

func TestStatesOfATask(t *testing.T) {
	rules := map[string]func(*api.Task) bool{
		"live": swarmrules.IsLive, "running": swarmrules.IsRunning, "ended": swarmrules.HasEnded, "complete": swarmrules.IsComplete,
		"failed": swarmrules.HasFailed, "unassigned": swarmrules.IsUnassigned, "unschedulable": swarmrules.IsUnschedulable,
	}
	for name, test := range map[string]struct {
		edit         edit
		want, reason string
	}{
		"running":  {env(), "live running", ""},
		"starting": {env("HANG=1"), "live", "the task is starting"},
		"crashed":  {env("FAIL=1"), "ended failed", "non-zero exit"},
		"exited":   {env("EXIT_AFTER=3s"), "ended complete", "exited with code 0"},
		"no node":  {constraints("node.hostname == z"), "live unassigned unschedulable", "no suitable node"},
	} {
		onSwarm(t, name, func(c cluster) {
			c.create(test.edit)
			first := c.tasks()[0]
			if strings.Contains(test.want, "ended") {
				first = c.tasksOnceOneEnds()[0]
			}
			for word, rule := range rules {
				if got := rule(first); got != strings.Contains(test.want, word) {
					c.Errorf("%s is %t for a task that is %s", word, got, first.Status.State)
				}
			}
			if got := swarmrules.TaskError(first); !strings.Contains(got, test.reason) {
				c.Errorf("its error is %q, want %q in it", got, test.reason)
			}
		})
	}
}

func TestReplicasOutliveTheirTasks(t *testing.T) {
	threeAtOnce := func(s *api.ServiceSpec) {
		s.Mode = api.ServiceMode{ReplicatedJob: &api.ReplicatedJob{MaxConcurrent: new(uint64(3)), TotalCompletions: new(uint64(3))}}
		s.TaskTemplate.RestartPolicy = &api.RestartPolicy{Condition: "on-failure"}
	}
	for name, mode := range map[string]edit{"replicated": replicas(3), "global": global, "job": threeAtOnce} {
		onSwarm(t, name, func(c cluster) {
			c.create(mode, env("FAIL=1"))
			if all := c.tasksOnceOneEnds(); len(all) <= 3 || len(all.Latest()) != 3 {
				c.Errorf("%d tasks make %d replicas, want 3", len(all), len(all.Latest()))
			}
		})
	}
}
