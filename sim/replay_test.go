package sim_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/sim"
	"github.com/swarmplace/swarmplace/sim/internal/report"
)

var doubling = []float64{1, 2, 4, 8}

func replay(t testing.TB, cluster sim.ReplayCluster, config sim.Config) report.Table {
	t.Helper()
	result, err := sim.Replay(t.Context(), cluster, config)
	return tablesOf(t, result, err)[0]
}

// traceOf writes a trace of 40 jobs, with cpu as each one's use at each sample.
func traceOf(t *testing.T, cpu func(job, sample int) float64) string {
	var text strings.Builder
	text.WriteString("vm,second,cpu_usage_mhz,mem_usage_mib\n")
	for job := range 40 {
		for sample := range 288 {
			fmt.Fprintf(&text, "%d,%d,%.2f,0\n", job, 300*sample, cpu(job, sample))
		}
	}
	path := filepath.Join(t.TempDir(), "usage.csv")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoTaskMovesBackAndForth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func(job int) float64 { return float64(1 + job%7) }
	for name, test := range map[string]struct {
		cpu                  func(job, sample int) float64
		fewestADay, mostADay float64
	}{
		"steady": {func(job, _ int) float64 { return size(job) }, 0, 0},
		"noisy":  {func(job, _ int) float64 { return size(job) * (0.5 + random.Float64()) }, 0, 4},
		// This one shows that the others could have moved.
		"a change, and then noise": {func(job, sample int) float64 {
			if sample > 160 && job%5 == 0 {
				return 12 * (0.8 + 0.4*random.Float64())
			}
			return size(job)
		}, 2, 40},
	} {
		config := configOf(3, "auto")
		config.TracePath = traceOf(t, test.cpu)
		table := replay(t, sim.ReplayCluster{Nodes: 8, Sizes: doubling, LoadPercent: 60, OverPercent: 100}, config)
		if moves, returns := mean(t, table, "auto", "moves_per_day"), mean(t, table, "auto", "returns"); returns > 0 || moves < test.fewestADay || moves > test.mostADay {
			t.Errorf("%s: %v moves a day, and %v returns", name, moves, returns)
		}
	}
}

func BenchmarkReplay(b *testing.B) {
	for _, test := range []struct {
		name, trace string
		cluster     sim.ReplayCluster
	}{
		{"unequal", "google-2011", sim.ReplayCluster{Nodes: 20, Sizes: doubling, LoadPercent: 57.5, OverPercent: 90}},
		{"equal", "google-2011", sim.ReplayCluster{Nodes: 20, Sizes: []float64{1}, LoadPercent: 57.5, OverPercent: 90}},
		{"loaded", "google-2011", sim.ReplayCluster{Nodes: 20, Sizes: doubling, LoadPercent: 75, OverPercent: 100}},
		{"bursty", "bitbrains", sim.ReplayCluster{Nodes: 8, Sizes: doubling, LoadPercent: 57.5, OverPercent: 100}},
	} {
		b.Run(test.name, func(b *testing.B) {
			var table report.Table
			for b.Loop() {
				table = replay(b, test.cluster, sim.Config{Seed: 1, Seeds: 20, TracePath: sharedData(b, test.trace+"/usage.csv")})
			}
			for _, row := range table.Rows {
				b.ReportMetric(row.Values["over_percent"].Mean, row.Name+":over%")
			}
			for _, key := range []string{"moves_per_day", "services_moved_percent", "returns"} {
				b.ReportMetric(mean(b, table, "auto", key), "auto:"+key)
			}
		})
	}
}

// splitDays writes each day of a trace to a file of its own.
func splitDays(tb testing.TB, path string) (paths []string) {
	content, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	header, rows, _ := strings.Cut(string(content), "\n")
	days, folder := map[string]string{}, tb.TempDir()
	for row := range strings.Lines(rows) {
		day, _, _ := strings.Cut(row, ",")
		days[day] += row
	}
	for _, day := range slices.Sorted(maps.Keys(days)) {
		paths = append(paths, filepath.Join(folder, day))
		if err := os.WriteFile(paths[len(paths)-1], []byte(header+"\n"+days[day]), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return paths
}

// BenchmarkAWeek replays each of seven bursty days alone, and then all in sequence.
func BenchmarkAWeek(b *testing.B) {
	week := sharedData(b, "bitbrains-week/usage.csv")
	for _, path := range append(splitDays(b, week), week) {
		b.Run(filepath.Base(path), func(b *testing.B) {
			config := configOf(20, "auto", "swarm")
			if config.TracePath = path; path == week {
				config.Seeds = 5
			}
			var table report.Table
			for b.Loop() {
				table = replay(b, sim.ReplayCluster{Nodes: 8, Sizes: doubling, LoadPercent: 57.5, OverPercent: 100, InSequence: path == week}, config)
			}
			for _, row := range table.Rows {
				b.ReportMetric(row.Values["over_percent"].Mean, row.Name+":over%")
				b.ReportMetric(row.Values["unmet_percent"].Mean, row.Name+":unmet%")
			}
			for _, key := range []string{"over_at_first_percent", "moves_per_day"} {
				b.ReportMetric(mean(b, table, "auto", key), "auto:"+key)
			}
		})
	}
}

func TestDaysInSequence(t *testing.T) {
	text := "day,job,resource"
	for sample := range 288 {
		text += fmt.Sprint(",t", sample)
	}
	// Every job is idle on the first day, and so busy on the second that no layout helps.
	for day, use := range []string{",0", ",9"} {
		for job := range 8 {
			text += fmt.Sprintf("\n%d,%d,cpu%s\n%[1]d,%[2]d,mem%[3]s", day, job, strings.Repeat(use, 288))
		}
	}
	config := configOf(1, "auto")
	config.TracePath = filepath.Join(t.TempDir(), "usage.csv")
	if err := os.WriteFile(config.TracePath, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cluster := sim.ReplayCluster{Nodes: 2, Sizes: []float64{1}, LoadPercent: 60, OverPercent: 100}
	sideBySide := mean(t, replay(t, cluster, config), "auto", "over_percent")
	cluster.InSequence = true
	if inSequence := mean(t, replay(t, cluster, config), "auto", "over_percent"); sideBySide != 0 || inSequence < 33 {
		t.Errorf("%v%% over side by side, and %v%% in sequence", sideBySide, inSequence)
	}
	// Both nodes are over for the second day: three of the 432 scored samples pass before a move may be made.
	if atFirst := mean(t, replay(t, cluster, config), "auto", "over_at_first_percent"); atFirst < 0.3 || atFirst > 100*3/432.0+1e-9 {
		t.Errorf("%v%% over at first", atFirst)
	}
	config.TracePath = splitDays(t, config.TracePath)[1]
	if _, err := sim.Replay(t.Context(), cluster, config); err == nil || !strings.Contains(err.Error(), "at least two days") {
		t.Errorf("one day in sequence: %v", err)
	}
}
