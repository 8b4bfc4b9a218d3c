// Package steering makes Swarm's own scheduler follow a plan, without harm to any running task.
//
// A [Goal] is pure: it looks at a service's tasks and names the next [Step]. [Run] makes each step
// and waits for its effect. docs/internals/steering.md describes the method, and the promises that it keeps.
package steering

import (
	"maps"
	"slices"
	"time"
)

// Counts is a number of tasks, by node ID.
type Counts map[string]int

// Total returns the number of tasks on all nodes.
func (c Counts) Total() int {
	total := 0
	for _, count := range c {
		total += count
	}
	return total
}

// Nodes lists, in order, the nodes that have a task.
func (c Counts) Nodes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(node string) bool { return c[node] <= 0 })
}

// Covers reports whether c has at least the tasks of other, on every node.
func (c Counts) Covers(other Counts) bool {
	return !slices.ContainsFunc(other.Nodes(), func(node string) bool { return c[node] < other[node] })
}

// State is how far a task has come.
type State int

// The states.
const (
	// Waiting has no node, and the scheduler has yet to look for one.
	Waiting State = iota
	// Unschedulable has no node, and the scheduler finds none.
	Unschedulable
	Starting
	Running
	// Finished has ended, and keeps its slot because it is not restarted.
	Finished
	// Stopping has given up its slot, but not yet its ports and reservations.
	Stopping
	// Gone has given up its slot.
	Gone
)

// Task is one of a service's tasks.
type Task struct {
	ID    string
	Slot  int
	Node  string
	State State
	// Err says why it has no node, or why it ended.
	Err string
	// Stuck says that it has no node, and that only a new task could get one: it keeps the placement of a
	// steering spec, or its service is about to be written to, after which the scheduler does not try it again.
	Stuck bool
	// Outdated says that a rolling update is to replace it.
	Outdated bool
}

func (t Task) isActive() bool  { return t.State == Starting || t.State == Running }
func (t Task) holdsSlot() bool { return t.State <= Finished }

// Service is a service at one moment.
type Service struct {
	// Replicas is the count in its spec, or zero if it is yet to be created.
	Replicas int
	// Tasks are by slot, and then from the oldest to the newest.
	Tasks []Task
	// Steered says that its spec has a [Journal], and RollbackSteered that its previous spec has.
	Steered, RollbackSteered bool
	// Narrowed says that the spec has another placement than the user's.
	Narrowed bool
	// Halted says that its rolling update has been paused, turned back or overtaken, or cannot go on.
	Halted bool
	// Labels holds the service's label on each node that has one.
	Labels Labels
	Now    time.Time
}

func (s Service) where(keep func(Task) bool) []Task {
	return slices.DeleteFunc(slices.Clone(s.Tasks), func(task Task) bool { return !keep(task) })
}

func (s Service) has(state State) bool {
	return slices.ContainsFunc(s.Tasks, func(task Task) bool { return task.State == state })
}

// active counts the tasks as the scheduler does.
func (s Service) active() Counts { return perNode(s.where(Task.isActive)) }

// occupied counts the tasks that Swarm would replace if their node were closed.
func (s Service) occupied() Counts { return perNode(s.where(Task.holdsSlot)) }

func (s Service) taskIDs() map[string]bool {
	ids := make(map[string]bool, len(s.Tasks))
	for _, task := range s.Tasks {
		ids[task.ID] = true
	}
	return ids
}

func perNode(tasks []Task) Counts {
	counts := Counts{}
	for _, task := range tasks {
		if task.Node != "" {
			counts[task.Node]++
		}
	}
	return counts
}

// slot is one replica. It has the fields of its oldest task that has a node, if any has.
type slot struct {
	Task
	// tasks is 2 or more while a new task waits beside the old one.
	tasks int
	// marked says that one of them is stuck.
	marked bool
}

// slots returns the replicas, by slot number.
func (s Service) slots() []slot {
	var slots []slot
	for _, task := range s.where(Task.holdsSlot) {
		if len(slots) == 0 || slots[len(slots)-1].Slot != task.Slot {
			slots = append(slots, slot{Task: task})
		}
		last := &slots[len(slots)-1]
		if last.Node == "" {
			last.Task = task
		}
		last.tasks++
		last.marked = last.marked || task.Stuck
	}
	return slots
}

func (s Service) markedSlots() []slot {
	return slices.DeleteFunc(s.slots(), func(one slot) bool { return !one.marked })
}

// Rules is what Swarm allows a service, and how it may be steered.
type Rules struct {
	// Open lists, in order, the nodes that the service's own constraints allow.
	Open []string
	// Cap is the most tasks that a node can have, or zero.
	Cap int
	// Spreads counts the service's own spread preferences.
	Spreads int
	// NestsSafely says that no manager has a scheduler that two preferences can hang.
	NestsSafely bool
	// ByLabel says that the spec's placement must not change, so that only node labels can steer.
	ByLabel, hasPointer bool
	// Others counts the other services' tasks, by which Swarm settles a tie.
	Others Counts
}

// MaxClosed bounds the nodes that are closed by label, since each costs two writes.
const MaxClosed = 128

// AllowsLabels reports whether node labels can steer the service. Closing nodes makes the groups of a preference uneven.
func (r Rules) AllowsLabels() bool { return r.Spreads < 2 || r.NestsSafely }

// CanPoint reports whether a pointer can steer the service.
func (r Rules) CanPoint() bool { return !r.ByLabel || r.Spreads == 0 || r.hasPointer && r.NestsSafely }

// openBut returns the open nodes that are in none of the counts.
func (r Rules) openBut(counts ...Counts) []string {
	return slices.DeleteFunc(slices.Clone(r.Open), func(node string) bool {
		return slices.ContainsFunc(counts, func(c Counts) bool { return c[node] > 0 })
	})
}

func (r Rules) isOpen(node string) bool {
	_, found := slices.BinarySearch(r.Open, node)
	return found
}
