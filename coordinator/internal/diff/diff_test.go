package diff_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	image      = "TaskTemplate.ContainerSpec.Image"
	replicas   = "Mode.Replicated.Replicas"
	constraint = "TaskTemplate.Placement.Constraints.0"
)

// wantRefusal takes no phrases to mean no error.
func wantRefusal(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if (err != nil) != (len(phrases) > 0) || err != nil && !badinput.Is(err) {
		t.Fatalf("got %v, want a refusal with %q", err, phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q in it", err, phrase)
		}
	}
}

func TestKindOfChange(t *testing.T) {
	type fields = servicespec.Fields
	for name, test := range map[string]struct {
		mode     placement.Mode
		edit     fields
		atLeast  placement.Change
		want     placement.Change
		settings string
	}{
		"nothing":              {want: placement.Unchanged},
		"replicas":             {edit: fields{replicas: "3"}, want: placement.Unchanged, settings: "deploy.replicas"},
		"a constraint":         {edit: fields{constraint: "x"}, want: placement.Amended, settings: "deploy.placement"},
		"the update's pace":    {edit: fields{"UpdateConfig.Delay": "1"}, want: placement.Amended, settings: "deploy.update_config"},
		"a port":               {edit: fields{"EndpointSpec.Ports.0.TargetPort": "80"}, want: placement.Replaced, settings: "ports"},
		"image and replicas":   {edit: fields{image: "app:2", replicas: "3"}, want: placement.Replaced, settings: "deploy.replicas image"},
		"a job's constraint":   {mode: placement.ReplicatedJob, edit: fields{constraint: "x"}, want: placement.Replaced, settings: "deploy.placement"},
		"nothing in a job":     {mode: placement.ReplicatedJob, want: placement.Unchanged},
		"a floor above":        {atLeast: placement.Replaced, want: placement.Replaced},
		"a floor that is less": {edit: fields{image: "app:2"}, atLeast: placement.Amended, want: placement.Replaced, settings: "image"},
	} {
		t.Run(name, func(t *testing.T) {
			model, running := placement.Service{Name: "web", Mode: test.mode}, fields{image: "app:1", replicas: "2"}
			wanted := maps.Clone(running)
			maps.Copy(wanted, test.edit)
			stack := diff.Stack{Services: []diff.Service{{Model: model, Wanted: wanted, Running: running, AtLeast: test.atLeast}}}
			d, err := diff.Compare(stack, placement.Snapshot{Services: []placement.Service{model}}, nil)
			wantRefusal(t, err)
			got, settings := d.Request().Services[0].Change, strings.Join(d.Changes[0].Settings, " ")
			if got != test.want || settings != test.settings {
				t.Errorf("got change %d in %q, want %d in %q", got, settings, test.want, test.settings)
			}
		})
	}
}

func TestNewAndDroppedServices(t *testing.T) {
	snapshot := placement.Snapshot{Services: []placement.Service{{Name: "other"}, {Name: "s_old"}, {Name: "s_web"}}}
	services := []diff.Service{{Model: placement.Service{Name: "s_web"}}, {Model: placement.Service{Name: "s_new"}}}
	for _, test := range []struct {
		prune            bool
		remove, warnings []string
	}{
		{prune: true, remove: []string{"s_old"}},
		{warnings: []string{"s_old is not in this version of the stack, and is left running; --prune removes it"}},
	} {
		d, err := diff.Compare(diff.Stack{Name: "s", Services: services, Prune: test.prune}, snapshot, []string{"s_old", "s_web"})
		wantRefusal(t, err)
		if !slices.Equal(d.Request().Remove, test.remove) || !slices.Equal(d.Warnings, test.warnings) {
			t.Errorf("with prune %t, it removes %q and warns %q", test.prune, d.Request().Remove, d.Warnings)
		}
		if len(d.Changes) != 2 || d.Changes[0].Running.Name != "s_web" || d.Changes[1].Running != nil {
			t.Errorf("got %+v, want s_web as running and then s_new as new", d.Changes)
		}
	}
}

func TestRefusals(t *testing.T) {
	for name, test := range map[string]struct {
		stack   string
		members []string
		mode    placement.Mode
		plain   bool
		want    []string
	}{
		"its own services":       {stack: "s", members: []string{"a", "b"}},
		"a scaling has no stack": {},
		"another's services":     {stack: "s", want: []string{"service a: a service of that name exists outside", "service b: "}},
		"a mode on a Swarm":      {mode: placement.Global, want: []string{"`docker service rm a`", "`docker service rm b`"}},
		"a mode on engines":      {mode: placement.Global, plain: true, want: []string{"service a: its mode has changed", "--prune"}},
	} {
		t.Run(name, func(t *testing.T) {
			stack, snapshot := diff.Stack{Name: test.stack}, placement.Snapshot{Plain: test.plain}
			for _, name := range []string{"a", "b"} {
				stack.Services = append(stack.Services, diff.Service{Model: placement.Service{Name: name, Mode: test.mode}})
				snapshot.Services = append(snapshot.Services, placement.Service{Name: name})
			}
			_, err := diff.Compare(stack, snapshot, test.members)
			wantRefusal(t, err, test.want...)
		})
	}
}
