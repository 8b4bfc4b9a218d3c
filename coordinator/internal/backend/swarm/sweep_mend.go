package swarm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// clearUp ends what dead operations have left, and returns the state after that. The caller has the turn.
func (l *Lock) clearUp(ctx context.Context) (*State, error) {
	isOrphan := func(service string) bool { return !isClaimed(l.others, service) }
	state, err := l.backend.observe(ctx)
	if err != nil {
		return nil, err
	}
	if l.lease.Journal != "" {
		if err := l.recoverFormat1(ctx, state); err != nil {
			return nil, err
		}
		if state, err = l.backend.observe(ctx); err != nil {
			return nil, err
		}
	}
	mended, err := l.mend(ctx, state, isOrphan)
	switch {
	case err != nil:
		return nil, err
	case l.lease.Interrupted != "":
		l.backend.noticef("cleared up after the interrupted %s; run it again to complete it", l.lease.Interrupted)
	case len(mended) > 0:
		l.backend.noticef("cleared up what an interrupted operation had left of %v", mended)
	}
	if l.lease.Journal = ""; len(mended) == 0 {
		return state, nil
	}
	return l.backend.observe(ctx)
}

// finish ends what this operation has left unfinished, and says what it has to leave.
func (l *Lock) finish(ctx context.Context, isOwn func(service string) bool) error {
	state, err := l.backend.observe(ctx)
	if err != nil {
		return err
	}
	if _, err := l.mend(ctx, state, isOwn); err != nil {
		return err
	}
	l.backend.noteDelays(state.leftovers(isOwn))
	return nil
}

func (b *Backend) noteDelays(leftovers []leftover) {
	noted := map[string]bool{}
	for _, left := range leftovers {
		if left.delayedBy != "" && !noted[left.service] {
			noted[left.service] = true
			b.noticef("the steering of %s is not yet cleared up: %s. A manager's agent, or `swarmplace sweep`, does it later", left.service, left.delayedBy)
		}
	}
}

// mend undoes the leftovers of the services that isWanted picks, as far as that is harmless. It returns the services' names.
func (l *Lock) mend(ctx context.Context, state *State, isWanted func(service string) bool) (mended []string, err error) {
	if err := l.lease.Check(ctx); err != nil {
		return nil, err
	}
	var errs []error
	var nodes, withoutHandle []string
	for _, left := range state.leftovers(isWanted) {
		switch {
		case left.nodeID != "" && left.delayedBy == "":
			nodes = append(nodes, left.nodeID)
		case left.nodeID != "" && state.mustOpenBySpec(left) && !slices.Contains(withoutHandle, left.service):
			withoutHandle = append(withoutHandle, left.service)
			l.backend.noticef("a node cannot be opened to %s without harm, so the service loses its handle instead, and its target for `docker service rollback`", left.service)
			errs = append(errs, l.rewritePlacement(ctx, state.service(left.service).ID, steering.WithoutHandles))
		case left.delayedBy != "":
			continue
		case left.nodeID == "":
			if err := l.mendService(ctx, state, state.service(left.service)); err != nil {
				errs = append(errs, fmt.Errorf("service %s: %w", left.service, err))
			}
		}
		mended = append(mended, left.service)
	}
	_, err = l.backend.relabel(ctx, slices.Compact(nodes), func(_ string, labels map[string]string) {
		maps.DeleteFunc(labels, steersOneOf(isWanted))
	})
	for _, service := range mended {
		l.setUnfinished(service, false)
	}
	return slices.Compact(slices.Sorted(slices.Values(mended))), errors.Join(append(errs, err)...)
}

func (l *Lock) mendService(ctx context.Context, state *State, service *api.Service) error {
	if state.needsStarting(service) {
		return l.startAgain(ctx, state, service)
	}
	stored, tasks := state.stored(service), state.tasks[service.ID]
	s, seen := l.steer(state, service), l.backend.describe(stored, tasks)
	if !seen.Steered {
		return s.run(ctx, &steering.Resize{Replicas: seen.Replicas})
	}
	journal, err := steering.ReadJournal(&stored.Spec)
	if err != nil {
		return err
	}
	if journal.Trial && swarmrules.IsUpdating(stored) && !steering.IsSteered(stored.PreviousSpec) {
		return l.backend.undoTrial(ctx, service.ID)
	}
	if s.move = journal.Move; swarmrules.HasNewVersion(stored, tasks) {
		// Someone's update has taken the steering spec along. It is freed now, and its count is put right afterwards.
		return s.Write(ctx, steering.Open{Replicas: seen.Replicas})
	}
	return s.run(ctx, steering.Recover(journal, seen))
}

// mustOpenBySpec reports whether a node that cannot be written to is closed to a service that had better lose its handle.
func (s *State) mustOpenBySpec(left leftover) bool {
	service := s.service(left.service)
	node := find(s.nodes, func(node *api.Node) bool { return node.ID == left.nodeID })
	if service == nil || service.Spec.Mode.Replicated == nil {
		return false
	}
	isClosed := slices.ContainsFunc([]string{steering.ClosedPrefix, steering.OldGatePrefix}, func(prefix string) bool {
		token := steering.Token(service.Spec.TaskTemplate.Placement, prefix+left.service)
		return token != "" && token == node.Spec.Labels[prefix+left.service]
	})
	tasks := s.tasks[service.ID]
	isFree := swarmrules.IsSettled(service, tasks) && !swarmrules.IsUpdating(service) && len(s.hasOldLogin(service)) == 0 && !hasFailedTrial(service)
	return isClosed && (isFree || tasks.Any(swarmrules.IsUnschedulable))
}

// rewritePlacement gives a service the placement that edit returns, and then gives its rollback target the same.
func (l *Lock) rewritePlacement(ctx context.Context, id string, edit func(api.ServiceSpec) api.ServiceSpec) (err error) {
	for writes := 0; writes < 2 && err == nil; writes++ {
		if err = l.lease.Check(ctx); err == nil {
			err = l.backend.updateService(ctx, id, func(current *api.Service, raw rawSpec) error {
				return raw.set(edit(current.Spec).TaskTemplate.Placement, "TaskTemplate", "Placement")
			})
		}
	}
	return err
}

// journalFormat1 is what a holder of a lock of format 1 recorded in it.
type journalFormat1 struct {
	// Scales lists the services whose count was rising in steps. At From, a service is untouched.
	Scales []struct {
		Service string `json:"service"`
		// Token tells the spec that the operation wrote from anyone else's.
		Token string `json:"token"`
		From  uint64 `json:"from"`
		To    uint64 `json:"to"`
	} `json:"scales"`
	// Move had its source closed over the old task, and an update config of its own.
	Move *struct {
		ServiceID    string            `json:"service_id"`
		UpdateConfig *api.UpdateConfig `json:"update_config"`
	} `json:"move"`
}

// isMovingFormat1 knows a move's spec by its update delay.
func isMovingFormat1(spec *api.ServiceSpec) bool {
	return spec != nil && spec.UpdateConfig != nil && spec.UpdateConfig.Delay == 24*time.Hour
}

// recoverFormat1 opens the gates of an operation that held a lock of format 1, undoes its move, and completes its scalings.
func (l *Lock) recoverFormat1(ctx context.Context, state *State) error {
	var journal journalFormat1
	if err := json.Unmarshal([]byte(l.lease.Journal), &journal); err != nil {
		l.backend.noticef("the interrupted operation's journal is unreadable, so check its services: %v", err)
	}
	refused, err := l.backend.relabel(ctx, slices.Sorted(maps.Keys(state.nodeNames)), func(_ string, labels map[string]string) {
		maps.DeleteFunc(labels, isSteeringLabel)
	})
	if err != nil {
		return err
	}
	for _, scale := range journal.Scales {
		err := l.backend.updateService(ctx, scale.Service, func(service *api.Service, raw rawSpec) error {
			token := steering.Token(service.Spec.TaskTemplate.Placement, steering.OldGatePrefix+scale.Service)
			if replicas := servicespec.Replicas(&service.Spec); token != scale.Token || replicas <= scale.From || replicas >= scale.To {
				return errSkip
			}
			return raw.set(scale.To, "Mode", "Replicated", "Replicas")
		})
		if err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("bring %s to its %d replicas: %w", scale.Service, scale.To, err)
		}
	}
	if journal.Move == nil {
		return nil
	}
	service := find(state.services, func(s *api.Service) bool { return s.ID == journal.Move.ServiceID })
	switch {
	case service == nil || !isMovingFormat1(&service.Spec) && !isMovingFormat1(service.PreviousSpec):
		return nil
	case !isMovingFormat1(&service.Spec):
		return l.backend.updateService(ctx, service.ID, func(*api.Service, rawSpec) error { return nil })
	}
	s := l.steer(state, service)
	s.adjust = func(spec api.ServiceSpec) api.ServiceSpec {
		if spec.UpdateConfig = journal.Move.UpdateConfig; len(refused) > 0 {
			return steering.WithoutHandles(spec)
		}
		return spec
	}
	if err := s.run(ctx, &steering.Withdraw{}); err != nil {
		return fmt.Errorf("undo the move of %s: %w", service.Spec.Name, err)
	}
	return nil
}
