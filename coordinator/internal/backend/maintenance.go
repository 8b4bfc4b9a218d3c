package backend

import "time"

// Maintenance records how far a run of maintain has come, so that it can go on. It has no nodes once the run has ended.
type Maintenance struct {
	// Runner is drawn by each command. One that finds another's here has been taken over.
	Runner  string           `json:"runner,omitempty"`
	BegunAt time.Time        `json:"begun_at,omitzero"`
	Nodes   []MaintainedNode `json:"nodes,omitempty"`
}

// MaintainedNode is one node's part in a [Maintenance].
type MaintainedNode struct {
	ID    string `json:"id"`
	Stage Stage  `json:"stage"`
	// Was is its availability before the run drained it, in Docker's word.
	Was string `json:"was,omitempty"`
	// BootID is the host's when the operator's command began.
	BootID string `json:"boot_id,omitempty"`
	// BootIDBeforeDrain stands in for it where the agent is a global service, which the drain stops.
	BootIDBeforeDrain string `json:"boot_id_before_drain,omitempty"`
}

// Stage is what is being done to a node.
type Stage string

// The stages, in their order.
const (
	StageWaiting  Stage = "waiting"
	StageDraining Stage = "draining"
	// StageRunning has the operator's command under way, and StageReturning is past that.
	StageRunning   Stage = "running"
	StageReturning Stage = "returning"
	StageDone      Stage = "done"
)
