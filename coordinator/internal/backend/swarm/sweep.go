package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// labelCheckEvery is how soon derived labels follow a change of a node's level,
// and how soon a leftover goes that could not be undone at the time.
const labelCheckEvery = 10 * time.Second

// Sweeper clears up after operations that died. It has to be asked repeatedly,
// since a holder is known to be dead only by watching the lock.
type Sweeper struct {
	backend         *Backend
	contender       *lease.Contender
	labelsCheckedAt time.Time
}

// Sweeper returns a sweeper that does not wait for the lease of deadHolder, if one is named.
func (b *Backend) Sweeper(deadHolder string) backend.Sweeper {
	contender := b.contender("sweep")
	contender.Dead = deadHolder
	return &Sweeper{backend: b, contender: contender}
}

// Sweep looks once. It reports whether to look again, because a holder may be dead or had the turn.
// Unless thorough is set it reads only nodes and steered services, which is cheap enough to do all day.
func (s *Sweeper) Sweep(ctx context.Context, thorough bool) (again bool, err error) {
	held, isUnsure, err := s.contender.TryTakeOver(ctx)
	if err != nil || held == nil && isUnsure {
		return isUnsure, err
	}
	if held == nil {
		if !thorough && time.Since(s.labelsCheckedAt) < labelCheckEvery {
			return false, nil
		}
		s.labelsCheckedAt = time.Now()
		if isDue, err := s.isDue(ctx, thorough); !isDue {
			return false, err
		}
		if held, _, err = s.contender.TryAcquire(ctx); held == nil {
			return err == nil, err
		}
	}
	lock := s.backend.newLock(held)
	state, err := lock.clearUp(ctx)
	if err != nil {
		return false, errors.Join(err, lock.giveUp(ctx))
	}
	_, err = lock.deriveLabels(ctx, requirementsOf(state.services), state.nodes)
	return false, errors.Join(err, lock.Unlock(ctx))
}

// isDue reports whether there is something to mend. It takes no lock, so that a sweep of a sound cluster writes nothing.
func (s *Sweeper) isDue(ctx context.Context, thorough bool) (bool, error) {
	if !thorough {
		if hasTraces, err := s.hasTraces(ctx); !hasTraces {
			return false, err
		}
	}
	state, err := s.backend.observe(ctx)
	if err != nil {
		return false, err
	}
	claims := readClaims(state.holders())
	leftovers := state.leftovers(func(service string) bool { return !isClaimed(claims, service) })
	if thorough {
		s.backend.noteDelays(leftovers)
	}
	isMendable := func(left leftover) bool {
		return left.delayedBy == "" || left.nodeID != "" && state.mustOpenBySpec(left)
	}
	required := requirementsOf(state.services).with(claims)
	canDerive := func(node api.Node) bool {
		return harmOfLabels(node, required.labelsFor(node), state.asStored(), state.tasks) == ""
	}
	return slices.ContainsFunc(leftovers, isMendable) || slices.ContainsFunc(required.outdated(state.nodes), canDerive), nil
}

// hasTraces reports whether a node or a service is being steered, or a derived label is wrong.
func (s *Sweeper) hasTraces(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	nodes, err := s.backend.docker.NodeList(ctx, client.NodeListOptions{})
	if err != nil {
		return false, fmt.Errorf("list the Swarm's nodes: %w", err)
	}
	if anyHasLabel(nodes.Items, isSteeringLabel) {
		return true, nil
	}
	isLevel := func(label, _ string) bool {
		return isDerived(label, "") || strings.HasPrefix(label, "swarmplace.attribute.")
	}
	usesLevels, wanted := anyHasLabel(nodes.Items, isLevel), client.ServiceListOptions{}
	if !usesLevels {
		wanted.Filters = client.Filters{}.Add("label", steering.JournalLabel)
	}
	services, err := s.backend.docker.ServiceList(ctx, wanted)
	if err != nil {
		return false, fmt.Errorf("list the Swarm's services: %w", err)
	}
	isSteered := func(service api.Service) bool { return steering.IsSteered(&service.Spec) }
	return slices.ContainsFunc(services.Items, isSteered) || usesLevels && len(requirementsOf(services.Items).outdated(nodes.Items)) > 0, nil
}

func anyHasLabel(nodes []api.Node, matches func(label, value string) bool) bool {
	return slices.ContainsFunc(nodes, func(node api.Node) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(node.Spec.Labels)), func(label string) bool { return matches(label, "") })
	})
}

func isSteeringLabel(label, _ string) bool {
	_, isOurs := steering.ServiceOfLabel(label)
	return isOurs
}

func isStandingLabel(label, _ string) bool {
	return strings.HasPrefix(label, steering.StandingLabelPrefix)
}

// leftover is something that an operation has yet to undo, on one service.
type leftover struct {
	service string
	// nodeID names a node that has the service's label. It is empty for what is in the service itself.
	nodeID string
	// delayedBy says why it cannot be undone now without harm, if it cannot.
	delayedBy string
}

// leftovers lists what operations have not undone, among the services that isWanted picks.
func (s *State) leftovers(isWanted func(service string) bool) (found []leftover) {
	for _, node := range s.nodes {
		kept := maps.Clone(node.Spec.Labels)
		if maps.DeleteFunc(kept, steersOneOf(isWanted)); len(kept) == len(node.Spec.Labels) {
			continue
		}
		harm := harmOfLabels(node, kept, s.asStored(), s.tasks)
		for _, label := range slices.Sorted(maps.Keys(node.Spec.Labels)) {
			if service, isOurs := steering.ServiceOfLabel(label); isOurs && isWanted(service) {
				found = append(found, leftover{service, node.ID, harm})
			}
		}
	}
	for _, service := range s.asStored() {
		tasks := s.tasks[service.ID]
		isSteered := steering.IsSteered(&service.Spec)
		if s.needsStarting(&service) && isWanted(service.Spec.Name) {
			found = append(found, leftover{service: service.Spec.Name})
			continue
		}
		if hasFailedTrial(&service) || !isWanted(service.Spec.Name) || !isSteered && !steering.IsSteered(service.PreviousSpec) && !s.hasStuckTask(&service) {
			continue
		}
		entry := leftover{service: service.Spec.Name}
		if _, err := steering.Clean(service.Spec); err != nil {
			entry.delayedBy = err.Error()
		} else if swarmrules.HasNewVersion(&service, tasks) && (!isSteered || !steering.IsNarrowed(&service.Spec)) {
			entry.delayedBy = "a write would hurry its update, or resume it"
		}
		found = append(found, entry)
	}
	return found
}

// steersOneOf returns a test for the node labels that steer the services that isWanted picks.
func steersOneOf(isWanted func(service string) bool) func(label, value string) bool {
	return func(label, _ string) bool {
		service, isOurs := steering.ServiceOfLabel(label)
		return isOurs && isWanted(service)
	}
}

// forgottenAfter is several times the second within which a working scheduler gives a task a node, or a reason.
const forgottenAfter = 4 * time.Second

// isForgotten reports whether the scheduler has dropped a task. It does that to one that finds
// no node after its service has been written to, and then does not try it again, even once there is room.
func (b *Backend) isForgotten(service *api.Service, task *api.Task) bool {
	return swarmrules.IsUnassigned(task) && b.isOverlooked(task, forgottenAfter) && task.CreatedAt.Before(service.UpdatedAt)
}

// isStuck reports whether a task will get no node unless it is made again.
func (b *Backend) isStuck(service *api.Service, task *api.Task) bool {
	isDenied := swarmrules.IsUnassigned(task) && steering.IsNarrowing(task.Spec.Placement) && !swarmrules.HasPlacementOf(service, task)
	return isDenied && swarmrules.IsUnschedulable(task) || b.isForgotten(service, task)
}

// hasStuckTask looks only at the services that swarmplace has written to.
func (s *State) hasStuckTask(service *api.Service) bool {
	if service.Spec.Mode.Replicated == nil {
		return false
	}
	stuck := s.tasks[service.ID].Where(func(task *api.Task) bool { return s.backend.isStuck(service, task) })
	if len(stuck) == 0 {
		return false
	}
	_, isOurs := s.lastDeployOf(service)
	return isOurs || steering.IsNarrowing(stuck[0].Spec.Placement) || differ(&service.Spec, new(steering.WithoutHandles(service.Spec)))
}
