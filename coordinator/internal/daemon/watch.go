package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
)

// watchEvery is how soon an erased hold, or room for a yielded replica, is noticed, but on a cluster so large that a look takes long.
const watchEvery = 15 * time.Second

// watch logs each service that has lost its hold, and if asked restores those that are still at home. The same look gives back yielded replicas.
func (d *Daemon) watch(ctx context.Context) {
	var logged []string
	var next time.Time
	d.repeat(ctx, watchEvery, "check that services have their data and their replicas", func(e *operate.Executor) error {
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
		return errors.Join(err, d.giveBack(ctx, e, &cluster))
	})
}
