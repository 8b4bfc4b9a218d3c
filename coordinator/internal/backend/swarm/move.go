package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

const oldLoginBar = "its registry login has changed since its tasks started, so Swarm would restart them all"

// Move takes one replica of a service to another node, and returns once it has run
// there for settle. If the service can run twice, the old task stops only after the
// new one is healthy, and a move that fails leaves it untouched.
func (l *Lock) Move(ctx context.Context, move placement.Move, settle time.Duration) error {
	if err := l.steering.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer l.steering.Release(1)
	err := l.move(ctx, move, settle, true)
	// A drain has to empty its node, so it falls back on stopping first, as Docker's does.
	if errors.Is(err, steering.ErrMisplaced) && move.From == l.held.Node {
		err = l.move(ctx, move, settle, false)
	}
	if errors.Is(err, steering.ErrMisplaced) || errors.Is(err, steering.ErrNoNode) {
		err = fmt.Errorf("%w; %w", err, backend.ErrStays)
	}
	if err != nil {
		// The other moves may go on for minutes, and this service must not stay narrowed until they end.
		if ctx.Err() == nil && l.isUnfinished(move.Service) {
			_ = l.finish(ctx, func(service string) bool { return service == move.Service }) // Unlock tries again, and reports a failure
		}
		return fmt.Errorf("move %s from %s to %s: %w", move.Service, move.From, move.To, err)
	}
	if i := slices.Index(l.moves, move); i >= 0 && len(l.moves) > 1 {
		return l.ClaimMoves(ctx, slices.Delete(l.moves, i, i+1), l.held.Node)
	}
	return nil
}

// rest lets other moves write while this one only waits. So of all that are under way, one at most has its service narrowed.
func (l *Lock) rest(ctx context.Context) (resume func()) {
	l.steering.Release(1)
	return func() { _ = l.steering.Acquire(context.WithoutCancel(ctx), 1) } // only its context could make it fail
}

func (l *Lock) move(ctx context.Context, planned placement.Move, settle time.Duration, mayOverlap bool) (err error) {
	state, err := l.awaitRoomFor(ctx, planned)
	if err != nil {
		return err
	}
	service, move := state.service(planned.Service), steering.Move{From: state.nodeIDs[planned.From], To: state.nodeIDs[planned.To]}
	if err := state.checkMove(service, move); err != nil {
		return err
	}
	move.Anywhere = planned.From == l.held.Node
	tasks := state.tasks[service.ID]
	live := tasks.Live()
	for _, task := range live {
		move.Slots = append(move.Slots, task.Slot)
	}
	model, _ := servicespec.Model(asWritten(service.Spec), state.networkDrivers()) // the inventory has reported any bad label
	s, rules := l.steer(state, service), state.rules(&model, service.ID)
	s.isMoving = true
	have := live.PerNode()
	if model.UsesSlot {
		have[move.From]-- // it stops before the new task is placed
	}
	canOverlap, err := move.CanOverlap(rules, have)
	if err != nil {
		return fmt.Errorf("%w: %w", backend.ErrNotBegun, err)
	}
	overlaps := mayOverlap && canOverlap && !model.UsesSlot && (model.StartFirst || len(live) > 1 && !model.KeepsData())
	defer func() {
		if err == nil && s.active[move.To] <= live.PerNode()[move.To] {
			l.backend.noticef("Swarm chose another node than %s for %s, since it could not be steered there without harm", planned.To, planned.Service)
		}
	}()

	// A lone replica that stops first is restarted anyway.
	if overlaps || len(live) > 1 {
		if restarts, err := s.restartsAtAnyWrite(ctx, state, service, &model); err != nil {
			return err
		} else if restarts {
			return fmt.Errorf("%w: %s; `docker service update --force %s` gets that over with", backend.ErrNotBegun, olderEngineBar, planned.Service)
		}
	}

	// With a registry login, the tasks keep their service's placement where they can, so that they can take a new one.
	last, isOurs := state.lastDeployOf(service)
	mayLabel := isOurs && last.Login != "" && rules.AllowsLabels() && len(rules.Open) <= steering.MaxClosed
	if mayLabel && !model.StartFirst && len(live) == 1 {
		l.backend.noteRollbackTarget(state, service, false)
		return move.StopFirst(ctx, &relabelled{s, rules}, rules, settle)
	}
	// Without a pointer, labels cannot outrank the user's preference, and suit only a move that may end anywhere.
	byLabel := rules.ThroughHandle(service.Spec)
	mayLabel = mayLabel && s.token() != "" && (byLabel.CanPoint() || move.Anywhere)
	if ok, _ := move.CanOverlap(byLabel, live.PerNode()); ok && overlaps && mayLabel {
		s.byLabel, rules = true, byLabel
	} else if restarts, err := s.dropHandles(ctx, service, tasks); err != nil {
		return err
	} else if restarts {
		return errors.Join(errors.New(oldLoginBar), s.run(ctx, &steering.Resize{Replicas: len(live)}))
	}

	l.backend.noteRollbackTarget(state, service, false)
	if overlaps {
		s.move = &move
		return move.StartFirst(ctx, s, rules, settle)
	}
	if len(live) > 1 && !model.UsesSlot {
		l.backend.noticef("%s has one replica fewer for a moment, since this one has to stop before it can move", planned.Service)
	}
	return move.StopFirst(ctx, s, rules, settle)
}

func (s *State) checkMove(service *api.Service, move steering.Move) error {
	if service == nil {
		return errors.New("the service is gone")
	}
	tasks := s.tasks[service.ID]
	live := tasks.Live()
	switch {
	case live.PerNode()[move.From] == 0:
		return errors.New("it no longer runs there")
	case !s.isReady(move.To):
		return errors.New("that node has gone down")
	case !swarmrules.IsSettled(service, tasks) || live.Any(swarmrules.IsUnassigned) || uint64(len(live)) != servicespec.Replicas(&service.Spec):
		return errors.New("the service is being updated, or has a replica that does not run")
	case swarmrules.IsUpdating(service) && swarmrules.UpdateStateOf(service) != api.UpdateStateUpdating:
		return errors.New("its last update is paused")
	case len(s.hasOldLogin(service)) > 0:
		return errors.New(oldLoginBar)
	}
	return nil
}

// relabelled makes a [steering.Replace] through the handle, with an update that brings nothing but
// a new token. It suits only a lone replica that stops first.
type relabelled struct {
	*steered
	rules steering.Rules
}

func (r *relabelled) Write(ctx context.Context, step steering.Step) error {
	replace, isReplace := step.(steering.Replace)
	if !isReplace {
		return r.steered.Write(ctx, step)
	}
	token := steering.NewToken()
	r.adjust = func(spec api.ServiceSpec) api.ServiceSpec { return r.rules.WithHandle(spec, token) }
	r.closedValue, replace.Point = token, ""
	err := r.steered.Write(ctx, steering.Relabel{Labels: replace.Labels()})
	if errors.As(err, new(steering.Refusal)) {
		r.adjust = nil
		return r.steered.Write(ctx, step) // the spec can do it too, at the cost of a later login
	} else if err != nil {
		return err
	}
	return r.write(ctx, steering.Open{Replicas: 1})
}

// awaitRoomFor returns the state once a move's destination has room. The task that an earlier move took away may still be stopping there.
func (l *Lock) awaitRoomFor(ctx context.Context, move placement.Move) (*State, error) {
	for started := time.Now(); ; {
		state, err := l.backend.observe(ctx)
		if err != nil {
			return nil, err
		}
		service, to := state.service(move.Service), state.nodeIDs[move.To]
		if service == nil || !state.isReady(to) {
			return state, nil // the move says so
		}
		switch {
		case state.hasRoom(service, to, func(task *api.Task) bool { return !swarmrules.HasEnded(task) }):
			return state, nil
		case !state.hasRoom(service, to, isStaying) || time.Since(started) > swarmrules.StopLimit:
			return nil, fmt.Errorf("%w: that node no longer has room for it, or takes no tasks", backend.ErrNotBegun)
		}
		resume := l.rest(ctx)
		err = backend.Pause(ctx, awaitInterval)
		if resume(); err != nil {
			return nil, err
		}
	}
}

func isStaying(task *api.Task) bool {
	return swarmrules.IsLive(task) && task.DesiredState != api.TaskStateRemove
}

// hasRoom reports whether Swarm would put one more task of a service on a node, beside the tasks that counts picks.
func (s *State) hasRoom(service *api.Service, nodeID string, counts func(*api.Task) bool) bool {
	model, _ := servicespec.Model(asWritten(service.Spec), s.networkDrivers()) // the inventory has reported any bad label
	node := servicespec.Node(find(s.nodes, func(node *api.Node) bool { return node.ID == nodeID }), nodeID)
	var occupants []swarmrules.Occupant
	for _, task := range slices.Concat(append(slices.Collect(maps.Values(s.tasks)), s.removed)...) {
		if task.NodeID == nodeID && counts(task) {
			occupants = append(occupants, s.occupant(task))
		}
	}
	return swarmrules.WouldStart(&model, node, s.tasks[service.ID].Live().PerNode()[nodeID], occupants)
}

func (s *State) occupant(task *api.Task) swarmrules.Occupant {
	held := swarmrules.Occupant{Reserved: swarmrules.ReservedBy(task)}
	if owner := find(s.services, func(other *api.Service) bool { return other.ID == task.ServiceID }); owner != nil {
		model, _ := servicespec.Model(owner.Spec, nil) // its labels are not needed
		held.HostPorts = model.HostPorts
	}
	return held
}
