// Package gmm is Zhou and others' CS-GMM: a Gaussian mixture sorts replicas into
// kinds, and each kind weighs what a node has free by how much of it the kind needs.
package gmm

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/mixture"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// GMM is the strategy.
type GMM struct{ learner *Learner }

// New returns the strategy. The seed drives the k-means start.
func New(seed uint64) GMM { return GMM{NewLearner(seed)} }

// Place seats every replica that it can.
func (g GMM) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	err := strategy.OneByOne(ctx, b, services, func(b *board.Board, s *board.Service, nodes []int) int {
		weights := g.learner.Weights(ctx, b, s)
		g.learner.Learn(ctx, b, s)
		return strategy.Best(strategy.UnderCeiling(b, s, nodes), func(n int) (score float64) {
			for j, weight := range weights {
				score += weight * Available(&b.Nodes[n], j)
			}
			return score
		})
	})
	return cmp.Or(err, ctx.Err())
}

// Explain gives the terms of eq. 18 for node n, and their weights as they stand after the batch.
func (g GMM) Explain(b *board.Board, s *board.Service, n int) (score float64, terms []strategy.Term) {
	for j, weight := range g.learner.Weights(context.Background(), b, s) {
		if weight > 0 {
			name, available := FeatureName(b, j), Available(&b.Nodes[n], j)
			score += weight * available
			measure := name + "-free%"
			if j >= board.Resources {
				measure = name
			}
			terms = append(terms, strategy.Term{Name: measure, Value: available}, strategy.Term{Name: name + "-weight", Value: weight})
		}
	}
	return score, terms
}

// Available returns what node has of feature j: the percent free of a resource, or the level of an attribute.
func Available(node *board.Node, j int) float64 {
	switch {
	case j >= board.Resources:
		return node.Levels[j-board.Resources]
	case node.Capacity[j] == 0:
		return 0
	default:
		return 100 * (1 - node.Load(j) - node.Doubt)
	}
}

const (
	// With fewer samples than this, each running and wanted service counts as one too.
	enoughHistory = 20
	// A fit looks at no more than this many samples, evenly spaced, which bounds its time.
	maxFitted = 2000
)

// Learner finds out which features matter to which kind of replica. The
// features are the resources, followed by the board's attributes.
type Learner struct {
	dice    *rand.Rand
	samples [][]float64
	model   *mixture.Model
	// fitted is the number of samples at the last fit.
	fitted     int
	all        tally
	components []tally
}

// tally adds up samples.
type tally struct {
	count float64
	sums  []float64
}

func (t *tally) add(sample []float64) {
	if t.sums == nil {
		t.sums = make([]float64, len(sample))
	}
	t.count++
	floats.Add(t.sums, sample)
}

// NewLearner returns a learner for one board.
func NewLearner(seed uint64) *Learner { return &Learner{dice: strategy.NewRand(seed)} }

// Weights returns, for each feature, the mean of the samples in the component
// of s over the mean of all (eq. 15-17). Where the samples cannot tell, a
// feature weighs 1 if s asks for it, and otherwise nothing.
func (l *Learner) Weights(ctx context.Context, b *board.Board, s *board.Service) []float64 {
	if l.model == nil {
		l.recall(b)
		l.fit(ctx)
	}
	own := features(b, &s.Demand, s.Levels)
	kind := &l.components[l.model.Classify(own)]
	weights := make([]float64, len(own))
	for j := range weights {
		switch {
		case kind.count > 0 && l.all.sums[j] > 0:
			weights[j] = (kind.sums[j] / kind.count) / (l.all.sums[j] / l.all.count)
		case own[j] > 0:
			weights[j] = 1
		}
	}
	return weights
}

// Learn adds a replica of s to the samples; Weights must have been called before.
// The weights follow at once, but the mixture is refitted only when the samples have doubled.
func (l *Learner) Learn(ctx context.Context, b *board.Board, s *board.Service) {
	sample := features(b, &s.Demand, s.Levels)
	l.samples = append(l.samples, sample)
	if len(l.samples) >= 2*l.fitted {
		l.fit(ctx)
	} else {
		l.count(sample)
	}
}

func (l *Learner) recall(b *board.Board) {
	for i := range b.Samples {
		l.samples = append(l.samples, features(b, &b.Samples[i].Demand, b.Samples[i].Levels))
	}
	if len(l.samples) < enoughHistory {
		for i := range b.Services {
			l.samples = append(l.samples, features(b, &b.Services[i].Demand, b.Services[i].Levels))
		}
	}
}

func (l *Learner) fit(ctx context.Context) {
	chosen := make([][]float64, min(len(l.samples), maxFitted))
	for i := range chosen {
		chosen[i] = l.samples[i*len(l.samples)/len(chosen)]
	}
	l.model, l.fitted = mixture.Fit(ctx, chosen, l.dice), len(l.samples)
	l.all, l.components = tally{}, make([]tally, l.model.Size())
	for _, sample := range l.samples {
		l.count(sample)
	}
}

func (l *Learner) count(sample []float64) {
	l.all.add(sample)
	l.components[l.model.Classify(sample)].add(sample)
}

func features(b *board.Board, demand *board.Vector, levels []float64) []float64 {
	return slices.Concat(demand[:], levels, make([]float64, len(b.Attributes)-len(levels)))
}

// FeatureName names feature j.
func FeatureName(b *board.Board, j int) string {
	if j < board.Resources {
		return strategy.ResourceNames[j]
	}
	return "attribute." + b.Attributes[j-board.Resources]
}
