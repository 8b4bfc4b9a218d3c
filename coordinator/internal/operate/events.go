package operate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/placement"
)

// logged is steps that make one event. That is recorded before they write, so that a death in between never passes for another tool's work.
type logged struct {
	event eventlog.Event
	steps []step
	// number is zero until the event has been recorded.
	number uint64
}

func logAs(kind eventlog.Kind, changes []eventlog.Change, steps ...step) *logged {
	return &logged{event: eventlog.Event{Kind: kind, Changes: changes}, steps: steps}
}

// concludeTimeout keeps the log from holding up a command that has been interrupted.
const concludeTimeout = 5 * time.Second

func (s *logged) run(ctx context.Context, e *Executor, lock backend.Lock) (err error) {
	if s.event.Author = e.Author; len(s.event.Changes) > 0 {
		before := lock.Inventory().Sightings()
		if err := e.Backend.RecordEvents(ctx, func(log *eventlog.Log) { s.number = log.Begin(before, s.event) }); err != nil {
			s.number = 0
			e.noticef("this is not in `swarmplace events`: %v", err)
		}
	}
	for i := 0; i < len(s.steps) && err == nil; i++ {
		err = s.steps[i].run(ctx, e, lock)
	}
	outcome := eventlog.Done
	if ctx.Err() != nil {
		outcome = eventlog.Interrupted
	} else if err != nil {
		outcome = eventlog.Failed
	}
	s.conclude(ctx, e, func(ctx context.Context) error {
		after, err := e.Backend.Read(ctx)
		if err != nil {
			return err
		}
		sightings := after.Inventory().Sightings()
		return e.Backend.RecordEvents(ctx, func(log *eventlog.Log) { log.End(sightings, s.number, outcome) })
	})
	return err
}

// fail records that the services did not come to run.
func (s *logged) fail(ctx context.Context, e *Executor) {
	s.conclude(ctx, e, func(ctx context.Context) error {
		return e.Backend.RecordEvents(ctx, func(log *eventlog.Log) { log.Conclude(s.number, eventlog.Failed) })
	})
}

func (s *logged) conclude(ctx context.Context, e *Executor, write func(context.Context) error) {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), concludeTimeout)
		defer cancel()
	}
	if s != nil && s.number != 0 {
		if err := write(ctx); err != nil {
			e.noticef("the outcome is not in `swarmplace events`: %v", err)
		}
	}
}

// logDeploy makes one event of a deploy's steps.
func logDeploy(request backend.Request, d *plannedDeploy, cluster *observe.Cluster, steps []step) *logged {
	kind := eventlog.Deploy
	switch {
	case request.Yielded != nil:
		return logAs(kind, nil, steps...) // the log of moves has it
	case request.Scale != nil:
		kind = eventlog.Scale
	case request.Rollback != "":
		kind = eventlog.Rollback
	}
	var changes []eventlog.Change
	for _, c := range d.summary.Diff.Changes {
		switch {
		case c.Running == nil:
			changes = append(changes, eventlog.Created(&c.Model))
		case c.IsDue(d.Plan) && request.Scale != nil:
			changes = append(changes, eventlog.Updated(&c.Model, nil, c.Running.Replicas))
		case c.IsDue(d.Plan):
			changes = append(changes, eventlog.Updated(&c.Model, c.Settings, c.Running.Replicas))
		}
	}
	for _, name := range d.summary.Diff.Remove {
		changes = append(changes, eventlog.Removed(name, cluster.StackOf(name)))
	}
	step := logAs(kind, changes, steps...)
	step.event.Cause = request.Cause
	return step
}

// changeAvailability is a step that is logged, unless the node is so already.
func changeAvailability(node *placement.Node, to placement.Availability) step {
	if node.Availability == to {
		return setAvailability{node.ID, to}
	}
	return logAs(eventlog.Node, []eventlog.Change{eventlog.NodeChange(node.Name, to.String())}, setAvailability{node.ID, to})
}

// undoneEdits names the changes by other tools that a rollback takes back.
func undoneEdits(cluster *observe.Cluster, summary backend.Summary) (warnings []string) {
	log, _ := cluster.EventLog() // without it, the warning has less detail
	for _, change := range summary.Diff.Changes {
		known := len(warnings)
		for _, edit := range log.EditsSinceDeploy(change.Model.Name) {
			if undoes(change, edit.Changes[0]) {
				warnings = append(warnings, fmt.Sprintf("this undoes a change made with another tool at %s: %s", edit.At.Local().Format(time.DateTime), edit.What()))
			}
		}
		if len(warnings) == known && len(change.Settings) > 0 && slices.Contains(summary.ChangedByOthers, change.Model.Name) {
			warnings = append(warnings, "this undoes a change made with another tool: "+eventlog.Updated(change.Running, change.Settings, change.Running.Replicas).String())
		}
	}
	for _, name := range summary.Diff.Remove {
		if edits := log.EditsSinceDeploy(name); len(edits) > 0 {
			warnings = append(warnings, fmt.Sprintf("this undoes a change made with another tool at %s: %s", edits[0].At.Local().Format(time.DateTime), edits[0].What()))
		}
	}
	return warnings
}

func undoes(change diff.Change, edit eventlog.Change) bool {
	isUndone := func(setting string) bool { return slices.Contains(change.Settings, setting) }
	return change.Running == nil || slices.ContainsFunc(edit.Settings, isUndone) || edit.Replicas != nil && isUndone(eventlog.ReplicasSetting)
}

// CatchUp records what Swarm and other tools have done. seen is a recent look, which spares a second one if there is nothing new.
func (e *Executor) CatchUp(ctx context.Context, seen *observe.Cluster) error {
	stored, err := seen.Inventory().Events()
	if err != nil {
		return err
	}
	if log, _ := seen.EventLog(); log.Generation == stored.Generation {
		return nil
	}
	// The lists of one look are not of one moment. These are later than the log, and are used only if that has stayed as it was.
	view, err := e.Backend.Read(ctx)
	if err != nil || view.Inventory().Busy {
		return err
	}
	sightings := view.Inventory().Sightings()
	return e.Backend.RecordEvents(ctx, func(log *eventlog.Log) {
		if log.Generation == stored.Generation {
			log.CatchUp(sightings)
		}
	})
}
