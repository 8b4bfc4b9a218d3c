package diff

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// In returns the change's part of a plan that was made for its diff.
func (c Change) In(plan placement.Plan) *placement.ServicePlan {
	i, _ := slices.BinarySearchFunc(plan.Services, c.Model.Name, func(s placement.ServicePlan, name string) int {
		return cmp.Compare(s.Name, name)
	})
	return &plan.Services[i]
}

// IsDue reports whether the service needs a write, for its settings or for the plan.
func (c Change) IsDue(plan placement.Plan) bool {
	return len(c.Fields) > 0 || c.retry || c.In(plan).Action != placement.None
}

// Restarts counts the running replicas that the plan replaces or moves.
func (c Change) Restarts(plan placement.Plan) (count int) {
	if c.Model.Change != placement.Replaced {
		return c.moves(plan)
	}
	for _, node := range c.In(plan).Nodes {
		count += node.Replicas
	}
	return min(count, len(c.Running.Running))
}

func (c Change) moves(plan placement.Plan) (count int) {
	for _, move := range plan.Moves {
		if move.Service == c.Model.Name {
			count++
		}
	}
	return count
}

// LacksImage names the nodes that should fetch the image before any of the service's tasks is stopped.
func (c Change) LacksImage(plan placement.Plan) (nodes []string) {
	if c.Running == nil || len(c.Running.Running) == 0 {
		return nil
	}
	isNew, movesAny := c.Model.Image != c.Running.Image, c.moves(plan) > 0
	for _, planned := range c.In(plan).Nodes {
		isThere := func(replica placement.Replica) bool { return replica.Node == planned.Node }
		if isNew || movesAny && !slices.ContainsFunc(c.Running.Running, isThere) {
			nodes = append(nodes, planned.Node)
		}
	}
	return nodes
}

// CheckWriters refuses a start-first update of a service that is held to its volume.
func (d Diff) CheckWriters(plan placement.Plan) error {
	const refusal = "service %s: a start-first update would run two tasks on its volume on %s at once; " +
		"set `order: stop-first` under update_config, or pass --allow-two-writers"
	var refusals []error
	for _, c := range d.Changes {
		overlaps := c.Model.Change == placement.Replaced && c.Model.StartFirst
		// A plain engine that is away may still run its container.
		if home := c.In(plan).Home; overlaps && home != "" && (d.plain || len(c.Running.Running) > 0) {
			refusals = append(refusals, fmt.Errorf(refusal, c.Model.Name, home))
		}
	}
	return badinput.Mark(errors.Join(refusals...))
}
