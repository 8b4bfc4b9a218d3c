package placement_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

const (
	core = 1e9
	mib  = 1 << 20
	gib  = 1 << 30
)

type counts = map[string]int

func machine(name string, cpus float64, memoryBytes int64) placement.Node {
	return placement.Node{
		Name:       name,
		Capacity:   placement.Resources{NanoCPUs: int64(cpus * core), MemoryBytes: memoryBytes},
		Reservable: placement.Reservation{NanoCPUs: int64(cpus * core), MemoryBytes: memoryBytes},
	}
}

func using(node placement.Node, cpus float64, memoryBytes int64) placement.Node {
	node.Used = placement.Resources{NanoCPUs: int64(cpus * core), MemoryBytes: memoryBytes}
	return node
}

func labelled(node placement.Node, key, value string) placement.Node {
	node.Labels = map[string]string{key: value}
	return node
}

func sized(name string, replicas int, cpus float64, memoryBytes int64) placement.Service {
	return placement.Service{Name: name, Replicas: replicas, Demand: placement.Sizes{placement.CPU: int64(cpus * core), placement.Memory: memoryBytes}}
}

func runningOn(service placement.Service, nodes ...string) placement.Service {
	for _, node := range nodes {
		service.Running = append(service.Running, placement.Replica{Node: node})
	}
	return service
}

func cluster(nodes ...placement.Node) placement.Snapshot { return placement.Snapshot{Nodes: nodes} }

func placeWith(t *testing.T, options placement.Options, snapshot placement.Snapshot, services ...placement.Service) placement.Plan {
	t.Helper()
	plan, err := placement.Place(t.Context(), snapshot, placement.Request{Services: services}, options)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func place(t *testing.T, snapshot placement.Snapshot, services ...placement.Service) placement.Plan {
	t.Helper()
	return placeWith(t, placement.Options{}, snapshot, services...)
}

func perNode(services ...placement.ServicePlan) counts {
	total := counts{}
	for _, service := range services {
		for _, count := range service.Nodes {
			total[count.Node] += count.Replicas
		}
	}
	return total
}

func wantNodes(t *testing.T, plan placement.Plan, want counts) {
	t.Helper()
	if got := perNode(plan.Services...); !maps.Equal(got, want) || !plan.Fits() {
		t.Errorf("placed on %v (fits: %v), want %v", got, plan.Fits(), want)
	}
}

func hasWarning(plan placement.Plan, kind placement.WarningKind) bool {
	return slices.ContainsFunc(plan.Warnings, func(w placement.Warning) bool { return w.Kind == kind })
}

func TestUnequalHostsGetUnequalShares(t *testing.T) {
	var services []placement.Service
	for i := range 10 {
		services = append(services, placement.Service{Name: fmt.Sprint("s", i), Replicas: 1, Demand: placement.Sizes{placement.CPU: 0.6 * core}})
	}
	wantNodes(t, place(t, cluster(machine("big", 8, 16*gib), machine("small", 2, 16*gib)), services...), counts{"big": 8, "small": 2})
}

func TestChoiceOfNode(t *testing.T) {
	fullDisk := machine("a", 8, 8*gib)
	fullDisk.Capacity.DiskBytes, fullDisk.Used.DiskBytes = 100*gib, 97*gib
	stale := machine("a", 4, 4*gib)
	stale.Stale = true
	manager := using(machine("a", 10, 4*gib), 6.5, 0)
	manager.Manager = true
	zoned := sized("app", 4, 0.1, mib)
	zoned.Spread = []string{"node.labels.zone"}

	for name, test := range map[string]struct {
		nodes   []placement.Node
		service placement.Service
		want    counts
	}{
		"replicas go apart before they follow headroom": {
			[]placement.Node{machine("a", 64, 64*gib), machine("b", 2, 2*gib), machine("c", 2, 2*gib)}, sized("app", 5, 0.5, mib), counts{"a": 3, "b": 1, "c": 1}},
		"two nodes even if one is over the ceiling, but not three": {
			[]placement.Node{machine("a", 8, 8*gib), using(machine("b", 2, 2*gib), 1.7, 0), using(machine("c", 2, 2*gib), 1.9, 0)}, sized("app", 3, 0.1, mib), counts{"a": 2, "b": 1}},
		"a full disk is avoided by a service that needs none": {
			[]placement.Node{fullDisk, using(machine("b", 2, 2*gib), 1, gib)}, sized("app", 1, 0.1, mib), counts{"b": 1}},
		"full memory is worse than a full CPU": {
			[]placement.Node{using(machine("a", 4, 4*gib), 0, 3900*mib), using(machine("b", 4, 4*gib), 3.6, 0)}, sized("app", 1, 0.1, mib), counts{"b": 1}},
		"an unmeasured node ranks behind a comparable one": {
			[]placement.Node{stale, using(machine("b", 4, 4*gib), 0.2, 200*mib)}, sized("app", 1, 0.1, 100*mib), counts{"b": 1}},
		"a manager's ceiling is lower": {
			[]placement.Node{manager, using(machine("b", 10, 4*gib), 6.9, 0)}, sized("app", 1, 1, mib), counts{"b": 1}},
		"spread preferences outrank headroom": {
			[]placement.Node{labelled(machine("a", 64, 64*gib), "zone", "1"), labelled(machine("b", 64, 64*gib), "zone", "1"), labelled(machine("c", 1, gib), "zone", "2")},
			zoned, counts{"a": 1, "b": 1, "c": 2}},
	} {
		t.Run(name, func(t *testing.T) { wantNodes(t, place(t, cluster(test.nodes...), test.service), test.want) })
	}
}

func TestOnlyFactsRefuse(t *testing.T) {
	tight := cluster(using(machine("a", 1, 2*gib), 1, 2*gib-100*mib))
	guessed := placement.Service{Name: "app", Replicas: 1, Limit: placement.Resources{MemoryBytes: gib}}
	if plan := place(t, tight, guessed); !plan.Fits() || !hasWarning(plan, placement.WarnOverCeiling) {
		t.Errorf("a guessed size gave %+v, want a fit with a warning", plan)
	}
	if plan := place(t, tight, sized("app", 1, 4, 0)); !plan.Fits() {
		t.Error("CPU demand refused a stack")
	}
	declared := sized("app", 1, 0, 400*mib)
	if plan := place(t, tight, declared); plan.Fits() || !strings.Contains(plan.Services[0].Reason(), "a: memory 300 MiB short") {
		t.Errorf("declared memory gave %q", plan.Services[0].Reason())
	}
	wantNodes(t, placeWith(t, placement.Options{Overcommit: true}, tight, declared), counts{"a": 1})
}

func TestDemandCountsUntilSamplesShowIt(t *testing.T) {
	snapshot := cluster(using(machine("a", 4, 4*gib), 0, 100*mib), using(machine("b", 4, 4*gib), 0, gib))
	earlier := sized("earlier", 1, 0, 2*gib)
	earlier.Running = []placement.Replica{{Node: "a", Used: placement.Resources{MemoryBytes: 100 * mib}, Starting: true}}
	snapshot.Services = []placement.Service{earlier}
	wantNodes(t, place(t, snapshot, sized("app", 1, 0, 100*mib)), counts{"b": 1})

	statuses, err := placement.Survey(snapshot, placement.Options{})
	if err != nil || statuses[0].Expected.MemoryBytes != 2*gib {
		t.Errorf("the part that shows was counted twice: %+v, %v", statuses, err)
	}

	earlier.Running[0].Starting = false
	wantNodes(t, place(t, snapshot, sized("app", 1, 0, 100*mib)), counts{"a": 1})
}

func TestDemandSources(t *testing.T) {
	snapshot := cluster(machine("a", 8, 8*gib))
	service := placement.Service{Name: "app", Replicas: 1}
	check := func(source placement.Source, amount int64) {
		t.Helper()
		if got := place(t, snapshot, service).Services[0].Demand; got.Source(placement.Memory) != source || got.MemoryBytes != amount {
			t.Errorf("got %d from %s, want %d from %s", got.MemoryBytes, got.Source(placement.Memory), amount, source)
		}
	}
	check(placement.FromDefault, 128*mib)
	service.Limit.MemoryBytes = gib
	check(placement.FromLimit, gib/2)
	service.Reserved.MemoryBytes = 300 * mib
	check(placement.FromReservation, 300*mib)
	snapshot.Services = []placement.Service{{Name: "app", Replicas: 1, Running: []placement.Replica{{Node: "a", Used: placement.Resources{MemoryBytes: 70 * mib}}}}}
	check(placement.FromMeasurement, 70*mib)
	service.Demand = placement.Sizes{placement.Memory: 0}
	check(placement.FromLabel, 0)
}

func TestRedeploy(t *testing.T) {
	base := sized("app", 3, 0.1, 100*mib)
	snapshot := cluster(using(machine("a", 2, 2*gib), 2, 2*gib), machine("b", 2, 2*gib), machine("c", 16, 16*gib))
	snapshot.Services = []placement.Service{runningOn(base, "a", "a", "b")}
	for name, test := range map[string]struct {
		edit   func(*placement.Service)
		action placement.Action
		want   counts
		moves  int
	}{
		"unchanged":                     {func(*placement.Service) {}, placement.None, counts{"a": 2, "b": 1}, 0},
		"a new version on a full node":  {func(s *placement.Service) { s.Change = placement.Replaced }, placement.Update, counts{"a": 2, "b": 1}, 0},
		"down, from the fullest node":   {func(s *placement.Service) { s.Replicas = 2 }, placement.Update, counts{"a": 1, "b": 1}, 0},
		"up, leaving the others":        {func(s *placement.Service) { s.Replicas = 4 }, placement.Update, counts{"a": 2, "b": 1, "c": 1}, 0},
		"up, no further than steerable": {func(s *placement.Service) { s.Replicas = 8 }, placement.Update, counts{"a": 2, "b": 2, "c": 4}, 0},
		"a constraint rules a node out": {func(s *placement.Service) {
			s.Change, s.Constraints = placement.Amended, []string{"node.hostname != b"}
		}, placement.Update, counts{"a": 2, "c": 1}, 1},
		"a reservation outgrows a node": {func(s *placement.Service) {
			s.Change, s.Reserved.NanoCPUs = placement.Replaced, 1.5*core
		}, placement.Update, counts{"a": 1, "b": 1, "c": 1}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			wanted := base
			test.edit(&wanted)
			plan := place(t, snapshot, wanted)
			wantNodes(t, plan, test.want)
			if plan.Services[0].Action != test.action || len(plan.Moves) != test.moves {
				t.Errorf("got %s with moves %v", plan.Services[0].Action, plan.Moves)
			}
		})
	}
}

func TestAStuckServiceBlocksNoFix(t *testing.T) {
	stuck := placement.Service{Name: "stuck", Replicas: 1, Constraints: []string{"node.hostname == gone"}}
	snapshot := cluster(machine("a", 2, 2*gib))
	snapshot.Services = []placement.Service{stuck}
	stuck.Change = placement.Replaced
	if plan := place(t, snapshot, stuck, sized("app", 1, 0, mib)); !plan.Fits() || !hasWarning(plan, placement.WarnStuck) {
		t.Errorf("got %+v, want a fit with a warning", plan)
	}
	stuck.Replicas = 2
	if place(t, snapshot, stuck).Fits() {
		t.Error("one more stuck replica was accepted")
	}

	snapshot.Services = []placement.Service{runningOn(placement.Service{Name: "stuck", Replicas: 3}, "a")}
	if place(t, snapshot, stuck).Fits() {
		t.Error("evicting the last running replica was accepted")
	}
}

func TestAFinishedTaskIsNotStuck(t *testing.T) {
	once := placement.Service{Name: "once", Replicas: 1, Finished: 1}
	snapshot := cluster(machine("a", 2, 2*gib))
	snapshot.Services = []placement.Service{once}
	if plan := place(t, snapshot, once); plan.Services[0].Unplaced != 0 || len(plan.Warnings) != 0 {
		t.Errorf("got %+v", plan)
	}
}

func TestGlobalServicesGoFirst(t *testing.T) {
	drained := machine("c", 2, 2*gib)
	drained.Availability = placement.Drain
	snapshot := cluster(machine("a", 2, 2*gib), machine("b", 2, 2*gib), drained)
	global := placement.Service{Name: "z", Mode: placement.Global, Reserved: placement.Reservation{NanoCPUs: core}}
	wantNodes(t, place(t, snapshot, global), counts{"a": 1, "b": 1})

	plan := place(t, snapshot, global, placement.Service{Name: "app", Replicas: 1, Reserved: placement.Reservation{NanoCPUs: 1.5 * core}})
	if plan.Fits() || plan.Services[1].Unplaced != 0 {
		t.Errorf("got %+v, want the replicated service refused", plan)
	}
}

func TestNodeClasses(t *testing.T) {
	statuses, err := placement.Survey(cluster(machine("a", 8, 4*gib), machine("b", 2, 16*gib), using(machine("c", 8, 4*gib), 7.9, 0)), placement.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []placement.Resource{placement.CPU, placement.Memory, placement.Memory} {
		if statuses[i].Class != want {
			t.Errorf("%s is of class %s, want %s", statuses[i].Node, statuses[i].Class, want)
		}
	}
}

func TestInvalidInputIsNamed(t *testing.T) {
	good := cluster(machine("a", 2, gib))
	for want, test := range map[string]struct {
		snapshot placement.Snapshot
		services []placement.Service
		options  placement.Options
	}{
		"two nodes are named a":      {snapshot: cluster(machine("a", 1, gib), machine("a", 1, gib))},
		"two services are named app": {snapshot: good, services: []placement.Service{{Name: "app"}, {Name: "app"}}},
		"memory demand is negative":  {snapshot: good, services: []placement.Service{sized("app", 1, 0, -1)}},
		"has no operator":            {snapshot: good, services: []placement.Service{{Name: "app", Constraints: []string{"node.role = worker"}}}},
		"outside the limit":          {snapshot: good, services: []placement.Service{{Name: "app", Replicas: math.MaxInt}}},
		"unknown strategy":           {snapshot: good, options: placement.Options{Strategy: "best"}},
	} {
		if _, err := placement.Place(t.Context(), test.snapshot, placement.Request{Services: test.services}, test.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := placement.Place(ctx, cluster(machine("a", 2, gib)), placement.Request{Services: []placement.Service{{Name: "app", Replicas: 1}}}, placement.Options{})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
