package kupso

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

const (
	swarmSize = 30
	rounds    = 200

	plainInertia, plainAttraction = 0.9, 2
)

// row is one replica: a row of the 0/1 matrix of replicas by nodes.
type row struct {
	*rules
	replica int
}

// position is such a matrix, as the column of each row's single 1, and its worth.
type position struct {
	nodes    []int
	unplaced int
	// excess is the load above the ceilings, over all nodes and resources.
	excess  float64
	fitness float64
}

func (p *position) beats(other *position) bool {
	if p.unplaced != other.unplaced {
		return p.unplaced < other.unplaced
	}
	if math.Abs(p.excess-other.excess) > board.Tolerance {
		return p.excess < other.excess
	}
	return p.fitness > other.fitness
}

func (p *position) set(to *position) {
	*p = *to
	p.nodes = slices.Clone(to.nodes)
}

type particle struct {
	at, best   position
	velocities []velocity
}

// search is one run of the swarm over one batch. It leaves the board as it found it.
type search struct {
	*KuPSO
	board *board.Board
	rows  []row
}

func (s *search) run(ctx context.Context) ([]int, error) {
	particles := make([]particle, swarmSize)
	leader := position{unplaced: math.MaxInt}
	for i := range particles {
		p := &particles[i]
		p.at.nodes = make([]int, len(s.rows))
		for _, r := range s.rows {
			p.velocities = append(p.velocities, randomVelocity(r.columns, s.dice))
		}
		s.try(&p.at, func(i int) int { return s.rows[i].startingNode(s.dice) })
		p.best.set(&p.at)
		if p.at.beats(&leader) {
			leader.set(&p.at)
		}
	}
	for round := 0; round < rounds && leader.unplaced < len(s.rows); round++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		mean, highest := 0.0, 0.0
		for i := range particles {
			mean += particles[i].at.fitness / swarmSize
			highest = max(highest, particles[i].at.fitness)
		}
		for i := range particles {
			p := &particles[i]
			c := coefficients{plainInertia, plainAttraction, plainAttraction}
			if s.variant == Adaptive {
				c = adapt(round, p.at.fitness, mean, highest)
			}
			s.move(p, &leader, c)
			if p.at.beats(&p.best) {
				p.best.set(&p.at)
			}
			if p.at.beats(&leader) {
				leader.set(&p.at)
			}
		}
	}
	return leader.nodes, ctx.Err()
}

// coefficients weigh a particle's velocity, its own best position and the swarm's.
type coefficients struct{ inertia, own, social float64 }

// adapt is eq. 4 to 7.
func adapt(round int, fitness, mean, highest float64) coefficients {
	progress := float64(round*round) / (rounds * rounds)
	c := 3.0
	if fitness >= mean {
		c = 1 + 2*math.Tanh(3*(fitness-mean)/max(highest-mean, board.Tolerance))
	}
	return coefficients{0.9 - 0.5*progress, c * (1 - progress), c * progress}
}

// move takes one step, and repairs at random each row that is left without a valid node.
func (s *search) move(p *particle, leader *position, c coefficients) {
	s.try(&p.at, func(i int) int {
		v, at, r := &p.velocities[i], p.at.nodes[i], s.rows[i]
		v.update(at, p.best.nodes[i], leader.nodes[i], c, s.dice)
		var n int
		if s.variant == Adaptive {
			n = v.flip(at, s.dice)
		} else {
			n = v.redraw(r.columns, s.dice)
		}
		if r.admits(n) {
			return n
		}
		return r.anyNode(s.dice)
	})
}

// try seats the rows in turn where nodeOf says, values the result, and lifts them again.
func (s *search) try(p *position, nodeOf func(row int) int) {
	p.unplaced, p.excess = 0, 0
	var stuck *rules
	for i, r := range s.rows {
		n := board.Nowhere
		if r.rules != stuck {
			n = nodeOf(i)
		}
		if p.nodes[i] = n; n == board.Nowhere {
			stuck = r.rules
			p.unplaced++
		} else {
			s.board.Put(r.service, r.replica, n)
		}
	}
	p.fitness = fitness(s.board, s.nodes)
	for _, n := range s.nodes {
		node := &s.board.Nodes[n]
		for r := range board.Resources {
			if over := node.Load(r) - node.Ceiling; over > 0 {
				p.excess += over
			}
		}
	}
	for i, r := range slices.Backward(s.rows) {
		if p.nodes[i] != board.Nowhere {
			s.board.Take(r.service, r.replica)
		}
	}
}

const (
	maxSpeed = 2
	// A slower bit is taken to be at rest.
	minSpeed = 0.01
	// startingBits is how many bits of a row start out moving.
	startingBits = 4
)

// velocity is one row of a particle's velocity matrix. A step pulls on at most
// three of its bits while the others slow down, so only those in motion are kept.
type velocity []bit

type bit struct {
	node  int
	speed float64
}

func randomVelocity(columns []int32, dice *rand.Rand) (v velocity) {
	for i := range min(startingBits, len(columns)) {
		v = append(v, bit{drawColumn(columns, i, dice), maxSpeed * (2*dice.Float64() - 1)})
	}
	return v
}

// drawColumn is step i of a shuffle: it returns a column that steps 0 to i-1 did not.
func drawColumn(columns []int32, i int, dice *rand.Rand) int {
	j := i + dice.IntN(len(columns)-i)
	columns[i], columns[j] = columns[j], columns[i]
	return int(columns[i])
}

// update pulls a row whose 1 is on node at towards its own best and the swarm's.
func (v *velocity) update(at, own, social int, c coefficients, dice *rand.Rand) {
	for i := range *v {
		(*v)[i].speed *= c.inertia
	}
	if own != at {
		v.push(own, c.own*dice.Float64())
		v.push(at, -c.own*dice.Float64())
	}
	if social != at {
		v.push(social, c.social*dice.Float64())
		v.push(at, -c.social*dice.Float64())
	}
	moving := (*v)[:0]
	for _, b := range *v {
		if speed := math.Abs(b.speed); speed > maxSpeed {
			moving = append(moving, bit{b.node, math.Copysign(maxSpeed, b.speed)})
		} else if speed >= minSpeed {
			moving = append(moving, b)
		}
	}
	*v = moving
}

func (v *velocity) push(node int, by float64) {
	if node == board.Nowhere {
		return
	}
	for i := range *v {
		if (*v)[i].node == node {
			(*v)[i].speed += by
			return
		}
	}
	*v = append(*v, bit{node, by})
}

// flip applies eq. 14 to 16 to a row whose 1 is on node at. It returns one of
// the nodes whose bit is then set, at random, or board.Nowhere if none is.
func (v velocity) flip(at int, dice *rand.Rand) int {
	chosen, set, stays := board.Nowhere, 0, at != board.Nowhere
	for _, b := range v {
		// Only a 1 that is falling or a 0 that is rising can change.
		if (b.node == at) == (b.speed > 0) || !flips(math.Abs(b.speed), dice) {
			continue
		}
		if b.node == at {
			stays = false
		} else if set++; dice.IntN(set) == 0 {
			chosen = b.node
		}
	}
	if stays && (set == 0 || dice.IntN(set+1) == 0) {
		return at
	}
	return chosen
}

// flips is true with a chance of 2·sigmoid(speed) − 1. That is below speed/2,
// which settles most draws without the exponential.
func flips(speed float64, dice *rand.Rand) bool {
	draw := dice.Float64()
	return draw < speed/2 && draw < 2*sigmoid(speed)-1
}

// redraw is plain binary PSO's step, in which each bit is set with a chance of
// sigmoid(speed). The first to be set, in a random order, is a fair pick among all that would be.
func (v velocity) redraw(columns []int32, dice *rand.Rand) int {
	for i := range columns {
		n, chance := drawColumn(columns, i, dice), 0.5
		for _, b := range v {
			if b.node == n {
				chance = sigmoid(b.speed)
			}
		}
		if dice.Float64() < chance {
			return n
		}
	}
	return board.Nowhere
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
