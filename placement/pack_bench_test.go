package placement_test

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// vectorCase is a vector bin packing problem: items to go into the fewest identical bins.
type vectorCase struct {
	capacity []int64
	items    [][]int64
}

func asGeneric(amounts []int64) placement.Reservation {
	generic := map[string]int64{}
	for d, amount := range amounts {
		if amount > 0 {
			generic[fmt.Sprint("d", d)] = amount
		}
	}
	return placement.Reservation{Generic: generic}
}

func (c vectorCase) on(bins int) (snapshot placement.Snapshot, services []placement.Service) {
	for n := range bins {
		snapshot.Nodes = append(snapshot.Nodes, placement.Node{Name: fmt.Sprintf("n%04d", n), Reservable: asGeneric(c.capacity)})
	}
	for i, item := range c.items {
		services = append(services, placement.Service{Name: fmt.Sprintf("s%04d", i), Replicas: 1, Reserved: asGeneric(item)})
	}
	return snapshot, services
}

// binsUsed checks a packing with none of the planner's code.
func (c vectorCase) binsUsed(tb testing.TB, plan placement.Plan) int {
	tb.Helper()
	loads := map[string][]int64{}
	for i, item := range c.items {
		nodes := plan.Services[i].Nodes
		if len(nodes) != 1 || nodes[0].Replicas != 1 {
			tb.Fatalf("item %d is on %v", i, nodes)
		}
		bin := nodes[0].Node
		if loads[bin] == nil {
			loads[bin] = make([]int64, len(item))
		}
		for d, amount := range item {
			if loads[bin][d] += amount; loads[bin][d] > c.capacity[d] {
				tb.Fatalf("%s overflows in dimension %d", bin, d)
			}
		}
	}
	return len(loads)
}

func (c vectorCase) pack(b *testing.B, budget *time.Duration) (bins int, elapsed time.Duration) {
	snapshot, services := c.on(len(c.items))
	plan, elapsed := timedPlan(b, snapshot, services, placement.Options{Goal: placement.Pack, CeilingPercent: 100, Budget: budget})
	return c.binsUsed(b, plan), elapsed
}

func timedPlan(tb testing.TB, snapshot placement.Snapshot, services []placement.Service, options placement.Options) (placement.Plan, time.Duration) {
	start := time.Now()
	plan, err := placement.Place(tb.Context(), snapshot, placement.Request{Services: services}, options)
	if err != nil {
		tb.Fatal(err)
	}
	return plan, time.Since(start)
}

// uniformCase draws every size from low to high, for bins of 1,000.
func uniformCase(random *rand.Rand, items, dims int, low, high int64) (c vectorCase) {
	for range dims {
		c.capacity = append(c.capacity, 1000)
	}
	for range items {
		item := make([]int64, dims)
		for d := range item {
			item[d] = low + random.Int64N(high-low+1)
		}
		c.items = append(c.items, item)
	}
	return c
}

// perfectCase cuts full bins of the given size into pieces, so that they pack with nothing to spare.
func perfectCase(random *rand.Rand, bins, pieces, dims int, size int64) (c vectorCase) {
	for range dims {
		c.capacity = append(c.capacity, size)
	}
	mean := size / int64(pieces)
	for range bins {
		cut := make([][]int64, pieces)
		for range dims {
			for i := range cut {
				cut[i] = append(cut[i], mean)
			}
			d := len(cut[0]) - 1
			cut[0][d] += size % int64(pieces)
			for i := range cut {
				shift := random.Int64N(mean/2 + 1)
				cut[i][d] -= shift
				cut[(i+1)%pieces][d] += shift
			}
		}
		c.items = append(c.items, cut...)
	}
	random.Shuffle(len(c.items), func(i, j int) { c.items[i], c.items[j] = c.items[j], c.items[i] })
	return c
}

// BenchmarkPackGenerated is the one to tune on. It counts steps, so its figures repeat exactly.
func BenchmarkPackGenerated(b *testing.B) {
	for b.Loop() {
		random, totals := rand.New(rand.NewPCG(9, 9)), counts{}
		for _, items := range []int{60, 120, 250, 500} {
			for _, dims := range []int{3, 5, 10} {
				for name, c := range map[string]vectorCase{
					"small-bins":   uniformCase(random, items, dims, 30, 250),
					"medium-bins":  uniformCase(random, items, dims, 80, 450),
					"large-bins":   uniformCase(random, items, dims, 0, 700),
					"perfect-bins": perfectCase(random, items/3, 3, dims, 120),
				} {
					bins, _ := c.pack(b, nil)
					totals[name] += bins
					totals["all-bins"] += bins
				}
			}
		}
		for name, total := range totals {
			b.ReportMetric(float64(total), name)
		}
	}
}

func dataFile(b *testing.B, name string) string {
	shared := os.Getenv("SWARMPLACE_SHARED")
	if shared == "" {
		b.Skip("set SWARMPLACE_SHARED to the folder that holds data/" + name)
	}
	content, err := os.ReadFile(filepath.Join(shared, "data", name))
	if err != nil {
		b.Fatal(err)
	}
	return string(content)
}

// dataTable returns each row of a file by the names of its columns.
func dataTable(b *testing.B, name string, separator rune) (rows []map[string]string) {
	reader := csv.NewReader(strings.NewReader(dataFile(b, name)))
	reader.Comma = separator
	records, err := reader.ReadAll()
	if err != nil {
		b.Fatal(err)
	}
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, column := range records[0] {
			row[column] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func wholeNumber(b *testing.B, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}

func readVectorCase(b *testing.B, name string) (c vectorCase) {
	var numbers []int64
	for field := range strings.FieldsSeq(dataFile(b, name)) {
		numbers = append(numbers, wholeNumber(b, field))
	}
	dims := numbers[0]
	c.capacity = numbers[1 : 1+dims]
	for rest := numbers[2+dims:]; len(rest) > 0; rest = rest[dims+1:] {
		for range rest[dims] {
			c.items = append(c.items, rest[:dims])
		}
	}
	return c
}

// BenchmarkPackVBP packs the instances of Mommessin, Erlebach and Shakhlevich that have no negative size.
func BenchmarkPackVBP(b *testing.B) {
	for _, budget := range []time.Duration{100 * time.Millisecond, time.Second} {
		b.Run(budget.String(), func(b *testing.B) {
			for b.Loop() {
				totals, slowest := counts{"worse-than-heuristic": 0}, time.Duration(0)
				for _, row := range dataTable(b, "vbp/best_known.csv", ',') {
					if row["has_negative_size"] == "1" {
						continue
					}
					bins, elapsed := readVectorCase(b, "vbp/"+row["file"]).pack(b, &budget)
					slowest = max(slowest, elapsed)
					totals["instances"]++
					totals["nodes"] += bins
					totals[row["family"]+"-nodes"] += bins
					totals["best-known"] += int(wholeNumber(b, row["best_known"]))
					if heuristic := wholeNumber(b, row["best_heuristic"]); int64(bins) > heuristic {
						totals["worse-than-heuristic"]++
						b.Logf("%s: %d nodes, against %d", row["file"], bins, heuristic)
					}
				}
				for name, total := range totals {
					b.ReportMetric(float64(total), name)
				}
				b.ReportMetric(float64(slowest.Milliseconds()), "slowest-ms")
			}
		})
	}
}
