package diff_test

import (
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// web is the service "web", running app:1, beside the version that is wanted. Each letter of on and planned is a replica's node.
type web struct {
	on, planned                     string
	image, home                     string
	action                          placement.Action
	moves                           int
	isNew, retry, startFirst, plain bool
}

func (w web) compare(t *testing.T) (diff.Diff, placement.Plan) {
	t.Helper()
	running, snapshot := placement.Service{Name: "web", Image: "app:1"}, placement.Snapshot{Plain: w.plain}
	for _, node := range w.on {
		running.Running = append(running.Running, placement.Replica{Node: string(node)})
	}
	if !w.isNew {
		snapshot.Services = []placement.Service{running}
	}
	d, err := diff.Compare(diff.Stack{Services: []diff.Service{{
		Model:  placement.Service{Name: "web", Image: w.image, StartFirst: w.startFirst},
		Wanted: servicespec.Fields{image: w.image}, Running: servicespec.Fields{image: running.Image}, Retry: w.retry,
	}}}, snapshot, nil)
	wantRefusal(t, err)

	planned := placement.ServicePlan{Name: "web", Action: w.action, Home: w.home}
	for _, node := range []string{"a", "b", "c"} {
		if count := strings.Count(w.planned, node); count > 0 {
			planned.Nodes = append(planned.Nodes, placement.NodeCount{Node: node, Replicas: count})
		}
	}
	// The other services must not be taken for it.
	plan := placement.Plan{Services: []placement.ServicePlan{{Name: "db"}, planned, {Name: "worker"}}, Moves: []placement.Move{{Service: "db"}}}
	for range w.moves {
		plan.Moves = append(plan.Moves, placement.Move{Service: "web"})
	}
	return d, plan
}

func TestChangeUnderAPlan(t *testing.T) {
	type effect struct {
		isDue    bool
		restarts int
		pulls    string
	}
	for name, test := range map[string]struct {
		web
		want effect
	}{
		"new":                {web{isNew: true, planned: "ab", image: "app:1", action: placement.Create}, effect{true, 0, ""}},
		"unchanged":          {web{on: "ab", planned: "ab", image: "app:1", action: placement.None}, effect{false, 0, ""}},
		"tried again":        {web{on: "ab", planned: "ab", image: "app:1", action: placement.None, retry: true}, effect{true, 0, ""}},
		"scaled up":          {web{on: "a", planned: "ab", image: "app:1", action: placement.Update}, effect{true, 0, ""}},
		"moved":              {web{on: "aa", planned: "ab", image: "app:1", action: placement.Relocate, moves: 1}, effect{true, 1, "b"}},
		"updated":            {web{on: "aab", planned: "aab", image: "app:2", action: placement.Update}, effect{true, 3, "ab"}},
		"updated and grown":  {web{on: "a", planned: "abc", image: "app:2", action: placement.Update}, effect{true, 1, "abc"}},
		"updated and shrunk": {web{on: "abc", planned: "a", image: "app:2", action: placement.Update}, effect{true, 1, "a"}},
		"updated at zero":    {web{image: "app:2", action: placement.None}, effect{true, 0, ""}},
		"updated from zero":  {web{planned: "a", image: "app:2", action: placement.Update}, effect{true, 0, ""}},
	} {
		t.Run(name, func(t *testing.T) {
			d, plan := test.compare(t)
			c := d.Changes[0]
			if got := (effect{c.IsDue(plan), c.Restarts(plan), strings.Join(c.LacksImage(plan), "")}); got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestCheckWriters(t *testing.T) {
	refusal := []string{"two tasks on its volume on a", "--allow-two-writers"}
	for name, test := range map[string]struct {
		web
		want []string
	}{
		"start first at home":      {web{on: "a", image: "app:2", home: "a", startFirst: true}, refusal},
		"stop first":               {web{on: "a", image: "app:2", home: "a"}, nil},
		"no home":                  {web{on: "a", image: "app:2", startFirst: true}, nil},
		"no restart":               {web{on: "a", image: "app:1", home: "a", startFirst: true}, nil},
		"new":                      {web{isNew: true, image: "app:2", home: "a", startFirst: true}, nil},
		"nothing runs on a Swarm":  {web{image: "app:2", home: "a", startFirst: true}, nil},
		"its plain engine is away": {web{image: "app:2", home: "a", startFirst: true, plain: true}, refusal},
	} {
		t.Run(name, func(t *testing.T) {
			d, plan := test.compare(t)
			wantRefusal(t, d.CheckWriters(plan), test.want...)
		})
	}
}
