package swarmkittest

import (
	"maps"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

func TestAStuckTaskIsPlacedOnceALabelAllowsIt(t *testing.T) {
	web := placement.Service{Name: "web", Constraints: []string{"node.labels.open == yes"}, MaxPerNode: 2}
	running := web
	running.Running = []placement.Replica{{Node: "a"}}
	open := map[string]string{"open": "yes"}
	cluster, err := New(placement.Snapshot{
		Nodes:    []placement.Node{{Name: "a", ID: "id-a", Labels: open}, {Name: "b"}},
		Services: []placement.Service{running},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()

	expect := func(assigns bool, want map[string]int, wantUnplaced int) {
		t.Helper()
		timing, err := cluster.Schedule(t.Context())
		if err != nil || (timing.FirstAssignment > 0) != assigns {
			t.Fatalf("Schedule = %+v, %v", timing, err)
		}
		if got, unplaced := cluster.Counts("web"); !maps.Equal(got, want) || unplaced != wantUnplaced {
			t.Fatalf("got %v and %d unplaced, want %v and %d", got, unplaced, want, wantUnplaced)
		}
	}
	if err := cluster.Add(web, 2); err != nil {
		t.Fatal(err)
	}
	expect(true, map[string]int{"a": 2}, 1)
	expect(false, map[string]int{"a": 2}, 1)
	if err := cluster.SetLabels("b", open); err != nil {
		t.Fatal(err)
	}
	expect(true, map[string]int{"a": 2, "b": 1}, 0)
}
