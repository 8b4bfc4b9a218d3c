// Package lease is the cluster's lock, kept in a Swarm config so that every manager sees it.
//
// Operations hold it jointly. One at a time has the turn, in which it plans and records a claim;
// then they run side by side. Each renews its own entry by rewriting the config's labels. The
// clocks of different hosts are never compared: a holder is dead when an observer has seen its
// entry stand still for long enough, on its own clock or on the Swarm's.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/engineapi"
)

// ConfigName is the name of the config that exists while the lock is held.
const ConfigName = "swarmplace-lock"

const (
	// Expiry outlasts a few failed renewals, yet lets a dead holder's service be freed well within 30 s.
	Expiry = 15 * time.Second
	// A holder renews five times per expiry, and stops writing after two thirds
	// of one without a renewal, which is before anyone else may start.
	renewEvery = Expiry / 5
	trustFor   = Expiry * 2 / 3
)

// ErrLost says that the holder may no longer write.
var ErrLost = errors.New("lost the cluster lock, because it could not be renewed in time or was taken over; run the command again")

// Store is the part of a Docker client that a lease needs.
type Store interface {
	ConfigCreate(context.Context, client.ConfigCreateOptions) (client.ConfigCreateResult, error)
	ConfigInspect(context.Context, string, client.ConfigInspectOptions) (client.ConfigInspectResult, error)
	ConfigUpdate(context.Context, string, client.ConfigUpdateOptions) (client.ConfigUpdateResult, error)
	ConfigRemove(context.Context, string, client.ConfigRemoveOptions) (client.ConfigRemoveResult, error)
}

// Lease is a share of the lock. It starts with the turn.
type Lease struct {
	// Holder is a random name for this holding of the lock.
	Holder string
	// Interrupted names the operations of the dead holders that this one has taken over from, if any.
	Interrupted string
	// Journal is what such a holder left, if it had format 1.
	Journal string
	// Others are the operations that were under way when the turn began.
	Others []Holder

	store    Store
	configID string
	lost     context.Context
	lose     context.CancelFunc
	stop     func()

	mu        sync.Mutex
	renewedAt time.Time
}

// hold starts renewing a lease that was written no earlier than since.
func (l *Lease) hold(ctx context.Context, configID string, since time.Time) {
	l.configID, l.renewedAt = configID, since
	// The lease outlives the caller's context, since cleaning up needs it too.
	l.lost, l.lose = context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	l.stop = func() { l.lose(); <-stopped }
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(renewEvery)
		defer ticker.Stop()
		for {
			select {
			case <-l.lost.Done():
				return
			case <-ticker.C:
				_ = l.updateOnce(l.lost, func(*roster, *entry) {}) // a failure that lasts shows in Check
			}
		}
	}()
}

// silenceLimit outlasts a request that waits for a leader that has died, which looks like an engine that hangs.
const silenceLimit = 25 * time.Second

// update is [Lease.updateOnce], through an election.
func (l *Lease) update(ctx context.Context, edit func(*roster, *entry)) error {
	for began := time.Now(); ; {
		err := l.updateOnce(ctx, edit)
		limit := silenceLimit
		if engineapi.HasLostLeader(err) {
			limit = engineapi.ElectionLimit
		} else if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if time.Since(began) > limit {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryEvery):
		}
	}
}

// updateOnce renews the holder's entry, if it is still there, and lets edit change it and the roster.
func (l *Lease) updateOnce(ctx context.Context, edit func(*roster, *entry)) error {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	for {
		started := time.Now()
		found, err := l.store.ConfigInspect(ctx, l.configID, client.ConfigInspectOptions{})
		if err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("read the cluster lock: %w", err)
		}
		r, _ := readRoster(found.Config) // one that is gone or unreadable has no entry of ours
		own, isHeld := r.Holders[l.Holder]
		if !isHeld || l.lost.Err() != nil {
			l.lose()
			return ErrLost
		}
		own.Renewals, own.RenewedBy = own.Renewals+1, time.Time{}
		edit(&r, &own)
		if _, stays := r.Holders[l.Holder]; stays {
			r.Holders[l.Holder] = own
		}
		_, err = l.store.ConfigUpdate(ctx, l.configID, client.ConfigUpdateOptions{Version: found.Config.Version, Spec: r.spec()})
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.renewedAt = started
			return nil
		}
		if !store.IsOutOfSequence(err) {
			return fmt.Errorf("renew the cluster lock: %w", err)
		}
		// Holders that started together would otherwise keep colliding.
		select {
		case <-ctx.Done():
		case <-time.After(rand.N(retryEvery)):
		}
	}
}

// Check returns [ErrLost] unless it is safe to write to the cluster now. After an outage
// it renews the lease first, which works unless someone has taken over meanwhile.
func (l *Lease) Check(ctx context.Context) error {
	l.mu.Lock()
	isFresh := time.Since(l.renewedAt) <= trustFor
	l.mu.Unlock()
	if l.lost.Err() != nil || !isFresh && l.update(ctx, func(*roster, *entry) {}) != nil {
		return ErrLost
	}
	return nil
}

// Claim records what the holder is going to change, for others to respect, and ends its turn.
// Once the turn has ended, a claim may only shrink.
func (l *Lease) Claim(ctx context.Context, claim string) error {
	return l.update(ctx, func(r *roster, own *entry) {
		if own.Claim, own.Journal = claim, l.Journal; r.Turn == l.Holder {
			r.Turn = ""
		}
	})
}

// Release gives up this share of the lock. The last holder removes the config.
func (l *Lease) Release(ctx context.Context) error {
	defer l.stop()
	isLast := false
	err := l.update(ctx, func(r *roster, _ *entry) {
		// Removal takes no version, so it is safe only with the turn, which keeps others from joining.
		if isLast = len(r.Holders) == 1; isLast {
			r.Turn = l.Holder
			return
		}
		if delete(r.Holders, l.Holder); r.Turn == l.Holder {
			r.Turn = ""
		}
	})
	if err == nil && isLast {
		_, err = l.store.ConfigRemove(ctx, l.configID, client.ConfigRemoveOptions{})
	}
	switch {
	case err == nil || errdefs.IsNotFound(err):
		return nil
	case errors.Is(err, ErrLost):
		return err
	}
	return fmt.Errorf("release the cluster lock, which will now expire in %s: %w", Expiry, err)
}

// Abandon stops renewing, and leaves the holder's entry for another to take over.
func (l *Lease) Abandon() { l.stop() }

const (
	formatVersion = 2

	versionLabel   = "swarmplace.version"
	operationLabel = "swarmplace.operation"
	rosterLabel    = "swarmplace.holders"

	// In format 1 the lock had one holder, who kept a journal in it.
	holderLabel  = "swarmplace.holder"
	journalLabel = "swarmplace.journal"
	// jointHolder fills holderLabel, since format 1 takes an empty one for a holder known to be dead.
	jointHolder = "joint"
)

// roster is the content of the lock.
type roster struct {
	// Turn names the holder that may plan, if any.
	Turn    string           `json:"turn,omitempty"`
	Holders map[string]entry `json:"holders"`

	version int
}

// entry is one holder.
type entry struct {
	Operation string `json:"operation"`
	// Renewals rises while the holder lives.
	Renewals uint64 `json:"renewals"`
	// RenewedBy is a time, on the Swarm's clock, that is no earlier than the last renewal. Other holders fill it in.
	RenewedBy time.Time `json:"renewed_by,omitzero"`
	Claim     string    `json:"claim,omitempty"`
	// Journal is that of a holder of format 1, whose lock this one has taken over.
	Journal string `json:"journal,omitempty"`
}

// readRoster reads a lock of any format. One that is not format 2 has a single holder, who has the turn.
func readRoster(config swarm.Config) (roster, error) {
	labels := config.Spec.Labels
	version, err := strconv.Atoi(labels[versionLabel])
	r := roster{version: version}
	if version == formatVersion {
		err = json.Unmarshal([]byte(labels[rosterLabel]), &r)
	} else {
		r.Turn = labels[holderLabel]
		r.Holders = map[string]entry{r.Turn: {Operation: labels[operationLabel], Renewals: config.Version.Index, Journal: labels[journalLabel]}}
	}
	if err != nil || labels[operationLabel] == "" || len(r.Holders) == 0 {
		return r, fmt.Errorf("the config %s is not swarmplace's lock; remove or rename it", config.Spec.Name)
	}
	for name, other := range r.Holders {
		if other.RenewedBy.IsZero() {
			other.RenewedBy = config.UpdatedAt
			r.Holders[name] = other
		}
	}
	return r, nil
}

func (r roster) spec() swarm.ConfigSpec {
	encoded, _ := json.Marshal(r) // it is plain data
	return swarm.ConfigSpec{Annotations: swarm.Annotations{Name: ConfigName, Labels: map[string]string{
		versionLabel: strconv.Itoa(formatVersion), holderLabel: jointHolder,
		operationLabel: describe(r.others("")), rosterLabel: string(encoded),
	}}}
}

// Holder is an operation that shares the lock.
type Holder struct {
	Operation string
	// Claim is what it passed to [Lease.Claim]. It is empty until then.
	Claim string
}

func (r roster) others(self string) (holders []Holder) {
	for _, name := range slices.Sorted(maps.Keys(r.Holders)) {
		if name != self {
			holders = append(holders, Holder{r.Holders[name].Operation, r.Holders[name].Claim})
		}
	}
	return holders
}

func describe(holders []Holder) string {
	var operations []string
	for _, holder := range holders {
		operations = append(operations, holder.Operation)
	}
	return strings.Join(operations, " and ")
}

// Holders returns the operations in a lock's config, dead or alive.
func Holders(config swarm.Config) ([]Holder, error) {
	r, err := readRoster(config)
	return r.others(""), err
}
