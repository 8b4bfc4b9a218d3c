package placement_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// localPercent scores a plan with none of the planner's code.
func localPercent(plan placement.Plan, traffic []placement.Traffic) float64 {
	shares := map[string]map[string]float64{}
	for _, service := range plan.Services {
		replicas := 0
		for _, count := range service.Nodes {
			replicas += count.Replicas
		}
		shares[service.Name] = map[string]float64{}
		for _, count := range service.Nodes {
			shares[service.Name][count.Node] = float64(count.Replicas) / float64(replicas)
		}
	}
	var local, all float64
	for _, pair := range traffic {
		all += float64(pair.BitsPerSec)
		for node, share := range shares[pair.A] {
			local += float64(pair.BitsPerSec) * share * shares[pair.B][node]
		}
	}
	return 100 * local / all
}

func fourNodes() placement.Snapshot {
	var snapshot placement.Snapshot
	for _, name := range []string{"a", "b", "c", "d"} {
		snapshot.Nodes = append(snapshot.Nodes, machine(name, 10, 16*gib))
	}
	return snapshot
}

func TestServicesThatTalkShareNodes(t *testing.T) {
	loud := []placement.Traffic{{A: "s_db", B: "s_web", BitsPerSec: 50e6}}
	for name, test := range map[string]struct {
		change func(snapshot *placement.Snapshot, db, web *placement.Service)
		want   float64
	}{
		"measured":  {func(*placement.Snapshot, *placement.Service, *placement.Service) {}, 100},
		"a trickle": {func(s *placement.Snapshot, _, _ *placement.Service) { s.Traffic[0].BitsPerSec = 1e5 }, 0},
		"declared": {func(s *placement.Snapshot, _, web *placement.Service) {
			s.Traffic, web.Traffic = nil, map[string]int64{"db": 1e5}
		}, 100},
		"declared as none": {func(_ *placement.Snapshot, db, _ *placement.Service) { db.Traffic = map[string]int64{"web": 0} }, 0},
		"a preference comes first": {func(_ *placement.Snapshot, db, _ *placement.Service) {
			db.Apart = []placement.Peer{{Service: "web", Soft: true}}
		}, 0},
		"so does the ceiling":     {func(_ *placement.Snapshot, db, _ *placement.Service) { db.Reserved.NanoCPUs = 7 * core }, 0},
		"and replicas stay apart": {func(_ *placement.Snapshot, db, web *placement.Service) { db.Replicas, web.Replicas = 2, 2 }, 50},
		"no node gets over half": {func(_ *placement.Snapshot, _, web *placement.Service) {
			web.Replicas, web.Reserved.NanoCPUs = 10, core/10
		}, 50},
	} {
		snapshot := fourNodes()
		snapshot.Traffic = []placement.Traffic{loud[0]}
		size := placement.Reservation{NanoCPUs: 2 * core}
		services := []placement.Service{{Name: "s_db", Replicas: 1, Reserved: size}, {Name: "s_web", Replicas: 1, Reserved: size}}
		test.change(&snapshot, &services[0], &services[1])
		plan, _ := timedPlan(t, snapshot, services, placement.Options{})
		if got := localPercent(plan, loud); fmt.Sprintf("%.0f", got) != fmt.Sprint(test.want) {
			t.Errorf("%s: %.0f%% is local, and not %.0f%%", name, got, test.want)
		}
	}
}

func TestTrafficCostsNoNodeAndNoRoom(t *testing.T) {
	var blind, knowing float64
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 19))
		snapshot, services := speedCase(8, 48, 1+int(seed%4), false)
		var traffic []placement.Traffic
		for _, pair := range random.Perm(len(services) - 1)[:len(services)/2] {
			traffic = append(traffic, placement.Traffic{A: services[pair].Name, B: services[pair+1].Name, BitsPerSec: 1e6 << random.IntN(8)})
		}
		options := placement.Options{Goal: []placement.Goal{placement.Balance, placement.Pack}[seed/4]}
		snapshot.Traffic = nil
		before, _ := timedPlan(t, snapshot, services, options)
		snapshot.Traffic = traffic
		after, _ := timedPlan(t, snapshot, services, options)
		if _, unplaced := checkReservations(t, snapshot, services, after); unplaced > 0 || len(after.EmptyNodes) < len(before.EmptyNodes) || len(after.Warnings) > len(before.Warnings) {
			t.Errorf("seed %d: %d unplaced, %d empty nodes for %d, warnings %v", seed, unplaced, len(after.EmptyNodes), len(before.EmptyNodes), after.Warnings)
		}
		blind, knowing = blind+localPercent(before, traffic), knowing+localPercent(after, traffic)
	}
	// Replicas on separate nodes can keep 1/replicas local, which averages 52% here.
	if knowing/8 < 50 || blind/8 > 40 {
		t.Errorf("%.0f%% is local, against %.0f%% by chance", knowing/8, blind/8)
	}
}

func TestAMoveForTrafficMustPay(t *testing.T) {
	for name, test := range map[string]struct {
		traffic    placement.Traffic
		webOn      string
		stopsFirst bool
		cpus       int64
		want       string
	}{
		"large and lasting":       {placement.Traffic{BitsPerSec: 50e6, Watched: 2 * time.Hour}, "b", false, 1, "[db to b for traffic]"},
		"small":                   {placement.Traffic{BitsPerSec: 5e6, Watched: 2 * time.Hour}, "b", false, 1, "[]"},
		"new":                     {placement.Traffic{BitsPerSec: 50e6, Watched: time.Minute}, "b", false, 1, "[]"},
		"clients would notice":    {placement.Traffic{BitsPerSec: 50e6, Watched: 2 * time.Hour}, "b", true, 1, "[]"},
		"no room":                 {placement.Traffic{BitsPerSec: 50e6, Watched: 2 * time.Hour}, "b", false, 5, "[]"},
		"evening keeps the pair":  {placement.Traffic{BitsPerSec: 5e6}, "a", false, 3, "[]"},
		"but parts a silent pair": {placement.Traffic{}, "a", false, 3, "[db to b for balance]"},
		"and overload parts any":  {placement.Traffic{BitsPerSec: 50e6, Watched: 2 * time.Hour}, "a", false, 5, "[db to b for overload]"},
	} {
		snapshot := fourNodes()
		test.traffic.A, test.traffic.B = "db", "web"
		snapshot.Traffic = []placement.Traffic{test.traffic}
		for _, at := range [][2]string{{"db", "a"}, {"web", test.webOn}} {
			replica := placement.Replica{Node: at[1], Used: placement.Resources{NanoCPUs: test.cpus * core}}
			snapshot.Services = append(snapshot.Services, placement.Service{Name: at[0], Replicas: 1, StartFirst: !test.stopsFirst, Running: []placement.Replica{replica}})
			snapshot.Nodes[at[1][0]-'a'].Used.NanoCPUs += replica.Used.NanoCPUs
		}
		plan, err := placement.Rebalance(t.Context(), snapshot, placement.MoveRequest{}, placement.Options{})
		var got []string
		for _, step := range plan.Steps {
			got = append(got, fmt.Sprint(step.Service, " to ", step.To, " for ", step.Cause))
		}
		if err != nil || fmt.Sprint(got) != test.want {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestAStalledNodeHasNoRoom(t *testing.T) {
	for _, goal := range []placement.Goal{placement.Balance, placement.Pack} {
		snapshot := placement.Snapshot{Nodes: fourNodes().Nodes[:2]}
		snapshot.Nodes[0].Stalled, snapshot.Nodes[1].Used.NanoCPUs = []placement.Resource{placement.DiskIO}, 3*core
		options := placement.Options{Goal: goal}
		plan, _ := timedPlan(t, snapshot, []placement.Service{{Name: "web", Replicas: 1}}, options)
		if on := plan.Services[0].Nodes[0].Node; on != "b" {
			t.Errorf("%s: it goes to %s", goal, on)
		}
		// It is no bar, though.
		plan, _ = timedPlan(t, snapshot, []placement.Service{{Name: "web", Replicas: 2, MaxPerNode: 1}}, options)
		if !plan.Fits() || len(plan.Warnings) != 1 || plan.Warnings[0].Kind != placement.WarnStalled {
			t.Errorf("%s: fits: %v, warnings: %v", goal, plan.Fits(), plan.Warnings)
		}
		replica := placement.Replica{Node: "b", Used: placement.Resources{NanoCPUs: 3 * core}}
		snapshot.Services, snapshot.Nodes[1].Used.NanoCPUs = []placement.Service{{Name: "web", Replicas: 1, StartFirst: true, Running: []placement.Replica{replica}}}, 9*core
		if moves, err := placement.Rebalance(t.Context(), snapshot, placement.MoveRequest{}, options); err != nil || len(moves.Steps) > 0 {
			t.Errorf("%s: %v, %v", goal, moves.Steps, err)
		}
	}
}
