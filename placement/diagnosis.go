package placement

import "fmt"

// Diagnosis says why a request does not fit. Each node's shortfall is in the services' Verdicts.
type Diagnosis struct {
	// Certain says that no arrangement of the replicas to be placed would fit.
	// Otherwise none was found, and a longer search might find one.
	Certain bool
	// Conflict names services that do not fit together, but would without any
	// one of them. It is empty for a request that is too large to take apart.
	Conflict []string
	// Remedies are single changes that were each seen to make it fit, the smallest first.
	Remedies []Remedy
}

// Remedy is one change to a request or to the cluster.
type Remedy struct {
	Kind    RemedyKind
	Service string
	// Subject is the rule to drop, or the node to change.
	Subject string
	// From and To are a number of replicas, or amounts of Resource.
	From, To int64
	Resource Resource
}

// RemedyKind is what a remedy changes.
type RemedyKind string

// The kinds of remedy.
const (
	RemedyStrategy    RemedyKind = "strategy"
	RemedyReservation RemedyKind = "reservation"
	RemedyDemand      RemedyKind = "demand"
	RemedyReplicas    RemedyKind = "replicas"
	RemedyRule        RemedyKind = "rule"
	RemedyFree        RemedyKind = "free"
	RemedyStopFirst   RemedyKind = "stop-first"
	RemedyAddNode     RemedyKind = "add-node"
	RemedyDisposable  RemedyKind = "disposable"
	RemedyShared      RemedyKind = "shared"
	RemedyIndependent RemedyKind = "independent"
	RemedyActivate    RemedyKind = "activate"
)

// size ranks a remedy by the share of something that it gives up. Parting from a network
// counts as a fifth, bringing a node back as a quarter, and dropping a rule as most of one.
func (r Remedy) size() float64 {
	switch r.Kind {
	case RemedyActivate:
		return 0.25
	case RemedyIndependent:
		return 0.2
	case RemedyRule:
		return 0.75
	case RemedyShared:
		return 0.8
	case RemedyDisposable:
		return 0.9
	}
	return 1 - float64(r.To)/float64(max(1, r.From))
}

// String gives the remedy as an instruction.
func (r Remedy) String() string {
	switch r.Kind {
	case RemedyStrategy:
		return "let the auto strategy search, which finds a fit"
	case RemedyReservation, RemedyDemand:
		return fmt.Sprintf("lower the %s %s of %s from %s to %s", r.Resource, r.Kind, r.Service, r.Resource.Format(r.From), r.Resource.Format(r.To))
	case RemedyReplicas:
		return fmt.Sprintf("lower the replicas of %s from %d to %d", r.Service, r.From, r.To)
	case RemedyRule:
		return fmt.Sprintf("drop %s from %s", r.Subject, r.Service)
	case RemedyFree:
		return fmt.Sprintf("free %s of %s on %s", r.Resource.Format(r.From-r.To), r.Resource, r.Subject)
	case RemedyStopFirst:
		return "set `order: stop-first` in the update_config of " + r.Service
	case RemedyAddNode:
		return "add a node that can run " + r.Service
	case RemedyDisposable:
		return "if its data may be lost, label " + r.Service + " with swarmplace.data: disposable"
	case RemedyShared:
		return "if its host paths are the same on every node, label " + r.Service + " with swarmplace.data: shared"
	case RemedyIndependent:
		return "if it need not reach the others by name, label " + r.Service + " with swarmplace.network: independent"
	case RemedyActivate:
		return fmt.Sprintf("make the node %s ready and active", r.Subject)
	}
	return string(r.Kind)
}
