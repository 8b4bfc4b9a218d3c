package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// giveBack returns yielded replicas where there is room, to the most important service first.
// It runs on every manager, whatever the automatic mode. The lock settles who acts.
func (d *Daemon) giveBack(ctx context.Context, e *operate.Executor, cluster *observe.Cluster) error {
	owed := slices.DeleteFunc(slices.Clone(cluster.Snapshot.Services), func(s placement.Service) bool { return s.Owed() == 0 })
	slices.SortStableFunc(owed, func(a, b placement.Service) int { return cmp.Compare(b.Importance(), a.Importance()) })
	var errs []error
	for _, service := range owed {
		count, err := autopilot.Regains(ctx, cluster.Snapshot, &service, d.config.Policy.Options)
		if count > 0 {
			err = e.GiveBack(ctx, service.Name, d.config.Policy.Options)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
