package placement_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

// A replica that moves starts afresh, so two of one service that change places only restart.
func TestReplicasOfOneServiceNeverChangePlaces(t *testing.T) {
	names, moves := []string{"a", "b", "c"}, 0
	for seed := range uint64(300) {
		draw := rand.New(rand.NewPCG(seed, 0))
		service := placement.Service{Name: "x", Replicas: 7, StartFirst: true}
		for range service.Replicas {
			used := placement.Resources{NanoCPUs: draw.Int64N(4 * core), MemoryBytes: draw.Int64N(30 * gib)}
			service.Running = append(service.Running, placement.Replica{Node: names[draw.IntN(len(names))], Used: used})
		}
		plan, err := placement.Rebalance(t.Context(), hosting(tenCores(names...), service), placement.MoveRequest{}, placement.Options{})
		if err != nil {
			t.Fatal(err)
		}
		moves += len(plan.Moves)
		for _, move := range plan.Moves {
			if slices.Contains(plan.Moves, placement.Move{Service: "x", From: move.To, To: move.From}) {
				t.Fatalf("seed %d: %s", seed, movesOf(plan))
			}
		}
	}
	if moves == 0 {
		t.Error("nothing was moved")
	}
}
