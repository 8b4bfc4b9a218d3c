package coordinator

import (
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
)

type (
	// Options are the choices about one plan or deploy.
	Options = operate.Options
	// DeployOptions are those that do not concern placement.
	DeployOptions = backend.DeployOptions
	// Resolve says when to ask a registry about an image: "always", "changed" or "never".
	Resolve = images.When
	// Result is a plan and, after a deploy, what came of it.
	Result = operate.Result
	// Review is what a plan does besides placing.
	Review = backend.Review
	// Outcome is where one service's replicas are after an operation.
	Outcome = backend.Outcome
	// MoveOptions are the choices about a rebalance or a drain.
	MoveOptions = operate.MoveOptions
	// MoveResult is a plan of moves, and how much of it was carried out.
	MoveResult = operate.MoveResult
	// DataOptions are the choices about moving services with their volumes.
	DataOptions = operate.DataOptions
	// DataMove is the move of some volumes, with all the services that have them.
	DataMove = operate.DataMove
	// MovedVolume is one volume of a [DataMove].
	MovedVolume = operate.MovedVolume
	// PrunedCopy is an old copy of a volume, and what becomes of it.
	PrunedCopy = operate.PrunedCopy
	// MaintainOptions are the choices about taking nodes out of service, one after another.
	MaintainOptions = operate.MaintainOptions
	// MaintainResult is a plan for some nodes, and how far it has come.
	MaintainResult = operate.MaintainResult
	// AutoscaleOptions are the choices about scaling by load.
	AutoscaleOptions = operate.AutoscaleOptions
	// AutoscaleResult is a plan, with what the load calls for.
	AutoscaleResult = operate.AutoscaleResult
	// LoggedEvent is one change to the cluster, with its time, author and cause.
	LoggedEvent = eventlog.Event
	// Origin says why one replica is where it is.
	Origin = observe.Origin
	// Decision is one line of the log of moves.
	Decision = autopilot.Decision
	// Event is news of an operation.
	Event = backend.Event
	// Phase is how far a service has come.
	Phase = backend.Phase
	// Task is one replica, with its measured use.
	Task = backend.Task
	// Data is where one service's local data is.
	Data = observe.Data
	// DataState says what keeps a service with its data.
	DataState = observe.DataState
	// Pin is what would keep a service with its data once swarmplace no longer does.
	Pin = backend.Pin
	// LogOptions choose among a service's output.
	LogOptions = backend.LogOptions
	// LogLine is one line that a task printed.
	LogLine = backend.LogLine
)

// DefaultParallel is how many moves are under way at once, unless the options say otherwise.
const DefaultParallel = operate.DefaultParallel

// DefaultStartTimeout is how long services may take to turn healthy on their new copy, unless the options say otherwise.
const DefaultStartTimeout = operate.DefaultStartTimeout

// The phases of an [Event]. The last three are final.
const (
	PhasePlacing   = backend.Placing
	PhaseStarting  = backend.Starting
	PhaseUpdating  = backend.Updating
	PhaseVerifying = backend.Verifying
	PhaseDone      = backend.Done
	PhaseStuck     = backend.Stuck
	PhaseFailed    = backend.Failed
)

// The states of [Data]: held to its home, with a home but no service, or free to be started elsewhere by Swarm.
const (
	DataHeld   = observe.DataHeld
	DataKept   = observe.DataKept
	DataUnheld = observe.DataUnheld
	DataAway   = observe.DataAway
)
