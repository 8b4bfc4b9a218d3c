package swarm

import (
	"context"
	"fmt"
	"strings"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

var eventsRecord = store.Document[eventlog.Log]{Name: "swarmplace-events", Version: 1}

// RecordEvents implements [backend.Backend].
func (b *Backend) RecordEvents(ctx context.Context, edit func(*eventlog.Log)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return eventsRecord.Update(ctx, b.docker, edit)
}

// sightings describes the services and nodes without what swarmplace adds to them, so that steering shows as no change.
func (s *State) sightings() eventlog.View {
	view := eventlog.View{Now: time.Now().Add(s.backend.clockOffset), Subjects: map[eventlog.Subject]eventlog.Sighting{}}
	for i, model := range s.modelNodes() {
		node := &s.nodes[i]
		facts := eventlog.Facts{
			ID: node.ID, Node: model.Name, Availability: string(node.Spec.Availability), Down: node.Status.State == api.NodeStateDown,
			Settings: servicespec.Fields{"role": string(node.Spec.Role), "labels": fmt.Sprint(model.Labels)}.Digests(),
		}
		view.Subjects[eventlog.NodeSubject(model.Name)] = eventlog.Sighting{Facts: facts, CreatedAt: node.CreatedAt, ChangedAt: node.UpdatedAt}
	}
	for i := range s.services {
		service := &s.services[i]
		view.Subjects[eventlog.Subject(service.Spec.Name)] = s.sightingOf(service)
		view.Failovers = append(view.Failovers, s.failoversOf(service)...)
	}
	return view
}

func (s *State) sightingOf(service *api.Service) eventlog.Sighting {
	spec := s.asDeployed(service.Spec)
	model, _ := servicespec.Model(spec, nil) // the inventory reports a bad label
	delete(spec.Labels, labels.Yielded)
	sighting := eventlog.Sighting{
		Facts: eventlog.Facts{ID: service.ID, Stack: model.Stack, Replicas: model.Replicas + model.Owed(), Settings: s.comparable(spec).Digests()},
		Image: model.Image, CreatedAt: service.CreatedAt, ChangedAt: service.UpdatedAt, IsChanging: s.stopped[service.ID],
	}
	delete(sighting.Settings, eventlog.ReplicasSetting)
	// Swarm writes to the service again when its update ends.
	if status := service.UpdateStatus; status != nil && status.StartedAt != nil {
		sighting.ChangedAt = *status.StartedAt
	}
	sighting.IsRolledBack = strings.HasPrefix(string(swarmrules.UpdateStateOf(service)), "rollback")
	return sighting
}

// failoversOf finds the tasks that Swarm has made in the place of one on a node that is down or drained.
func (s *State) failoversOf(service *api.Service) (events []eventlog.Event) {
	tasks := s.tasks[service.ID]
	for i, task := range tasks {
		before := taskBefore(tasks, i)
		if before == nil || task.NodeID == "" || before.NodeID == task.NodeID {
			continue
		}
		node, cause := find(s.nodes, func(n *api.Node) bool { return n.ID == before.NodeID }), ""
		switch {
		case node == nil:
			continue
		case node.Status.State == api.NodeStateDown && !swarmrules.HasEnded(before): // a dead node never reports the end
			cause = " went down"
		case node.Spec.Availability == api.NodeAvailabilityDrain && !task.CreatedAt.Before(node.UpdatedAt):
			cause = " was drained"
		default:
			continue
		}
		change := eventlog.Change{
			Service: service.Spec.Name, Stack: servicespec.Stack(service.Spec.Labels), Action: "failed over",
			From: s.nodeNames[node.ID], To: s.nodeNames[task.NodeID], Task: task.ID,
		}
		events = append(events, eventlog.Event{
			At: task.CreatedAt, Kind: eventlog.Failover, Author: eventlog.Author{By: eventlog.BySwarm}, Outcome: eventlog.Done,
			Cause: change.From + cause, Changes: []eventlog.Change{change},
		})
	}
	return events
}

// taskBefore returns the one that had the slot of task i before it, or nil.
func taskBefore(tasks swarmrules.TaskList, i int) *api.Task {
	if i == 0 || swarmrules.ReplicaOf(tasks[i-1]) != swarmrules.ReplicaOf(tasks[i]) {
		return nil
	}
	return tasks[i-1]
}

// restarts gives, by ID, for each task that follows one that ended by itself, when that one was created.
func restarts(tasks swarmrules.TaskList) map[string]time.Time {
	found := map[string]time.Time{}
	for i, task := range tasks {
		if before := taskBefore(tasks, i); before != nil && (swarmrules.HasFailed(before) || swarmrules.IsComplete(before)) {
			found[task.ID] = before.CreatedAt
		}
	}
	return found
}
