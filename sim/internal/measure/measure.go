// Package measure judges the load that a placement leaves on a cluster.
package measure

import (
	"math"

	"github.com/swarmplace/swarmplace/placement"
)

// Load is the fraction of one resource in use on a node, or zero if the node has no figure for its capacity.
func Load(node *placement.Node, r placement.Resource) float64 {
	if node.Capacity.Get(r) == 0 {
		return 0
	}
	return float64(node.Used.Get(r)) / float64(node.Capacity.Get(r))
}

// Fullest is the load on a node's most loaded resource.
func Fullest(node *placement.Node) float64 {
	fullest := 0.0
	for _, r := range placement.AllResources() {
		fullest = max(fullest, Load(node, r))
	}
	return fullest
}

// deviations gives each load's distance from the mean, for the nodes that have the resource.
func deviations(nodes []placement.Node, r placement.Resource) []float64 {
	loads := make([]float64, 0, len(nodes))
	sum := 0.0
	for n := range nodes {
		if nodes[n].Capacity.Get(r) > 0 {
			loads = append(loads, Load(&nodes[n], r))
			sum += loads[len(loads)-1]
		}
	}
	for n := range loads {
		loads[n] = math.Abs(loads[n] - sum/float64(len(loads)))
	}
	return loads
}

// Imbalance is CS-GMM's measure (eq. 1), the standard deviation of percent
// used across the nodes, averaged over the resources. Lower is better.
func Imbalance(nodes []placement.Node, resources []placement.Resource) float64 {
	sum, counted := 0.0, 0.0
	for _, r := range resources {
		distances, squares := deviations(nodes, r), 0.0
		for _, distance := range distances {
			squares += distance * distance
		}
		if len(distances) > 0 {
			sum += 100 * math.Sqrt(squares/float64(len(distances)))
			counted++
		}
	}
	return sum / max(1, counted)
}

// maxFitness stands in for the infinite F of a cluster in perfect balance.
const maxFitness = 1000

// Fitness is Ku-PSO's F (eq. 8): the number of nodes over the sum of each
// load's distance from its resource's mean. Higher is better.
func Fitness(nodes []placement.Node, resources []placement.Resource) float64 {
	sum := 0.0
	for _, r := range resources {
		for _, distance := range deviations(nodes, r) {
			sum += distance
		}
	}
	if sum == 0 {
		return maxFitness
	}
	return min(maxFitness, float64(len(nodes))/sum)
}

// PowerCurve is a server's watts at 0%, 10% ... 100% CPU.
type PowerCurve [11]float64

// Results of SPECpower_ssj2008, published by SPEC, as CloudSim lists them.
var (
	// ML110G4 is an HP ProLiant ML110 G4 with a Xeon 3040 of 2 cores.
	ML110G4 = PowerCurve{86, 89.4, 92.6, 96, 99.5, 102, 106, 108, 112, 114, 117}
	// X3250 is an IBM x3250 with a Xeon X3480 of 4 cores.
	X3250 = PowerCurve{42.3, 46.7, 49.7, 55.4, 61.8, 69.3, 76.1, 87, 96.1, 106, 113}
	// X3550 is an IBM x3550 with two Xeon X5670 of 6 cores.
	X3550 = PowerCurve{66, 107, 120, 131, 143, 156, 173, 191, 211, 229, 247}
)

// Watts interpolates the curve at a load, which is a fraction. Over 1 it draws no more.
func (c *PowerCurve) Watts(load float64) float64 {
	position := 10 * min(1, max(0, load))
	below := min(9, int(position))
	return c[below] + (c[below+1]-c[below])*(position-float64(below))
}

// NodeWatts estimates the draw of a node of unknown make, as an x3250 scaled to its cores.
func NodeWatts(nanoCPUs int64, load float64) float64 {
	const x3250NanoCPUs = 4e9
	return X3250.Watts(load) * float64(nanoCPUs) / x3250NanoCPUs
}
