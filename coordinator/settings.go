package coordinator

import (
	"context"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// SetDefaultStrategy sets the strategy for every plan on this cluster that names none.
func (c *Coordinator) SetDefaultStrategy(ctx context.Context, strategy placement.Strategy) error {
	if err := (placement.Options{Strategy: strategy}).Validate(); err != nil {
		return badinput.Mark(err)
	}
	return c.locked(ctx, "strategy "+string(strategy), backend.Scope{}, func(lock backend.Lock) error {
		return lock.SetStrategy(ctx, strategy)
	})
}

// Activate lets a node take tasks again.
func (c *Coordinator) Activate(ctx context.Context, node string) error {
	return c.locked(ctx, "activate "+node, backend.Scope{Node: node}, func(lock backend.Lock) error {
		for _, known := range lock.Inventory().Nodes {
			if known.Name == node {
				return lock.SetAvailability(ctx, known.ID, placement.Active)
			}
		}
		return noSuchNode(node)
	})
}

func noSuchNode(name string) error {
	return badinput.Errorf("there is no node named %s; `swarmplace nodes` lists them", name)
}
