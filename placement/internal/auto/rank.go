package auto

import (
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/objective"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// outOfReach outweighs any [board.Service.Lopsidedness].
const outOfReach = 1 << 44

// penaltyOf is what one more replica adds to the terms other than load. Summed over a plan, it does not depend on the order of placing.
func penaltyOf(b *board.Board, s *board.Service, n int) objective.Cost {
	p := objective.Cost{Shape: s.Lopsidedness(n, len(s.At)-1), Shared: min(1, s.On(n))}
	if !strategy.InReach(s, n) {
		p.Shape += outOfReach
	}
	if s.Rules != nil {
		p.Missed = b.Missed(s, n)
	}
	return p
}

// rank is how good a node is for the next replica of a service.
type rank struct {
	node int
	// Cost has no Excess: overCeiling stands in for it.
	objective.Cost
	overCeiling bool
	cost        float64
	tasks       int
}

// beats orders two nodes by auto's priorities.
func (r *rank) beats(other *rank) bool {
	switch {
	case other.node == board.Nowhere:
		return true
	case r.Shape != other.Shape:
		return r.Shape < other.Shape
	case r.Exhaustion != other.Exhaustion:
		return r.Exhaustion < other.Exhaustion
	case r.overCeiling != other.overCeiling:
		return other.overCeiling
	case r.Missed != other.Missed:
		return r.Missed < other.Missed
	case r.Shared != other.Shared && !r.overCeiling:
		return r.Shared < other.Shared
	case r.cost != other.cost:
		return r.cost < other.cost
	case r.tasks != other.tasks:
		return r.tasks < other.tasks
	}
	return r.node < other.node
}

// pull is the cost of getting the image to node n, as a load. A busy link multiplies it.
func pull(b *board.Board, s *board.Service, n int) float64 {
	if s.HasImage != nil && s.HasImage.Has(n) {
		return 0
	}
	link := min(1, b.Nodes[n].Load(board.Network))
	return objective.PullLoad * (1 + 8*link*link)
}

// weigher holds the inverse of the cluster's capacity.
type weigher board.Vector

func newWeigher(b *board.Board) (w weigher) {
	for r, total := range b.Total {
		if total > 0 {
			w[r] = 1 / total
		}
	}
	return w
}

// weights is a demand, and how much of it each resource makes up.
type weights struct {
	demand, part board.Vector
}

func (w weigher) of(demand *board.Vector) weights {
	x, sum := weights{demand: *demand}, 0.0
	for r := range x.part {
		x.part[r] = demand[r] * w[r]
		sum += x.part[r]
	}
	if sum == 0 {
		x.part[board.CPU], x.part[board.Memory], sum = 1, 1, 2
	}
	for r := range x.part {
		x.part[r] /= sum
	}
	return x
}

// cost is the rise in Σ size·load⁴ per unit of demand, which is about the cube
// of the load met, plus a charge for memory or disk above the ceiling. Placing by
// it leaves large and small nodes equally loaded. bias is added to every load.
func (x *weights) cost(node *board.Node, bias float64) float64 {
	cost := 0.0
	bias += node.Doubt
	for r, part := range x.part {
		if node.Capacity[r] == 0 {
			continue
		}
		load, added := node.Load(r), node.Share(r, x.demand[r])
		before := load + bias
		after := before + added
		cost += part * (before + after) * (before*before + after*after) / 4
		if excess := load + added - node.Ceiling; excess > 0 && objective.ExcessWeight[r] > 1 {
			cost += objective.ExcessWeight[r] * excess
		}
	}
	return cost
}

// score is auto's measure of a balanced plan, or of the part of one that a move touches.
type score struct {
	objective.Cost
	// local is the bits a second that stay on a node. It comes after Cost, and before loads.
	local float64
	// loads holds every node's load on every resource. Of two plans, the better
	// has the lower highest load, or else the lower next highest, and so on.
	loads []float64
	// pull is the sum of the replicas' costs of getting their images.
	pull float64
}

func (s *score) reset() { *s = score{loads: s.loads[:0]} }

func (x *balancer) addNode(s *score, n int) {
	node := &x.board.Nodes[n]
	s.Exhaustion += objective.Exhaustion(node, &board.Vector{})
	for _, r := range x.resources {
		if node.Capacity[r] == 0 {
			continue
		}
		load := node.LikelyLoad(r)
		s.loads = append(s.loads, load+node.Doubt)
		if load > node.Ceiling+board.Tolerance {
			s.Excess += objective.Excess(x.board, node, r)
		}
	}
}

// idleShare is the least share of the cluster that a replica is taken to use
// of a resource. It keeps it off a node that is full of something it does not need.
const idleShare = 1e-3

// addReplica adds what a replica that is off the board would add on node n.
func (x *balancer) addReplica(s *score, service *board.Service, n int) {
	s.Add(penaltyOf(x.board, service, n))
	s.pull += x.pull(service, n)
	if s.local += x.board.Local(service, n); x.board.Nodes[n].Stalled {
		s.Excess += idleShare
	}
	for r, over := range x.overAtStart[n] {
		if over == 0 {
			continue
		}
		exposed := max(0, idleShare-service.Demand[r]*x.weigher[r])
		if objective.ExcessWeight[r] > 1 {
			// If memory or disk runs out the whole replica dies, however little of that it uses.
			for other, amount := range service.Demand {
				exposed = max(exposed, amount*x.weigher[other])
			}
		}
		s.Excess += exposed * objective.ExcessWeight[r] * over
	}
}

// beats reports whether s is strictly the better. It sorts both scores' loads.
func (s *score) beats(other *score) bool {
	if order := s.Compare(&other.Cost); order != 0 {
		return order < 0
	}
	if gain := s.local - other.local; math.Abs(gain) >= 1 {
		return gain > 0
	}
	slices.Sort(s.loads)
	slices.Sort(other.loads)
	for i := len(s.loads) - 1; i >= 0; i-- {
		if gain := other.loads[i] - s.loads[i]; gain > objective.Tiny || gain < -objective.Tiny {
			// A gain that is smaller than the cost of the extra pulls is not worth them.
			return gain > max(0, s.pull-other.pull)
		}
	}
	return s.pull < other.pull-objective.Tiny
}
