package coordinator

import (
	"context"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm"
)

// sweepEvery, twice over and added to the lock's expiry, is the longest that a dead operation's service stays narrowed.
const sweepEvery = 2 * time.Second

// Sweep clears up after operations that died, if any have. It waits until each
// holder of the lock has shown that it lives, or is known to be dead. With deadHolder,
// from [Config.Guard], it deals with that holder at once, and keeps trying.
func (c *Coordinator) Sweep(ctx context.Context, deadHolder string) error {
	manager, isSwarm := c.backend.(*swarm.Backend)
	if !isSwarm {
		return nil // the coordinator of plain engines finishes what was asked of it
	}
	sweeper := manager.NewSweeper(deadHolder)
	for {
		again, err := sweeper.Sweep(ctx, true)
		if err == nil && !again || err != nil && deadHolder == "" {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(sweepEvery / 8):
		}
	}
}

// sweepForever sweeps on every manager, and not on the leader alone, which may
// have no agent. The lock settles who acts.
func sweepForever(ctx context.Context, config ServeConfig) {
	var sweeper *swarm.Sweeper
	repeat(ctx, config, sweepEvery, "check for interrupted operations", func(c *Coordinator) error {
		manager, isSwarm := c.backend.(*swarm.Backend)
		if !isSwarm {
			return nil
		}
		if sweeper == nil {
			sweeper = manager.NewSweeper("")
		}
		_, err := sweeper.Sweep(ctx, false)
		return err
	})
}
