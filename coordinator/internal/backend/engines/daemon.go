package engines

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

// Config sets up a [Daemon]. Every field is required.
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
	// rehomeEvery paces the search for room that is not there.
	rehomeEvery = 3 * time.Second
	// forgetAfter is how long a silent host that holds nothing stays in the list.
	forgetAfter = 24 * time.Hour
)

// Daemon keeps a cluster of plain engines as it is wanted.
type Daemon struct {
	Config
	sealer sealer
	writer string
	// lock has room for the one operation that may write.
	lock chan struct{}

	mu sync.Mutex
	status
	// sealed is State as the hosts keep it, and digest tells whether State has changed since.
	sealed []byte
	digest string
	fleet  agentlink.Fleet
	links  map[string]*link
	// newerState is set once a host is found to hold a format that this version cannot read.
	newerState error
	// inTouchSince is when the daemon last came to reach at least half of the hosts.
	startedAt, inTouchSince, rehomedAt time.Time
	replacedAt                         map[string]time.Time
}

// NewDaemon returns a daemon that knows nothing yet. Its state comes from the hosts, its own among them.
func NewDaemon(config Config) (*Daemon, error) {
	sealer, err := newSealer(config.Operator)
	return &Daemon{
		Config: config, sealer: sealer, writer: rand.Text(), lock: make(chan struct{}, 1), startedAt: time.Now(),
		status: status{Version: wire.Version, State: newState(), Up: map[string]*wire.Survey{}, Troubles: map[string]*trouble{}, Starting: true},
		links:  map[string]*link{}, replacedAt: map[string]time.Time{},
	}, err
}

// Run works until ctx ends.
func (d *Daemon) Run(ctx context.Context) {
	var children sync.WaitGroup
	defer children.Wait()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		fleet := d.Fleet()
		d.mu.Lock()
		d.fleet = fleet
		for _, id := range slices.Concat(slices.Collect(maps.Keys(fleet.Addresses)), slices.Collect(maps.Keys(d.State.Hosts))) {
			if d.links[id] == nil {
				l := newLink(d, id)
				d.links[id] = l
				children.Go(func() { l.tend(ctx) })
			}
		}
		d.assess()
		d.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// assess decides whether the daemon may act. d.mu is held, as it is for all that follows.
func (d *Daemon) assess() {
	fault := ""
	switch fleet := d.fleet; {
	case d.newerState != nil:
		fault = d.newerState.Error()
	case len(fleet.Rivals) > 0:
		fault = "the agent at " + strings.Join(fleet.Rivals, ", ") + " runs with --coordinator too; drop the flag from all but one"
	}
	if fault != d.Fault && fault != "" {
		d.Logger.Error("changing nothing", "because", fault)
	}
	d.Fault, d.Warnings = fault, nil
	reached, needed := 0, 0
	inUse := d.hostsInUse()
	for _, id := range slices.Sorted(maps.Keys(d.links)) {
		l := d.links[id]
		if l.fault != "" {
			d.Warnings = append(d.Warnings, fmt.Sprintf("the host at %s: %s", d.fleet.Addresses[id], l.fault))
		}
		if d.Up[id] != nil {
			reached++
		}
		if d.Up[id] != nil || inUse[id] {
			needed++
		}
	}
	// A coordinator that is itself cut off must not take the others for lost.
	if 2*reached < needed {
		d.inTouchSince = time.Time{}
	} else if d.inTouchSince.IsZero() {
		d.inTouchSince = time.Now()
	}
	if d.Starting && d.fleet.Self != "" {
		hasHeardAll := !slices.ContainsFunc(slices.Collect(maps.Values(d.links)), func(l *link) bool { return !l.hasTried && d.fleet.Addresses[l.id] != "" })
		hasCompany := len(d.fleet.Addresses) > 1 && len(d.fleet.Addresses) >= len(d.State.Hosts)
		d.Starting = !hasHeardAll || !hasCompany && time.Since(d.startedAt) < aloneAfter
	}
}

func (d *Daemon) mayAct() bool { return !d.Starting && d.Fault == "" && d.State.Stamp.Lineage != "" }

func (d *Daemon) hostsInUse() map[string]bool {
	inUse := map[string]bool{}
	for _, s := range d.State.Services {
		for _, slot := range s.Slots {
			inUse[slot.HostID] = true
			for _, t := range slot.tasks() {
				inUse[t.HostID] = true
			}
		}
	}
	return inUse
}

func (d *Daemon) silentFor(hostID string) time.Duration {
	l := d.links[hostID]
	if l == nil || d.Up[hostID] != nil || d.inTouchSince.IsZero() {
		return 0
	}
	return min(time.Since(l.heardAt), time.Since(d.inTouchSince))
}

// forget reports whether a host has been dropped from the state.
func (d *Daemon) forget(l *link) bool {
	isHome := slices.ContainsFunc(slices.Collect(maps.Values(d.State.Homes)), func(h home) bool { return h.HostID == l.id })
	if d.fleet.Addresses[l.id] != "" || d.State.Hosts[l.id] != nil && (time.Since(l.heardAt) < forgetAfter || isHome || d.hostsInUse()[l.id]) {
		return false
	}
	delete(d.State.Hosts, l.id)
	delete(d.links, l.id)
	delete(d.Up, l.id)
	return true
}

// step moves the state on from what the hosts were last seen to have.
func (d *Daemon) step(ctx context.Context) {
	if !d.mayAct() {
		return
	}
	d.followHosts()
	homeless := d.homeless(func(id string) bool { return d.silentFor(id) > d.Grace })
	if len(homeless) > 0 && time.Since(d.rehomedAt) > rehomeEvery {
		d.rehomedAt = time.Now()
		moves, err := d.rehome(ctx, homeless, d.Snapshot(d.Inventory()))
		if err != nil && ctx.Err() == nil {
			d.Logger.Warn("cannot find hosts for replicas that have none", "error", err)
		}
		for _, move := range moves {
			d.Logger.Info("a replica has a new host", "service", move.Service, "from", move.From, "to", move.To)
		}
	}
	for _, s := range d.State.Services {
		progress{&d.status, time.Now(), d.replacedAt}.advance(s)
	}
	maps.DeleteFunc(d.Troubles, func(_ string, t *trouble) bool { return time.Since(t.at) > 2*maxBackoff })
	maps.DeleteFunc(d.replacedAt, func(name string, _ time.Time) bool { return d.State.Services[name] == nil })
	if d.State.tidy(); d.digestOf(d.State) != d.digest {
		// The other hosts' copies stand in for one that cannot be written here.
		if err := d.commit(ctx, d.State); err != nil && ctx.Err() == nil {
			d.Logger.Warn("cannot store the wanted state on this host", "error", err)
		}
	}
}

func (d *Daemon) digestOf(s *state) string {
	shallow := *s
	shallow.Blobs, shallow.Stamp = nil, wire.Stamp{}
	return servicespec.Digest(shallow)
}

// commit stamps and seals next, and stores it on this host. Unless that fails and next is a copy, it becomes the state.
func (d *Daemon) commit(ctx context.Context, next *state) error {
	next.Stamp = wire.Stamp{Lineage: cmp.Or(next.Stamp.Lineage, rand.Text()), Generation: next.Stamp.Generation + 1, Writer: d.writer}
	sealed, err := d.sealer.seal(next)
	if err != nil {
		return err
	}
	_, err = d.command(ctx, d.fleet.Self, wire.Command{Stamp: next.Stamp, Keep: sealed})
	if err == nil || next == d.State {
		d.State, d.sealed, d.digest = next, sealed, d.digestOf(next)
		for _, l := range d.links {
			l.wake()
		}
	}
	return err
}

// errUnreachable marks a command that may not have arrived.
var errUnreachable = errors.New("the host does not answer")

// command returns a result even with an error. It needs no lock.
func (d *Daemon) command(ctx context.Context, hostID string, command wire.Command) (*wire.Result, error) {
	answer := d.Send(ctx, hostID, wire.Order{Command: &command})
	result := cmp.Or(answer.Result, &wire.Result{})
	switch {
	case answer.Unreachable != "":
		return result, fmt.Errorf("%w: %s", errUnreachable, answer.Unreachable)
	case answer.Error != "":
		return result, errors.New(answer.Error)
	}
	return result, nil
}

// edit takes d.mu.
func (d *Daemon) edit(ctx context.Context, e *edit) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Starting || d.Fault != "" {
		return errors.New(cmp.Or(d.Fault, "the coordinator is still starting"))
	}
	draft := d.status
	draft.State = d.State.clone()
	if err := draft.apply(e); err != nil {
		return err
	}
	draft.State.tidy()
	if err := d.commit(ctx, draft.State); err != nil {
		return err
	}
	// A command that is given again gets a fresh try, and a fresh verdict.
	if len(e.Put) > 0 {
		clear(d.Troubles)
	}
	d.step(ctx)
	return nil
}
