package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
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
		labels := merged(node.Spec.Labels, nil)
		required.derive(labels)
		return harmOfLabels(node, labels, state.asStored(), state.tasks) == ""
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
	if slices.ContainsFunc(nodes.Items, hasSteeringLabels) {
		return true, nil
	}
	usesLevels, wanted := slices.ContainsFunc(nodes.Items, hasLevels), client.ServiceListOptions{}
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

func hasLevels(node api.Node) bool {
	for label := range node.Spec.Labels {
		if isDerived(label, "") || strings.HasPrefix(label, "swarmplace.attribute.") {
			return true
		}
	}
	return false
}

func hasSteeringLabels(node api.Node) bool {
	return len(withoutSteeringLabels(node.Spec.Labels, everyService)) < len(node.Spec.Labels)
}

func isSteeringLabel(label, _ string) bool {
	_, isOurs := steering.ServiceOfLabel(label)
	return isOurs
}

func isStandingLabel(label, _ string) bool {
	return strings.HasPrefix(label, steering.StandingLabelPrefix)
}
