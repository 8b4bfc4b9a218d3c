package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/placement"
)

// OldCopy is a copy of a volume that a move has left, and that is not the real one.
type OldCopy struct {
	Service, Volume, Node string
	// State is "stale" after a move, "unfinished" at the destination of one that was interrupted,
	// and "kept" at the source of one whose service has not been seen to run since.
	State string
	Since time.Time
}

// Describe gives a record in the operator's terms.
func (c *Cluster) Describe(recorded backend.Copy) OldCopy {
	state := "unfinished"
	if recorded.State == backend.CopyStale || recorded.State == backend.CopyKept {
		state = string(recorded.State)
	}
	node := cmp.Or(c.inventory.NodeName(recorded.NodeID), recorded.NodeID+" (no longer in the cluster)")
	return OldCopy{recorded.Service, recorded.Volume, node, state, recorded.Since}
}

func (c *Cluster) oldCopiesOf(service string) (list []OldCopy) {
	for _, recorded := range c.inventory.Copies {
		if recorded.Service == service && !c.inventory.IsReal(recorded) {
			list = append(list, c.Describe(recorded))
		}
	}
	return list
}

// AskAboutBinds adds to a cluster what its nodes know of some services' bind mounts, beside those of the services that can move.
func (o *Observer) AskAboutBinds(ctx context.Context, cluster *Cluster, names []string) {
	services := slices.DeleteFunc(slices.Clone(cluster.Snapshot.Services), func(s placement.Service) bool { return !slices.Contains(names, s.Name) })
	if slices.ContainsFunc(services, func(s placement.Service) bool { return len(s.Binds) > 0 }) {
		cluster.Warnings = append(cluster.Warnings, o.AskForMoves(ctx, cluster, services)...)
	}
}
