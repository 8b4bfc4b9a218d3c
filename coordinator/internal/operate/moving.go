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

// DefaultParallel is how many moves are under way at once, unless the operator says otherwise.
const DefaultParallel = 4

// moveReplicas makes moves, and logs each.
type moveReplicas struct {
	cluster *observe.Cluster
	// moves are as the log will have them, but for their time and outcome.
	moves []autopilot.Decision
	// drained, if set, names a node that others are to place nothing on meanwhile.
	drained string
	settle  time.Duration
	// parallel is the most that are under way at once. Zero is one.
	parallel int
	// areIndependent says that no move counts on an earlier one, so that each is tried.
	areIndependent bool
	// mayStay holds the services for which a destination that will not take the replica is no failure.
	mayStay map[string]bool
	// wasMade runs parallel to moves, once they have begun.
	wasMade []bool
}

func (s *moveReplicas) run(ctx context.Context, e *Executor, lock backend.Lock) error {
	var moves []placement.Move
	for _, decision := range s.moves {
		moves = append(moves, decision.Move())
	}
	if err := lock.ClaimMoves(ctx, moves, s.drained); err != nil {
		return err
	}
	type outcome struct {
		index int
		err   error
	}
	s.wasMade = make([]bool, len(moves))
	queue, outcomes := newQueue(moves), make(chan outcome)
	var errs []error
	for underWay, isHalted := 0, false; ; underWay-- {
		for ; !isHalted && underWay < max(1, s.parallel); underWay++ {
			i, ok := queue.next()
			if !ok {
				break
			}
			go func() { outcomes <- outcome{i, s.make(ctx, e, lock, s.moves[i])} }()
		}
		if underWay == 0 {
			return errors.Join(errs...)
		}
		ended := <-outcomes
		switch queue.end(ended.index); {
		case ended.err == nil:
			s.wasMade[ended.index] = true
		case s.areIndependent && ctx.Err() == nil && s.isExcused(moves[ended.index], ended.err):
			e.noticef("%v", ended.err) // it shows as a drift, and is no failure
		default:
			errs, isHalted = append(errs, ended.err), !s.areIndependent || ctx.Err() != nil
		}
	}
}

func (s *moveReplicas) isExcused(move placement.Move, err error) bool {
	return errors.Is(err, backend.ErrNotBegun) || s.mayStay[move.Service] && errors.Is(err, backend.ErrStays)
}

func (s *moveReplicas) make(ctx context.Context, e *Executor, lock backend.Lock, move autopilot.Decision) error {
	if err := s.checkNodes(ctx, e, move); err != nil {
		return err
	}
	e.noticef("moving %s from %s to %s", move.Service, move.From, move.To)
	move.Began = e.Now().Add(s.cluster.Inventory().ClockOffset)
	return e.logMove(ctx, move, lock.Move(ctx, move.Move(), s.settle))
}

// queue hands out a plan's moves. One may pass an earlier one only if neither can count on the other.
type queue struct {
	moves              []placement.Move
	hasBegun, hasEnded []bool
}

func newQueue(moves []placement.Move) *queue {
	return &queue{moves, make([]bool, len(moves)), make([]bool, len(moves))}
}

// next returns the first move that may begin. Two may share a source, where both only free room, but no other node and no service.
func (q *queue) next() (index int, ok bool) {
	services, sources, destinations := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, move := range q.moves {
		if q.hasEnded[i] {
			continue
		}
		mustWait := services[move.Service] || destinations[move.To] || sources[move.To] || destinations[move.From]
		if !q.hasBegun[i] && !mustWait {
			q.hasBegun[i] = true
			return i, true
		}
		services[move.Service], sources[move.From], destinations[move.To] = true, true, true
	}
	return 0, false
}

func (q *queue) end(index int) { q.hasEnded[index] = true }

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
	move = e.signed(move)
	move.Outcome = autopilot.Moved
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
