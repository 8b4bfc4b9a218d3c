package placement

import (
	"cmp"
	"fmt"
)

// MoveRequest bounds a rebalance or a drain. The zero value gives the defaults.
type MoveRequest struct {
	// MaxMoves bounds the moves of a rebalance. Zero means no bound.
	MaxMoves int
	// MinGainPercent is how many points a move must take off the fuller node to
	// pay for its restart. The default is 10.
	MinGainPercent float64
	// HysteresisPercent leaves a node alone until it is this far over its
	// ceiling, and keeps a destination this much further under its source.
	HysteresisPercent float64
	// Seamless leaves out the moves that clients would notice, unless the service is [MoveWithGap].
	Seamless bool
	// MakeRoom lets a drain move the replicas of other nodes, and have less important services yield.
	MakeRoom bool
	// Returned names nodes that have been away. A rebalance refills them, also by moves under the minimum gain.
	Returned []string
	// MayChain, if set, picks the overloaded nodes that a chain of moves may clear. They must also be the minimum gain over their ceiling.
	MayChain func(node string) bool
	// Allow, if set, can veto a move. A yield comes to it as a move to no node.
	Allow func(Move, Cause) bool
}

const defaultMinGainPercent = 10

func (r MoveRequest) validate() error {
	if r.MaxMoves < 0 {
		return fmt.Errorf("cannot make at most %d moves; give zero or more", r.MaxMoves)
	}
	for _, percent := range []float64{r.MinGainPercent, r.HysteresisPercent} {
		if !(percent >= 0 && percent <= 100) {
			return fmt.Errorf("%v is not a number of points of load; give one from 0 to 100", percent)
		}
	}
	return nil
}

// MovePlan is a plan that only moves running replicas.
type MovePlan struct {
	// Plan has every running service, with the action [Relocate] or [None].
	Plan
	// Steps explains each of the plan's Moves. They are to be made in order.
	Steps []Step
	// Stuck lists what has to stay on a node that is drained, or that stays over its ceiling.
	Stuck []Stuck
}

// Step is one move, with its reason and its effect.
type Step struct {
	Move
	Cause Cause
	// Source and Destination are the two nodes' load on Resource.
	Resource            Resource
	Source, Destination LoadChange
	// Gap says that the service is down during the move, because it cannot run twice.
	Gap bool
	// NewAddress says that a port published on the node itself goes along.
	NewAddress bool
}

// LoadChange is a node's load on either side of a move.
type LoadChange struct{ BeforePercent, AfterPercent float64 }

// Cause is why a replica moves.
type Cause string

// The causes.
const (
	// CauseRule restores a hard with or apart rule, or a required level.
	CauseRule Cause = "rule"
	// CauseOverload relieves a node that is over its ceiling.
	CauseOverload Cause = "overload"
	// CauseSpread levels a spread preference, or parts replicas that share a node.
	CauseSpread Cause = "spread"
	// CausePreference meets a soft rule.
	CausePreference Cause = "preference"
	// CauseBalance uses a node that is much emptier.
	CauseBalance Cause = "balance"
	// CauseTraffic brings a replica to the services that it talks to.
	CauseTraffic Cause = "traffic"
	// CauseForecast relieves a node that is about to be over its ceiling, going by its services' usual days.
	CauseForecast Cause = "forecast"
	// CausePack and CauseDrain empty a node.
	CausePack  Cause = "pack"
	CauseDrain Cause = "drain"
	// CauseRefill uses a node that has come back.
	CauseRefill Cause = "refill"
	// CauseRoom makes room for another replica: one that moves in the same plan, or a new one.
	CauseRoom Cause = "room"
	// CauseYield is that of a replica that is given up.
	CauseYield Cause = "yield"
	// CauseRequest is an operator's choice.
	CauseRequest Cause = "request"
)

// Stuck is a service whose replicas cannot leave a node.
type Stuck struct {
	Service, Node string
	Obstacle      Obstacle
	// Reason, if set, names the rule that decides.
	Reason string
}

// String gives it as a sentence.
func (s Stuck) String() string {
	if s.Obstacle == ObstacleData {
		s.Reason = obstaclePhrases[s.Obstacle] + " (`swarmplace data move` and `drain --with-data` take named volumes along; " + liftsTheHold + ")"
	}
	return fmt.Sprintf("%s cannot leave %s: %s", s.Service, s.Node, cmp.Or(s.Reason, obstaclePhrases[s.Obstacle]))
}

// Obstacle is what keeps a replica where it is.
type Obstacle string

// The obstacles.
const (
	ObstacleData      Obstacle = "data"
	ObstacleVolume    Obstacle = "volume"
	ObstacleUnmovable Obstacle = "unmovable"
	ObstacleOneShot   Obstacle = "one-shot"
	ObstacleUpdating  Obstacle = "updating"
	ObstacleGap       Obstacle = "gap"
	ObstacleNoRoom    Obstacle = "no-room"
	obstacleGlobal    Obstacle = "global"
)

var obstaclePhrases = map[Obstacle]string{
	ObstacleData:      "its data is there",
	ObstacleVolume:    "its volume may be on that node alone; label it `swarmplace.data: shared` if every node sees the same data, or else `local`",
	ObstacleUnmovable: "it is labelled as not movable",
	ObstacleOneShot:   "it is a job or a one-shot task, which a move would rerun or lose",
	ObstacleUpdating:  "it is being updated",
	ObstacleGap:       `clients would notice the move, and it is not labelled swarmplace.movable: "true"`,
	ObstacleNoRoom:    "no move is open to it",
	obstacleGlobal:    "it is a global service",
}

// obstacle returns what keeps every replica of a running service where it is, if anything does.
func (s *Service) obstacle() Obstacle {
	switch {
	case s.Mode.IsGlobal():
		return obstacleGlobal
	case s.HasLocalData():
		return ObstacleData
	case s.KeepsData():
		return ObstacleVolume
	case s.Movable == NeverMove:
		return ObstacleUnmovable
	case s.Mode.IsJob() || s.OneShot || s.Finished > 0:
		return ObstacleOneShot
	case s.Updating:
		return ObstacleUpdating
	}
	return ""
}
