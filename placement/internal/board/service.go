package board

// Service is a set of identical replicas and their rules.
type Service struct {
	// Index is the service's place on the board.
	Index  int32
	Demand Vector
	// Burst is how a replica's use differs from its Demand, or nil if it is taken to be steady.
	Burst *Outlook
	// Reserved and Limit are of CPU and memory.
	Reserved, Limit [2]int64
	// Levels has the required level of each of the board's Attributes.
	Levels []float64
	// ImageBytes is zero if unknown. HasImage, the nodes that hold the image, is nil if none does.
	ImageBytes int64
	HasImage   *NodeSet

	Needs      []Need
	Eligible   *NodeSet
	MaxPerNode int
	// Spread holds Swarm's spread preferences, outermost first.
	Spread []Level
	// Crowded says that the last level of Spread keeps replicas apart, and that there are too few nodes for that.
	Crowded bool
	// Reach, where set, caps the replicas that Swarm can be steered to put on
	// each node. It gives way only when nothing else fits.
	Reach func(node int) int

	// Rules is nil for a service that has none, and that none names.
	Rules *Rules
	Talks []Talk

	// At is each replica's node. The first Pinned are not the strategy's to move.
	At     []int32
	Pinned int
	// Excused replicas may go without a node, because they had none before.
	Excused int

	seated int
	// owed counts the nodes where a dependant waits for a replica of this service.
	owed int
	// perNode is kept only for services so large that scanning At would be slow.
	perNode []int32
	// perGroup counts the replicas in each group of each level of Spread.
	perGroup [][]int32
}

// Level is one spread preference, as a division of the nodes into groups.
// A group lies within one group of the level before.
type Level struct {
	GroupOf []int32
	Groups  int
}

// Scanning this many entries costs about what a cache miss in a table would.
const maxScannedReplicas = 16

// Open gives the service its replicas, all without a node, in the storage of at.
func (s *Service) Open(at []int32, nodes int) {
	s.At = at
	for i := range at {
		at[i] = Nowhere
	}
	if len(at) > max(maxScannedReplicas, nodes/64) {
		s.perNode = make([]int32, nodes)
	}
	for _, level := range s.Spread {
		s.perGroup = append(s.perGroup, make([]int32, level.Groups))
	}
}

// On returns the number of replicas on node n.
func (s *Service) On(n int) int {
	if s.perNode != nil {
		return int(s.perNode[n])
	}
	count := 0
	for _, at := range s.At {
		if int(at) == n {
			count++
		}
	}
	return count
}

// Seated returns the number of replicas that have a node.
func (s *Service) Seated() int { return s.seated }

// InGroup returns the number of replicas in node n's group at one level of Spread.
func (s *Service) InGroup(level, n int) int {
	return int(s.perGroup[level][s.Spread[level].GroupOf[n]])
}

// move seats a replica on node n if delta is 1, and lifts it from there if it is -1.
func (s *Service) move(replica, n int, delta int32) {
	s.At[replica] = Nowhere
	if delta > 0 {
		s.At[replica] = int32(n)
	}
	s.seated += int(delta)
	if s.perNode != nil {
		s.perNode[n] += delta
	}
	for level, counts := range s.perGroup {
		counts[s.Spread[level].GroupOf[n]] += delta
	}
}

const (
	// An outer spread preference outweighs the next by this many bits. Beyond
	// three levels they count alike.
	levelBits    = 12
	spreadLevels = 3
)

// Lopsidedness is how far one more replica on node n goes against the spread
// preferences, and then against having some of its others elsewhere.
func (s *Service) Lopsidedness(n, others int) (penalty int64) {
	if others > 0 && s.On(n) == others {
		penalty = 1
	}
	for level := range s.Spread {
		rank := max(0, spreadLevels-1-level)
		if s.Crowded && level == len(s.Spread)-1 {
			rank = 0 // so it gives way to a service whose replicas can all be apart
		}
		penalty += int64(s.InGroup(level, n)) << (1 + levelBits*rank)
	}
	return penalty
}
