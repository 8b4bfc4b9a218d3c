package placement_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

// tenCores is a cluster of nodes on which a tenth of a core is a point of load.
func tenCores(names ...string) (snapshot placement.Snapshot) {
	for _, name := range names {
		snapshot.Nodes = append(snapshot.Nodes, machine(name, 10, 100*gib))
	}
	return snapshot
}

// busy is a start-first service whose replicas each use so many points of CPU on tenCores.
func busy(name string, points int64, nodes ...string) placement.Service {
	service := placement.Service{Name: name, Replicas: len(nodes), StartFirst: true}
	for _, node := range nodes {
		service.Running = append(service.Running, placement.Replica{Node: node, Used: placement.Resources{NanoCPUs: points * core / 10}})
	}
	return service
}

func hosting(snapshot placement.Snapshot, services ...placement.Service) placement.Snapshot {
	snapshot.Nodes, snapshot.Services = slices.Clone(snapshot.Nodes), services
	for _, service := range services {
		for _, replica := range service.Running {
			node := &snapshot.Nodes[slices.IndexFunc(snapshot.Nodes, func(n placement.Node) bool { return n.Name == replica.Node })]
			node.Used.NanoCPUs += replica.Used.NanoCPUs
			node.Used.MemoryBytes += replica.Used.MemoryBytes
		}
	}
	return snapshot
}

func edited[T any](value T, edit func(*T)) T {
	edit(&value)
	return value
}

func movesOf(plan placement.MovePlan) string {
	var moves []string
	for _, step := range plan.Steps {
		moves = append(moves, fmt.Sprintf("%s %s>%s %s", step.Service, step.From, step.To, step.Cause))
	}
	return strings.Join(moves, ", ")
}

func TestRebalance(t *testing.T) {
	type service = placement.Service
	ab, abc := tenCores("a", "b"), tenCores("a", "b", "c")
	fixed := func(points int64, node string) service {
		return edited(busy("fixed-"+node, points, node), func(s *service) { s.Movable = placement.NeverMove })
	}
	hot := func(edit func(*service)) placement.Snapshot {
		return hosting(ab, fixed(70, "a"), edited(busy("x", 25, "a"), edit))
	}
	node := func(snapshot placement.Snapshot, n int, edit func(*placement.Node)) placement.Snapshot {
		edit(&snapshot.Nodes[n])
		return snapshot
	}
	plain := func(*service) {}
	zones := cluster(labelled(abc.Nodes[0], "zone", "1"), labelled(abc.Nodes[1], "zone", "1"), labelled(abc.Nodes[2], "zone", "2"))
	for name, test := range map[string]struct {
		snapshot placement.Snapshot
		request  placement.MoveRequest
		options  placement.Options
		want     string
	}{
		"a node returns":           {snapshot: hosting(abc, busy("x", 15, "a", "a", "a", "b", "b", "b")), want: "x a>c spread, x b>c spread"},
		"the bound holds":          {snapshot: hosting(abc, busy("x", 15, "a", "a", "a", "b", "b", "b")), request: placement.MoveRequest{MaxMoves: 1}, want: "x a>c spread"},
		"a small gain is no cause": {snapshot: hosting(ab, fixed(50, "a"), busy("x", 9, "a"))},
		"unless it is asked for":   {snapshot: hosting(ab, fixed(50, "a"), busy("x", 9, "a")), request: placement.MoveRequest{MinGainPercent: 5}, want: "x a>b balance"},
		"the load is not swapped":  {snapshot: hosting(ab, fixed(20, "a"), fixed(20, "b"), busy("x", 30, "a"))},
		"the smallest that will do": {
			snapshot: hosting(ab, fixed(65, "a"), fixed(60, "b"), busy("x", 3, "a"), busy("y", 8, "a"), busy("z", 9, "a")), want: "y a>b overload",
		},
		"small moves that relieve nothing": {snapshot: hosting(ab, fixed(90, "a"), busy("x", 2, "a"), busy("y", 2, "a"))},
		"nor does a bound make them":       {snapshot: hosting(ab, fixed(90, "a"), busy("x", 2, "a"), busy("y", 2, "a")), request: placement.MoveRequest{MaxMoves: 1}},
		"no outage for a point":            {snapshot: hosting(ab, fixed(79, "a"), edited(busy("x", 2, "a"), func(s *service) { s.StartFirst = false }))},
		"small replicas level out":         {snapshot: hosting(abc, busy("x", 2, "a", "a", "a", "b", "b", "b")), want: "x a>c spread, x b>c spread"},
		"counts that follow the load stay": {snapshot: hosting(ab, fixed(10, "b"), busy("x", 5, "a", "a", "a", "b"))},
		"the anchor joins its dependants":  {snapshot: hosting(ab, busy("x", 1, "a"), with(busy("y", 1, "b", "b", "b"), "x")), want: "x a>b rule"},
		"a full disk is no bar":            {snapshot: node(hot(plain), 1, func(n *placement.Node) { n.Capacity.DiskBytes, n.Used.DiskBytes = 100, 94 }), want: "x a>b overload"},
		"a hot node":                       {snapshot: hot(plain), want: "x a>b overload"},
		"a volume":                         {snapshot: hot(func(s *service) { s.Volumes = []string{"v"} })},
		"a disposable volume":              {snapshot: hot(func(s *service) { s.Volumes, s.Data = []string{"v"}, placement.DataDisposable }), want: "x a>b overload"},
		"a job":                            {snapshot: hot(func(s *service) { s.Mode = placement.ReplicatedJob })},
		"a one-shot task":                  {snapshot: hot(func(s *service) { s.OneShot = true })},
		"an update":                        {snapshot: hot(func(s *service) { s.Updating = true })},
		"a constraint":                     {snapshot: hot(func(s *service) { s.Constraints = []string{"node.hostname == a"} })},
		"a stale source":                   {snapshot: node(hot(plain), 0, func(n *placement.Node) { n.Stale = true })},
		"a stale destination":              {snapshot: node(hot(plain), 1, func(n *placement.Node) { n.Stale = true })},
		"a spike":                          {snapshot: node(hot(plain), 0, func(n *placement.Node) { n.Sustained = &placement.Resources{NanoCPUs: 2 * core} })},
		"a lull at the destination": {snapshot: node(hot(plain), 1, func(n *placement.Node) {
			n.Outside = &placement.History{Mean: placement.Resources{NanoCPUs: 4 * core}, Deviation: placement.Resources{NanoCPUs: 2 * core}}
		})},
		"a gap":       {snapshot: hot(func(s *service) { s.StartFirst = false }), request: placement.MoveRequest{Seamless: true}},
		"a host port": {snapshot: hot(func(s *service) { s.HostPorts = []placement.HostPort{{Port: 80}} }), request: placement.MoveRequest{Seamless: true}},
		"a gap that is allowed": {
			snapshot: hot(func(s *service) { s.StartFirst, s.Movable = false, placement.MoveWithGap }), request: placement.MoveRequest{Seamless: true}, want: "x a>b overload",
		},
		"apart": {snapshot: hosting(ab, apart(busy("x", 1, "a"), "fixed-a"), fixed(1, "a")), want: "x a>b rule"},
		"with":  {snapshot: hosting(ab, busy("x", 1, "a"), with(fixed(1, "b"), "x")), want: "x a>b rule"},
		"a pair goes together": {
			snapshot: hosting(ab, fixed(70, "a"), busy("x", 20, "a"), with(busy("y", 1, "a"), "x")), want: "x a>b overload, y a>b overload",
		},
		"an erased level": {
			snapshot: hosting(cluster(ab.Nodes[0], labelled(ab.Nodes[1], "swarmplace.attribute.trust", "2")), edited(busy("x", 1, "a"), func(s *service) { s.Require = map[string]int{"trust": 2} })),
			want:     "x a>b rule",
		},
		"a spread preference": {snapshot: hosting(zones, edited(busy("x", 1, "a", "b"), func(s *service) { s.Spread = []string{"node.labels.zone"} })), want: "x a>c spread"},
		"a preferred node":    {snapshot: hosting(ab, edited(busy("x", 1, "a"), func(s *service) { s.Prefer = []string{"node.hostname == b"} })), want: "x a>b preference"},
		"packing": {
			snapshot: hosting(abc, fixed(10, "c"), busy("x", 30, "a"), busy("y", 30, "b")), options: placement.Options{Goal: placement.Pack}, want: "y b>a pack",
		},
		"twins change places": {
			snapshot: hosting(ab, busy("x", 30, "a", "a"), busy("y", 30, "b", "b")), want: "x a>b spread, y b>a room",
		},
		"but not through a full node": {snapshot: hosting(ab, busy("x", 35, "a", "a"), busy("y", 35, "b", "b"))},
		"a chain, from its far end": {
			snapshot: hosting(abc, fixed(60, "a"), busy("x", 30, "a"), fixed(45, "b"), busy("y", 15, "b"), fixed(60, "c")), want: "y b>c room, x a>b overload",
		},
		"a chain is not begun that the bound would cut": {
			snapshot: hosting(abc, fixed(60, "a"), busy("x", 30, "a"), fixed(45, "b"), busy("y", 15, "b"), fixed(60, "c")), request: placement.MoveRequest{MaxMoves: 1},
		},
		"no search at all": {
			snapshot: hosting(ab, busy("x", 30, "a", "a"), busy("y", 30, "b", "b")), options: placement.Options{Budget: noSearch},
		},
		"a swap": {snapshot: hosting(ab, fixed(65, "a"), busy("x", 20, "a"), fixed(60, "b"), busy("y", 12, "b")), want: "x a>b overload, y b>a room"},
		"two restarts before a gap": {
			snapshot: hosting(abc, fixed(60, "a"), busy("x", 20, "a"), edited(busy("z", 12, "a"), func(s *service) { s.StartFirst = false }),
				fixed(55, "b"), busy("y", 10, "b"), fixed(67, "c")),
			want: "y b>c room, x a>b overload",
		},
		"the node that has the image": {
			snapshot: node(hosting(abc, fixed(70, "a"), fixed(5, "c"), edited(busy("x", 25, "a"), func(s *service) { s.Image, s.ImageBytes = "x", gib })), 2,
				func(n *placement.Node) { n.Images = []string{"x"} }),
			want: "x a>c overload",
		},
		"the smaller image": {
			snapshot: hosting(ab, fixed(70, "a"), fixed(65, "b"), edited(busy("x", 6, "a"), func(s *service) { s.ImageBytes = gib }), edited(busy("y", 6, "a"), func(s *service) { s.ImageBytes = mib })),
			want:     "y a>b overload",
		},
		"passing the load on is no gain": {snapshot: hosting(ab, fixed(40, "a"), busy("x", 30, "a"), fixed(37, "b"))},
		"small replicas refill a node that has come back": {
			snapshot: hosting(ab, fixed(10, "a"), busy("x", 5, "a"), busy("y", 5, "a"), busy("z", 5, "a")), request: placement.MoveRequest{Returned: []string{"b"}},
			want: "x a>b refill, y a>b refill",
		},
		"packing keeps two nodes": {snapshot: hosting(ab, busy("x", 1, "a", "b")), options: placement.Options{Goal: placement.Pack}},
		"binpack is not undone":   {snapshot: hosting(ab, busy("x", 30, "a"), busy("y", 30, "a")), options: placement.Options{Strategy: "binpack"}},
	} {
		plan, err := placement.Rebalance(t.Context(), test.snapshot, test.request, test.options)
		if got := movesOf(plan); err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

// afterMoves returns the cluster once a plan has been carried out.
func afterMoves(empty placement.Snapshot, services []placement.Service, plan placement.MovePlan) placement.Snapshot {
	services = slices.Clone(services)
	for _, move := range plan.Moves {
		service := &services[slices.IndexFunc(services, func(s placement.Service) bool { return s.Name == move.Service })]
		service.Running = slices.Clone(service.Running)
		service.Running[slices.IndexFunc(service.Running, func(r placement.Replica) bool { return r.Node == move.From })].Node = move.To
	}
	return hosting(empty, services...)
}

func TestRebalancingComesToRestAndBreaksNothing(t *testing.T) {
	moved := 0
	for seed := range uint64(400) {
		d := swarmDice{rand.New(rand.NewPCG(seed, 6))}
		var empty placement.Snapshot
		for n := range 2 + d.IntN(5) {
			empty.Nodes = append(empty.Nodes, machine(fmt.Sprint("n", n), oneOf(d, 5.0, 10, 20), 8*gib))
		}
		var services []placement.Service
		for i := range 2 + d.IntN(8) {
			var nodes []string
			for range 1 + d.IntN(3) {
				nodes = append(nodes, empty.Nodes[d.IntN(1+d.IntN(len(empty.Nodes)))].Name)
			}
			service := busy(fmt.Sprint("s", i), 1+d.Int64N(25), nodes...)
			service.LocalData, service.Apart = d.oneIn(6), oneOf(d, nil, nil, nil, peers("s0"), peers("~s1"))
			services = append(services, service)
		}
		clashes := func(snapshot placement.Snapshot) (count int) {
			for _, service := range snapshot.Services {
				for i, a := range service.Running {
					for j, b := range snapshot.Services[0].Running {
						if len(service.Apart) > 0 && !service.Apart[0].Soft && a.Node == b.Node && (service.Name != "s0" || i < j) {
							count++
						}
					}
				}
			}
			return count
		}
		snapshot, options := hosting(empty, services...), placement.Options{Goal: oneOf(d, placement.Balance, placement.Balance, placement.Pack)}
		for round := 0; ; round++ {
			plan, err := placement.Rebalance(t.Context(), snapshot, placement.MoveRequest{}, options)
			if err != nil || round == 4 {
				t.Fatalf("seed %d, round %d: %v, %s", seed, round, err, movesOf(plan))
			}
			if len(plan.Moves) == 0 {
				break
			}
			next := afterMoves(empty, snapshot.Services, plan)
			for i, service := range next.Services {
				if service.LocalData && !slices.Equal(service.Running, services[i].Running) || clashes(next) > clashes(snapshot) {
					t.Fatalf("seed %d: %s moves data, or breaks a rule", seed, movesOf(plan))
				}
			}
			snapshot, moved = next, moved+len(plan.Moves)
		}
	}
	if moved < 400 {
		t.Errorf("only %d moves were tried", moved)
	}
}

func TestHistoryGivesDemand(t *testing.T) {
	memory := func(mebibytes int64) placement.Resources { return placement.Resources{MemoryBytes: mebibytes * mib} }
	own := &placement.History{Mean: memory(500), Deviation: memory(100), Peak: memory(900)}
	borrowed := edited(*own, func(h *placement.History) { h.Borrowed = true })
	for want, service := range map[string]placement.Service{
		"700 MiB history":       {History: own, Reserved: placement.Reservation{MemoryBytes: gib}},
		"600 MiB history":       {History: own, Limit: memory(600)},
		"10 MiB label":          {History: own, Demand: placement.Sizes{placement.Memory: 10 * mib}},
		"700 MiB image history": {History: &borrowed},
		"1024 MiB reservation":  {History: &borrowed, Reserved: placement.Reservation{MemoryBytes: gib}},
	} {
		service.Name, service.Replicas = "x", 1
		demand := place(t, tenCores("a"), service).Services[0].Demand
		if got := fmt.Sprint(placement.Memory.Format(demand.MemoryBytes), " ", demand.Source(placement.Memory)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestALullDrawsNoWork(t *testing.T) {
	bursty := busy("bursty", 1, "a")
	bursty.History = &placement.History{Mean: placement.Resources{NanoCPUs: 2 * core}, Deviation: placement.Resources{NanoCPUs: 2 * core}}
	wantNodes(t, place(t, hosting(tenCores("a", "b"), bursty, busy("steady", 40, "b")), sized("new", 1, 1, 0)), counts{"b": 1})
}
