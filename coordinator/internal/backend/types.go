package backend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/placement"
)

// Task is a replica that has a node, or is waiting for one.
type Task struct {
	// ID is empty for a task that another operation has only claimed room for.
	ID      string
	Service string
	Stack   string
	// Slot numbers the replicas of a service from 1. It is 0 for a global service.
	Slot int
	// Node is empty while the task waits for one.
	Node  string
	Image string
	// State is Docker's word for it, such as "running" or "pending".
	State string
	Error string
	// Used is nil when no fresh sample shows the task.
	Used *placement.Resources
	// CreatedAt is on the cluster's clock. It is zero if that is unknown.
	CreatedAt time.Time
	// RestartOf is when the task before it was created, if that one ended by itself.
	RestartOf time.Time
}

// RollingUpdate is an update or a rollback that is under way.
type RollingUpdate struct {
	Service     string
	StartsFirst bool
	Old         []OldTask
	// Waiting counts the new tasks that have no node, though their old ones have been told to stop.
	Waiting int
}

// OldTask is a task that an update has yet to stop.
type OldTask struct {
	ID, Node string
	Reserved placement.Reservation
	// HasSuccessor says that the new task has a node already.
	HasSuccessor bool
}

// Inventory is a cluster as Docker describes it, before any load is known.
type Inventory struct {
	// Snapshot has the capacities that the engines report, and no running replicas.
	placement.Snapshot
	// File names the cluster file that this is from, if any. Then Snapshot is complete, and there are no Tasks.
	File string
	// Tasks are in the order of [placement.Service.Running] within each service.
	Tasks []Task
	// ContainerLabels is keyed by service, and set on plain engines alone.
	ContainerLabels map[string]map[string]string
	// Barred says, by service, why the backend cannot move it. Held says whether a failover keeps it at its home.
	Barred map[string]string
	Held   map[string]bool
	// Unrecorded names the services whose home is only where they last ran.
	Unrecorded []string
	Warnings   []string
	// Decisions is the log of moves, unless DecisionsError says why it cannot be read.
	Decisions      []autopilot.Decision
	DecisionsError error
	// Events reads the log of events, and Sightings gives what that is to be compared with. Both take time on a large cluster, and a cluster file has neither.
	Events    func() (eventlog.Log, error)
	Sightings func() eventlog.View
	// ClockOffset is how far the cluster's clock is ahead of this host's.
	ClockOffset time.Duration
	// Copies is the record of those that moves of data have made or left, unless CopiesError says why it cannot be read.
	Copies      []Copy
	CopiesError error
	// WritableBinds has, by service, the host paths that it keeps data in.
	WritableBinds map[string][]string
	// Maintenance is the run of maintain that has not ended, unless MaintenanceError says why that cannot be read.
	Maintenance      Maintenance
	MaintenanceError error
	// Self names the node that the command talks to, Leader the leading manager, and Unreachable the managers that have lost touch with it.
	Self, Leader string
	Unreachable  []string
	// StartFirstUpdates has the replica count of each service that another operation is updating start-first. Only a [Lock] sets it.
	StartFirstUpdates map[string]int
	// RollingUpdates has those of any tool, but for one that is paused, cannot end, or has placed its last task and stopped the old.
	RollingUpdates []RollingUpdate
	// Busy says that an operation is under way, or has left something behind.
	Busy bool
	// Operations describes those that hold the lock, and Leftovers what dead ones have not undone.
	Operations []string
	Leftovers  []Leftover
	// UnenforcedLevels names the services whose required levels a failover would ignore.
	UnenforcedLevels []string
	// Unscheduled names those with a task that Swarm's scheduler has long left without an answer.
	Unscheduled []string
	// OldPorts names those with a task that a change of ports has not reached.
	OldPorts []string
}

// Leftover is a trace of an interrupted operation: a service's label on Node or, without one, its spec or a pending task.
type Leftover struct {
	Service, Node string
	// DelayedBy says why a sweep has to leave it for now, if it has.
	DelayedBy string
}

// Event is news of an operation. It has either a Notice, or a Service and its progress.
type Event struct {
	Notice string

	Service string
	Phase   Phase
	// Ready counts the replicas of the wanted version that run or have finished.
	Ready, Wanted int
	// Detail is what the service is waiting for, or its last error.
	Detail string
}

// Phase is how far a service has come.
type Phase string

// The phases. The last three are final.
const (
	Placing   Phase = "placing"
	Starting  Phase = "starting"
	Updating  Phase = "updating"
	Verifying Phase = "verifying"
	Done      Phase = "done"
	Stuck     Phase = "stuck"
	Failed    Phase = "failed"
)

// IsFinal reports whether there is nothing more to wait for.
func IsFinal(phase Phase) bool { return phase == Done || phase == Stuck || phase == Failed }

// Failures returns an error for each service that has failed or, if cause has ended
// the wait, was still awaited. last has each one's last event, and hint a command that shows more.
func Failures(last []Event, cause error, hint string) error {
	errs := []error{cause}
	for _, e := range last {
		if e.Phase == Failed {
			errs = append(errs, fmt.Errorf("service %s: %s; see `%s %[1]s`", e.Service, e.Detail, hint))
		} else if cause != nil && !IsFinal(e.Phase) {
			detail := cmp.Or(e.Detail, string(e.Phase))
			errs = append(errs, fmt.Errorf("service %s: %d of %d replicas ready: %s", e.Service, e.Ready, e.Wanted, detail))
		}
	}
	return errors.Join(errs...)
}

// Warnings collects distinct warnings.
type Warnings []string

// Warn passes over an empty one.
func (w *Warnings) Warn(warning string) {
	if warning != "" && !slices.Contains(*w, warning) {
		*w = append(*w, warning)
	}
}

// Outcome is where one service's replicas really are after an operation.
type Outcome struct {
	Service string
	Nodes   []placement.NodeCount
	// Drift says why that is not where the plan put them. It is empty if it is.
	Drift string
}

// DeployOptions are the choices about a deploy that do not concern placement.
type DeployOptions struct {
	// ResolveImage defaults to "always".
	ResolveImage images.When
	// Settle is how long a new task must stay up to count as running.
	Settle time.Duration
	// Prune removes the stack's services that the files no longer have.
	Prune bool
	// AllowTwoWriters permits a start-first update of a service that is held to its volume.
	AllowTwoWriters bool
	// Reread drops the values that running services have from a misreading of the files.
	Reread bool
	// RegistryAuth, if set, returns the encoded login to give Swarm for an image.
	RegistryAuth func(image string) (string, error)
}

// Review is what a plan does besides placing. It holds names, and never a value.
type Review struct {
	// Services has an entry, by name, for each running service that changes.
	Services map[string]ServiceReview
	// Resources lists what is done to networks, secrets and configs, such as "create network shop_default".
	Resources []string
}

// ServiceReview is what happens to a running service.
type ServiceReview struct {
	// Changed names the settings that differ, as a stack file does.
	Changed []string
	// Restarts counts the running replicas that are replaced or moved, and Stops those that go for good.
	Restarts, Stops int
}

// LogOptions choose among a service's output.
type LogOptions struct {
	// Tail is how many of each task's last lines to start with. Below zero it is all.
	Tail   int
	Since  time.Time
	Follow bool
}

// LogLine is one line that a task printed.
type LogLine struct {
	Task, Node string
	At         time.Time
	Text       string
}

// Pin is what would keep a service with its data once swarmplace no longer does.
type Pin struct {
	Service, Node string
	// Constraint names the node by its ID, which unlike its name cannot change or pass to another.
	Constraint string
	Volumes    []string
}
