package steering

import (
	"context"
	"errors"
	"time"
)

// Goal is what steering wants of a service.
type Goal interface {
	// Next returns the next step, or nil if there is none. It does no I/O, and reads no clock.
	Next(Service) Step
	// GiveUp says that a step could not be made, or had no effect. The goal must then come to an end without it.
	GiveUp(reason string)
}

// Swarm is one service in a Swarm.
type Swarm interface {
	// Look reads the service after the given time.
	Look(ctx context.Context, after time.Duration) (Service, error)
	// Write makes a step. It returns a [Refusal] for one that would do harm.
	Write(context.Context, Step) error
}

// Refusal says why a step was not made.
type Refusal string

func (r Refusal) Error() string { return string(r) }

const (
	// lookGap keeps a service narrowed for little longer than the scheduler's own 50 ms.
	lookGap = 15 * time.Millisecond
	// stepLimit is many times the second that a busy scheduler may take.
	stepLimit = 5 * time.Second
)

// Run makes a goal's steps, one after another, and returns the service as it was last seen.
// After an error the service may still be steered; [Recover] gives the goal that ends that.
func Run(ctx context.Context, swarm Swarm, goal Goal) (Service, error) {
	seen, err := swarm.Look(ctx, 0)
	for err == nil {
		var refusal Refusal
		switch step := goal.Next(seen).(type) {
		case nil:
			return seen, nil
		case Wait:
			seen, err = swarm.Look(ctx, step.For)
		default:
			if err = swarm.Write(ctx, step); err == nil {
				seen, err = await(ctx, swarm, goal, step)
			} else if errors.As(err, &refusal) {
				goal.GiveUp(string(refusal))
				seen, err = swarm.Look(ctx, 0)
			}
		}
	}
	return seen, err
}

func await(ctx context.Context, swarm Swarm, goal Goal, step Step) (Service, error) {
	seen, err := swarm.Look(ctx, 0)
	for started := seen.Now; err == nil && !step.isDone(seen, seen.Now.Sub(started)); {
		if seen.Now.Sub(started) > stepLimit {
			goal.GiveUp("Swarm's scheduler did not answer in time")
			break
		}
		seen, err = swarm.Look(ctx, lookGap)
	}
	return seen, err
}
