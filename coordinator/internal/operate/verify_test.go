package operate

import (
	"slices"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/placement"
)

// An update has evened 5, 2 and 1 out to 3, 2 and 3. Once big has four, Swarm cannot be steered there.
func TestRepairsRelieveANodeByMovesThatCanBeMade(t *testing.T) {
	const gib = 1 << 30
	for name, test := range map[string]struct {
		replicaBytes int64
		// gone names a planned node that has been removed since.
		gone string
		want []string
	}{
		"replicas that fill it":       {4 * gib, "", []string{"small>big", "small>mid"}},
		"a planned node that is gone": {4 * gib, "far", []string{"small>big"}},
		"replicas that need nothing":  {0, "", nil},
	} {
		demand := placement.Resources{MemoryBytes: test.replicaBytes}
		service := placement.Service{Name: "app", Replicas: 8, Demand: placement.Sizes{placement.CPU: 0, placement.Memory: test.replicaBytes}}
		planned := placement.ServicePlan{Name: "app", Demand: placement.Demand{Resources: demand}}
		var cluster observe.Cluster
		for _, node := range []struct {
			name             string
			gibibytes        int64
			running, planned int
		}{{"big", 40, 3, 5}, {"mid", 16, 2, 2}, {"small", 8, 3, 1}} {
			cluster.Snapshot.Nodes = append(cluster.Snapshot.Nodes, placement.Node{
				Name: node.name, Capacity: placement.Resources{NanoCPUs: 1e9, MemoryBytes: node.gibibytes * gib},
				Used: placement.Resources{MemoryBytes: int64(node.running) * 4 * gib},
			})
			service.Running = append(service.Running, slices.Repeat([]placement.Replica{{Node: node.name, Used: demand}}, node.running)...)
			planned.Nodes = append(planned.Nodes, placement.NodeCount{Node: node.name, Replicas: node.planned})
		}
		if test.gone != "" {
			planned.Nodes = append(planned.Nodes, placement.NodeCount{Node: test.gone, Replicas: 1})
			cluster.Node("mid").Used.MemoryBytes = 13 * gib // over its ceiling, so any other node looks roomier
		}
		cluster.Snapshot.Services = []placement.Service{service}
		result := Result{Plan: placement.Plan{Services: []placement.ServicePlan{planned}}}
		moves, _, err := repairs(t.Context(), &cluster, result, []string{"app"}, Options{})
		var got []string
		for _, move := range moves {
			got = append(got, move.From+">"+move.To)
		}
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, test.want)
		}
	}
}
