package steering

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	api "github.com/moby/moby/api/types/swarm"
)

// runningOn returns a service with a running task on each of the nodes, by rising slot.
func runningOn(nodes ...string) Service {
	s := Service{Replicas: len(nodes)}
	for i, node := range nodes {
		s.Tasks = append(s.Tasks, Task{ID: node + string(rune('0'+i)), Slot: i + 1, Node: node, State: Running})
	}
	return s
}

func TestTheFirstStepOfAResize(t *testing.T) {
	for name, test := range map[string]struct {
		service Service
		byLabel bool
		target  Counts
		want    Step
	}{
		"a create fills the fullest node first":    {runningOn(), false, Counts{"a": 1, "b": 3}, Add{Narrowing{Deny: []string{"a", "c"}, Only: "b", Cap: 3}, 3}},
		"an even create needs no steering":         {runningOn(), false, Counts{"a": 2, "b": 2, "c": 2}, Finish{6}},
		"an occupied node is capped, not denied":   {runningOn("a"), false, Counts{"a": 1, "b": 1}, Add{Narrowing{Deny: []string{"c"}, Cap: 1}, 2}},
		"one of three equals is pointed at":        {runningOn("a", "b", "c"), false, Counts{"a": 1, "b": 2, "c": 1}, Add{Narrowing{Point: "b"}, 4}},
		"labels have no cap":                       {runningOn("a"), true, Counts{"a": 1, "b": 1}, Add{Narrowing{Deny: []string{"c"}}, 2}},
		"Swarm's own choice needs no mark":         {runningOn("a", "b", "c"), false, Counts{"a": 1, "b": 1}, Finish{2}},
		"what Swarm removes as planned goes first": {runningOn("a", "a", "b", "c"), false, Counts{"b": 1, "c": 1}, Open{3}},
		"nodes to be emptied are marked together":  {runningOn("a", "b", "c"), false, Counts{"c": 1}, Mark{Nodes: []string{"a", "b"}, Slots: 2}},
		"a tie among many is marked": {
			runningOn("a", "a", "a", "b", "b", "b", "c", "c", "c"), false, Counts{"a": 3, "b": 3, "c": 2}, Mark{Nodes: []string{"c"}, Slots: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			goal := &Resize{Rules: Rules{Open: []string{"a", "b", "c"}, ByLabel: test.byLabel}, Replicas: test.target.Total(), Target: test.target}
			if diff := cmp.Diff(test.want, goal.Next(test.service), cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestARolloutClosesOnlyEmptyNodesAndNoneUnderTwoPreferences(t *testing.T) {
	s := runningOn("a", "b")
	for i := range s.Tasks {
		s.Tasks[i].Outdated = true
	}
	rollout := Rollout{Rules: Rules{Open: []string{"a", "b", "c", "d"}, Spreads: 1}, Target: Counts{"a": 1, "c": 1}, Batch: 1, Points: true}
	nested := rollout
	if step, _ := rollout.Next(s).(Relabel); !maps.Equal(step.Labels, Labels{"d": Closed}) {
		t.Errorf("the labels are %v", step.Labels)
	}
	if nested.Spreads = 2; nested.NeedsHandle(s) {
		t.Error("it would close nodes")
	}
}

func userSpec() api.ServiceSpec {
	return api.ServiceSpec{
		Annotations:  api.Annotations{Name: "web", Labels: map[string]string{"team": "shop"}},
		Mode:         api.ServiceMode{Replicated: &api.ReplicatedService{Replicas: new(uint64(5))}},
		UpdateConfig: &api.UpdateConfig{Parallelism: 2, Delay: time.Second},
		TaskTemplate: api.TaskSpec{Placement: &api.Placement{
			Constraints: []string{"node.id != a"}, MaxReplicas: 4, Preferences: spreadOver("node.labels.it's $(here)"),
			Platforms: []api.Platform{{OS: "linux"}},
		}},
	}
}

func TestEverySteeringSpecCleansToTheUsers(t *testing.T) {
	narrowing := Narrowing{Deny: []string{"a", "b"}, Cap: 2, Point: "c"}
	for _, step := range []Step{Add{narrowing, 3}, Mark{Nodes: []string{"b"}, Slots: 2}, Mark{Slots: 1}, Replace{Narrowing: narrowing}, Open{6}} {
		own := userSpec()
		steered := Edit(own, step, 6, false, nil)
		clean, err := Clean(steered)
		if diff := cmp.Diff(userSpec(), clean) + cmp.Diff(userSpec(), own); err != nil || diff != "" || !IsSteered(&steered) {
			t.Errorf("%+v: %v\n%s", step, err, diff)
		}
	}
}

func TestAJournalThatCannotBeReadIsLeftAlone(t *testing.T) {
	for journal, want := range map[string]string{`{"version": 2}`: "a newer swarmplace", "{": "is damaged"} {
		spec := userSpec()
		spec.Labels[JournalLabel] = journal
		if clean, err := Clean(spec); err == nil || !strings.Contains(err.Error(), want) || !IsSteered(&clean) {
			t.Errorf("%s: got %v, want %q", journal, err, want)
		}
	}
}

func TestTheUndoCommandKeepsTheUsersTextAsText(t *testing.T) {
	steered := Edit(userSpec(), Add{Narrowing{Deny: []string{"b"}, Cap: 2}, 3}, 1, false, nil)
	output, err := exec.CommandContext(t.Context(), "sh", "-c", `docker() { printf '%s\n' "$@"; }; `+steered.Labels[UndoLabel]).Output()
	want := []string{
		"service", "update", "--detach", "--label-rm", JournalLabel, "--label-rm", UndoLabel, "--replicas", "5", "--replicas-max-per-node", "4",
		"--constraint-rm", "Node.Id!=b", "--placement-pref-add", "spread=node.labels.it's $(here)", "web",
	}
	if got := strings.Split(strings.TrimSpace(string(output)), "\n"); err != nil || !slices.Equal(got, want) {
		t.Errorf("%v: docker is given %q", err, got)
	}
}
