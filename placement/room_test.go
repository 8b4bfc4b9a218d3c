package placement_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// tenGiB is a cluster of nodes that can each reserve 10 GiB.
func tenGiB(names ...string) (snapshot placement.Snapshot) {
	for _, name := range names {
		snapshot.Nodes = append(snapshot.Nodes, machine(name, 100, 10*gib))
	}
	return snapshot
}

// holding is a start-first service whose replicas each reserve so many GiB, and use them.
func holding(name string, gibibytes int64, nodes ...string) placement.Service {
	service := placement.Service{Name: name, Replicas: len(nodes), StartFirst: true, Reserved: placement.Reservation{MemoryBytes: gibibytes * gib}}
	for _, node := range nodes {
		service.Running = append(service.Running, placement.Replica{Node: node, Used: placement.Resources{MemoryBytes: gibibytes * gib}})
	}
	return service
}

func needing(name string, gibibytes int64, replicas, priority int) placement.Service {
	return edited(holding(name, gibibytes), func(s *placement.Service) { s.Replicas, s.Priority = replicas, &priority })
}

func yielding(priority, fewest int, service placement.Service) placement.Service {
	service.Priority, service.MinReplicas = &priority, &fewest
	return service
}

func unmovable(service placement.Service) placement.Service {
	service.Movable = placement.NeverMove
	return service
}

// waitingForOne gives a service one more replica, which has no node.
func waitingForOne(service placement.Service) placement.Service {
	service.Replicas, service.Updating, service.Pending = service.Replicas+1, true, true
	return service
}

func stepsOf(plan placement.MovePlan) string {
	var steps []string
	for _, yield := range plan.Yields {
		steps = append(steps, fmt.Sprintf("%s %s for %s", yield.Service, yield.Node, yield.For))
	}
	if moves := movesOf(plan); moves != "" {
		steps = append(steps, moves)
	}
	return strings.Join(steps, ", ")
}

func TestMakeRoom(t *testing.T) {
	type service = placement.Service
	a, ab, abc := tenGiB("a"), tenGiB("a", "b"), tenGiB("a", "b", "c")
	one := func(s service) []service { return []service{s} }
	full := func(others ...service) placement.Snapshot { return hosting(a, others...) }
	db := edited(holding("db", 4, "a"), func(s *service) { s.LocalData, s.StartFirst = true, false })
	const refused = "no room"
	for name, test := range map[string]struct {
		snapshot placement.Snapshot
		wanted   []service
		want     string
	}{
		"one move":            {hosting(ab, holding("x", 4, "a"), unmovable(holding("y", 4, "b"))), one(needing("new", 7, 1, 0)), "x a>b room"},
		"nothing leaves data": {hosting(ab, db, unmovable(holding("y", 4, "b"))), one(needing("new", 7, 1, 0)), refused},
		"a chain": {
			hosting(abc, holding("x", 5, "a"), unmovable(holding("f", 4, "b")), holding("y", 2, "b"), unmovable(holding("g", 7, "c"))),
			one(needing("new", 8, 1, 0)), "y b>c room, x a>b room",
		},
		"no gap where a restart will do": {
			hosting(ab, edited(holding("x", 4, "a"), func(s *service) { s.StartFirst = false }), holding("y", 2, "b"), holding("z", 2, "b")),
			one(needing("new", 10, 1, 0)), "y b>a room, z b>a room",
		},
		"a global service": {
			hosting(ab, holding("x", 5, "a", "a")), one(edited(needing("new", 1, 0, 0), func(s *service) { s.Mode = placement.Global })), "x a>b room",
		},
		"a host port": {
			hosting(ab, edited(holding("x", 1, "a"), func(s *service) { s.HostPorts = []placement.HostPort{{Port: 80}} })),
			one(edited(needing("new", 1, 1, 0), func(s *service) {
				s.HostPorts, s.Constraints = []placement.HostPort{{Port: 80}}, []string{"node.hostname == a"}
			})), "x a>b room",
		},
		"a rival": {hosting(ab, holding("x", 1, "a"), unmovable(holding("f", 8, "b"))), one(apart(needing("new", 3, 1, 0), "x")), "x a>b room"},
		"a pair": {
			hosting(ab, holding("x", 4, "a"), unmovable(holding("y", 4, "b"))), []service{needing("new", 4, 1, 0), with(needing("side", 4, 1, 0), "new")}, "x a>b room",
		},
		"a service that grows beside its data": {
			hosting(ab, db, holding("x", 4, "a")), one(edited(db, func(s *service) { s.Running, s.Reserved.MemoryBytes, s.Change = nil, 8*gib, placement.Replaced })), "x a>b room",
		},
		"the spare task of an update": {
			hosting(ab, holding("web", 5, "a"), holding("x", 2, "a"), unmovable(holding("f", 6, "b"))),
			one(edited(holding("web", 5, "a"), func(s *service) { s.Running, s.Change = nil, placement.Replaced })), "x a>b room",
		},

		"a move before a yield": {
			hosting(ab, yielding(-1, 0, holding("x", 4, "a")), unmovable(holding("y", 4, "b"))), one(needing("new", 7, 1, 0)), "x a>b room",
		},
		"a yield":                {full(yielding(-1, 1, holding("x", 5, "a", "a"))), one(needing("new", 5, 1, 0)), "x a for new"},
		"not below the minimum":  {full(yielding(-1, 1, holding("x", 5, "a", "a"))), one(needing("new", 6, 1, 0)), refused},
		"not for an equal":       {full(yielding(3, 0, holding("x", 5, "a", "a"))), one(needing("new", 5, 1, 3)), refused},
		"not without a priority": {full(edited(holding("x", 5, "a", "a"), func(s *service) { s.MinReplicas = new(0) })), one(needing("new", 5, 1, 9)), refused},
		"not without a minimum":  {full(edited(holding("x", 5, "a", "a"), func(s *service) { s.Priority = new(-1) })), one(needing("new", 5, 1, 9)), refused},
		"the fewest":             {full(yielding(1, 0, holding("x", 2, "a", "a")), yielding(1, 0, holding("y", 5, "a"))), one(needing("new", 5, 1, 9)), "y a for new"},
		"the lowest first": {
			full(yielding(1, 0, holding("x", 2, "a", "a")), yielding(2, 0, holding("y", 5, "a"))), one(needing("new", 5, 1, 9)), "x a for new, x a for new",
		},
		"one yield for two replicas": {full(yielding(1, 0, holding("x", 2, "a", "a")), yielding(1, 0, holding("y", 6, "a"))), one(needing("new", 2, 2, 9)), "y a for new"},
		"a yield and a move before two yields": {
			hosting(ab, yielding(1, 0, holding("x", 3, "a")), yielding(1, 0, holding("y", 2, "a")), unmovable(holding("f", 5, "a")), unmovable(holding("g", 8, "b"))),
			one(needing("new", 5, 1, 9)), "x a for new, y a>b room",
		},
		"a less important service does not ride along": {
			full(yielding(5, 0, holding("x", 6, "a"))), []service{needing("high", 4, 1, 9), needing("low", 4, 1, 1)}, refused,
		},
		"a replica that waits goes first": {
			full(yielding(-1, 0, waitingForOne(holding("x", 5, "a", "a")))), one(needing("new", 5, 1, 0)), "x  for new, x a for new",
		},
		"so does another service's, which would take the room": {
			full(yielding(1, 0, holding("x", 5, "a", "a")), yielding(2, 0, waitingForOne(holding("y", 3)))), one(needing("new", 5, 1, 9)), "y  for new, x a for new",
		},
		"but not one that is too large for it": {
			full(yielding(1, 0, holding("x", 5, "a", "a")), yielding(2, 0, waitingForOne(holding("y", 6)))), one(needing("new", 5, 1, 9)), "x a for new",
		},
		"nothing yields for a pending task to take the room": {
			full(yielding(1, 0, holding("x", 5, "a", "a")), waitingForOne(holding("y", 3))), one(needing("new", 5, 1, 9)),
			refused + "[no room can be made on a, since Swarm would give it to a pending task of y; scale that down, or let it yield]",
		},
		"Swarm would choose which copy of the data goes": {
			hosting(ab, yielding(-1, 0, edited(holding("x", 8, "a", "b"), func(s *service) { s.LocalData = true }))), one(needing("new", 5, 1, 0)), refused,
		},
	} {
		request := placement.Request{Services: test.wanted}
		if plan, err := placement.Place(t.Context(), test.snapshot, request, placement.Options{}); err != nil || plan.Fits() {
			t.Fatalf("%s: it fits as it is: %v", name, err)
		}
		room, err := placement.MakeRoom(t.Context(), test.snapshot, request, placement.MoveRequest{}, placement.Options{})
		got := strings.TrimSuffix(fmt.Sprint(refused, room.Warnings), "[]")
		if room.Found && room.Then.Fits() {
			got = stepsOf(room.MovePlan)
		}
		if err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestADrainSearches(t *testing.T) {
	abc, filled := tenGiB("a", "b", "c"), func(gibibytes int64, node string) placement.Service {
		return unmovable(holding("f-"+node, gibibytes, node))
	}
	chain := hosting(abc, holding("x", 5, "a"), filled(4, "b"), holding("y", 2, "b"), filled(7, "c"))
	for name, test := range map[string]struct {
		snapshot placement.Snapshot
		makeRoom bool
		want     string
	}{
		"the emptiest node is not the right one": {
			hosting(abc, holding("x", 4, "a"), holding("y", 3, "a", "a"), filled(4, "b"), filled(6, "c")), false, "y a>b drain, x a>c drain, y a>b drain",
		},
		"the least important yields, though it is on the node itself": {
			hosting(abc, yielding(9, 1, holding("high", 5, "a")), yielding(1, 0, holding("low", 5, "a")), filled(5, "b"), yielding(5, 0, holding("x", 6, "c"))),
			true, "low a for high, high a>b drain",
		},
		"and nothing yields for its sake": {
			hosting(abc, yielding(9, 1, holding("high", 5, "a")), yielding(1, 1, holding("low", 5, "a")), filled(5, "b"), yielding(5, 0, holding("x", 6, "c"))),
			true, "high a>b drain stuck",
		},
		"others stay":       {chain, false, " stuck"},
		"unless it is said": {chain, true, "y b>c room, x a>b drain"},
		"a yield":           {hosting(abc, holding("x", 5, "a"), filled(9, "b"), yielding(-1, 0, holding("y", 6, "c"))), true, "y c for x, x a>c drain"},
	} {
		plan, err := placement.Evacuate(t.Context(), test.snapshot, "a", placement.MoveRequest{MakeRoom: test.makeRoom}, placement.Options{})
		got := stepsOf(plan)
		if !plan.Fits() {
			got += " stuck"
		}
		if err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestMoveOne(t *testing.T) {
	snapshot := hosting(tenGiB("a", "b", "c"), holding("x", 2, "a"), with(holding("side", 1, "a"), "x"), holding("y", 6, "b"), holding("z", 5, "c"),
		edited(holding("db", 1, "a"), func(s *placement.Service) { s.LocalData = true }))
	for move, want := range map[placement.Move]string{
		{Service: "x", From: "a", To: "b"}:    "x a>b request, side a>b request [b is expected at 90% memory",
		{Service: "y", From: "b", To: "c"}:    "y cannot leave b: c: memory 1024 MiB short",
		{Service: "db", From: "a", To: "c"}:   "db cannot leave a: its data is there",
		{Service: "y", From: "a", To: "c"}:    "y has no replica on a",
		{Service: "y", From: "b", To: "b"}:    "both the source and the destination",
		{Service: "y", From: "b", To: "d"}:    "no node named d",
		{Service: "w", From: "b", To: "c"}:    "no service named w",
		{Service: "sied", From: "a", To: "c"}: "did you mean side?",
	} {
		plan, err := placement.MoveOne(t.Context(), snapshot, move, placement.Options{})
		if got := fmt.Sprintln(movesOf(plan), plan.Warnings, plan.Stuck, err); !strings.Contains(got, want) || plan.Fits() == (len(plan.Stuck) > 0) {
			t.Errorf("%v: got %q, want %q", move, got, want)
		}
	}
}

// leastDisruption tries every set of yields, and every order of moves after it. The services have one replica each.
// It returns the highest priority that yields, the yields and the moves.
func leastDisruption(nodes []string, services []placement.Service, needed int64) (least []int) {
	for set := range 1 << len(services) {
		free, cost, isAllowed := map[string]int64{}, []int{0, 0, 0}, true
		for _, node := range nodes {
			free[node] = 10 * gib
		}
		var movable []placement.Service
		for i, service := range services {
			if set&(1<<i) != 0 {
				cost[0], cost[1], isAllowed = max(cost[0], service.Importance()), cost[1]+1, isAllowed && service.Spare() > 0
				continue
			}
			if free[service.Running[0].Node] -= service.Reserved.MemoryBytes; service.Movable != placement.NeverMove {
				movable = append(movable, service)
			}
		}
		var try func(movable []placement.Service)
		try = func(movable []placement.Service) {
			if least != nil && slices.Compare(cost, least) >= 0 {
				return
			}
			if slices.ContainsFunc(nodes, func(node string) bool { return free[node] >= needed }) {
				least = slices.Clone(cost)
			}
			for i, service := range movable {
				for _, to := range nodes {
					if from, size := service.Running[0].Node, service.Reserved.MemoryBytes; to != from && free[to] >= size {
						free[from], free[to], cost[2] = free[from]+size, free[to]-size, cost[2]+1
						try(slices.Delete(slices.Clone(movable), i, i+1))
						free[from], free[to], cost[2] = free[from]-size, free[to]+size, cost[2]-1
					}
				}
			}
		}
		if isAllowed {
			try(movable)
		}
	}
	return least
}

func TestMakeRoomFindsTheLeastDisruption(t *testing.T) {
	kinds := map[string]int{}
	for seed := range uint64(500) {
		d, nodes := swarmDice{rand.New(rand.NewPCG(seed, 7))}, []string{"a", "b", "c"}
		var services []placement.Service
		for _, node := range nodes {
			for left, count := int64(10), 0; left > 3 && count < 3; count++ {
				size := 1 + d.Int64N(min(5, left))
				service := holding(fmt.Sprint("s", len(services)), size, node)
				services, left = append(services, oneOf(d, service, service, unmovable(service), yielding(1, 0, service), yielding(2, 0, service))), left-size
			}
		}
		snapshot, wanted := hosting(tenGiB(nodes...), services...), needing("new", 4+d.Int64N(5), 1, 3)
		want := leastDisruption(nodes, services, wanted.Reserved.MemoryBytes)
		if slices.Equal(want, []int{0, 0, 0}) {
			continue
		}
		room, err := placement.MakeRoom(t.Context(), snapshot, placement.Request{Services: []placement.Service{wanted}}, placement.MoveRequest{}, placement.Options{})
		if err != nil || room.Found != (want != nil) {
			t.Fatalf("seed %d: got %v, %v; want %v", seed, room, err, want)
		}
		if !room.Found {
			kinds["none"]++
			continue
		}
		a, got := newAudit(snapshot), []int{0, len(room.Yields), len(room.Moves)}
		for _, yield := range room.Yields {
			service := a.services[yield.Service]
			got[0] = max(got[0], service.Importance())
			a.make(placement.Move{Service: yield.Service, From: yield.Node})
		}
		for _, move := range room.Moves {
			if err := a.check(move); err != nil {
				t.Fatalf("seed %d: %s: %v", seed, stepsOf(room.MovePlan), err)
			}
			a.make(move)
		}
		// Of as many yields, the search prefers the less important to fewer moves.
		if compared := 3 - min(1, got[1]/2); !slices.Equal(got[:compared], want[:compared]) {
			t.Errorf("seed %d: %s costs %v, want %v", seed, stepsOf(room.MovePlan), got, want)
		}
		kinds[fmt.Sprint("yields ", got[1] > 0, ", chain ", got[2] > 1)]++
	}
	if len(kinds) < 5 {
		t.Errorf("the cases are not of every kind: %v", kinds)
	}
}

// A chain could pass the same debt round such a cluster for as long as it has replicas.
func TestAFullClusterOfEqualReplicasIsRefused(t *testing.T) {
	var names []string
	var services []placement.Service
	for n := range 200 {
		names = append(names, fmt.Sprint("n", n))
		for i := range 3 {
			services = append(services, holding(fmt.Sprint("s", n, "-", i), 3, names[n]))
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	request := placement.Request{Services: []placement.Service{needing("new", 3, 1, 0)}}
	if room, err := placement.MakeRoom(ctx, hosting(tenGiB(names...), services...), request, placement.MoveRequest{}, placement.Options{}); err != nil || room.Found {
		t.Errorf("got %s, %v", stepsOf(room.MovePlan), err)
	}
}
