package placement

import "slices"

// Request is the change that a plan is wanted for.
type Request struct {
	// Services are to be created, or deployed over those of the same name.
	Services []Service
	// Remove names running services whose room the others may have.
	Remove []string
	// Replan lets the running replicas of Services move, where they have no local data.
	Replan bool
	// Explain asks for every node's [Verdict] on each of Services.
	Explain bool
	// Diagnose asks for a [Diagnosis] if the request does not fit, which takes many more plans.
	Diagnose bool
}

// Plan says where the replicas of the requested services will be.
type Plan struct {
	Strategy Strategy
	// Services are in name order.
	Services []ServicePlan
	// Moves has one entry for each running replica that changes node.
	Moves []Move
	// Yields lists the replicas that are given up, before any move is made.
	Yields   []Yield
	Warnings []Warning
	// EmptyNodes names, when packing, the active nodes that are left with nothing but global services.
	EmptyNodes []string
	Diagnosis  *Diagnosis
}

// Fits reports whether the plan can be applied: no service is [ServicePlan.Refused].
func (p Plan) Fits() bool {
	return !slices.ContainsFunc(p.Services, func(s ServicePlan) bool { return s.Refused })
}

// ServicePlan is one service's part of a plan.
type ServicePlan struct {
	Name   string
	Action Action
	// Strategy is the one that chose this service's nodes.
	Strategy Strategy
	// Nodes is where the replicas will be afterwards, in name order.
	Nodes []NodeCount
	// Unplaced counts the replicas that have no node.
	Unplaced int
	// Refused says that the request is to blame for some of those. A service
	// that was stuck before has unplaced replicas, but is not refused.
	Refused bool
	// Stalls says that a start-first update would wait for ever, since no node
	// has room for a new task while the old one runs. The service is refused.
	Stalls bool
	// Shuffles says that a start-first update has one spare node to pass from
	// replica to replica, so that Swarm's order decides which node ends without.
	Shuffles bool
	// Home is the node that the service is held to, because its volumes are there.
	Home string
	// Slots gives the node of each new replica that has a volume of its own there, by slot number.
	Slots map[int]string
	// Network is a local network for whose sake the service is kept on one node with others.
	Network string
	// Demand is the expected use per replica.
	Demand Demand
	// Verdicts has an entry for each node when replicas are unplaced, or the
	// request asked for an explanation.
	Verdicts []Verdict
}

// Action is what a plan does to a service.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "update"
	Remove Action = "remove"
	// Relocate moves replicas of a service that is otherwise unchanged.
	Relocate Action = "move"
	// GiveWay takes replicas from a service that is otherwise unchanged, for a more important one.
	GiveWay Action = "yield"
	None    Action = "none"
)

// NodeCount is a number of replicas on a node.
type NodeCount struct {
	Node     string
	Replicas int
}

// Move is one running replica changing node.
type Move struct {
	Service string
	From    string
	To      string
}

// Verdict is how one node stands for one replica of a service, with the rest
// of the plan in place.
type Verdict struct {
	Node string
	// Replicas is how many the plan has here.
	Replicas int
	// Rejections lists the rules that rule the node out. Without any, it is feasible.
	Rejections []Rejection
	// Score ranks the feasible nodes by the strategy's own measure. Higher is better.
	Score float64
	// Terms are the figures that make up the score.
	Terms []Term
	// Fullest is the resource that would be most loaded with the replica here,
	// and LoadPercent is that load.
	Fullest     Resource
	LoadPercent float64
	OverCeiling bool
	Stale       bool
}

// Term is a named part of a score.
type Term struct {
	Name  string
	Value float64
}
