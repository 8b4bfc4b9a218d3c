package placement_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/swarmkittest"
	"github.com/swarmplace/swarmplace/placement"
)

// speedCase sizes its services by reservation, which is all that SwarmKit reads.
func speedCase(nodes, replicas, perService int, constrained bool) (placement.Snapshot, []placement.Service) {
	random := rand.New(rand.NewPCG(1, 1))
	snapshot, services := halfFullCase(random, nodes, replicas/perService, perService)
	for i := range services {
		service := &services[i]
		service.Reserved = placement.Reservation{NanoCPUs: service.Demand[placement.CPU], MemoryBytes: service.Demand[placement.Memory]}
		if service.Demand = nil; constrained {
			service.Constraints = []string{"node.role == worker", fmt.Sprint("node.labels.zone != ", random.IntN(10))}
		}
	}
	return snapshot, services
}

// decide returns the mean time of a plan, and the memory that one allocates.
func decide(b *testing.B, snapshot placement.Snapshot, services []placement.Service, options placement.Options) (elapsed time.Duration, mebibytes float64) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	started, runs := time.Now(), 0
	for ; runs < 3 || time.Since(started) < time.Second; runs++ {
		plan, err := placement.Place(b.Context(), snapshot, placement.Request{Services: services}, options)
		if err != nil || !plan.Fits() {
			b.Fatalf("fits: %v, error: %v", plan.Fits(), err)
		}
	}
	elapsed = time.Since(started) / time.Duration(runs)
	runtime.ReadMemStats(&after)
	return elapsed, float64(after.TotalAlloc-before.TotalAlloc) / float64(runs) / mib
}

func decideWithSwarmKit(b *testing.B, snapshot placement.Snapshot, services []placement.Service) time.Duration {
	peer, err := swarmkittest.New(snapshot)
	if err != nil {
		b.Fatal(err)
	}
	defer peer.Close()
	for _, service := range services {
		if err := peer.Add(service, service.Replicas); err != nil {
			b.Fatal(err)
		}
	}
	runtime.GC()
	timing, err := peer.Schedule(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return timing.FirstAssignment
}

func BenchmarkAgainstSwarmKit(b *testing.B) {
	for _, size := range []struct{ replicas, nodes int }{{10_000, 1_000}, {100_000, 5_000}} {
		for _, shape := range []struct {
			perService  int
			constrained bool
		}{{10, false}, {10, true}, {1, false}} {
			b.Run(fmt.Sprintf("replicas=%d/each=%d/constrained=%v", size.replicas, shape.perService, shape.constrained), func(b *testing.B) {
				snapshot, services := speedCase(size.nodes, size.replicas, shape.perService, shape.constrained)
				ours, mebibytes := decide(b, snapshot, services, placement.Options{})
				unsearched, _ := decide(b, snapshot, services, placement.Options{Budget: noSearch})
				theirs := decideWithSwarmKit(b, snapshot, services)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1000*ours.Seconds(), "ms")
				b.ReportMetric(1000*unsearched.Seconds(), "no-search-ms")
				b.ReportMetric(mebibytes, "MiB")
				b.ReportMetric(1000*theirs.Seconds(), "swarmkit-ms")
				b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-faster")
				if theirs < 10*ours {
					b.Errorf("%s is not a tenth of SwarmKit's %s", ours, theirs)
				}
			})
		}
	}
}

// BenchmarkGrowth compares 100,000 replicas on 5,000 nodes with 10,000 on 1,000.
func BenchmarkGrowth(b *testing.B) {
	for _, perService := range []int{10, 1} {
		b.Run(fmt.Sprint("each=", perService), func(b *testing.B) {
			snapshot, services := speedCase(1_000, 10_000, perService, false)
			smallTime, smallMemory := decide(b, snapshot, services, placement.Options{Budget: noSearch})
			snapshot, services = speedCase(5_000, 100_000, perService, false)
			largeTime, largeMemory := decide(b, snapshot, services, placement.Options{Budget: noSearch})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*smallTime.Seconds(), "small-ms")
			b.ReportMetric(largeTime.Seconds()/smallTime.Seconds(), "times-the-time")
			b.ReportMetric(largeMemory/smallMemory, "times-the-memory")
		})
	}
}

// BenchmarkOrdinaryStack is the default search for 15 services of two replicas on 10 nodes.
func BenchmarkOrdinaryStack(b *testing.B) {
	snapshot, services := speedCase(10, 30, 2, false)
	for _, goal := range []placement.Goal{placement.Balance, placement.Pack} {
		b.Run(string(goal), func(b *testing.B) {
			elapsed, _ := decide(b, snapshot, services, placement.Options{Goal: goal})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*elapsed.Seconds(), "ms")
		})
	}
}
