package steering

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	api "github.com/moby/moby/api/types/swarm"
)

// A steering spec says in its own labels how to undo it, so the two are never apart.
const (
	// JournalLabel holds the [Journal], as JSON.
	JournalLabel = "swarmplace.steering"
	// UndoLabel holds the docker command that frees the service, for when no swarmplace is left to do it.
	UndoLabel = "swarmplace.steering.undo"

	journalVersion = 1
)

const (
	// nodeID is Swarm's node.id. Keys have no case, and this spelling tells our constraints from the user's.
	nodeID = "Node.Id"
	// oneAtATime is an update delay so long that Swarm makes only the first batch of tasks.
	oneAtATime = 24 * time.Hour
)

// nowhere is a platform that no node has. Unlike a constraint, it does not bind the tasks that run.
var nowhere = api.Platform{OS: "swarmplace", Architecture: "none"}

// Journal is what an operation is doing to a service.
type Journal struct {
	Version int `json:"version"`
	// Write differs for every write, so that one by someone else, which takes the label along, can be told.
	Write string `json:"write"`
	// Replicas is the count to end with, and Interim the one that was written.
	Replicas int   `json:"replicas"`
	Interim  int   `json:"interim"`
	Move     *Move `json:"move,omitempty"`
	// Trial marks the write of a [Try].
	Trial bool `json:"trial,omitempty"`
	// Narrowed is nil while the service has its own placement.
	Narrowed *narrowed `json:"narrowed,omitempty"`
}

// narrowed holds the user's settings that a step has replaced, and the cap that it set.
type narrowed struct {
	MaxReplicas  uint64                    `json:"max_replicas,omitempty"`
	Preferences  []api.PlacementPreference `json:"preferences,omitempty"`
	Platforms    []api.Platform            `json:"platforms,omitempty"`
	UpdateConfig *api.UpdateConfig         `json:"update_config,omitempty"`
	Cap          uint64                    `json:"cap,omitempty"`
	// RollbackConfig is replaced only by a [Try].
	RollbackConfig *api.UpdateConfig `json:"rollback_config,omitempty"`
}

func ownSettings(spec *api.ServiceSpec) *narrowed {
	own := spec.TaskTemplate.Placement
	return &narrowed{MaxReplicas: own.MaxReplicas, Preferences: own.Preferences, Platforms: own.Platforms, UpdateConfig: spec.UpdateConfig}
}

// IsSteered reports whether spec is a steering spec.
func IsSteered(spec *api.ServiceSpec) bool { return spec != nil && spec.Labels[JournalLabel] != "" }

// IsUnschedulable reports whether placement is that of a [Mark].
func IsUnschedulable(placement *api.Placement) bool {
	return placement != nil && slices.Contains(placement.Platforms, nowhere)
}

// IsNarrowed reports whether a steering spec has another placement than the user's.
func IsNarrowed(spec *api.ServiceSpec) bool {
	j, err := ReadJournal(spec)
	return err == nil && j.Narrowed != nil
}

// IsNarrowing reports whether a task's placement has a platform or a constraint that only steering gives.
func IsNarrowing(placement *api.Placement) bool {
	isOurs := func(constraint string) bool { return strings.HasPrefix(constraint, nodeID) }
	return IsUnschedulable(placement) || placement != nil && slices.ContainsFunc(placement.Constraints, isOurs)
}

// ReadJournal returns the journal of a steering spec. If someone has scaled the service since, theirs is the count to end with.
func ReadJournal(spec *api.ServiceSpec) (Journal, error) {
	var j Journal
	if err := json.Unmarshal([]byte(spec.Labels[JournalLabel]), &j); err != nil || spec.Mode.Replicated == nil || j.Replicas < 0 {
		return j, fmt.Errorf("the label %s of %s is damaged; check the service's placement, and remove the label", JournalLabel, spec.Name)
	}
	if j.Version > journalVersion {
		return j, fmt.Errorf("a newer swarmplace left %s unfinished, in format %d; upgrade, or run that version again", spec.Name, j.Version)
	}
	if replicas := replicasOf(spec); replicas != j.Interim {
		j.Replicas, j.Interim, j.Move = replicas, replicas, nil
	}
	return j, nil
}

func replicasOf(spec *api.ServiceSpec) int {
	if spec.Mode.Replicated == nil || spec.Mode.Replicated.Replicas == nil {
		return 1
	}
	return int(*spec.Mode.Replicated.Replicas)
}

// Clean returns spec as it will be once steering has ended. What someone else has changed meanwhile stays.
func Clean(spec api.ServiceSpec) (api.ServiceSpec, error) {
	if !IsSteered(&spec) {
		return spec, nil
	}
	j, err := ReadJournal(&spec)
	if err != nil {
		return spec, err
	}
	spec.Labels = maps.Clone(spec.Labels)
	delete(spec.Labels, JournalLabel)
	delete(spec.Labels, UndoLabel)
	spec.Mode.Replicated = &api.ReplicatedService{Replicas: new(uint64(j.Replicas))}
	own := j.Narrowed
	if own == nil {
		return spec, nil
	}
	placement := ownPlacement(&spec)
	placement.Constraints = slices.DeleteFunc(placement.Constraints, func(c string) bool { return strings.HasPrefix(c, nodeID) })
	theirs := slices.DeleteFunc(placement.Preferences, func(p api.PlacementPreference) bool {
		return p.Spread == nil || strings.HasPrefix(p.Spread.SpreadDescriptor, nodeLabels+StandingLabelPrefix)
	})
	placement.Preferences = slices.Concat(own.Preferences, theirs)
	if placement.MaxReplicas == own.Cap {
		placement.MaxReplicas = own.MaxReplicas
	}
	if IsUnschedulable(placement) {
		placement.Platforms = own.Platforms
	}
	if spec.UpdateConfig != nil && spec.UpdateConfig.Delay == oneAtATime {
		spec.UpdateConfig = own.UpdateConfig
	}
	if j.Trial && spec.RollbackConfig != nil && spec.RollbackConfig.Delay == oneAtATime {
		spec.RollbackConfig = own.RollbackConfig
	}
	return spec, nil
}

// Edit returns the spec that a step writes, given the clean one and the count that the service has now.
// With byLabel, an [Add] leaves the placement alone. move may be nil.
func Edit(clean api.ServiceSpec, step Step, replicas int, byLabel bool, move *Move) api.ServiceSpec {
	spec := clean
	j := Journal{Version: journalVersion, Write: NewToken(), Replicas: replicasOf(&clean), Interim: replicas, Move: move}
	placement := ownPlacement(&spec)
	narrow := func(n Narrowing) {
		j.Narrowed = ownSettings(&spec)
		n.apply(placement)
		j.Narrowed.Cap = placement.MaxReplicas
	}
	update := func(tasks int, order api.UpdateOrder) {
		spec.UpdateConfig = &api.UpdateConfig{Parallelism: uint64(tasks), Delay: oneAtATime, FailureAction: api.UpdateFailureActionContinue, Order: order}
	}
	switch step := step.(type) {
	case Add:
		if j.Interim = step.Replicas; !byLabel {
			narrow(step.Narrowing)
		}
	case Mark:
		narrow(Narrowing{Deny: step.Nodes})
		placement.Platforms = []api.Platform{nowhere}
		update(step.Slots, api.UpdateOrderStartFirst)
	case Try:
		j.Trial, j.Narrowed = true, ownSettings(&spec)
		j.Narrowed.Preferences, j.Narrowed.Cap = nil, placement.MaxReplicas // they stay in the spec
		if update(1, api.UpdateOrderStartFirst); step.Exclusive {
			j.Narrowed.RollbackConfig, spec.RollbackConfig = spec.RollbackConfig, spec.UpdateConfig
			placement.Platforms = []api.Platform{nowhere}
		}
	case Replace:
		narrow(step.Narrowing)
		update(1, api.UpdateOrderStopFirst)
	case Open:
		j.Interim = step.Replicas
	case Finish:
		spec.Mode.Replicated = &api.ReplicatedService{Replicas: new(uint64(step.Replicas))}
		return spec
	case Lower:
		return Edit(clean, Finish(step), replicas, byLabel, move)
	default:
		return spec
	}
	if add, isAdd := step.(Add); isAdd && j.Narrowed != nil && add.isEmpty() && len(j.Narrowed.Preferences) == 0 {
		j.Narrowed = nil
	}
	spec.Mode.Replicated = &api.ReplicatedService{Replicas: new(uint64(j.Interim))}
	encoded, _ := json.Marshal(j) // it is plain data
	spec.Labels = map[string]string{JournalLabel: string(encoded), UndoLabel: undoCommand(&spec, j)}
	maps.Copy(spec.Labels, clean.Labels)
	return spec
}

func (n Narrowing) apply(placement *api.Placement) {
	if n.Only != "" {
		placement.Constraints = append(placement.Constraints, nodeID+"=="+n.Only)
	} else {
		for _, node := range n.Deny {
			placement.Constraints = append(placement.Constraints, nodeID+"!="+node)
		}
	}
	if n.Cap > 0 && (placement.MaxReplicas == 0 || uint64(n.Cap) < placement.MaxReplicas) {
		placement.MaxReplicas = uint64(n.Cap)
	}
	// The plan has met the user's preferences already. A pointer takes their place, and never stands beside one.
	placement.Preferences = nil
	if n.Point != "" {
		placement.Preferences = spreadOver(nodeLabels + StandingLabelPrefix + n.Point)
	}
}

// undoCommand returns a shell command that frees a steering spec.
func undoCommand(spec *api.ServiceSpec, j Journal) string {
	// No flag removes a platform or an update config. The spec before such a step is never narrowed.
	if spec.UpdateConfig != nil && spec.UpdateConfig.Delay == oneAtATime {
		return "docker service rollback --detach " + quote(spec.Name)
	}
	words := []string{"docker service update --detach --label-rm", JournalLabel, "--label-rm", UndoLabel}
	// With a replica too many, it is for the operator to say which goes.
	if j.Interim < j.Replicas {
		words = append(words, "--replicas", strconv.Itoa(j.Replicas))
	}
	if own, placement := j.Narrowed, spec.TaskTemplate.Placement; own != nil {
		words = append(words, "--replicas-max-per-node", strconv.FormatUint(own.MaxReplicas, 10))
		for _, constraint := range placement.Constraints {
			if strings.HasPrefix(constraint, nodeID) {
				words = append(words, "--constraint-rm", quote(constraint))
			}
		}
		words = appendPreferences(words, "--placement-pref-rm", placement.Preferences)
		words = appendPreferences(words, "--placement-pref-add", own.Preferences)
	}
	return strings.Join(append(words, quote(spec.Name)), " ")
}

func appendPreferences(words []string, flag string, preferences []api.PlacementPreference) []string {
	for _, preference := range preferences {
		if preference.Spread != nil {
			words = append(words, flag, quote("spread="+preference.Spread.SpreadDescriptor))
		}
	}
	return words
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
