package placement

import (
	"fmt"
	"slices"
)

// Yield is one replica that a service gives up, so that a more important one fits.
type Yield struct {
	Service string
	// Node is empty for a replica that was waiting for one.
	Node string
	For  string
}

// String gives it as a sentence.
func (y Yield) String() string {
	if y.Node == "" {
		return fmt.Sprintf("%s yields a replica that waits for a node, for %s", y.Service, y.For)
	}
	return fmt.Sprintf("%s yields a replica on %s, for %s", y.Service, y.Node, y.For)
}

// Yielded is the record of what a service has given up. It holds counts and no difference, so that writing it twice owes nothing twice.
type Yielded struct {
	// Replicas is the count that it was left with, and Of the one that it should have.
	Replicas, Of int
	// For names the services that it gave way to.
	For []string
}

// Owed returns how many replicas the service is to get back. That is none once someone has given it another count.
func (s *Service) Owed() int {
	if s.Yielded == nil || s.Yielded.Replicas != s.Replicas || s.Mode != Replicated {
		return 0
	}
	return max(0, s.Yielded.Of-s.Replicas)
}

// Spare returns how many replicas the service's labels let it give up.
func (s *Service) Spare() int {
	if s.Priority == nil || s.MinReplicas == nil || s.Mode != Replicated {
		return 0
	}
	return max(0, s.Replicas-*s.MinReplicas)
}

// Importance is the service's priority, or 0 if it has none.
func (s *Service) Importance() int {
	if s.Priority == nil {
		return 0
	}
	return *s.Priority
}

// waiting counts the replicas of a running service that have no node.
func (s *Service) waiting() int {
	if s.Mode != Replicated || s.OneShot {
		return 0
	}
	return max(0, s.Replicas-s.Finished-len(s.Running))
}

// canGiveUp reports whether a running service can do without so many replicas.
func (s *Service) canGiveUp(replicas int) bool {
	return s.Spare() >= replicas && (!s.Updating || s.Pending) && !s.OneShot && s.Finished == 0 && len(s.Running) <= s.Replicas
}

// canYield reports whether a replica of a running service can be taken from the node that a plan names. Swarm
// removes those that wait for a node first. Where replicas differ, by their data or their slot, it chooses which goes.
func (s *Service) canYield() bool {
	areAlike := !s.KeepsData() && !s.UsesSlot
	return s.canGiveUp(s.waiting()+1) && (areAlike || soleNode(s) != "")
}

// rankYielders numbers the priorities of the services that can yield, from 1 for the lowest.
func rankYielders(occupants []*occupant) {
	var priorities []int
	for _, o := range occupants {
		priorities = append(priorities, o.service.Importance())
	}
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)
	for _, o := range occupants {
		i, _ := slices.BinarySearch(priorities, o.service.Importance())
		o.yieldRank = i + 1
	}
}
