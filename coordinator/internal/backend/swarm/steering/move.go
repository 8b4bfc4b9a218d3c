package steering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
)

// Move is one replica's change of node. It is kept in the [Journal] while the service has a replica too many.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Slots lists those that the service had before.
	Slots []int `json:"slots"`
	// Anywhere accepts any other node than From, if To cannot be pointed at. That suits a drain.
	Anywhere bool `json:"anywhere,omitempty"`
}

func (m Move) accepts(node string) bool {
	return node == m.To || m.Anywhere && node != "" && node != m.From
}

// ErrUnreachable is the error for a move that is not begun, because its replica would land elsewhere.
var ErrUnreachable = errors.New(spread.Limit)

// ErrMisplaced is in the error of a start-first move whose new task did not go where it should.
var ErrMisplaced = errors.New("was given another node by Swarm")

// ErrNoNode is in the error of a start-first move whose new task had nowhere to go.
var ErrNoNode = errors.New("found no node")

// maxSpares bounds the replicas that are added on the source, only so that the destination has fewer than half.
const maxSpares = 2

// CanOverlap reports whether the new replica can be added before the old one goes, given where the replicas are.
// It returns [ErrUnreachable] if the move cannot be made either way.
func (m Move) CanOverlap(r Rules, have Counts) (bool, error) {
	isRival := func(node string) bool { return node != m.To && r.isOpen(node) && have[node] <= have[m.To] }
	rivals := slices.DeleteFunc(have.Nodes(), func(node string) bool { return !isRival(node) })
	switch {
	case len(rivals) == 0 || r.CanPoint() && spread.Lead(have[m.To], have.Total()) > 0:
		return true, nil
	case m.Anywhere && (len(rivals) > 1 || rivals[0] != m.From):
		return true, nil
	case len(rivals) > 1 || rivals[0] != m.From:
		return false, ErrUnreachable
	}
	return have[m.To]-have[m.From] < maxSpares, nil
}

// StartFirst adds a replica on the destination, and removes one from the source once that has run for settle.
// If it does not, the new one is removed instead, and the old one is untouched.
func (m Move) StartFirst(ctx context.Context, swarm Swarm, r Rules, settle time.Duration) error {
	grow := &growth{Move: m, rules: r}
	if _, err := Run(ctx, swarm, grow); err != nil {
		return err
	}
	arrival := &arrival{taskIDs: grow.added, settle: settle, failure: grow.failure}
	if _, err := Run(ctx, swarm, arrival); err != nil {
		return err
	}
	seen, err := Run(ctx, swarm, &shrinkage{Move: m, hasArrived: arrival.failure == nil, resize: Resize{Replicas: len(m.Slots)}})
	switch {
	case err != nil:
		return err
	case arrival.failure != nil:
		return fmt.Errorf("the move was undone, as the new task %w", arrival.failure)
	case seen.active()[m.From] >= grow.onSource:
		return errors.New("Swarm removed another replica than the one on the source")
	}
	return nil
}

// StopFirst replaces a task in its own slot, so that the replica keeps its number and never runs twice.
// If the new task does not run for settle, the replica goes back.
func (m Move) StopFirst(ctx context.Context, swarm Swarm, r Rules, settle time.Duration) error {
	task, err := m.replace(ctx, swarm, r)
	if err != nil {
		return err
	}
	arrival := &arrival{taskIDs: []string{task.ID}, settle: settle}
	seen, err := Run(ctx, swarm, arrival)
	switch {
	case err != nil:
		return err
	case arrival.failure == nil && m.accepts(task.Node):
		return nil
	case arrival.failure == nil:
		return errors.New("it runs on another node, which Swarm chose")
	}
	// Only a task that is alone on its node can be picked out.
	for _, one := range seen.slots() {
		if one.Slot == task.Slot && one.Node != m.From && one.State != Running && seen.occupied()[one.Node] == 1 {
			task, err = Move{From: one.Node, To: m.From}.replace(ctx, swarm, r)
		} else if one.Slot == task.Slot {
			task = one.Task
		}
	}
	if err != nil || task.Node != m.From {
		return errors.Join(fmt.Errorf("the new task %w, and Swarm chose where it restarts", arrival.failure), err)
	}
	return fmt.Errorf("the move was undone, as the new task %w", arrival.failure)
}

// replace returns the task that takes the place of one on the source.
func (m Move) replace(ctx context.Context, swarm Swarm, r Rules) (Task, error) {
	goal := &replacement{Move: m, rules: r}
	seen, err := Run(ctx, swarm, goal)
	if err != nil {
		return Task{}, err
	}
	fresh := seen.where(func(task Task) bool { return !goal.earlier[task.ID] && task.Node != "" })
	if i := slices.IndexFunc(fresh, func(task Task) bool { return task.Node == m.To }); i >= 0 {
		return fresh[i], nil
	}
	if len(fresh) == 0 {
		return Task{}, errors.New(cmp.Or(goal.resize.Drift, "the new task found no node, so Swarm chooses one"))
	}
	return fresh[0], nil
}
