package placement

import "fmt"

// Service is a set of identical replicas, either wanted or already running.
type Service struct {
	Name string
	// Stack is empty for a service that is in none. The planner does not read it.
	Stack string
	Mode  Mode
	// Replicas is the wanted number; for a job, the number that run at once.
	// The global modes ignore it.
	Replicas int
	Image    string
	// ImageBytes is the size of the image, or zero if that is unknown.
	ImageBytes int64

	Reserved Reservation
	Limit    Resources
	// Demand is the declared use per replica. It overrides every estimate.
	Demand Sizes
	// History is what a replica has used, or nil if that is unknown.
	History *History

	// Constraints are in Swarm's syntax, such as "node.role == worker".
	Constraints []string
	// Spread lists Swarm's spread preferences, such as "node.labels.zone".
	Spread []string
	// MaxPerNode caps the replicas on one node. Zero means no cap.
	MaxPerNode int
	// Platforms lists where the image can run. Empty means anywhere.
	Platforms []Platform
	HostPorts []HostPort
	Plugins   []Plugin
	// Volumes names the local volumes that all the service's replicas mount, and SlotVolumes those with
	// {{.Task.Slot}} in their name. Both may have {{.Node.ID}} or {{.Node.Hostname}} in it.
	Volumes, SlotVolumes []string
	// PluginVolumes names the volumes that may or may not be the same on every node, as a plugin's.
	// They keep a replica from being moved, but hold it to no node. AllLocal says that the operator has called them local.
	PluginVolumes []string
	AllLocal      bool
	// Collides says that two replicas on one node would share a writable volume or path, or the host's ports.
	// They are spread by count, as Swarm would spread them.
	Collides bool
	// LocalData says that it has other data on its node: an anonymous volume, or a writable bind mount.
	LocalData bool
	// Binds lists the host paths that a node must have.
	Binds []string
	// DataPaths lists those of Binds that hold the service's data, if it has no other. The planner does not read it.
	DataPaths []string
	Data      DataPolicy
	// Movable overrides the judgement of whether a replica may change node.
	Movable Movability
	// StartFirst says that an update starts each new task before it stops the old.
	StartFirst bool
	// OneShot says that a task which is stopped does not come back, and Updating
	// that a rollout is under way or paused. Either keeps a rebalance away.
	OneShot, Updating bool
	// Pending says that Updating is set only because a task waits for a node.
	Pending bool
	// UsesSlot says that replicas differ by their slot number, through {{.Task.Slot}}.
	UsesSlot bool
	// NoWait says that a deploy does not wait for it to run. The planner does not read it.
	NoWait bool

	// Require gives the lowest level that a node must have of each attribute.
	// A node's level is its label "swarmplace.attribute.NAME", or 0.
	Require map[string]int
	// With names services that must be on every node that this one is on, and
	// Apart those that it must not share a node with. Both bind the named service too.
	With, Apart []Peer
	// Traffic is the declared bits a second with other services, named as in a [Peer]. It overrides what is measured.
	Traffic map[string]int64
	// LocalNetworks names networks that work only within a node. Services that
	// share one are all kept on one node, unless they are Independent.
	LocalNetworks []string
	Independent   bool
	// PooledNetworks names those of LocalNetworks that take a subnet from the engine's address pools.
	PooledNetworks []string
	// Prefer holds constraints, in Swarm's syntax, that are met where possible.
	Prefer []string
	// Strategy, if set, places this service whatever the plan's strategy is.
	Strategy Strategy

	// Priority is higher for a more important service. Nil counts as 0. Only a service that has
	// both it and MinReplicas gives up replicas, and only for a service of higher priority.
	Priority, MinReplicas *int
	// ScaleBy is the use per replica that autoscaling aims for, and MaxReplicas the most that it may give. The planner reads neither.
	ScaleBy     Sizes
	MaxReplicas *int
	// Yielded is nil unless the service has given up replicas. See [Service.Owed].
	Yielded *Yielded

	// Change says how a wanted service differs from the running one of the same name.
	Change Change
	// Running lists the replicas that have a node. Only a [Snapshot] sets it.
	Running []Replica
	// Finished counts the replicas that ran to their end and will not be replaced.
	Finished int
}

// Mode says how many replicas a service has, and whether they run to an end.
type Mode int

// The service modes of Swarm.
const (
	Replicated Mode = iota
	Global
	ReplicatedJob
	GlobalJob
)

// String returns the mode as a stack file spells it.
func (m Mode) String() string {
	return [...]string{"replicated", "global", "replicated-job", "global-job"}[m]
}

// IsGlobal reports whether the mode puts one replica on every node that it may.
func (m Mode) IsGlobal() bool { return m == Global || m == GlobalJob }

// IsJob reports whether the replicas run to an end.
func (m Mode) IsJob() bool { return m == ReplicatedJob || m == GlobalJob }

// Change is the effect of deploying a service over its running version.
type Change int

// The kinds of change. A different number of replicas needs no mention.
const (
	// Unchanged leaves the service as it is.
	Unchanged Change = iota
	// Amended changes labels, placement or the like, which restarts only the
	// replicas whose node no longer meets the constraints.
	Amended
	// Replaced restarts every replica.
	Replaced
)

// Movability is the operator's word on moving a service.
type Movability int

// The choices.
const (
	// MoveIfSafe is the default.
	MoveIfSafe Movability = iota
	NeverMove
	// MoveWithGap allows a move even if the service is down while it is made.
	MoveWithGap
)

// HostPort is a port published in host mode, which a node can give to one task only.
type HostPort struct {
	Port     uint16
	Protocol string
}

// String returns the port as "80/tcp".
func (p HostPort) String() string { return fmt.Sprintf("%d/%s", p.Port, p.Protocol) }

// Replica is a task that has a node. A service lists them by rising slot
// number, those not yet running last, because Swarm by itself scales down from the end.
type Replica struct {
	Node string
	// Used is the replica's share of its node's Used.
	Used Resources
	// Starting says that the replica is too new for Used to be its real size.
	// The rest of its demand is then counted on top of the node's Used.
	Starting bool
	// Unmeasured says that Used lacks a resource that the service is scaled by.
	Unmeasured bool
}
