package operate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// PrunedCopy is an old copy of a volume, and what becomes of it.
type PrunedCopy struct {
	observe.OldCopy
	// Bytes is zero if it is unknown.
	Bytes int64
	// Stays says why it is not removed, if it is not.
	Stays string
	// Device is set for a volume whose files are outside Docker's folder. They stay when it is removed.
	Device  string
	Removed bool
}

// Prune lists the copies that moves have left. With apply, it removes those that are safe to remove.
func (e *Executor) Prune(ctx context.Context, apply bool) ([]PrunedCopy, error) {
	op := operation[[]PrunedCopy]{name: "data prune"}
	op.plan = func(ctx context.Context, view backend.View) (p planned[[]PrunedCopy], err error) {
		cluster, err := e.AddLoad(ctx, view)
		if err != nil {
			return p, err
		}
		for _, c := range cluster.Inventory().Copies {
			if !cluster.Inventory().IsReal(c) {
				p.result, p.scope.Services = append(p.result, e.judgeCopy(ctx, &cluster, c)), append(p.scope.Services, c.Service)
			}
		}
		copies := slices.DeleteFunc(slices.Clone(cluster.Inventory().Copies), cluster.Inventory().IsReal)
		if apply && slices.ContainsFunc(p.result, func(c PrunedCopy) bool { return c.Stays == "" }) {
			p.steps = []step{stepFunc(func(ctx context.Context, _ backend.Lock) error {
				return e.removeCopies(ctx, &cluster, copies, p.result)
			})}
		}
		return p, cluster.Inventory().CopiesError
	}
	return run(ctx, e, op)
}

// judgeCopy lets a copy go only if the real one is seen to exist.
func (e *Executor) judgeCopy(ctx context.Context, cluster *observe.Cluster, c backend.Copy) PrunedCopy {
	pruned := PrunedCopy{OldCopy: cluster.Describe(c)}
	node, home := cluster.Node(cluster.Inventory().NodeName(c.NodeID)), cluster.Node(homeOf(cluster, c.Service))
	if node == nil {
		return pruned // only the record is left
	}
	there, err := e.measure(ctx, node, []string{c.Volume})
	size, exists := there[c.Volume]
	pruned.Bytes, pruned.Device = size.DiskBytes, size.Device
	switch {
	case err != nil && node.Availability == placement.Drain:
		// An agent that is a global service has gone with the drain.
		pruned.Stays = fmt.Sprintf("%v; to retire the node, remove it from the Swarm and prune again, which drops the record; to keep it, run `swarmplace activate %s` first", err, node.Name)
	case err != nil:
		pruned.Stays = err.Error()
	case !exists || c.State == backend.CopyAsked:
	case c.State == backend.CopyKept:
		pruned.Stays = "its service has not been seen to run on the new copy; choose one with `swarmplace data adopt`"
	case len(size.Users) > 0:
		pruned.Stays = size.Users[0] + " is running with it"
	case home == nil || home.Down:
		pruned.Stays = "the real copy is not within reach, so this may be the last"
	default:
		// The samples cannot tell of a volume that went a moment ago.
		if atHome, err := e.measure(ctx, home, []string{c.Volume}); err != nil || atHome[c.Volume].Entries == 0 {
			pruned.Stays = fmt.Sprintf("the real copy on %s cannot be seen, so this may be the last", home.Name)
		}
	}
	return pruned
}

// removeCopies goes on after a failure. pruned runs parallel to copies.
func (e *Executor) removeCopies(ctx context.Context, cluster *observe.Cluster, copies []backend.Copy, pruned []PrunedCopy) error {
	var errs []error
	for i, c := range copies {
		if pruned[i].Stays != "" {
			continue
		}
		var err error
		// What has not been written to may be someone else's, so only its record goes.
		if c.State != backend.CopyAsked && cluster.Inventory().NodeName(c.NodeID) != "" {
			err = e.removeCopy(ctx, c)
		}
		if c.State = ""; err == nil {
			err = e.Backend.RecordCopies(ctx, c)
		}
		if pruned[i].Removed = err == nil; err != nil {
			errs = append(errs, fmt.Errorf("remove %s on %s: %w", c.Volume, pruned[i].Node, err))
		}
	}
	return errors.Join(errs...)
}

func (e *Executor) removeCopy(ctx context.Context, c backend.Copy) error {
	ticket := rand.Text()
	c.State, c.Ticket = backend.CopyStale, backend.TicketDigest(ticket)
	if err := e.Backend.RecordCopies(ctx, c); err != nil {
		return err
	}
	_, err := e.Agent.Copy(ctx, wire.CopyRequest{Ticket: ticket, NodeID: c.NodeID, Volume: c.Volume, Action: wire.CopyRemove}, func(wire.CopyStatus) {})
	return err
}

// settledCopies returns the records that change when a person makes node the home of some services.
func settledCopies(cluster *observe.Cluster, services []string, nodeID string, now time.Time) (changes []backend.Copy) {
	for _, c := range cluster.Inventory().Copies {
		if !slices.Contains(services, c.Service) {
			continue
		}
		left := backend.Copy{Volume: c.Volume, NodeID: c.NodeID, Service: c.Service, Since: now}
		switch home := cluster.Node(homeOf(cluster, c.Service)); {
		case c.NodeID == nodeID:
			changes = append(changes, left)
			if left.State = backend.CopyStale; home != nil && home.ID != nodeID {
				left.NodeID = home.ID
				changes = append(changes, left)
			}
		case c.State == backend.CopyKept || c.State == backend.CopyVerified:
			left.State = backend.CopyStale
			changes = append(changes, left)
		}
	}
	return changes
}
