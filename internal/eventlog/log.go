package eventlog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// Log is the stored events, with what it takes to notice the next.
type Log struct {
	Events []Event `json:"events,omitempty"`
	// Generation grows with every change, so that a writer can tell whether another has come in between.
	Generation uint64 `json:"generation"`
	// Seen is each service and node as it was last accounted for. It is nil on plain engines, which no other tool can change.
	Seen map[Subject]Facts `json:"seen,omitzero"`
	// Since is the earliest time of which failovers are still to be recorded.
	Since time.Time `json:"since,omitzero"`
}

// Subject is a service's name, or a node's after a prefix that no service can have.
type Subject string

// NodeSubject returns that of a node.
func NodeSubject(name string) Subject { return Subject("node/" + name) }

// Facts is what a change would show in.
type Facts struct {
	// ID is empty for something that is about to be created.
	ID    string `json:"id,omitempty"`
	Stack string `json:"stack,omitempty"`
	// Replicas includes those that have been yielded.
	Replicas int `json:"replicas,omitempty"`
	// Settings has a digest of each, by its name in a stack file.
	Settings map[string]string `json:"settings,omitempty"`
	// Node is the name, if this is one, and Availability and Down are a node's.
	Node         string `json:"node,omitempty"`
	Availability string `json:"availability,omitempty"`
	Down         bool   `json:"down,omitempty"`
	// Operation is the number of the one that is changing it.
	Operation uint64 `json:"operation,omitempty"`
}

// Sighting is a subject as it is now.
type Sighting struct {
	Facts
	Image                string
	CreatedAt, ChangedAt time.Time
	// IsRolledBack says that its last change was Swarm's rollback, and IsChanging that an operation has it.
	IsRolledBack, IsChanging bool
}

// View is a cluster at one moment. Subjects is nil on plain engines.
type View struct {
	Now      time.Time
	Subjects map[Subject]Sighting
	// Failovers has an event with one change for each task that can still be seen to have come from one.
	Failovers []Event
}

const (
	// maxEvents and maxChanges keep the log to some tens of kilobytes.
	maxEvents, maxChanges = 1000, 5000
	// maxAlike keeps a service that a scheduler scales every minute from pushing out all else.
	maxAlike = 100
)

// Add records events, and drops the oldest beyond the bounds.
func (l *Log) Add(events ...Event) {
	type likeness struct {
		kind    Kind
		service string
	}
	var kept []Event
	alike, changes := map[likeness]int{}, 0
	for _, e := range slices.Backward(slices.Concat(l.Events, events)) {
		like := likeness{e.Kind, e.Changes[0].Service}
		alike[like]++
		switch isFull := len(kept) == maxEvents || changes >= maxChanges; {
		case !isFull && alike[like] <= maxAlike:
			kept, changes = append(kept, e), changes+len(e.Changes)
		case e.Kind == Failover:
			// Or it would be news again.
			l.Since = slices.MaxFunc([]time.Time{l.Since, e.At, e.Until}, time.Time.Compare)
		}
	}
	slices.Reverse(kept)
	l.Events = kept
	l.Generation++
}

// Begin records an operation before it writes, after whatever others have done to its subjects. It returns the operation's number.
func (l *Log) Begin(view View, e Event) uint64 {
	l.start(view)
	for _, subject := range e.subjects() {
		l.account(view, subject)
	}
	e.At, e.Outcome, e.Number = view.Now, UnderWay, l.Generation+1
	l.Add(e)
	for _, subject := range e.subjects() {
		if facts := l.Seen[subject]; l.Seen != nil {
			facts.Operation = e.Number
			l.Seen[subject] = facts
		}
	}
	return e.Number
}

// End records an operation's outcome. What its subjects are like in view is taken to be its work.
func (l *Log) End(view View, number uint64, outcome Outcome) {
	for subject, facts := range l.Seen {
		if facts.Operation == number {
			l.accept(view, subject)
		}
	}
	l.Conclude(number, outcome)
}

// Conclude changes an operation's outcome.
func (l *Log) Conclude(number uint64, outcome Outcome) {
	if i := slices.IndexFunc(l.Events, func(e Event) bool { return e.Number == number }); i >= 0 {
		l.Events[i].Outcome = outcome
	}
	l.Generation++
}

func (e Event) subjects() (subjects []Subject) {
	for _, c := range e.Changes {
		subjects = append(subjects, cmp.Or(Subject(c.Service), NodeSubject(c.To)))
	}
	return subjects
}

// CatchUp records what has happened that no operation has. No operation may be under way in view.
func (l *Log) CatchUp(view View) {
	l.start(view)
	subjects := slices.AppendSeq(slices.Collect(maps.Keys(l.Seen)), maps.Keys(view.Subjects))
	for _, subject := range slices.Compact(slices.Sorted(slices.Values(subjects))) {
		l.account(view, subject)
	}
	for _, e := range l.Events {
		if e.Outcome == UnderWay {
			l.Conclude(e.Number, Interrupted)
		}
	}
	l.addFailovers(view.Failovers)
}

// Clone returns a log that may be changed.
func (l *Log) Clone() Log {
	return Log{slices.Clone(l.Events), l.Generation, maps.Clone(l.Seen), l.Since}
}

// start takes the cluster as it is for the beginning.
func (l *Log) start(view View) {
	if l.Seen == nil && view.Subjects != nil {
		l.Seen, l.Since = map[Subject]Facts{}, view.Now
		for subject := range view.Subjects {
			l.accept(view, subject)
		}
		l.Generation++
	}
}

func (l *Log) accept(view View, subject Subject) {
	sighting, exists := view.Subjects[subject]
	if l.Seen[subject] = sighting.Facts; !exists {
		delete(l.Seen, subject)
	}
}

// account records how a subject has changed, if it has.
func (l *Log) account(view View, subject Subject) {
	before, wasSeen := l.Seen[subject]
	now, exists := view.Subjects[subject]
	var events []Event
	switch {
	case now.IsChanging || !wasSeen && !exists:
		return
	case before.Operation != 0:
		l.Conclude(before.Operation, Interrupted)
	case before.Node+now.Node != "":
		events = nodeEvents(before, now, view.Now)
	default:
		events = serviceEvents(string(subject), before, now, view.Now)
	}
	if len(events) > 0 {
		l.Add(events...)
	}
	if len(events) > 0 || before.Operation != 0 {
		l.accept(view, subject)
	}
}

func byOther(at time.Time, kind Kind, change Change) Event {
	return Event{At: at, Kind: kind, Author: Author{By: ByOther}, Outcome: Done, Changes: []Change{change}}
}

func changedSettings(before, now map[string]string) (names []string) {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(now)) {
		if before[name] != now[name] {
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func serviceEvents(name string, before Facts, now Sighting, seenAt time.Time) (events []Event) {
	service := &placement.Service{Name: name, Stack: now.Stack, Image: now.Image, Replicas: now.Replicas}
	if before.ID != now.ID {
		// Docker keeps no time of a removal.
		if before.ID != "" {
			events = append(events, byOther(cmp.Or(now.CreatedAt, seenAt), Edit, Removed(name, before.Stack)))
		}
		if now.ID != "" {
			events = append(events, byOther(now.CreatedAt, Edit, Created(service)))
		}
		return events
	}
	settings := changedSettings(before.Settings, now.Settings)
	if len(settings) == 0 && before.Replicas == now.Replicas {
		return nil
	}
	e := byOther(now.ChangedAt, Edit, Updated(service, settings, before.Replicas))
	if now.IsRolledBack {
		e.By, e.Kind, e.Cause = BySwarm, Rollback, "its update failed, or `docker service rollback` asked for it"
	}
	return []Event{e}
}

// NodeChange describes a node's new availability.
func NodeChange(node, availability string) Change {
	return Change{To: node, Action: "set to " + availability}
}

func nodeEvents(before Facts, now Sighting, seenAt time.Time) (events []Event) {
	switch {
	case now.ID == "":
		return []Event{byOther(seenAt, Node, Change{To: before.Node, Action: "removed"})}
	case before.ID != now.ID:
		return []Event{byOther(now.CreatedAt, Node, Change{To: now.Node, Action: "joined"})}
	}
	if before.Availability != now.Availability {
		events = append(events, byOther(now.ChangedAt, Node, NodeChange(now.Node, now.Availability)))
	}
	if settings := changedSettings(before.Settings, now.Settings); len(settings) > 0 {
		events = append(events, byOther(now.ChangedAt, Node, Change{To: now.Node, Action: "updated", Settings: settings}))
	}
	if before.Down != now.Down {
		e := byOther(now.ChangedAt, Node, Change{To: now.Node, Action: map[bool]string{true: "went down", false: "came back"}[now.Down]})
		e.By = BySwarm
		events = append(events, e)
	}
	return events
}

// addFailovers makes one event of the new ones that have the same cause.
func (l *Log) addFailovers(failovers []Event) {
	isKnown := map[string]bool{}
	for _, e := range l.Events {
		for _, change := range e.Changes {
			isKnown[change.Task] = true
		}
	}
	var news []Event
	for _, e := range slices.SortedStableFunc(slices.Values(failovers), func(a, b Event) int { return a.At.Compare(b.At) }) {
		if isKnown[e.Changes[0].Task] || !e.At.After(l.Since) {
			continue
		}
		if i := slices.IndexFunc(news, func(other Event) bool { return other.Cause == e.Cause }); i >= 0 {
			news[i].Changes, news[i].Until = append(news[i].Changes, e.Changes...), e.At
		} else {
			news = append(news, e)
		}
	}
	if len(news) > 0 {
		l.Add(news...)
	}
}

// EditsSinceDeploy returns the changes that other tools have made to a service since swarmplace last gave it a version.
func (l *Log) EditsSinceDeploy(service string) (edits []Event) {
	for _, e := range l.Events {
		switch about, isAbout := e.About(service); {
		case !isAbout || about.Changes[0].Service != service:
		case e.Kind == Edit:
			edits = append(edits, about)
		case e.Kind == Deploy || e.Kind == Rollback:
			edits = nil
		}
	}
	return edits
}
