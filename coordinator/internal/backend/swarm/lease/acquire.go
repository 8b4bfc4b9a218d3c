package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/engineapi"
)

const (
	// retryEvery is short because most turns are over within a fraction of a second.
	retryEvery = 50 * time.Millisecond
	// mentionAfter keeps an ordinary turn from being reported as a wait.
	mentionAfter = time.Second
	// longDead is how far a holder must be behind on the Swarm's clock to count as dead at first sight. It outlasts an election.
	longDead = 4 * Expiry
)

// Contender watches the lock over time, to take the turn once it is free.
type Contender struct {
	Store Store
	// Operation says, to anyone kept waiting, what the lock is for.
	Operation string
	// Dead names a holder that is known to have died, whose lease need not run out first.
	Dead string
	// Conflict, if set, names what a claim holds that this operation needs, or returns nothing.
	Conflict func(claim string) string

	// seen is keyed by holder.
	seen map[string]sighting
}

// sighting is when a holder's count of renewals was first seen to be what it is.
type sighting struct {
	renewals   uint64
	at         time.Time
	hasRenewed bool
}

// Acquire waits for the turn, and for every claim in its way to end. It calls waiting with each operation that it waits for.
func (c *Contender) Acquire(ctx context.Context, waiting func(operation string)) (*Lease, error) {
	reported := ""
	for started := time.Now(); ; {
		lease, busyWith, err := c.TryAcquire(ctx)
		if lease != nil || err != nil && !errors.Is(err, context.DeadlineExceeded) && !engineapi.HasLostLeader(err) {
			return lease, err
		}
		if busyWith != "" && busyWith != reported && time.Since(started) >= mentionAfter {
			reported = busyWith
			waiting(busyWith)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for %s: %w", cmp.Or(busyWith, reported, "the cluster lock"), context.Cause(ctx))
		case <-time.After(retryEvery):
		}
	}
}

// TryAcquire takes the turn if it can, and otherwise returns the operation in the way, if it knows one.
func (c *Contender) TryAcquire(ctx context.Context) (lease *Lease, busyWith string, err error) {
	config, r, err := c.read(ctx)
	if err != nil {
		return nil, "", err
	}
	if config == nil {
		lease, err = c.create(ctx)
		return lease, "", err
	}
	return c.join(ctx, config, r)
}

// TryTakeOver takes the turn only if a holder is dead. Otherwise it reports whether one may yet turn out to be.
func (c *Contender) TryTakeOver(ctx context.Context) (lease *Lease, isUnsure bool, err error) {
	config, r, err := c.read(ctx)
	if err != nil || config == nil {
		return nil, false, err
	}
	names := slices.Collect(maps.Keys(r.Holders))
	if slices.ContainsFunc(names, func(name string) bool { return c.isDead(name, config, r) }) {
		lease, _, err = c.join(ctx, config, r)
		return lease, lease == nil, err
	}
	return nil, slices.ContainsFunc(names, func(name string) bool { return !c.seen[name].hasRenewed }), nil
}

// allowForOutage gives each holder time for a renewal, since it cannot have made any while the Swarm did not answer.
func (c *Contender) allowForOutage() {
	for name, last := range c.seen {
		if earliest := time.Now().Add(renewEvery + time.Second - Expiry); last.at.Before(earliest) {
			last.at = earliest
			c.seen[name] = last
		}
	}
}

// read returns a nil config if the lock is free.
func (c *Contender) read(ctx context.Context) (*swarm.Config, roster, error) {
	// A manager passes each read to the leader, and keeps waiting for one that has lost power.
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	found, err := c.Store.ConfigInspect(ctx, ConfigName, client.ConfigInspectOptions{})
	if errdefs.IsNotFound(err) {
		return nil, roster{}, nil
	}
	if err != nil {
		c.allowForOutage()
		return nil, roster{}, fmt.Errorf("read the cluster lock: %w", err)
	}
	r, err := readRoster(found.Config)
	seen := make(map[string]sighting, len(r.Holders))
	for name, holder := range r.Holders {
		last, isKnown := c.seen[name]
		if seen[name] = last; !isKnown || last.renewals != holder.Renewals {
			seen[name] = sighting{holder.Renewals, time.Now(), isKnown}
		}
	}
	c.seen = seen
	return &found.Config, r, err
}

func (c *Contender) isDead(name string, config *swarm.Config, r roster) bool {
	return c.Dead != "" && name == c.Dead || time.Since(c.seen[name].at) >= Expiry || config.UpdatedAt.Sub(r.Holders[name].RenewedBy) > longDead
}

func (c *Contender) create(ctx context.Context) (*Lease, error) {
	lease, started := &Lease{Holder: rand.Text(), store: c.Store}, time.Now()
	spec := roster{Turn: lease.Holder, Holders: map[string]entry{lease.Holder: {Operation: c.Operation}}}.spec()
	spec.Data = []byte("swarmplace holds this config while it changes the cluster.\n")
	created, err := c.Store.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
	switch {
	case errdefs.IsConflict(err) || errdefs.IsAlreadyExists(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("take the cluster lock: %w", err)
	}
	lease.hold(ctx, created.ID, started)
	return lease, nil
}

// join takes the turn in a lock that exists, and takes over from its dead holders.
func (c *Contender) join(ctx context.Context, config *swarm.Config, r roster) (lease *Lease, busyWith string, err error) {
	lease = &Lease{Holder: rand.Text(), store: c.Store}
	lease.takeOver(&r, func(name string) bool { return c.isDead(name, config, r) })
	if holder, isTaken := r.Holders[r.Turn]; isTaken {
		return nil, holder.Operation, nil
	}
	if r.version > formatVersion {
		return nil, "", fmt.Errorf("a newer swarmplace left %s unfinished, in format %d; upgrade, or run that version again", lease.Interrupted, r.version)
	}
	for _, other := range lease.Others {
		if c.Conflict != nil && c.Conflict(other.Claim) != "" {
			return nil, other.Operation + ", which holds " + c.Conflict(other.Claim), nil
		}
	}
	r.Turn, r.Holders[lease.Holder] = lease.Holder, entry{Operation: c.Operation, Journal: lease.Journal}
	started := time.Now()
	_, err = c.Store.ConfigUpdate(ctx, config.ID, client.ConfigUpdateOptions{Version: config.Version, Spec: r.spec()})
	switch {
	case errdefs.IsNotFound(err) || store.IsOutOfSequence(err):
		return nil, "", nil
	case err != nil:
		return nil, "", fmt.Errorf("take the cluster lock: %w", err)
	}
	lease.hold(ctx, config.ID, started)
	if len(lease.Others) > 0 {
		lease.takeOverLongDead(ctx)
	}
	return lease, "", nil
}

// takeOver removes the dead from the roster, and inherits what they left.
func (l *Lease) takeOver(r *roster, isDead func(name string) bool) {
	for _, name := range slices.Sorted(maps.Keys(r.Holders)) {
		if dead := r.Holders[name]; name != l.Holder && isDead(name) {
			l.Interrupted, l.Journal = cmp.Or(l.Interrupted, dead.Operation), cmp.Or(l.Journal, dead.Journal)
			delete(r.Holders, name)
		}
	}
	l.Others = r.others(l.Holder)
}

// takeOverLongDead lets a short command clear up after one that died long ago. Only a write tells the Swarm's time.
func (l *Lease) takeOverLongDead(ctx context.Context) {
	found, err := l.store.ConfigInspect(ctx, l.configID, client.ConfigInspectOptions{})
	if err != nil {
		return // the dead stay, for a sweep
	}
	isDead := func(holder entry) bool { return found.Config.UpdatedAt.Sub(holder.RenewedBy) > longDead }
	if r, _ := readRoster(found.Config); !slices.ContainsFunc(slices.Collect(maps.Values(r.Holders)), isDead) {
		return
	}
	others := l.Others
	err = l.update(ctx, func(r *roster, own *entry) {
		l.takeOver(r, func(name string) bool { return isDead(r.Holders[name]) })
		own.Journal = l.Journal
	})
	if err != nil {
		l.Others = others // their claims stand
	}
}
