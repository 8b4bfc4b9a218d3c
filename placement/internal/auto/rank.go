package auto

import (
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// penalty is what one more replica adds to the breaches of auto's priorities
// other than load. Summed over a plan, it does not depend on the order of placing.
type penalty struct {
	// shape outranks the ceiling: what Swarm can be steered to, then spread
	// preferences, and then not having every replica on one node.
	shape int64
	// missed soft rules, and then replicas that share a node, come after the ceiling.
	missed, shared int32
}

// outOfReach outweighs any [board.Service.Lopsidedness].
const outOfReach = 1 << 44

func penaltyOf(b *board.Board, s *board.Service, n int) penalty {
	p := penalty{shape: s.Lopsidedness(n, len(s.At)-1), shared: int32(min(1, s.On(n)))}
	if !strategy.InReach(s, n) {
		p.shape += outOfReach
	}
	if s.Rules != nil {
		p.missed = int32(b.Missed(s, n))
	}
	return p
}

func (p *penalty) add(other penalty) {
	p.shape += other.shape
	p.missed += other.missed
	p.shared += other.shared
}

// rank is how good a node is for the next replica of a service.
type rank struct {
	node int
	penalty
	// exhaustion is how much further the replica takes the node past the end of its memory or disk.
	exhaustion  float64
	overCeiling bool
	cost        float64
	tasks       int
}

// beats orders two nodes by auto's priorities.
func (r *rank) beats(other *rank) bool {
	switch {
	case other.node == board.Nowhere:
		return true
	case r.shape != other.shape:
		return r.shape < other.shape
	case r.exhaustion != other.exhaustion:
		return r.exhaustion < other.exhaustion
	case r.overCeiling != other.overCeiling:
		return other.overCeiling
	case r.missed != other.missed:
		return r.missed < other.missed
	case r.shared != other.shared && !r.overCeiling:
		return r.shared < other.shared
	case r.cost != other.cost:
		return r.cost < other.cost
	case r.tasks != other.tasks:
		return r.tasks < other.tasks
	}
	return r.node < other.node
}

// A node short of CPU or bandwidth slows down, but one out of memory or disk
// kills tasks, so those count this many times more above the ceiling.
var excessWeight = board.Vector{1, 10, 1, 10, 1}

// A manager that runs out takes the cluster with it, so it keeps a share for itself, and counts this many times more.
const (
	managerReserve = 0.1
	managerWeight  = 10
)

// exhaustion is how far a node is past the end of its memory or disk, with extra added.
// It is convex, so that what cannot be avoided is shared out.
func exhaustion(node *board.Node, extra *board.Vector) (sum float64) {
	limit, weight := 1.0, 1.0
	if node.Manager {
		limit, weight = 1-managerReserve, managerWeight
	}
	for _, r := range [...]int{board.Memory, board.Disk} {
		if over := node.Share(r, node.Used[r]+extra[r]) - limit; over > board.Tolerance {
			sum += weight * over * (1 + over)
		}
	}
	return sum
}

// pullLoad is the load that a replica is spared by not having to pull its image.
const pullLoad = 0.02

// pull is the cost of getting the image to node n, as a load. A busy link multiplies it.
func pull(b *board.Board, s *board.Service, n int) float64 {
	if s.HasImage != nil && s.HasImage.Has(n) {
		return 0
	}
	link := min(1, b.Nodes[n].Load(board.Network))
	return pullLoad * (1 + 8*link*link)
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
		if excess := load + added - node.Ceiling; excess > 0 && excessWeight[r] > 1 {
			cost += excessWeight[r] * excess
		}
	}
	return cost
}

// score is auto's measure of a balanced plan, or of the part of one that a move touches.
type score struct {
	penalty
	// exhaustion outranks excess, which grows with every load above a ceiling.
	exhaustion, excess float64
	// loads holds every node's load on every resource. Of two plans, the better
	// has the lower highest load, or else the lower next highest, and so on.
	loads []float64
	// pull is the sum of the replicas' costs of getting their images.
	pull float64
}

func (s *score) reset() { *s = score{loads: s.loads[:0]} }

func (x *balancer) addNode(s *score, n int) {
	node := &x.board.Nodes[n]
	s.exhaustion += exhaustion(node, &board.Vector{})
	for _, r := range x.resources {
		if node.Capacity[r] == 0 {
			continue
		}
		load := node.LikelyLoad(r)
		s.loads = append(s.loads, load+node.Doubt)
		if over := load - node.Ceiling; over > board.Tolerance {
			// Weighted by size and convex, so that unavoidable excess is shared out evenly.
			s.excess += excessWeight[r] * node.Capacity[r] * x.weigher[r] * over * (1 + over)
		}
	}
}

// idleShare is the least share of the cluster that a replica is taken to use
// of a resource. It keeps it off a node that is full of something it does not need.
const idleShare = 1e-3

// addReplica adds what a replica that is off the board would add on node n.
func (x *balancer) addReplica(s *score, service *board.Service, n int) {
	s.add(penaltyOf(x.board, service, n))
	s.pull += x.pull(service, n)
	for r, over := range x.overAtStart[n] {
		if over == 0 {
			continue
		}
		exposed := max(0, idleShare-service.Demand[r]*x.weigher[r])
		if excessWeight[r] > 1 {
			// If memory or disk runs out the whole replica dies, however little of that it uses.
			for other, amount := range service.Demand {
				exposed = max(exposed, amount*x.weigher[other])
			}
		}
		s.excess += exposed * excessWeight[r] * over
	}
}

// beats reports whether s is strictly the better. It sorts both scores' loads.
func (s *score) beats(other *score) bool {
	const tiny = 1e-12
	switch {
	case s.shape != other.shape:
		return s.shape < other.shape
	case s.exhaustion < other.exhaustion-tiny || s.exhaustion > other.exhaustion+tiny:
		return s.exhaustion < other.exhaustion
	case s.excess < other.excess-tiny || s.excess > other.excess+tiny:
		return s.excess < other.excess
	case s.missed != other.missed:
		return s.missed < other.missed
	case s.shared != other.shared:
		return s.shared < other.shared
	}
	slices.Sort(s.loads)
	slices.Sort(other.loads)
	for i := len(s.loads) - 1; i >= 0; i-- {
		if gain := other.loads[i] - s.loads[i]; gain > tiny || gain < -tiny {
			// A gain that is smaller than the cost of the extra pulls is not worth them.
			return gain > max(0, s.pull-other.pull)
		}
	}
	return s.pull < other.pull-tiny
}
