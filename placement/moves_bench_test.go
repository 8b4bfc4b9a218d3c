package placement_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/advice"
	"github.com/swarmplace/swarmplace/placement"
)

// scattered has 20 tasks for each of its unequal nodes, at the given mean load, in services of five. They are placed
// without regard to load, so that small nodes are hot, and some twins share a node.
func scattered(nodes int, load float64) placement.Snapshot {
	const tasksPerNode, replicas = 20, 5
	d := swarmDice{rand.New(rand.NewPCG(uint64(nodes), 20))}
	empty := fill(d, nodes, 0, 0)
	var total placement.Resources
	var tickets []string
	for _, node := range empty.Nodes {
		total.NanoCPUs, total.MemoryBytes = total.NanoCPUs+node.Capacity.NanoCPUs, total.MemoryBytes+node.Capacity.MemoryBytes
		for range 2 + node.Capacity.NanoCPUs/core {
			tickets = append(tickets, node.Name)
		}
	}
	var services []placement.Service
	for i := range nodes * tasksPerNode / replicas {
		share := func(size int64) int64 {
			return int64(float64(size) * load / float64(nodes*tasksPerNode) * 2 * d.Float64())
		}
		service := placement.Service{Name: "s" + strconv.Itoa(i), Replicas: replicas, StartFirst: d.oneIn(2)}
		used := placement.Resources{NanoCPUs: share(total.NanoCPUs), MemoryBytes: share(total.MemoryBytes)}
		for range replicas {
			service.Running = append(service.Running, placement.Replica{Node: oneOf(d, tickets...), Used: used})
		}
		services = append(services, service)
	}
	return hosting(empty, services...)
}

// BenchmarkMoves times planning on a large cluster, and on a tenth of it.
func BenchmarkMoves(b *testing.B) {
	rebalance := func(goal placement.Goal) func(placement.Snapshot) (int, error) {
		return func(snapshot placement.Snapshot) (int, error) {
			plan, err := placement.Rebalance(b.Context(), snapshot, placement.MoveRequest{}, placement.Options{Goal: goal})
			return len(plan.Moves), err
		}
	}
	advise := func(snapshot placement.Snapshot) (int, error) {
		_, err := advice.For(b.Context(), time.Now(), snapshot, placement.Options{}, nil, func(string) bool { return true })
		return 0, err
	}
	for _, test := range []struct {
		name  string
		nodes int
		load  float64
		plan  func(placement.Snapshot) (moves int, err error)
	}{
		{"rebalance/load=50", 500, 0.5, rebalance(placement.Balance)},
		{"rebalance/load=70", 500, 0.7, rebalance(placement.Balance)},
		{"rebalance/load=78", 500, 0.78, rebalance(placement.Balance)},
		{"rebalance/load=85", 500, 0.85, rebalance(placement.Balance)},
		{"advise/load=50", 500, 0.5, advise},
		{"advise/load=70", 500, 0.7, advise},
		{"pack/load=30", 1000, 0.3, rebalance(placement.Pack)},
		{"pack/load=60", 1000, 0.6, rebalance(placement.Pack)},
	} {
		b.Run(test.name, func(b *testing.B) {
			measure := func(nodes int) (each time.Duration, moves int) {
				snapshot, runs := scattered(nodes, test.load), 0
				started := time.Now()
				for ; runs == 0 || time.Since(started) < time.Second; runs++ {
					var err error
					if moves, err = test.plan(snapshot); err != nil {
						b.Fatal(err)
					}
				}
				return time.Since(started) / time.Duration(runs), moves
			}
			small, _ := measure(test.nodes / 10)
			large, moves := measure(test.nodes)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*large.Seconds(), "ms")
			b.ReportMetric(large.Seconds()/small.Seconds(), "times-a-tenth")
			b.ReportMetric(float64(moves), "moves")
		})
	}
}
