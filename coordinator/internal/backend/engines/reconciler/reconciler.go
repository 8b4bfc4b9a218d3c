package reconciler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// Config sets up a [Reconciler]. Every field is required.
type Config struct {
	// Fleet and Send are the agent's.
	Fleet func() agentlink.Fleet
	Send  func(ctx context.Context, hostID string, order wire.Order) wire.Answer
	// Snapshot adds the live load to an inventory.
	Snapshot func(backend.Inventory) placement.Snapshot
	Operator keys.Operator
	// Grace is how long a host may be silent before its replicas start elsewhere.
	Grace  time.Duration
	Logger *slog.Logger
}

const (
	tick = 250 * time.Millisecond
	// aloneAfter outlasts the time that other agents take to find a coordinator that knows none of them.
	aloneAfter = 12 * time.Second
	// reassignEvery paces the search for room that is not there.
	reassignEvery = 3 * time.Second
	// forgetAfter is how long a silent host that holds nothing stays in the list.
	forgetAfter = 24 * time.Hour
)

// Reconciler keeps a cluster of plain engines as it is wanted.
type Reconciler struct {
	Config
	sealer sealer
	writer string
	// lock has room for the one operation that may write.
	lock chan struct{}

	mu sync.Mutex
	Status
	// sealed is State as the hosts keep it, and digest tells whether State has changed since.
	sealed  []byte
	digest  string
	fleet   agentlink.Fleet
	workers map[string]*hostWorker
	// newerState is set once a host is found to hold a format that this version cannot read.
	newerState error
	// inTouchSince is when the reconciler last came to reach at least half of the hosts.
	startedAt, inTouchSince, reassignedAt time.Time
	replacedAt                            map[string]time.Time
}

// New returns a reconciler that knows nothing yet. Its state comes from the hosts, its own among them.
func New(config Config) (*Reconciler, error) {
	sealer, err := newSealer(config.Operator)
	return &Reconciler{
		Config: config, sealer: sealer, writer: rand.Text(), lock: make(chan struct{}, 1), startedAt: time.Now(),
		Status:  Status{Version: wire.Version, State: newState(), Up: map[string]*wire.Survey{}, Failures: map[string]*failure{}, Starting: true},
		workers: map[string]*hostWorker{}, replacedAt: map[string]time.Time{},
	}, err
}

// Run works until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	var children sync.WaitGroup
	defer children.Wait()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		fleet := r.Fleet()
		r.mu.Lock()
		r.fleet = fleet
		for _, id := range slices.Concat(slices.Collect(maps.Keys(fleet.Addresses)), slices.Collect(maps.Keys(r.State.Hosts))) {
			if r.workers[id] == nil {
				w := newHostWorker(r, id)
				r.workers[id] = w
				children.Go(func() { w.run(ctx) })
			}
		}
		r.assess()
		r.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// assess decides whether the reconciler may act. r.mu is held, as it is for all that follows.
func (r *Reconciler) assess() {
	fault := ""
	switch fleet := r.fleet; {
	case r.newerState != nil:
		fault = r.newerState.Error()
	case len(fleet.Rivals) > 0:
		fault = "the agent at " + strings.Join(fleet.Rivals, ", ") + " runs with --coordinator too; drop the flag from all but one"
	}
	if fault != r.Fault && fault != "" {
		r.Logger.Error("changing nothing", "because", fault)
	}
	r.Fault, r.Warnings = fault, nil
	reached, needed := 0, 0
	inUse := r.hostsInUse()
	for _, id := range slices.Sorted(maps.Keys(r.workers)) {
		w := r.workers[id]
		if w.fault != "" {
			r.Warnings = append(r.Warnings, fmt.Sprintf("the host at %s: %s", r.fleet.Addresses[id], w.fault))
		}
		if r.Up[id] != nil {
			reached++
		}
		if r.Up[id] != nil || inUse[id] {
			needed++
		}
	}
	// A coordinator that is itself cut off must not take the others for lost.
	if 2*reached < needed {
		r.inTouchSince = time.Time{}
	} else if r.inTouchSince.IsZero() {
		r.inTouchSince = time.Now()
	}
	if r.Starting && r.fleet.Self != "" {
		hasHeardAll := !slices.ContainsFunc(slices.Collect(maps.Values(r.workers)), func(w *hostWorker) bool { return !w.hasTried && r.fleet.Addresses[w.id] != "" })
		hasCompany := len(r.fleet.Addresses) > 1 && len(r.fleet.Addresses) >= len(r.State.Hosts)
		r.Starting = !hasHeardAll || !hasCompany && time.Since(r.startedAt) < aloneAfter
	}
}

func (r *Reconciler) mayAct() bool {
	return !r.Starting && r.Fault == "" && r.State.Stamp.Lineage != ""
}

func (r *Reconciler) hostsInUse() map[string]bool {
	inUse := map[string]bool{}
	for _, s := range r.State.Services {
		for _, slot := range s.Slots {
			inUse[slot.HostID] = true
			for _, t := range slot.Tasks() {
				inUse[t.HostID] = true
			}
		}
	}
	return inUse
}

func (r *Reconciler) silentFor(hostID string) time.Duration {
	w := r.workers[hostID]
	if w == nil || r.Up[hostID] != nil || r.inTouchSince.IsZero() {
		return 0
	}
	return min(time.Since(w.heardAt), time.Since(r.inTouchSince))
}

// forget reports whether a host has been dropped from the state.
func (r *Reconciler) forget(w *hostWorker) bool {
	isHome := slices.ContainsFunc(slices.Collect(maps.Values(r.State.Homes)), func(h Home) bool { return h.HostID == w.id })
	if r.fleet.Addresses[w.id] != "" || r.State.Hosts[w.id] != nil && (time.Since(w.heardAt) < forgetAfter || isHome || r.hostsInUse()[w.id]) {
		return false
	}
	delete(r.State.Hosts, w.id)
	delete(r.workers, w.id)
	delete(r.Up, w.id)
	return true
}

// step moves the state on from what the hosts were last seen to have.
func (r *Reconciler) step(ctx context.Context) {
	if !r.mayAct() {
		return
	}
	r.followHosts()
	unassigned := r.unassigned(func(id string) bool { return r.silentFor(id) > r.Grace })
	if len(unassigned) > 0 && time.Since(r.reassignedAt) > reassignEvery {
		r.reassignedAt = time.Now()
		moves, err := r.reassign(ctx, unassigned, r.Snapshot(r.Inventory()))
		if err != nil && ctx.Err() == nil {
			r.Logger.Warn("cannot find hosts for replicas that have none", "error", err)
		}
		for _, move := range moves {
			r.Logger.Info("a replica has a new host", "service", move.Service, "from", move.From, "to", move.To)
		}
		r.logFailovers(moves)
	}
	for _, s := range r.State.Services {
		updater{&r.Status, time.Now(), r.replacedAt}.advance(s)
	}
	maps.DeleteFunc(r.Failures, func(_ string, t *failure) bool { return time.Since(t.at) > 2*maxBackoff })
	maps.DeleteFunc(r.replacedAt, func(name string, _ time.Time) bool { return r.State.Services[name] == nil })
	if r.State.dropUnused(); r.digestOf(r.State) != r.digest {
		// The other hosts' copies stand in for one that cannot be written here.
		if err := r.commit(ctx, r.State); err != nil && ctx.Err() == nil {
			r.Logger.Warn("cannot store the wanted state on this host", "error", err)
		}
	}
}

func (r *Reconciler) digestOf(s *State) string {
	shallow := *s
	shallow.Blobs, shallow.Stamp = nil, wire.Stamp{}
	return servicespec.Digest(shallow)
}

// commit stamps and seals next, and stores it on this host. Unless that fails and next is a copy, it becomes the state.
func (r *Reconciler) commit(ctx context.Context, next *State) error {
	next.Stamp = wire.Stamp{Lineage: cmp.Or(next.Stamp.Lineage, rand.Text()), Generation: next.Stamp.Generation + 1, Writer: r.writer}
	sealed, err := r.sealer.seal(next)
	if err != nil {
		return err
	}
	_, err = r.command(ctx, r.fleet.Self, wire.Command{Stamp: next.Stamp, Keep: sealed})
	if err == nil || next == r.State {
		r.State, r.sealed, r.digest = next, sealed, r.digestOf(next)
		for _, w := range r.workers {
			w.wake()
		}
	}
	return err
}

// errUnreachable marks a command that may not have arrived.
var errUnreachable = errors.New("the host does not answer")

// command returns a result even with an error. It needs no lock.
func (r *Reconciler) command(ctx context.Context, hostID string, command wire.Command) (*wire.Result, error) {
	answer := r.Send(ctx, hostID, wire.Order{Command: &command})
	result := cmp.Or(answer.Result, &wire.Result{})
	switch {
	case answer.Unreachable != "":
		return result, fmt.Errorf("%w: %s", errUnreachable, answer.Unreachable)
	case answer.Error != "":
		return result, errors.New(answer.Error)
	}
	return result, nil
}

// edit takes r.mu.
func (r *Reconciler) edit(ctx context.Context, e *Edit) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Starting || r.Fault != "" {
		return errors.New(cmp.Or(r.Fault, "the coordinator is still starting"))
	}
	if len(e.Stop) > 0 && len(r.lock) == 0 {
		return ErrOvertaken
	}
	draft := r.Status
	draft.State = r.State.clone()
	if err := draft.apply(e); err != nil {
		return err
	}
	draft.State.dropUnused()
	if err := r.commit(ctx, draft.State); err != nil {
		return err
	}
	// A command that is given again gets a fresh try, and a fresh verdict.
	if len(e.Put) > 0 {
		clear(r.Failures)
	}
	r.Stopped = append(r.Stopped, e.Stop...)
	r.step(ctx)
	return nil
}
