// Package mixture fits Gaussian mixtures with full covariances.
package mixture

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

// Model sorts samples into components. The zero value has a single one.
type Model struct {
	axes       []axis
	components []*gaussian
}

// axis standardises a feature that varies.
type axis struct {
	feature         int
	mean, deviation float64
}

// dataset holds each distinct standardised sample once, since replicas are alike.
type dataset struct {
	points [][]float64
	counts []float64
	size   float64
}

// sizes are the numbers of components to try. Each costs a fit, so the steps widen.
var sizes = [...]int{1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32}

// patience is how many sizes in a row may fail to lower the BIC before the search ends.
const patience = 3

// Fit returns the mixture with the lowest BIC, of no more components than there
// are distinct samples, or 2 to the power of the features that vary. All samples
// must have the same length. If ctx ends, it returns the best so far.
func Fit(ctx context.Context, samples [][]float64, dice *rand.Rand) *Model {
	m := &Model{axes: axesOf(samples)}
	if len(m.axes) == 0 {
		return m
	}
	data, features := m.datasetOf(samples), float64(len(m.axes))
	parametersEach := 1 + features + features*(features+1)/2
	lowest, misses := math.Inf(1), 0
	for _, k := range sizes {
		if k > len(data.points) || float64(k) > math.Exp2(features) || misses == patience || ctx.Err() != nil {
			break
		}
		components, logLikelihood := fitEM(ctx, data, k, dice)
		misses++
		if bic := (float64(len(components))*parametersEach-1)*math.Log(data.size) - 2*logLikelihood; bic < lowest {
			m.components, lowest, misses = components, bic, 0
		}
	}
	return m
}

// Size returns the number of components.
func (m *Model) Size() int { return max(1, len(m.components)) }

// Classify returns the component with the highest posterior for a sample.
func (m *Model) Classify(sample []float64) int {
	point, best, highest := m.standardise(sample), 0, math.Inf(-1)
	for c, g := range m.components {
		if density := g.logDensity(point); density > highest {
			best, highest = c, density
		}
	}
	return best
}

func axesOf(samples [][]float64) (axes []axis) {
	if len(samples) == 0 {
		return nil
	}
	column := make([]float64, len(samples))
	for feature := range samples[0] {
		for i, sample := range samples {
			column[i] = sample[feature]
		}
		mean, deviation := stat.PopMeanStdDev(column, nil)
		if slices.Min(column) < slices.Max(column) && deviation > 0 {
			axes = append(axes, axis{feature, mean, deviation})
		}
	}
	return axes
}

func (m *Model) standardise(sample []float64) []float64 {
	point := make([]float64, len(m.axes))
	for j, a := range m.axes {
		point[j] = (sample[a.feature] - a.mean) / a.deviation
	}
	return point
}

func (m *Model) datasetOf(samples [][]float64) *dataset {
	data := &dataset{size: float64(len(samples))}
	sorted := slices.SortedFunc(slices.Values(samples), slices.Compare)
	for i, sample := range sorted {
		if i == 0 || !slices.Equal(sample, sorted[i-1]) {
			data.points, data.counts = append(data.points, m.standardise(sample)), append(data.counts, 0)
		}
		data.counts[len(data.counts)-1]++
	}
	return data
}

const (
	maxEMRounds = 100
	// EM stops once a round adds less than this to the log-likelihood per sample.
	settledGain = 1e-3
	// ridge is added to every variance, so that identical samples still have a density.
	ridge = 1e-3
	// A component responsible for less than this many samples is dropped.
	leastMass = 1e-6
)

// gaussian is one component, over standardised features.
type gaussian struct {
	share float64
	mean  []float64
	// whiten is the inverse of the covariance's lower Cholesky factor.
	whiten mat.TriDense
	// logPeak is the log of share times the density at the mean.
	logPeak float64
}

// logDensity returns the log of share times the density at point.
func (g *gaussian) logDensity(point []float64) float64 {
	whiten, distance := g.whiten.RawTriangular(), 0.0
	for i := range point {
		z := 0.0
		for j, w := range whiten.Data[i*whiten.Stride:][:i+1] {
			z += w * (point[j] - g.mean[j])
		}
		distance += z * z
	}
	return g.logPeak - distance/2
}

// fitEM fits at most k components by expectation-maximisation, from a k-means start.
func fitEM(ctx context.Context, data *dataset, k int, dice *rand.Rand) (components []*gaussian, logLikelihood float64) {
	// masses[c][i] is how many of point i's samples component c is responsible for.
	masses := make([][]float64, k)
	for c := range masses {
		masses[c] = make([]float64, len(data.points))
	}
	for i, c := range kMeans(data, k, dice) {
		masses[c][i] = data.counts[i]
	}

	logLikelihood = math.Inf(-1)
	for range maxEMRounds {
		components = components[:0]
		for _, mass := range masses {
			if g := estimate(data, mass); g != nil {
				components = append(components, g)
			}
		}
		if len(components) == 0 {
			return nil, math.Inf(-1)
		}
		masses = masses[:len(components)]
		before := logLikelihood
		logLikelihood = apportion(data, components, masses)
		if logLikelihood-before < settledGain*data.size || ctx.Err() != nil {
			break
		}
	}
	return components, logLikelihood
}

// apportion is the E step. It fills masses, and returns the log-likelihood.
func apportion(data *dataset, components []*gaussian, masses [][]float64) (logLikelihood float64) {
	logs := make([]float64, len(components))
	for i, point := range data.points {
		for c, g := range components {
			logs[c] = g.logDensity(point)
		}
		total := floats.LogSumExp(logs)
		logLikelihood += data.counts[i] * total
		for c := range components {
			masses[c][i] = data.counts[i] * math.Exp(logs[c]-total)
		}
	}
	return logLikelihood
}

// estimate is the M step for one component. It returns nil if the component has collapsed.
func estimate(data *dataset, mass []float64) *gaussian {
	total, features := floats.Sum(mass), len(data.points[0])
	if !(total > leastMass) {
		return nil
	}
	g := &gaussian{share: total / data.size, mean: make([]float64, features)}
	for i, point := range data.points {
		floats.AddScaled(g.mean, mass[i]/total, point)
	}
	covariance, offset := mat.NewSymDense(features, nil), mat.NewVecDense(features, nil)
	for j := range features {
		covariance.SetSym(j, j, ridge)
	}
	for i, point := range data.points {
		if mass[i] > leastMass*leastMass {
			floats.SubTo(offset.RawVector().Data, point, g.mean)
			covariance.SymRankOne(covariance, mass[i]/total, offset)
		}
	}
	var factors mat.Cholesky
	if !factors.Factorize(covariance) {
		return nil
	}
	var lower mat.TriDense
	factors.LTo(&lower)
	if g.whiten.InverseTri(&lower) != nil {
		return nil
	}
	g.logPeak = math.Log(g.share) - (float64(features)*math.Log(2*math.Pi)+factors.LogDet())/2
	return g
}

// The clusters only start EM off, so they need not have settled.
const maxKMeansRounds = 20

// kMeans returns each point's cluster, from a k-means++ start.
func kMeans(data *dataset, k int, dice *rand.Rand) []int {
	centres := make([][]float64, 0, k)
	odds := slices.Clone(data.counts)
	for range k {
		centres = append(centres, slices.Clone(data.points[draw(odds, dice)]))
		for i, point := range data.points {
			_, distance := nearest(centres, point)
			odds[i] = data.counts[i] * distance
		}
	}

	clusters := make([]int, len(data.points))
	for round := range maxKMeansRounds {
		moved := round == 0
		for i, point := range data.points {
			cluster, _ := nearest(centres, point)
			moved = moved || cluster != clusters[i]
			clusters[i] = cluster
		}
		if !moved {
			break
		}
		sizes := make([]float64, k)
		for i, point := range data.points {
			c := clusters[i]
			sizes[c] += data.counts[i]
			for j, x := range point {
				centres[c][j] += (x - centres[c][j]) * data.counts[i] / sizes[c]
			}
		}
	}
	return clusters
}

// draw returns an index with a chance in proportion to its odds.
func draw(odds []float64, dice *rand.Rand) int {
	left := dice.Float64() * floats.Sum(odds)
	for i, share := range odds {
		if left -= share; left < 0 {
			return i
		}
	}
	return len(odds) - 1
}

func nearest(centres [][]float64, point []float64) (index int, squaredDistance float64) {
	squaredDistance = math.Inf(1)
	for c, centre := range centres {
		sum := 0.0
		for j, x := range point {
			sum += (x - centre[j]) * (x - centre[j])
		}
		if sum < squaredDistance {
			index, squaredDistance = c, sum
		}
	}
	return index, squaredDistance
}
