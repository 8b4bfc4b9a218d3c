// Package sapso is Liu, Lü and Jiang's SA-PSO: an annealed particle swarm looks
// for the node with the most room in its bands of load and the quickest image pull.
package sapso

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// Config holds the parameters. Each zero field takes its default.
type Config struct {
	// Bands are for CPU and memory.
	Bands                 [2]Band
	Particles, Iterations int
	Temperature           float64
}

// Band is the range of load that a node should stay in, as fractions.
type Band struct{ Min, Max float64 }

var defaultBands = [2]Band{{0.2, 0.8}, {0.3, 0.8}}

// Room is eq. 7 per unit of capacity: twice the distance from load up to the
// middle of the band of r, which is CPU or memory.
func (c *Config) Room(r int, load float64) float64 {
	band := cmp.Or(c.Bands[r], defaultBands[r])
	return band.Min + band.Max - 2*load
}

const (
	unknownImageBytes = 200 << 20
	fullImageBytes    = 1 << 30
)

// Pull is eq. 10, from 0 to 1: the image's size times the idle share of node n's link.
func Pull(b *board.Board, s *board.Service, n int) float64 {
	size := min(1, float64(cmp.Or(s.ImageBytes, unknownImageBytes))/fullImageBytes)
	if s.HasImage != nil && s.HasImage.Has(n) {
		return size
	}
	return size * max(0, 1-b.Nodes[n].Load(board.Network)-b.Nodes[n].Doubt)
}

// SAPSO is the strategy.
type SAPSO struct {
	swarm *Swarm
	// largest is the largest node's CPU and memory, which puts both on the scale of Pull.
	largest [2]float64
}

// New returns the strategy, searching with the given kind of swarm.
func New(config Config, variant Variant, seed uint64) *SAPSO {
	return &SAPSO{swarm: NewSwarm(config, variant, seed)}
}

// Place seats every replica that it can.
func (p *SAPSO) Place(ctx context.Context, b *board.Board, services []*board.Service) error {
	p.measure(b)
	err := strategy.OneByOne(ctx, b, services, func(b *board.Board, s *board.Service, nodes []int) int {
		return p.swarm.Search(ctx, strategy.UnderCeiling(b, s, nodes), func(n int) float64 {
			return p.term(&b.Nodes[n], s, board.CPU) + p.term(&b.Nodes[n], s, board.Memory) + Pull(b, s, n)
		})
	})
	return cmp.Or(err, ctx.Err())
}

// Explain gives node n's fitness (eq. 11).
func (p *SAPSO) Explain(b *board.Board, s *board.Service, n int) (float64, []strategy.Term) {
	p.measure(b)
	terms := []strategy.Term{
		{Name: "cpu-room", Value: p.term(&b.Nodes[n], s, board.CPU)},
		{Name: "memory-room", Value: p.term(&b.Nodes[n], s, board.Memory)},
		{Name: "image-pull", Value: Pull(b, s, n)},
	}
	return strategy.Sum(terms), terms
}

func (p *SAPSO) measure(b *board.Board) {
	if p.largest != [2]float64{} {
		return
	}
	for n := range b.Nodes {
		for r := range p.largest {
			p.largest[r] = max(p.largest[r], b.Nodes[n].Capacity[r])
		}
	}
}

// term is eq. 8 or 9.
func (p *SAPSO) term(node *board.Node, s *board.Service, r int) float64 {
	if node.Capacity[r] == 0 {
		return 0
	}
	return s.Demand[r] / p.largest[r] * node.Capacity[r] / p.largest[r] * p.swarm.config.Room(r, node.Load(r)+node.Doubt)
}

// Variant is a kind of particle swarm.
type Variant int

const (
	// Annealed is SA-PSO: inertia falls, and a worse position may become a best.
	Annealed Variant = iota
	// FallingInertia leaves out the annealing.
	FallingInertia
	// Standard also keeps inertia where it starts.
	Standard
)

const (
	firstInertia, lastInertia = 0.9, 0.4
	attraction                = 2.5
	boltzmann                 = 0.7
	cooling                   = 0.95

	defaultIterations = 50
	// The paper's figure is far above the range of the fitness, so the search is close to a
	// random walk. BenchmarkSAPSOTemperature finds 1 no better, and 0.1 worse.
	defaultTemperature = 10_000

	// The paper has 3 particles for 16 nodes. Larger clusters keep that ratio, up to a bound on the work.
	paperParticles, paperNodes = 3, 16
	maxDefaultParticles        = 64
)

// Swarm searches lists of nodes.
type Swarm struct {
	config    Config
	variant   Variant
	dice      *rand.Rand
	particles []particle
}

type particle struct {
	position, velocity float64
	best               spot
}

type spot struct{ position, fitness float64 }

// NewSwarm returns a swarm whose moves follow from the seed.
func NewSwarm(config Config, variant Variant, seed uint64) *Swarm {
	return &Swarm{config: config, variant: variant, dice: strategy.NewRand(seed)}
}

// Search returns the fittest of the nodes that any particle visited. It stops early if ctx ends.
func (w *Swarm) Search(ctx context.Context, nodes []int, fitness func(n int) float64) int {
	if len(nodes) == 1 {
		return nodes[0]
	}
	length := float64(len(nodes))
	found, highest := nodes[0], math.Inf(-1)
	visit := func(position float64) spot {
		n := nodes[min(int(position), len(nodes)-1)]
		value := fitness(n)
		if value > highest+strategy.Tie || value >= highest-strategy.Tie && n < found {
			found, highest = n, value
		}
		return spot{position, value}
	}

	leader := spot{fitness: math.Inf(-1)}
	w.particles = w.particles[:0]
	grown := (paperParticles*len(nodes) + paperNodes - 1) / paperNodes
	for range cmp.Or(w.config.Particles, min(max(grown, paperParticles), maxDefaultParticles)) {
		start := visit(length * w.dice.Float64())
		w.particles = append(w.particles, particle{start.position, length * (2*w.dice.Float64() - 1), start})
		if start.fitness > leader.fitness {
			leader = start
		}
	}

	iterations, temperature := cmp.Or(w.config.Iterations, defaultIterations), cmp.Or(w.config.Temperature, defaultTemperature)
	for i := 0; i < iterations && ctx.Err() == nil; i++ {
		inertia := firstInertia
		if w.variant != Standard {
			inertia -= (firstInertia - lastInertia) * float64(i) / float64(iterations)
		}
		for j := range w.particles {
			p := &w.particles[j]
			pull := w.dice.Float64()*(p.best.position-p.position) + w.dice.Float64()*(leader.position-p.position)
			p.velocity = max(-length, min(inertia*p.velocity+attraction*pull, length))
			p.position += p.velocity
			p.position -= length * math.Floor(p.position/length)
			here := visit(p.position)
			if w.accepts(p.best.fitness-here.fitness, temperature) {
				p.best = here
			}
			if w.accepts(leader.fitness-here.fitness, temperature) {
				leader = here
			}
		}
		temperature *= cooling
	}
	return found
}

// accepts decides whether a position that is worse by loss replaces a best (eq. 13).
func (w *Swarm) accepts(loss, temperature float64) bool {
	return loss < 0 || w.variant == Annealed && w.dice.Float64() < math.Exp(-loss/(boltzmann*temperature))
}
