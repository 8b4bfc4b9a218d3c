package placement_test

import (
	"fmt"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

// swinging gives a service a history, in points of CPU on tenCores.
func swinging(service placement.Service, mean, deviation int64) placement.Service {
	cpu := func(points int64) placement.Resources { return placement.Resources{NanoCPUs: points * core / 10} }
	service.History = &placement.History{Mean: cpu(mean), Deviation: cpu(deviation), Peak: cpu(mean + 4*deviation)}
	return service
}

func pinned(service placement.Service) placement.Service {
	service.Movable = placement.NeverMove
	return service
}

func TestLoadsThatSwing(t *testing.T) {
	for name, test := range map[string]struct {
		services []placement.Service
		want     string
	}{
		"a node that has run out is relieved onto one that only may": {
			[]placement.Service{pinned(busy("db", 75, "a")), busy("web", 35, "a"), pinned(swinging(busy("batch", 5, "b"), 20, 45))},
			"web a>b overload",
		},
		"nothing moves to a node that has run out itself": {
			[]placement.Service{pinned(busy("db", 75, "a")), busy("web", 35, "a"), pinned(swinging(busy("batch", 105, "b"), 20, 45))},
			"",
		},
		"a move that leaves two nodes at their end in place of one is not made": {
			[]placement.Service{pinned(swinging(busy("db", 110, "a"), 110, 10)), busy("web", 15, "a"), pinned(busy("batch", 84, "b"))},
			"",
		},
		"a few points off a node that swings by more pay for no restart": {
			[]placement.Service{pinned(swinging(busy("db", 79, "a"), 60, 15)), busy("web", 3, "a"), pinned(busy("batch", 75, "b"))},
			"",
		},
		"the same points off a steady node do": {
			[]placement.Service{pinned(busy("db", 79, "a")), busy("web", 3, "a"), pinned(busy("batch", 75, "b"))},
			"web a>b overload",
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := placement.MoveRequest{MayChain: func(string) bool { return false }}
			plan, err := placement.Rebalance(t.Context(), hosting(tenCores("a", "b"), test.services...), request, placement.Options{})
			if got := movesOf(plan); err != nil || got != test.want {
				t.Errorf("got %q, %v; want %q", got, err, test.want)
			}
		})
	}
}

// Bursts that no node can hold must not push steady work onto a small node until that is over all the time.
func TestARareBurstDoesNotOverloadASmallNodeForGood(t *testing.T) {
	snapshot := placement.Snapshot{Nodes: []placement.Node{machine("large", 10, 100*gib), machine("small", 2, 100*gib)}}
	services := []placement.Service{swinging(placement.Service{Name: "batch", Replicas: 1}, 10, 60)}
	for i := range 10 {
		services = append(services, swinging(placement.Service{Name: fmt.Sprint("web-", i), Replicas: 1}, 4, 0))
	}
	steadyCores := 0.0
	for _, service := range place(t, snapshot, services...).Services {
		if service.Nodes[0].Node == "small" {
			steadyCores += float64(service.Demand.NanoCPUs) / core
		}
	}
	if steadyCores > 2*0.8+1e-9 {
		t.Errorf("the node of 2 cores got %.1f cores of work, though the other is mostly idle", steadyCores)
	}
}
