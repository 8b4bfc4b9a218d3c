// Package board is the planner's working state: nodes and services as numbers
// in flat arrays, with replicas that can be put on and taken off. Strategies
// see only this, so none of them can break a hard rule.
package board

// The resources, in the order of placement.Resource.
const (
	CPU = iota
	Memory
	Network
	Disk
	DiskIO
	Resources
)

// Vector is an amount of each resource.
type Vector [Resources]float64

// Nowhere is the node of a replica that has none.
const Nowhere = -1

// A stock is something that a node has a fixed amount of, and that no plan may
// overdraw. These come first; generic resources and host ports follow.
const (
	ReservedCPU = iota
	ReservedMemory
	FreeMemory
	FreeDisk
	FixedStocks
)

// Unlimited is a stock that cannot run out, with room left for sums not to overflow.
const Unlimited = 1 << 62

// Need is one replica's draw on one stock.
type Need struct {
	Stock  int
	Amount int64
}

// Node is a machine and its expected load.
type Node struct {
	// Capacity is zero for a resource that is neither limited nor scored.
	Capacity Vector
	// Used is the load to plan by: Now, or what Outlook makes likely if that is more.
	Used Vector
	// Now and Outlook are of the running replicas, and [Board.Charge] leaves them alone.
	Now     Vector
	Outlook Outlook
	// Manager says that the cluster depends on the node.
	Manager bool
	// Ceiling is a fraction of capacity.
	Ceiling float64
	// Doubt is added to the load of a node without a fresh sample, for ranking only.
	Doubt float64
	// Stalled says that the node's tasks wait for some resource, so that it counts as over its ceiling.
	Stalled bool
	// Tasks counts all replicas, and GlobalTasks those of them that every node has.
	Tasks, GlobalTasks int
	// IdleWatts is zero if unknown.
	IdleWatts float64
	// Stock is what is left of each stock.
	Stock []int64
	// Reservable is where the stocks ReservedCPU and ReservedMemory start from.
	Reservable [2]int64
	// Levels has one entry for each of the board's Attributes.
	Levels []float64

	perUnit Vector
	// burst sums the Burst of the replicas that have been charged.
	burst Outlook
	// residents lists, once per replica, the services here that have apart rules.
	residents []int32
}

// InUse reports whether the node runs anything that would have to go elsewhere if it were switched off.
func (n *Node) InUse() bool { return n.Tasks > n.GlobalTasks }

// SetCapacity sets the node's size.
func (n *Node) SetCapacity(capacity Vector) {
	n.Capacity = capacity
	for r, amount := range capacity {
		if amount > 0 {
			n.perUnit[r] = 1 / amount
		}
	}
}

// Share returns amount as a fraction of the node's capacity, or zero where that is unlimited.
func (n *Node) Share(r int, amount float64) float64 { return amount * n.perUnit[r] }

// Load returns the fraction of resource r that is in use.
func (n *Node) Load(r int) float64 { return n.Used[r] * n.perUnit[r] }

// Fullest returns the most loaded resource and its load, with extra added.
func (n *Node) Fullest(extra *Vector) (resource int, load float64) {
	for r := range Resources {
		if l := (n.Used[r] + extra[r]) * n.perUnit[r]; l > load {
			resource, load = r, l
		}
	}
	return resource, load
}

// Tolerance absorbs rounding, so that a node exactly at its ceiling is not over it.
const Tolerance = 1e-9

// OverCeiling reports whether any resource is above the ceiling, with extra added.
func (n *Node) OverCeiling(extra *Vector) bool {
	_, load := n.Fullest(extra)
	return load > n.Ceiling+Tolerance || n.Stalled
}

// Board is a cluster with a batch of replicas being placed on it.
type Board struct {
	// Nodes and Services are in name order.
	Nodes    []Node
	Services []Service
	// Total is the capacity of the nodes that take tasks.
	Total Vector
	// Attributes names those that some service or sample requires, in order.
	Attributes []string
	// Samples describe earlier deploys.
	Samples []Sample
}

// Sample is what one replica asked for.
type Sample struct {
	Demand Vector
	Levels []float64
}

// Fits reports whether one more replica of s may go on node n.
func (b *Board) Fits(s *Service, n int) bool {
	return b.HasRoom(s, n) && (s.Rules == nil || b.Rival(s, n) == nil && b.MissingAnchor(s, n) == nil && !b.IsOwedElsewhere(s, n) && !s.WouldSplit(n))
}

// HasRoom is Fits without the rules between services.
func (b *Board) HasRoom(s *Service, n int) bool {
	if !s.Eligible.Has(n) {
		return false
	}
	stock := b.Nodes[n].Stock
	for _, need := range s.Needs {
		if need.Amount > stock[need.Stock] {
			return false
		}
	}
	return s.MaxPerNode == 0 || s.On(n) < s.MaxPerNode
}

// Put places a replica that has no node.
func (b *Board) Put(s *Service, replica, n int) {
	b.reseat(s, replica, n, 1)
	b.Charge(s, n, 1)
}

// Take lifts a replica off its node.
func (b *Board) Take(s *Service, replica int) {
	n := int(s.At[replica])
	b.Charge(s, n, -1)
	b.reseat(s, replica, n, -1)
}

// Pin seats the next replica on node n for good. Its load is the caller's to account for.
func (b *Board) Pin(s *Service, n int) {
	b.reseat(s, s.Pinned, n, 1)
	s.Pinned++
}

// Charge adds count replicas' worth of load and stock to node n, without seating any.
func (b *Board) Charge(s *Service, n, count int) {
	node := &b.Nodes[n]
	node.Tasks += count
	for r := range Resources {
		node.Used[r] += float64(count) * s.Demand[r]
	}
	if s.Burst != nil {
		node.burst.Add(s.Burst, float64(count))
	}
	for _, need := range s.Needs {
		node.Stock[need.Stock] -= int64(count) * need.Amount
	}
}

// LargestShare returns the highest fraction of the cluster's capacity that amounts takes of any resource.
func (b *Board) LargestShare(amounts *Vector) (share float64) {
	for r, total := range b.Total {
		if total > 0 {
			share = max(share, amounts[r]/total)
		}
	}
	return share
}

// NodeClass returns CMR's class of node n: the resource of which it has the
// most free, as a share of the cluster's capacity.
func (b *Board) NodeClass(n int) int {
	var free Vector
	for r, capacity := range b.Nodes[n].Capacity {
		free[r] = max(0, capacity-b.Nodes[n].Used[r])
	}
	return b.Class(&free)
}

// Class returns which of CPU, memory and network amounts holds the largest
// share of the cluster's capacity of. Ties go to the earlier.
func (b *Board) Class(amounts *Vector) int {
	class, largest := CPU, 0.0
	for r := CPU; r <= Network; r++ {
		if b.Total[r] > 0 && amounts[r]/b.Total[r] > largest+Tolerance*largest {
			class, largest = r, amounts[r]/b.Total[r]
		}
	}
	return class
}
