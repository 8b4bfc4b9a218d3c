package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/autopilot"
)

// Run does the daemon's jobs until ctx ends.
func (d *Daemon) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	jobs.Go(func() { d.history.run(ctx) })
	jobs.Go(func() { d.sweep(ctx) })
	if d.config.Rebalance != RebalanceOff {
		jobs.Go(func() { d.rebalance(ctx) })
	}
	if d.reconciler != nil {
		jobs.Go(func() { d.reconciler.Run(ctx) })
	}
	jobs.Wait()
}

// sweepEvery, twice over and added to the lock's expiry, is the longest that a dead operation's service stays narrowed.
const sweepEvery = 2 * time.Second

// sweep runs on every manager, and not on the leader alone, which may have no agent. The lock settles who acts.
func (d *Daemon) sweep(ctx context.Context) {
	var sweeper backend.Sweeper
	d.repeat(ctx, sweepEvery, "check for interrupted operations", func(e *operate.Executor) (err error) {
		if sweeper == nil {
			sweeper = e.Backend.Sweeper("")
		}
		if sweeper != nil {
			_, err = sweeper.Sweep(ctx, false)
		}
		return err
	})
}

const (
	// A cause is looked at several times while it must last, but a look lists every task.
	looksPerSustain                 = 4
	shortestLookGap, longestLookGap = time.Second, 30 * time.Second
	// restFactor keeps the looks at a very large cluster to a small share of a core.
	restFactor = 20
)

// rebalance runs on Swarm's leader alone, so that one log is kept. The lock covers a change of leader.
func (d *Daemon) rebalance(ctx context.Context) {
	policy := d.config.Policy
	rebalancer := &autopilot.Rebalancer{Policy: policy}
	gap := min(max(policy.Sustain/looksPerSustain, shortestLookGap), longestLookGap)
	var next time.Time
	d.repeat(ctx, gap, "rebalance", func(e *operate.Executor) error {
		if !d.agent.IsLeader() {
			rebalancer = &autopilot.Rebalancer{Policy: policy} // nothing was watched meanwhile
			return nil
		}
		started := time.Now()
		if started.Before(next) {
			return nil
		}
		defer func() { next = started.Add(min(restFactor*time.Since(started), policy.Sustain/2)) }()
		return e.Automatic(ctx, rebalancer, d.config.Rebalance == RebalanceOn)
	})
}

// repeat does a job at intervals while the node is a manager, until ctx ends. It logs when failures start and stop.
func (d *Daemon) repeat(ctx context.Context, interval time.Duration, job string, do func(*operate.Executor) error) {
	var e *operate.Executor
	attempt := func() (err error) {
		if e == nil {
			if e, err = d.connect(ctx); err != nil {
				return err
			}
		}
		return do(e)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		if d.agent.IsManager() {
			err := attempt()
			if err != nil && !failing && ctx.Err() == nil {
				d.config.Logger.Warn("cannot "+job+"; will keep trying", "error", err)
			} else if err == nil && failing {
				d.config.Logger.Info("can " + job + " again")
			}
			failing = err != nil
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	if e != nil {
		e.Close()
	}
}
