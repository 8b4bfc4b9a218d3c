package sim_test

import (
	"testing"

	"github.com/swarmplace/swarmplace/sim"
	"github.com/swarmplace/swarmplace/sim/internal/report"
)

func scaling(t testing.TB, tracePath string) report.Table {
	t.Helper()
	result, err := sim.Scaling(t.Context(), 0, sim.Config{TracePath: tracePath})
	return tablesOf(t, result, err)[0]
}

func TestBothScalersFollowOneStepAndThenRest(t *testing.T) {
	table := scaling(t, traceOf(t, func(_, sample int) float64 { return float64(1 + 2*(sample/144)) }))
	for _, name := range []string{"swarmplace", "hpa-model"} {
		// The demand is 2.5 replicas for half the day and 7.5 for the other, which 7 or 8 meet within the tolerance.
		hours, short, changes := mean(t, table, name, "replica_hours"), mean(t, table, name, "under_percent"), mean(t, table, name, "scalings_per_day")
		if hours < 119 || hours > 133 || short == 0 || short > 0.5 || changes < 1 || changes > 6 {
			t.Errorf("%s: %v replica-hours, %v%% short, and %v scalings", name, hours, short, changes)
		}
	}
}

func BenchmarkScaling(b *testing.B) {
	for _, trace := range []string{"google-2011", "bitbrains", "bitbrains-week"} {
		b.Run(trace, func(b *testing.B) {
			var table report.Table
			for b.Loop() {
				table = scaling(b, sharedData(b, trace+"/usage.csv"))
			}
			for _, row := range table.Rows {
				for key, value := range row.Values {
					b.ReportMetric(value.Mean, row.Name+":"+key)
				}
			}
		})
	}
}
