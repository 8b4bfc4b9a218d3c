package engines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// A host is surveyed at the first pace while it has work or young containers, and otherwise at the second.
	busyGap, idleGap = 300 * time.Millisecond, 2 * time.Second
	surveyTimeout    = 10 * time.Second
	// downAfter lets one survey fail before a host takes no more work.
	downAfter = 5 * time.Second
)

// link is the daemon's dealings with one host. The daemon's lock guards its fields.
type link struct {
	*Daemon
	id    string
	woken chan struct{}

	held     wire.Stamp
	hasTried bool
	heardAt  time.Time
	// fault says why a host that answers is of no use.
	fault string
	// chores holds what is being done on the host, by task or network.
	chores map[string]*chore
}

func newLink(d *Daemon, id string) *link {
	return &link{Daemon: d, id: id, woken: make(chan struct{}, 1), heardAt: time.Now(), chores: map[string]*chore{}}
}

func (l *link) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// tend has a goroutine for each host, so that one which hangs holds up no other.
func (l *link) tend(ctx context.Context) {
	var chores sync.WaitGroup
	defer chores.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		askedAt := time.Now()
		survey, err := l.survey(ctx)
		l.mu.Lock()
		l.record(survey, err)
		l.step(ctx)
		gap := idleGap
		if l.dispatch(ctx, &chores, survey, askedAt) {
			gap = busyGap
		}
		isForgotten := l.forget(l)
		l.mu.Unlock()
		if isForgotten {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-l.woken:
		case <-time.After(gap):
		}
	}
}

// survey also brings the host's copy of the state up to date, or the daemon's from the host's.
func (l *link) survey(ctx context.Context) (*wire.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	l.mu.Lock()
	command := wire.Command{Survey: true, Stamp: l.State.Stamp}
	if l.mayAct() && l.hasTried && l.held != command.Stamp && !l.isAhead(l.held) {
		command.Keep = l.sealed
	}
	l.mu.Unlock()
	result, err := l.command(ctx, l.id, command)
	if errors.Is(err, errUnreachable) {
		return nil, err
	}
	l.mu.Lock()
	l.held = result.Held
	isAhead, lineage := l.isAhead(result.Held), l.State.Stamp.Lineage
	l.mu.Unlock()
	switch {
	case lineage != "" && result.Held.Lineage != "" && result.Held.Lineage != lineage:
		return nil, errors.New("it holds the state of another cluster; to have it join this one, which removes that one's containers, delete wanted.json in its state directory and restart its agent")
	case isAhead:
		if err := l.adopt(ctx); err != nil {
			return nil, fmt.Errorf("its copy of the wanted state cannot be used: %w", err)
		}
	}
	return result.Survey, err
}

func (d *Daemon) isAhead(held wire.Stamp) bool {
	own := d.State.Stamp
	return held.Generation > own.Generation && (own.Lineage == "" || own.Lineage == held.Lineage)
}

func (l *link) adopt(ctx context.Context) error {
	result, err := l.command(ctx, l.id, wire.Command{Fetch: true})
	if err != nil {
		return err
	}
	found, err := l.sealer[:1].open(result.State)
	l.mu.Lock()
	defer l.mu.Unlock()
	// A retired key may be in other hands, so it is good only for this host's own copy.
	hasOldSeal := err != nil && l.id == l.fleet.Self
	if hasOldSeal {
		found, err = l.sealer.open(result.State)
	}
	switch {
	case errors.Is(err, errNewerState):
		l.newerState = fmt.Errorf("the wanted state cannot be read: %w", err)
	case err == nil && found.Stamp != result.Held:
		err = errors.New("it is not the version that it is said to be")
	case err == nil && l.isAhead(found.Stamp):
		// Hosts that have answered meanwhile must not vanish from under their links.
		for id, h := range l.State.Hosts {
			found.Hosts[id] = cmp.Or(found.Hosts[id], h)
		}
		l.State, l.sealed, l.digest = found, result.State, l.digestOf(found)
		if hasOldSeal {
			l.digest = "" // so that it is sealed again
		}
		l.Logger.Info("took up the wanted state", "from", l.fleet.Addresses[l.id], "generation", found.Stamp.Generation, "services", len(found.Services))
	}
	return err
}

func (l *link) record(survey *wire.Survey, err error) {
	fault := ""
	if err != nil && !errors.Is(err, errUnreachable) {
		fault = err.Error()
	}
	if fault != l.fault && fault != "" {
		l.Logger.Warn("a host is in trouble", "address", l.fleet.Addresses[l.id], "error", fault)
	}
	l.fault, l.hasTried = fault, true
	h := l.State.Hosts[l.id]
	if survey == nil {
		if l.Up[l.id] != nil && time.Since(l.heardAt) > downAfter {
			delete(l.Up, l.id)
			l.Logger.Warn("a host is down", "host", h.Description.Hostname, "error", err)
		}
		return
	}
	if l.Up[l.id] == nil {
		l.Logger.Info("a host is up", "host", survey.Description.Hostname)
	}
	l.Up[l.id], l.heardAt = survey, time.Now()
	l.State.Hosts[l.id] = &host{Description: survey.Description, Labels: survey.Labels, Address: l.fleet.Addresses[l.id], Drained: h != nil && h.Drained}
}
