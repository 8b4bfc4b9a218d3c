package coordinator

import (
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm"
	"github.com/swarmplace/swarmplace/internal/badinput"
)

// Pin is what would keep a service with its data once swarmplace no longer does.
type Pin = backend.Pin

// Release removes what swarmplace has added to a stack or, with no name, to the whole Swarm,
// without restarting a task. It returns a pin for each service that is no longer held.
func (c *Coordinator) Release(ctx context.Context, stack string) (unheld []Pin, err error) {
	err = c.locked(ctx, "release "+stack, backend.Scope{Stack: stack, All: stack == ""}, func(lock backend.Lock) (err error) {
		onSwarm, isSwarm := lock.(*swarm.Lock)
		switch {
		case !isSwarm:
			return badinput.Errorf("plain engines have nothing to release; with the agents stopped, the containers run on by themselves")
		case stack != "" && !slices.Contains(lock.Inventory().Stacks, stack):
			return noSuchStack(stack)
		}
		unheld, err = onSwarm.HandBack(ctx, stack)
		return err
	})
	return unheld, err
}

func noSuchStack(name string) error {
	return badinput.Errorf("there is no stack named %s; `swarmplace ps` lists what runs", name)
}
