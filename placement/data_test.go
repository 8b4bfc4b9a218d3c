package placement_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

func storing(name string, replicas int, volumes ...string) placement.Service {
	service := small(name, replicas)
	service.Volumes = volumes
	return service
}

func homesOf(plan placement.Plan) string {
	var homes []string
	for _, service := range plan.Services {
		homes = append(homes, service.Home)
	}
	return strings.Join(homes, ",")
}

func TestHomes(t *testing.T) {
	disposable := storing("a", 1, "v")
	disposable.Data = placement.DataDisposable
	tied := storing("b", 0, "v")
	tied.Constraints = []string{"node.hostname == small-2"}
	for name, test := range map[string]struct {
		edit     func(*placement.Snapshot)
		services []placement.Service
		want     string
	}{
		"a new volume goes to the best node": {func(*placement.Snapshot) {}, []placement.Service{storing("a", 1, "v"), storing("b", 0, "w")}, "huge,huge"},
		"the one node that has it":           {func(s *placement.Snapshot) { s.Nodes[1].Volumes = []string{"v"} }, []placement.Service{storing("a", 1, "v")}, "small-1"},
		"the record outranks stray copies": {func(s *placement.Snapshot) {
			s.Nodes[0].Volumes, s.Homes = []string{"v"}, []placement.Home{{Service: "renamed", Node: "small-2", Volumes: []string{"v"}}}
		}, []placement.Service{storing("a", 1, "v")}, "small-2"},
		"sharers of at most one replica follow": {
			func(s *placement.Snapshot) {
				s.Services = []placement.Service{runningOn(storing("z", 1, "v"), "small-1")}
			},
			[]placement.Service{storing("a", 1, "w"), storing("b", 3, "v"), storing("c", 0, "v", "w")}, "small-1,,small-1",
		},
		"a sharer that is not running yet has a say": {func(*placement.Snapshot) {}, []placement.Service{storing("a", 1, "v"), tied}, "small-2,small-2"},
		"a scale-down to one": {
			func(s *placement.Snapshot) {
				s.Services = []placement.Service{runningOn(storing("a", 2, "v"), "small-2", "huge")}
			},
			[]placement.Service{storing("a", 1, "v")}, "small-2",
		},
		"several replicas have no one home": {func(*placement.Snapshot) {}, []placement.Service{storing("a", 2, "v")}, ""},
		"the label overrides":               {func(*placement.Snapshot) {}, []placement.Service{disposable}, ""},
	} {
		snapshot := lopsided()
		test.edit(&snapshot)
		if plan := place(t, snapshot, test.services...); homesOf(plan) != test.want || !plan.Fits() {
			t.Errorf("%s: the homes are %q (fits: %v), want %q", name, homesOf(plan), plan.Fits(), test.want)
		}
	}
}

func TestSeveralCopiesOfAVolumeStopThePlan(t *testing.T) {
	snapshot := lopsided()
	snapshot.Nodes[1].Volumes, snapshot.Nodes[2].Volumes = []string{"v"}, []string{"v"}
	_, err := placement.Place(t.Context(), snapshot, placement.Request{Services: []placement.Service{storing("a", 1, "v")}}, placement.Options{})
	if err == nil || !strings.Contains(err.Error(), "small-1, small-2") {
		t.Errorf("got %v", err)
	}
	wantNodes(t, place(t, snapshot, storing("a", 2, "v")), counts{"small-1": 1, "small-2": 1})
}

func TestLocalDataIsNeverMoved(t *testing.T) {
	service := small("a", 2)
	service.LocalData = true
	snapshot := lopsided()
	snapshot.Services = []placement.Service{runningOn(service, "small-1", "small-2")}
	plan, err := placement.Place(t.Context(), snapshot, placement.Request{Services: []placement.Service{service}, Replan: true}, placement.Options{})
	if err != nil || len(plan.Moves) > 0 {
		t.Errorf("a replan gave %v, %v", plan.Moves, err)
	}
	service.Change, service.Constraints = placement.Amended, []string{"node.hostname != small-1"}
	if plan := place(t, snapshot, service); plan.Fits() || !strings.Contains(plan.Services[0].Reason(), "its data is on small-1") {
		t.Errorf("ruling its node out gave %q", plan.Services[0].Reason())
	}
}

func TestSurgeRoom(t *testing.T) {
	for name, limit := range map[string]func(*placement.Service){
		"a cap per node": func(s *placement.Service) { s.MaxPerNode = 1 },
		"a host port":    func(s *placement.Service) { s.HostPorts = []placement.HostPort{{Port: 80, Protocol: "tcp"}} },
		"a reservation":  func(s *placement.Service) { s.Reserved.NanoCPUs = 1.5 * core },
	} {
		service := small("a", 2)
		limit(&service)
		running := runningOn(service, "n0", "n1")
		service.StartFirst, service.Change = true, placement.Replaced
		for nodes, want := range map[int]string{2: "true false 0", 3: "false true 1", 4: "false false 2"} {
			snapshot := placement.Snapshot{Services: []placement.Service{running}}
			for n := range nodes {
				snapshot.Nodes = append(snapshot.Nodes, machine(fmt.Sprint("n", n), 2, 2*gib))
			}
			plan := place(t, snapshot, service)
			if got := fmt.Sprint(plan.Services[0].Stalls, plan.Services[0].Shuffles, len(plan.Moves)); got != want || plan.Fits() == (nodes == 2) {
				t.Errorf("%s on %d nodes: stalls, shuffles and moves are %s, want %s", name, nodes, got, want)
			}
		}
	}
}

func TestTheFirstNewTaskMustFitBesideAllTheOld(t *testing.T) {
	service := small("a", 3)
	service.Reserved.NanoCPUs = 2 * core
	running := runningOn(service, "n0", "n0", "n0")
	service.StartFirst, service.Change, service.Reserved.NanoCPUs = true, placement.Replaced, core
	for cores, stalls := range map[float64]bool{6: true, 7: false} {
		snapshot := placement.Snapshot{Services: []placement.Service{running}, Nodes: []placement.Node{machine("n0", cores, 8*gib)}}
		if plan := place(t, snapshot, service); plan.Services[0].Stalls != stalls || plan.Fits() == stalls {
			t.Errorf("on %g cores it stalls: %t, want %t", cores, plan.Services[0].Stalls, stalls)
		} else if reason := plan.Services[0].Reason(); stalls && !strings.Contains(reason, "n0: ") {
			t.Errorf("the reason names no node: %s", reason)
		}
	}
}

func TestRemovalFreesRoom(t *testing.T) {
	snapshot := cluster(machine("n", 2, gib))
	snapshot.Services = []placement.Service{runningOn(reserving("old", 1, 2), "n")}
	plan, err := placement.Place(t.Context(), snapshot, placement.Request{Services: []placement.Service{reserving("new", 1, 2)}, Remove: []string{"old"}}, placement.Options{})
	if err != nil || !plan.Fits() || plan.Services[1].Action != placement.Remove {
		t.Errorf("got %+v, %v", plan, err)
	}
}
