package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

func peers(names ...string) []placement.Peer {
	var list []placement.Peer
	for _, name := range names {
		name, soft := strings.CutPrefix(name, "~")
		list = append(list, placement.Peer{Service: name, Soft: soft})
	}
	return list
}

func with(service placement.Service, names ...string) placement.Service {
	service.With = peers(names...)
	return service
}

func apart(service placement.Service, names ...string) placement.Service {
	service.Apart = peers(names...)
	return service
}

func nodesOf(plan placement.Plan, name string) []string {
	var nodes []string
	for _, service := range plan.Services {
		for _, count := range service.Nodes {
			if service.Name == name {
				nodes = append(nodes, count.Node)
			}
		}
	}
	return nodes
}

// lopsided tempts every service onto its first node.
func lopsided() placement.Snapshot {
	return cluster(machine("huge", 64, 64*gib), machine("small-1", 2, 2*gib), machine("small-2", 2, 2*gib))
}

func small(name string, replicas int) placement.Service { return sized(name, replicas, 0.2, 200*mib) }

func TestRulesBindEveryStrategy(t *testing.T) {
	pinned := with(small("s_cache", 1), "web")
	pinned.Constraints = []string{"node.hostname == small-2"}
	for _, strategy := range placement.Strategies() {
		plan := placeWith(t, placement.Options{Strategy: strategy}, lopsided(),
			apart(small("s_primary", 1), "standby"), small("s_standby", 1), pinned, small("s_web", 1))
		if !plan.Fits() || slices.Equal(nodesOf(plan, "s_primary"), nodesOf(plan, "s_standby")) || !slices.Equal(nodesOf(plan, "s_web"), []string{"small-2"}) {
			t.Errorf("%s gave %+v", strategy, plan.Services)
		}
	}
}

func TestRulesBindTheNamedServiceAcrossStacks(t *testing.T) {
	snapshot := lopsided()
	snapshot.Services = []placement.Service{
		runningOn(apart(small("a_primary", 1), "b_standby"), "huge"),
		runningOn(with(small("a_cache", 1), "b_web"), "small-2"),
	}
	plan := place(t, snapshot, small("b_standby", 1), small("b_web", 1))
	if standby, web := nodesOf(plan, "b_standby"), nodesOf(plan, "b_web"); standby[0] != "small-1" || web[0] != "small-2" {
		t.Errorf("standby is on %v and web on %v", standby, web)
	}
}

func TestRulesThroughARedeploy(t *testing.T) {
	web, cache := small("s_web", 1), with(small("s_cache", 1), "web")
	snapshot := lopsided()
	snapshot.Services = []placement.Service{runningOn(web, "huge"), runningOn(cache, "huge")}
	web.Change, web.Constraints = placement.Amended, []string{"node.hostname == small-1"}

	plan := place(t, snapshot, web, cache)
	if wantNodes(t, plan, counts{"small-1": 2}); plan.Services[0].Action != placement.Relocate {
		t.Errorf("the cache did not follow: %+v", plan.Services[0])
	}
	if plan := place(t, snapshot, web); plan.Fits() || !strings.Contains(plan.Services[0].Reason(), "must be with s_cache") {
		t.Errorf("moving away from a service outside the request gave %q", plan.Services[0].Reason())
	}

	rival := apart(small("s_cache", 1), "web")
	rival.Change = placement.Amended
	if plan := place(t, snapshot, small("s_web", 1), rival); len(plan.Moves) != 1 || plan.Moves[0].Service != "s_cache" {
		t.Errorf("a new apart rule gave the moves %v", plan.Moves)
	}
}

func TestSoftRulesGiveWay(t *testing.T) {
	app := small("app", 1)
	app.Prefer = []string{"node.hostname == small-2"}
	wantNodes(t, place(t, lopsided(), app, with(small("side", 1), "~app")), counts{"small-2": 2})

	busy := lopsided()
	busy.Nodes[2] = using(busy.Nodes[2], 1.9, 0)
	if plan := place(t, busy, app); nodesOf(plan, "app")[0] != "huge" || !hasWarning(plan, placement.WarnNotPreferred) {
		t.Errorf("with the preferred node over the ceiling: %+v", plan)
	}

	pair := []placement.Service{apart(small("a", 1), "~b"), small("b", 1)}
	if plan := place(t, lopsided(), pair...); len(perNode(plan.Services...)) != 2 {
		t.Errorf("with room to be apart: %+v", plan.Services)
	}
	if plan := place(t, cluster(machine("only", 2, gib)), pair...); !plan.Fits() || !hasWarning(plan, placement.WarnNotApart) {
		t.Errorf("on one node: %+v", plan)
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	for want, services := range map[string][]placement.Service{
		"a must be with b and c, but a must be apart from c": {with(small("a", 1), "b"), with(small("b", 1), "c"), apart(small("c", 1), "a")},
		"a must be with wbe, but there is no such service":   {with(small("a", 1), "wbe")},
	} {
		if _, err := placement.Place(t.Context(), lopsided(), placement.Request{Services: services}, placement.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if plan := place(t, lopsided(), apart(small("a", 1), "later")); !hasWarning(plan, placement.WarnUnknownPeer) {
		t.Errorf("got the warnings %v", plan.Warnings)
	}
}

func reserving(name string, replicas int, cpus float64) placement.Service {
	return placement.Service{Name: name, Replicas: replicas, Reserved: placement.Reservation{NanoCPUs: int64(cpus * core)}}
}

func TestTheWholeStackFitsInAnyOrder(t *testing.T) {
	snapshot := cluster(machine("a", 2, gib), machine("b", 2, gib), machine("c", 2, gib), machine("d", 2, gib))
	for tied := range 7 {
		var services []placement.Service
		for i := range 7 {
			services = append(services, reserving(fmt.Sprint("s", i), 1, 0.9))
		}
		services[tied] = reserving(services[tied].Name, 1, 1.2)
		services[tied].Constraints = []string{"node.hostname == b"}
		wantNodes(t, place(t, snapshot, services...), counts{"a": 2, "b": 1, "c": 2, "d": 2})
	}
}

func TestDiagnosis(t *testing.T) {
	diagnose := func(options placement.Options, snapshot placement.Snapshot, services ...placement.Service) string {
		plan, err := placement.Place(t.Context(), snapshot, placement.Request{Services: services, Diagnose: true}, options)
		if err != nil || plan.Diagnosis == nil {
			t.Fatalf("got %+v, %v", plan, err)
		}
		return fmt.Sprint(*plan.Diagnosis)
	}
	two := cluster(machine("a", 2, gib), machine("b", 2, gib))
	drained := machine("c", 2, gib)
	drained.Availability = placement.Drain
	for _, test := range []struct{ got, want string }{
		{
			diagnose(placement.Options{}, two, reserving("big", 2, 1.2), reserving("mid", 1, 0.9), reserving("tiny", 1, 0.1)),
			"{true [big mid] [lower the cpu reservation of big from 1.2 CPU to 1.1 CPU lower the cpu reservation of mid from 0.9 CPU to 0.8 CPU lower the replicas of big from 2 to 1]}",
		},
		{
			diagnose(placement.Options{}, cluster(machine("a", 2, gib), drained), apart(reserving("x", 1, 0), "y"), reserving("y", 1, 0)),
			"{true [x y] [make the node c ready and active drop the rule to be apart from y from x]}",
		},
		{
			diagnose(placement.Options{Strategy: "spread"}, two, reserving("a", 2, 1), reserving("b", 1, 2)),
			"{false [] [let the auto strategy search, which finds a fit]}",
		},
	} {
		if test.got != test.want {
			t.Errorf("got  %s\nwant %s", test.got, test.want)
		}
	}
}
