package operate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// applyDeployment creates, updates, scales and prunes services.
type applyDeployment struct{ backend.Deployment }

func (s applyDeployment) run(ctx context.Context, _ *Executor, _ backend.Lock) error {
	return s.Apply(ctx)
}

type setAvailability struct {
	nodeID string
	to     placement.Availability
}

func (s setAvailability) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.SetAvailability(ctx, s.nodeID, s.to)
}

type setStrategy placement.Strategy

func (s setStrategy) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.SetStrategy(ctx, placement.Strategy(s))
}

// setHome makes node the home of volumes, which is keyed by service.
type setHome struct {
	volumes map[string][]string
	node    string
}

func (s setHome) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.Adopt(ctx, s.volumes, s.node)
}

type removeStack struct {
	name     string
	wasFound bool
}

func (s *removeStack) run(ctx context.Context, _ *Executor, lock backend.Lock) (err error) {
	s.wasFound, err = lock.Remove(ctx, s.name)
	return err
}

type releaseStack struct {
	name   string
	unheld []backend.Pin
}

func (s *releaseStack) run(ctx context.Context, _ *Executor, lock backend.Lock) (err error) {
	s.unheld, err = lock.Release(ctx, s.name)
	return err
}

// moveReplicas makes moves one by one, and logs each.
type moveReplicas struct {
	cluster *observe.Cluster
	// moves are as the log will have them, but for their time and outcome.
	moves []autopilot.Decision
	// drained, if set, names a node that others are to place nothing on meanwhile.
	drained string
	settle  time.Duration
	// areIndependent says that no move counts on an earlier one, so that each is tried.
	areIndependent bool
	made           int
}

func (s *moveReplicas) run(ctx context.Context, e *Executor, lock backend.Lock) error {
	var moves []placement.Move
	for _, decision := range s.moves {
		moves = append(moves, decision.Move())
	}
	if err := lock.ClaimMoves(ctx, moves, s.drained); err != nil {
		return err
	}
	var errs []error
	for _, decision := range s.moves {
		err := s.checkNodes(ctx, e, decision)
		if err == nil {
			e.noticef("moving %s from %s to %s", decision.Service, decision.From, decision.To)
			err = e.logMove(ctx, decision, lock.Move(ctx, decision.Move(), s.settle))
		}
		switch {
		case err == nil:
			s.made++
		case !s.areIndependent || ctx.Err() != nil:
			return errors.Join(append(errs, err)...)
		case errors.Is(err, backend.ErrNotBegun):
			e.noticef("%v", err) // it shows as a drift, and is no failure
		default:
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// checkNodes fails if the destination cannot get the image, or either node has gone silent since the plan.
func (s *moveReplicas) checkNodes(ctx context.Context, e *Executor, move autopilot.Decision) error {
	if _, err := e.pull(ctx, pullsFor(s.cluster, move), move.Service+" was not moved"); err != nil {
		return err
	}
	load, _ := e.Agent.Load(ctx) // without it, every node is silent
	for _, name := range []string{move.From, move.To} {
		node := s.cluster.Node(name)
		if node == nil || node.Stale || name == s.drained || s.areIndependent {
			continue
		}
		now := observe.Join(backend.Inventory{Snapshot: placement.Snapshot{Nodes: []placement.Node{*node}}}, load)
		if now.Snapshot.Nodes[0].Stale {
			return fmt.Errorf("%s was not moved, because %s has stopped reporting; check its agent, and run the command again", move.Service, name)
		}
	}
	return nil
}

// logMove records a move that was tried, and returns failure.
func (e *Executor) logMove(ctx context.Context, move autopilot.Decision, failure error) error {
	move.At, move.Outcome = e.Now(), autopilot.Moved
	if failure != nil {
		move.Outcome, move.Detail = autopilot.Failed, failure.Error()
	}
	e.Agent.Count(ctx, agentapi.Count{Counter: "moves", Outcome: string(move.Outcome)})
	switch err := e.Backend.Record(ctx, move); {
	case err != nil && move.Automatic:
		return errors.Join(failure, err) // the cool-downs and the budget rest on the log
	case err != nil:
		e.noticef("this move was not logged: %v", err)
	}
	return failure
}
