package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/placement"
)

// watchEvery is how soon an erased hold, or room for a yielded replica, is noticed, but on a cluster so large that a look takes long.
const watchEvery = 15 * time.Second

// watcher is the jobs that share one look at the cluster.
type watcher struct {
	*Daemon
	// restUntil bounds the share of time that the looks take, and dueAt is when the next is made even without a change.
	restUntil, dueAt time.Time
	lastErr          error
	loggedHolds      []string
	// hadEvents says that the log of events has been seen, and isReleased that it has gone since.
	hadEvents, isReleased bool
}

func (d *Daemon) watch(ctx context.Context) {
	w := &watcher{Daemon: d}
	d.repeat(ctx, time.Second, "check that services have their data and their replicas", func(e *operate.Executor) error {
		if now := time.Now(); !now.Before(w.restUntil) && (!now.Before(w.dueAt) || d.hasChanged.Load()) {
			w.lastErr = w.look(ctx, e, now)
		}
		return w.lastErr
	})
}

func (w *watcher) look(ctx context.Context, e *operate.Executor, now time.Time) error {
	isDue, hadChanged := !now.Before(w.dueAt), w.hasChanged.Swap(false)
	if isDue {
		w.dueAt = now.Add(watchEvery)
	}
	cluster, err := e.Observe(ctx)
	if w.restUntil = now.Add(restFactor * time.Since(now)); err != nil {
		return err
	}
	w.hasAutoscaled.Store(slices.ContainsFunc(cluster.Snapshot.Services, func(s placement.Service) bool { return len(s.ScaleBy) > 0 }))
	if isDue {
		w.history.learnFromPeers(ctx, &cluster)
	}
	w.noticeRelease(&cluster)
	if cluster.Inventory().Busy {
		w.hasChanged.CompareAndSwap(false, hadChanged)
		return nil
	}
	if !w.isReleased {
		err = e.CatchUp(ctx, &cluster)
	}
	if isDue {
		err = errors.Join(err, w.checkHolds(ctx, e, &cluster), w.giveBack(ctx, e, &cluster))
	}
	return err
}

// noticeRelease keeps the agent from putting back the log of events that `release` has removed.
// A damaged log is removed in order to start afresh, so it does not count as seen.
func (w *watcher) noticeRelease(cluster *observe.Cluster) {
	log, err := cluster.Inventory().Events()
	switch {
	case err != nil || log.Generation > 0:
		w.hadEvents, w.isReleased = err == nil, false
	case w.hadEvents && !w.isReleased:
		w.isReleased = true
		w.config.Logger.Info("the log of events has been removed; the next change made with swarmplace starts a new one")
	}
}

// checkHolds logs each service that has lost its hold, and if asked restores those that are still at home.
func (w *watcher) checkHolds(ctx context.Context, e *operate.Executor, cluster *observe.Cluster) (err error) {
	var lost []string
	for _, hold := range cluster.LostHolds() {
		if lost = append(lost, hold.String()); !slices.Contains(w.loggedHolds, hold.String()) {
			w.config.Logger.Error(hold.String(), "service", hold.Service)
		}
		if w.config.RestoreHolds && hold.RunsOn == "" {
			err = errors.Join(err, e.RestoreHold(ctx, hold.Service))
		}
	}
	w.loggedHolds = lost
	return err
}

// followEngine brings the next look forward when a service or a node changes, so that quick changes are logged one by one.
func (d *Daemon) followEngine(ctx context.Context) {
	for ; ctx.Err() == nil; _ = backend.Pause(ctx, sweepEvery) {
		if !d.agent.IsManager() {
			continue
		}
		stream := d.config.Docker.Events(ctx, client.EventsListOptions{Filters: client.Filters{}.Add("type", "service", "node")})
		for isOpen := true; isOpen; {
			select {
			case <-stream.Messages:
				d.hasChanged.Store(true)
			case <-stream.Err: //nolint:errcheck // The regular looks miss nothing that lasts.
				isOpen = false
			}
		}
	}
}
