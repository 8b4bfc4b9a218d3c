package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
)

// holdsEvery is how soon an erased hold is noticed, but on a cluster so large that a look takes long.
const holdsEvery = 15 * time.Second

// watchHolds logs each service that has lost its hold, and if asked restores those that are still at home.
func (d *Daemon) watchHolds(ctx context.Context) {
	var logged []string
	var next time.Time
	d.repeat(ctx, holdsEvery, "check that services are held to their data", func(e *operate.Executor) error {
		started := time.Now()
		if started.Before(next) {
			return nil
		}
		cluster, err := e.Observe(ctx)
		if next = started.Add(restFactor * time.Since(started)); err != nil || cluster.Inventory().Busy {
			return err
		}
		var lost []string
		for _, hold := range cluster.LostHolds() {
			if lost = append(lost, hold.String()); !slices.Contains(logged, hold.String()) {
				d.config.Logger.Error(hold.String(), "service", hold.Service)
			}
			if d.config.RestoreHolds && hold.RunsOn == "" {
				err = errors.Join(err, e.RestoreHold(ctx, hold.Service))
			}
		}
		logged = lost
		return err
	})
}
