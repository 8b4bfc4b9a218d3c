package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/constraint"
)

const (
	// maxReplicas bounds a plan's memory, far above any real stack.
	maxReplicas = 1_000_000
	// maxAmount (8 PiB, or nine million CPUs) keeps sums of amounts from overflowing.
	maxAmount = 1 << 53
)

// Validate reports the first thing in the service that [Place] would refuse.
func (s *Service) Validate() error {
	if err := s.validateSizes(); err != nil {
		return err
	}
	for _, text := range slices.Concat(s.Constraints, s.Prefer) {
		if _, err := constraint.Parse(text); err != nil {
			return fmt.Errorf("service %s: %w", s.Name, err)
		}
	}
	return nil
}

func (s *Service) validateSizes() error {
	var err error
	switch {
	case s.Name == "":
		return errors.New("a service has no name")
	case s.Mode < Replicated || s.Mode > GlobalJob:
		err = fmt.Errorf("unknown mode %d", int(s.Mode))
	case s.Replicas < 0 || s.Replicas > maxReplicas:
		err = fmt.Errorf("%d replicas is outside the limit of 0 to %d", s.Replicas, maxReplicas)
	case s.Data != "" && s.Data != DataDisposable && s.Data != DataShared:
		err = fmt.Errorf("%q says nothing about its data; use %s or %s", s.Data, DataDisposable, DataShared)
	case s.MaxPerNode < 0:
		err = errors.New("the cap on replicas per node is negative")
	case s.MinReplicas != nil && *s.MinReplicas < 0:
		err = errors.New("the fewest replicas that it may be left with is negative")
	default:
		err = cmp.Or(s.Reserved.validate("reservation"), s.Limit.validate("limit"), s.Demand.validate(), s.History.validate(), s.Strategy.validate())
	}
	for peer, bitsPerSec := range s.Traffic {
		if !inRange(bitsPerSec) {
			err = outOfRange("its traffic with "+peer, bitsPerSec)
		}
	}
	if err != nil {
		return fmt.Errorf("service %s: %w", s.Name, err)
	}
	return nil
}

// Validate reports the first thing in the snapshot that [Place] would refuse.
func (s Snapshot) Validate() error {
	if err := s.Strategy.validate(); err != nil {
		return fmt.Errorf("the cluster's default: %w", err)
	}
	for _, traffic := range s.Traffic {
		if err := traffic.validate(); err != nil {
			return err
		}
	}
	nodes := make(map[string]bool, len(s.Nodes))
	for i := range s.Nodes {
		node := &s.Nodes[i]
		switch {
		case node.Name == "":
			return errors.New("a node has no name")
		case nodes[node.Name]:
			return fmt.Errorf("two nodes are named %s; rename one", node.Name)
		case node.Availability < Active || node.Availability > Drain:
			return fmt.Errorf("node %s: unknown availability %d", node.Name, int(node.Availability))
		}
		nodes[node.Name] = true
		err := errors.Join(node.Capacity.validate("capacity"), node.Used.validate("use"), node.Reservable.validate("reservable"), node.Outside.validate())
		if node.Sustained != nil {
			err = errors.Join(err, node.Sustained.validate("sustained use"))
		}
		if err != nil {
			return fmt.Errorf("node %s: %w", node.Name, err)
		}
	}
	services := make(map[string]bool, len(s.Services))
	for i := range s.Services {
		service := &s.Services[i]
		if err := service.Validate(); err != nil {
			return err
		}
		if services[service.Name] {
			return duplicateService(service.Name)
		}
		services[service.Name] = true
		for _, replica := range service.Running {
			if !nodes[replica.Node] {
				return fmt.Errorf("service %s runs on %s, which is not among the nodes", service.Name, replica.Node)
			}
			if err := replica.Used.validate("use"); err != nil {
				return fmt.Errorf("service %s: %w", service.Name, err)
			}
		}
	}
	return nil
}

func duplicateService(name string) error {
	return fmt.Errorf("two services are named %s; rename one", name)
}

func (a *Resources) validate(what string) error {
	for r := range Resource(resourceCount) {
		if amount := *a.field(r); !inRange(amount) {
			return outOfRange(r.String()+" "+what, amount)
		}
	}
	return nil
}

func (a *Reservation) validate(what string) error {
	for kind, amount := range a.Generic {
		if !inRange(amount) {
			return outOfRange(kind+" "+what, amount)
		}
	}
	return (&Resources{NanoCPUs: a.NanoCPUs, MemoryBytes: a.MemoryBytes}).validate(what)
}

func (s Sizes) validate() error {
	if len(s) == 0 {
		return nil
	}
	var amounts Resources
	for r := range Resource(resourceCount) {
		amounts.Set(r, s[r])
	}
	return amounts.validate("demand")
}

func inRange(amount int64) bool { return amount >= 0 && amount <= maxAmount }

func outOfRange(what string, amount int64) error {
	if amount < 0 {
		return fmt.Errorf("%s is negative; give zero or more", what)
	}
	return fmt.Errorf("%s is over the limit of 2^53 units; check its unit", what)
}
