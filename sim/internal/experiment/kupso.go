package experiment

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/measure"
	"github.com/swarmplace/swarmplace/sim/internal/report"
)

var (
	shareOfBest = report.Measure{Key: "best_fitness_percent", Heading: "best F %", Decimals: 1, Meaning: "F as a share of the best that any row, or a move-and-swap descent, found for the batch"}

	kupsoResources = []placement.Resource{placement.CPU, placement.Memory, placement.Network, placement.DiskIO}
)

// mbitInBytes is for disk I/O, which the paper gives in Mbit/s.
const mbitInBytes = 125_000

// KuPSO places batches of pods on three unequal nodes.
func KuPSO() Experiment {
	fitting := []float64{5, 10, 15, 20, 25, 30, 35, 40}
	return Experiment{
		Strategies: withPeers("ku-pso", "binary-pso"), Seeds: 10,
		title: "Ku-PSO: balance over a whole batch", tune: withoutCeiling,
		notes: []string{"Each batch starts on empty nodes, and figures are means over the batches. A plan that leaves out a pod has no share of the best F."},
		scenarios: []scenario{{
			name: "5, 10 ... 40 pods", measures: withCommon(shareOfBest),
			plot: &report.Plot{XLabel: "pods", YLabel: "share of the best F, %", X: fitting},
			draw: func(_ context.Context, random *rand.Rand) (trial, error) {
				batches := drawBatches(random, fitting)
				return trial{run: batches.run, compare: batches.compare}, nil
			},
		}, {
			name: "45 and 50 pods, of which 40 fit", measures: withCommon(),
			draw: func(_ context.Context, random *rand.Rand) (trial, error) {
				return trial{run: drawBatches(random, []float64{45, 50}).run}, nil
			},
		}},
	}
}

// kupsoNodes is the paper's table 1.
func kupsoNodes() []placement.Node {
	node := func(name string, cores, memoryGiB, networkMbit, diskMbit int64) placement.Node {
		return newNode(name, placement.Resources{
			NanoCPUs: cores * core, MemoryBytes: memoryGiB * gib, NetworkBitsPerSec: networkMbit * mbit, DiskIOBytesPerSec: diskMbit * mbitInBytes,
		})
	}
	return []placement.Node{node("node1", 2, 4, 50, 100), node("node2", 4, 6, 100, 50), node("node3", 2, 2, 100, 100)}
}

type batches [][]placement.Service

// drawBatches sizes each pod from the ranges of the paper's table 2.
func drawBatches(random *rand.Rand, sizes []float64) batches {
	all := make(batches, len(sizes))
	for b, size := range sizes {
		for i := range int(size) {
			all[b] = append(all[b], newContainer(fmt.Sprintf("pod%02d", i), placement.Resources{
				NanoCPUs: core / 5, MemoryBytes: between(random, 100*mib, 200*mib),
				NetworkBitsPerSec: 2 * mbit, DiskIOBytesPerSec: between(random, 2*mbitInBytes, 4*mbitInBytes),
			}))
		}
	}
	return all
}

// run returns the means over the batches, and each batch's F as the curve.
func (all batches) run(ctx context.Context, c Contender) (outcome, error) {
	cluster := placement.Snapshot{Nodes: kupsoNodes()}
	mean := outcome{values: map[report.Measure]float64{}, curve: make([]float64, len(all))}
	for b, pods := range all {
		plan, took, err := c.place(ctx, cluster, pods)
		if err != nil {
			return outcome{}, err
		}
		s := newState(cluster)
		s.start(pods, plan, took)
		o := s.outcome(kupsoResources...)
		for m, value := range o.values {
			mean.values[m] += value / float64(len(all))
		}
		if s.unplaced == 0 {
			mean.curve[b] = o.values[fitness]
		}
	}
	return mean, nil
}

// compare turns each F into a share of the best.
func (all batches) compare(outcomes []outcome) {
	for b, pods := range all {
		best := descend(kupsoNodes(), pods)
		for _, o := range outcomes {
			best = max(best, o.curve[b])
		}
		for _, o := range outcomes {
			o.curve[b] *= 100 / best
			o.values[shareOfBest] += o.curve[b] / float64(len(all))
		}
	}
}

// descent searches for a high F without the planner, so that a strategy is
// never the best merely because it ran alone.
type descent struct {
	nodes []placement.Node
	sizes []placement.Resources
	at    []int
}

// standing ranks placements: first by how far they exceed capacity, then by F.
type standing struct{ excess, fitness float64 }

func (s standing) beats(other standing) bool {
	const noise = 1e-12
	return s.excess < other.excess-noise || s.excess <= other.excess && s.fitness > other.fitness+noise
}

// descend places each pod greedily, then moves and swaps pods while that helps, and returns the F reached.
func descend(nodes []placement.Node, pods []placement.Service) float64 {
	d := descent{nodes: nodes, at: make([]int, len(pods))}
	for i := range pods {
		d.sizes = append(d.sizes, sizeOf(&pods[i]))
		addUse(&nodes[0], d.sizes[i], 1)
		d.tryMoves(i)
	}
	for improved := true; improved; {
		before := d.standing()
		for i := range pods {
			d.tryMoves(i)
			d.trySwaps(i)
		}
		improved = d.standing().beats(before)
	}
	return d.standing().fitness
}

func (d *descent) tryMoves(i int) {
	for n := range d.nodes {
		before, from := d.standing(), d.at[i]
		if d.move(i, n); !d.standing().beats(before) {
			d.move(i, from)
		}
	}
}

func (d *descent) trySwaps(i int) {
	for j := range i {
		if d.at[i] == d.at[j] {
			continue
		}
		before := d.standing()
		if d.swap(i, j); !d.standing().beats(before) {
			d.swap(i, j)
		}
	}
}

func (d *descent) swap(i, j int) {
	from := d.at[i]
	d.move(i, d.at[j])
	d.move(j, from)
}

func (d *descent) move(i, n int) {
	addUse(&d.nodes[d.at[i]], d.sizes[i], -1)
	addUse(&d.nodes[n], d.sizes[i], 1)
	d.at[i] = n
}

func (d *descent) standing() standing {
	// Reserved CPU and memory bind every strategy, so no gain elsewhere may pay for exceeding them.
	weights := [...]float64{placement.CPU: 1000, placement.Memory: 1000, placement.Network: 1, placement.DiskIO: 1}
	s := standing{fitness: measure.Fitness(d.nodes, kupsoResources)}
	for n := range d.nodes {
		for _, r := range kupsoResources {
			s.excess += weights[r] * max(0, measure.Load(&d.nodes[n], r)-1)
		}
	}
	return s
}
