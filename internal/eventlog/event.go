// Package eventlog is the record of what has changed in a cluster, when, by whom and why. It has no clock and no I/O.
//
// An event holds names, images and counts, and never the value of a setting.
package eventlog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// Event is one operation, or one thing that Swarm or another tool did. It is stored, and printed as JSON.
type Event struct {
	// At is when it began, on the cluster's clock.
	At time.Time `json:"at"`
	// Until is the time of its last change, for a failover of several tasks.
	Until time.Time `json:"until,omitzero"`
	Kind  Kind      `json:"kind"`
	Author
	Outcome Outcome  `json:"outcome"`
	Cause   string   `json:"cause"`
	Changes []Change `json:"changes"`
	// Number is set for an operation, which is recorded before it writes and completed afterwards.
	Number uint64 `json:"number,omitempty"`
}

// Kind is what was done.
type Kind string

// The kinds. Edit is a change to a service with another tool.
const (
	Deploy   Kind = "deploy"
	Rollback Kind = "rollback"
	Scale    Kind = "scale"
	Remove   Kind = "remove"
	Move     Kind = "move"
	Yield    Kind = "yield"
	Home     Kind = "home"
	Failover Kind = "failover"
	Node     Kind = "node"
	Edit     Kind = "change"
)

// Author is who did it. Docker keeps no user or host, so only swarmplace's own events have them.
type Author struct {
	By   Tool   `json:"by"`
	User string `json:"user,omitempty"`
	Host string `json:"host,omitempty"`
}

// Tool is what made a change.
type Tool string

// The tools.
const (
	ByCommand Tool = "command"
	ByAgent   Tool = "agent"
	BySwarm   Tool = "swarm"
	ByOther   Tool = "other"
)

// Who names the author for a person.
func (a Author) Who() string {
	switch a.By {
	case ByAgent:
		return strings.TrimSuffix("the agent on "+a.Host, " on ")
	case BySwarm:
		return "Swarm"
	case ByOther:
		return "another tool"
	}
	return cmp.Or(strings.Trim(a.User+"@"+a.Host, "@"), "a command")
}

// Outcome is how an event ended.
type Outcome string

// The outcomes. An operation that has been Interrupted may have made some of its changes.
const (
	Done        Outcome = "done"
	UnderWay    Outcome = "under-way"
	Failed      Outcome = "failed"
	Interrupted Outcome = "interrupted"
)

// Change is what an event did to one service or, without Service, to the node in To.
type Change struct {
	Service string `json:"service,omitempty"`
	Stack   string `json:"stack,omitempty"`
	// Action is a verb in the past tense, such as "created" or "moved".
	Action string `json:"action"`
	// Settings names those that changed, as a stack file does. Image is set if that is new.
	Settings []string `json:"settings,omitempty"`
	Image    string   `json:"image,omitempty"`
	Replicas *Counts  `json:"replicas,omitempty"`
	// From and To are nodes, and Task is the one that a failover made.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	Task string `json:"task,omitempty"`
}

// Counts is a service's number of replicas, before and after.
type Counts struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Created describes a new service.
func Created(service *placement.Service) Change {
	return Change{Service: service.Name, Stack: service.Stack, Action: "created", Image: service.Image}
}

// Removed describes a service that is gone.
func Removed(service, stack string) Change {
	return Change{Service: service, Stack: stack, Action: "removed"}
}

// ReplicasSetting is the stack file's name for a service's count.
const ReplicasSetting = "deploy.replicas"

// Updated describes a new version or count. replicas is the count before.
func Updated(service *placement.Service, settings []string, replicas int) Change {
	c := Change{Service: service.Name, Stack: service.Stack, Action: "updated"}
	c.Settings = slices.DeleteFunc(slices.Clone(settings), func(setting string) bool { return setting == ReplicasSetting })
	if slices.Contains(settings, "image") {
		c.Image = service.Image
	}
	if replicas != service.Replicas {
		if c.Replicas = (&Counts{replicas, service.Replicas}); len(c.Settings) == 0 {
			c.Action = "scaled"
		}
	}
	return c
}

// String is a sentence without a full stop.
func (c Change) String() string {
	if c.Service == "" {
		return strings.TrimSuffix(fmt.Sprintf("%s %s (%s)", c.To, c.Action, strings.Join(c.Settings, ", ")), " ()")
	}
	text := c.Service + " " + c.Action
	if c.From != "" {
		text += " from " + c.From
	}
	if c.To != "" {
		text += " to " + c.To
	}
	details := slices.DeleteFunc(slices.Clone(c.Settings), func(setting string) bool { return setting == "image" })
	if name, _, _ := strings.Cut(c.Image, "@"); name != "" {
		details = slices.Insert(details, 0, "image "+name)
	}
	switch {
	case c.Action == "scaled":
		text += fmt.Sprintf(" from %d to %d", c.Replicas.From, c.Replicas.To)
	case c.Replicas != nil:
		details = append(details, fmt.Sprintf("replicas %d to %d", c.Replicas.From, c.Replicas.To))
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}

// What describes all of an event's changes, and its cause.
func (e Event) What() string {
	var parts []string
	for _, change := range e.Changes {
		parts = append(parts, change.String())
	}
	return strings.TrimSuffix(strings.Join(parts, "; ")+": "+e.Cause, ": ")
}

// About returns the event with only the changes to a stack, a service or a node, and whether there are any.
func (e Event) About(name string) (Event, bool) {
	e.Changes = slices.DeleteFunc(slices.Clone(e.Changes), func(c Change) bool {
		isInStack := c.Stack == name || c.Stack == "" && strings.HasPrefix(c.Service, name+"_")
		return !isInStack && c.Service != name && c.From != name && c.To != name
	})
	return e, len(e.Changes) > 0
}

// CauseData is that of a decision to move a service with its volumes.
const CauseData placement.Cause = "data"

// WithDecisions adds the moves and yields, which have a log of their own. The oldest come first.
func WithDecisions(events []Event, decisions []autopilot.Decision) []Event {
	events = slices.Clone(events)
	for _, d := range decisions {
		e := Event{At: cmp.Or(d.Began, d.At), Kind: Move, Author: Author{ByCommand, d.User, d.Host}, Outcome: Done, Cause: string(d.Cause) + "; " + d.Reason}
		change := Change{Service: d.Service, Action: "moved", From: d.From, To: d.To}
		switch d.Outcome {
		case autopilot.Moved:
		case autopilot.Failed:
			e.Outcome, change.Action = Failed, "not moved"
		case autopilot.Yielded:
			e.Kind, e.Cause, change.Action = Yield, d.Reason, "gave up a replica"
		case autopilot.Regained:
			e.Kind, e.Cause, change.Action = Yield, d.Reason, "regained replicas"
		default:
			continue
		}
		if d.Cause == CauseData {
			e.Kind, e.Cause = Home, d.Reason
		}
		if d.Automatic {
			e.By = ByAgent
		}
		e.Changes = []Change{change}
		events = append(events, e)
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

// Origin returns the event that put a task on its node: the last before its creation that could have. events are oldest first.
func Origin(events []Event, service, node string, createdAt time.Time) (Event, bool) {
	for _, e := range slices.Backward(events) {
		i := slices.IndexFunc(e.Changes, func(c Change) bool { return c.Service == service && (c.To == node || c.From+c.To == "") })
		if i >= 0 && !e.At.After(createdAt) && e.Changes[i].Action != "not moved" {
			e.Changes = e.Changes[i : i+1]
			return e, true
		}
	}
	return Event{}, false
}
