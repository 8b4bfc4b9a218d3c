package placement_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

// BenchmarkTraffic plans a production cluster of ByteDance's, whose sizes are shares of the whole.
func BenchmarkTraffic(b *testing.B) {
	share := func(text string) float64 {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			b.Fatal(err)
		}
		return value
	}
	size := func(row map[string]string) placement.Reservation {
		return placement.Reservation{NanoCPUs: int64(share(row["cpu"]) * 10_000 * core), MemoryBytes: int64(share(row["memory"]) * 40_000 * gib)}
	}
	var snapshot placement.Snapshot
	for _, row := range dataTable(b, "traffic/machines.csv", ',') {
		r := size(row)
		snapshot.Nodes = append(snapshot.Nodes, placement.Node{Name: row["machine"], Reservable: r, Capacity: placement.Resources{NanoCPUs: r.NanoCPUs, MemoryBytes: r.MemoryBytes}})
	}
	var services []placement.Service
	for _, row := range dataTable(b, "traffic/services.csv", ',') {
		replicas := int(wholeNumber(b, row["replicas"]))
		services = append(services, placement.Service{Name: row["service"], Replicas: replicas, MaxPerNode: (replicas + 1) / 2, Reserved: size(row)})
	}
	slices.SortFunc(services, func(x, y placement.Service) int { return strings.Compare(x.Name, y.Name) })
	var traffic []placement.Traffic
	for _, row := range dataTable(b, "traffic/traffic.csv", ',') {
		traffic = append(traffic, placement.Traffic{A: row["a"], B: row["b"], BitsPerSec: int64(share(row["weight"]) * 100e9)})
	}
	for _, goal := range []placement.Goal{placement.Pack, placement.Balance} {
		for _, known := range [][]placement.Traffic{nil, traffic} {
			b.Run(fmt.Sprintf("%s/pairs=%d", goal, len(known)), func(b *testing.B) {
				var plan placement.Plan
				for snapshot.Traffic = known; b.Loop(); {
					plan, _ = timedPlan(b, snapshot, services, placement.Options{Goal: goal, CeilingPercent: 100})
				}
				nodes, unplaced := checkReservations(b, snapshot, services, plan)
				local := localPercent(plan, traffic)
				if unplaced > 0 || goal == placement.Pack && known != nil && local < 40 {
					b.Errorf("%d replicas have no node, and %.1f%% of the traffic is local", unplaced, local)
				}
				b.ReportMetric(float64(nodes), "nodes")
				b.ReportMetric(local, "local-%")
			})
		}
	}
}
