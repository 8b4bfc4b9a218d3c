package engines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	// maxTries is how often a command may fail on a host before the user hears of it.
	maxTries = 3
	// crashPatience is how long a container may keep exiting, as one does until a database next to it answers.
	crashPatience = 30 * time.Second
)

// Await implements [backend.Deployment].
func (d *deployment) Await(ctx context.Context, plan placement.Plan) (outcomes []backend.Outcome, _ []placement.Move, _ error) {
	events := map[string]backend.Event{}
	err := d.backend.watch(ctx, func(v view) (bool, error) {
		isDone := v.isTidy()
		outcomes = nil
		for _, c := range d.changes {
			name := c.Spec.Name
			event := d.eventOf(v, c, events)
			events[name], isDone = event, isDone && slices.Contains([]backend.Phase{backend.Done, backend.Failed, backend.Stuck}, event.Phase)
			d.backend.notify(event)
			if s := v.State.Services[name]; s != nil {
				outcome := backend.Outcome{Service: name, Nodes: v.countsOf(s)}
				if c.isSent && event.Phase == backend.Done && servicespec.RestartsAlways(&c.Spec) && !slices.Equal(outcome.Nodes, backend.PlanOf(&plan, name).Nodes) {
					outcome.Drift = "a host came or went meanwhile"
				}
				outcomes = append(outcomes, outcome)
			}
		}
		return isDone, nil
	})
	errs := []error{err}
	for _, c := range d.changes {
		switch event := events[c.Spec.Name]; {
		case event.Phase == backend.Failed:
			errs = append(errs, fmt.Errorf("service %s: %s; see `swarmplace logs %[1]s`", event.Service, event.Detail))
		case err != nil && event.Phase != backend.Done && event.Phase != "":
			errs = append(errs, fmt.Errorf("service %s: %d of %d replicas ready: %s", event.Service, event.Ready, event.Wanted, cmp.Or(event.Detail, string(event.Phase))))
		}
	}
	return outcomes, nil, errors.Join(errs...)
}

// eventOf judges one service. others has the last verdict on each.
func (d *deployment) eventOf(v view, c *change, others map[string]backend.Event) backend.Event {
	s := v.State.Services[c.Spec.Name]
	event := backend.Event{Service: c.Spec.Name, Phase: backend.Starting}
	with := func(phase backend.Phase, detail string) backend.Event {
		event.Phase, event.Detail = phase, detail
		return event
	}
	if s == nil {
		return with(backend.Failed, "it was removed meanwhile")
	}
	var failure string
	unproven, away, wasAway := 0, 0, 0
	for _, slot := range s.Slots {
		condition := v.conditionOf(cmp.Or(slot.Next, slot.Task))
		event.Wanted, event.Detail = event.Wanted+1, cmp.Or(event.Detail, condition.reason)
		if slot.Next != nil {
			event.Phase = backend.Updating
		}
		switch {
		case slot.MoveError != "" && c.isSent:
			failure = "a replica could not move, and stays where it was: " + slot.MoveError
		case s.isSettled(slot) && condition.isReady(0):
			// One that has been restarted may be between two crashes.
			if event.Ready++; !condition.isReady(max(d.wish.Settle, time.Duration(min(condition.Restarts, 5))*time.Second)) {
				unproven++
			}
		case !v.takesTasks(slot.HostID):
			if away++; !d.takesTasks(slot.HostID) {
				wasAway++
			}
		case s.isSettled(slot) && v.hasGivenUp(slot.Task, &condition):
			failure = "its tasks keep failing: " + cmp.Or(condition.reason, "it exits soon after it starts")
		}
	}
	awaited := v.awaited(s)
	switch {
	case s.Rollout == rollingBack:
		return with(backend.Updating, "rolling back: "+s.Failure)
	case s.Rollout == rolledBack && s.Current.Revision != c.Revision && event.Ready+away < event.Wanted && failure == "":
		return with(backend.Updating, "rolling back: "+s.Failure)
	case s.Rollout == rolledBack && s.Current.Revision != c.Revision:
		return with(backend.Failed, "the update failed and was rolled back: "+s.Failure)
	case s.Rollout == paused:
		return with(backend.Failed, "the update failed and is paused: "+s.Failure)
	case s.Current.Revision != c.Revision:
		return with(backend.Failed, "someone else has deployed another version meanwhile")
	case failure != "":
		return with(backend.Failed, failure)
	case s.Rollout == deploying && others[awaited].Phase == backend.Failed:
		return with(backend.Failed, "it waits for "+awaited+", which has failed")
	case s.Rollout == deploying && awaited != "":
		return with(backend.Starting, "waiting for "+awaited)
	case event.Ready+away < event.Wanted:
		return event
	case away > wasAway && s.staysPut():
		return with(backend.Failed, "its host went down meanwhile")
	case away > wasAway:
		return with(backend.Starting, "its host went down meanwhile, so it waits for another")
	case unproven > 0:
		return with(backend.Verifying, "")
	case away > 0:
		return with(backend.Stuck, "its host is down or drained, and no other takes it")
	}
	return with(backend.Done, "")
}

func (st *status) hasGivenUp(t *task, c *condition) bool {
	trouble := st.Troubles[t.ID]
	return t.Ended || trouble != nil && trouble.Count >= maxTries || c.Restarts >= maxTries && c.Age > crashPatience && c.phase == failed
}
