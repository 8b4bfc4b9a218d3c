package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// errForeignUpdate ends an operation whose plan no longer describes the service.
var errForeignUpdate = errors.New("someone else changed it meanwhile; check it, and run the command again")

// steered is one service while it is being steered. It implements [steering.Swarm].
type steered struct {
	lock *Lock
	// id is empty until the service has been created.
	id, name string
	// spec is the clean spec that the plan was made for, or that is to be sent.
	spec api.ServiceSpec
	// send, if set, makes the first write, which brings the user's changes, and returns the service's ID.
	send func(context.Context, api.ServiceSpec) (string, error)
	// adjust, if set, changes the clean spec in every later write.
	adjust  func(api.ServiceSpec) api.ServiceSpec
	byLabel bool
	// closedValue, if set, is a token that the next write brings.
	closedValue string
	move        *steering.Move
	// review, if set, adds what only the operation knows to each look.
	review func(*api.Service, swarmrules.TaskList, *steering.Service)

	// isMoving says that it is one of several moves, perhaps, and isOpen that nothing narrowed it at the last look.
	isMoving, isOpen bool

	watcher watcher
	// hasWritten says that the service has been written to, and wasSteered that it was with a steering spec.
	hasWritten, wasSteered bool
	// journal is the label that the last write set.
	journal string
	labels  steering.Labels
	// replicas is the count in the spec, and active is where the live tasks were, at the last look.
	replicas int
	active   steering.Counts
}

// steer takes up a running service, with any labels that it has on nodes.
func (l *Lock) steer(state *State, service *api.Service) *steered {
	s := l.steerNew(service.Spec)
	s.id = service.ID
	for _, node := range state.nodes {
		if token := node.Spec.Labels[steering.ClosedPrefix+s.name]; token != "" && token == s.token() {
			s.labels[node.ID] = steering.Closed
		} else if value := cmp.Or(token, node.Spec.Labels[steering.PointerPrefix+s.name]); value != "" {
			s.labels[node.ID] = value
		}
	}
	return s
}

func (l *Lock) steerNew(spec api.ServiceSpec) *steered {
	return &steered{lock: l, name: spec.Name, spec: spec, watcher: watcher{docker: l.backend.docker}, labels: steering.Labels{}}
}

func (s *steered) token() string {
	return cmp.Or(s.closedValue, steering.Token(s.spec.TaskTemplate.Placement, steering.ClosedPrefix+s.name))
}

// Look implements [steering.Swarm].
func (s *steered) Look(ctx context.Context, after time.Duration) (steering.Service, error) {
	if s.id == "" {
		return steering.Service{Labels: maps.Clone(s.labels), Now: time.Now()}, nil
	}
	if s.isMoving && s.isOpen && after >= steering.FollowGap {
		defer s.lock.rest(ctx)()
	}
	v, err := s.watcher.look(ctx, after, []string{s.id})
	service, tasks := v.services[s.id], v.tasks[s.id]
	switch {
	case err != nil:
		return steering.Service{}, err
	case service == nil:
		return steering.Service{}, errors.New("it was removed meanwhile")
	case s.isOvertaken(service):
		return steering.Service{}, errForeignUpdate
	}
	// An agent may be slow to answer, and a narrowed service must not wait for it.
	if s.isOpen = !steering.IsNarrowed(&service.Spec) && len(s.labels) == 0; s.isOpen {
		s.lock.backend.explainExits(ctx, v)
	}
	seen := s.lock.backend.describe(service, tasks)
	seen.Labels, s.replicas, s.active = maps.Clone(s.labels), seen.Replicas, tasks.Live().PerNode()
	s.lock.setUnfinished(s.name, seen.Steered || seen.RollbackSteered || len(seen.Labels) > 0)
	if s.review != nil {
		s.review(service, tasks, &seen)
	}
	return seen, nil
}

// isOvertaken reports whether someone else has written over a steering spec of ours, with its journal or without.
func (s *steered) isOvertaken(service *api.Service) bool {
	if s.journal == "" {
		return false
	}
	isCarried := service.PreviousSpec != nil && service.PreviousSpec.Labels[steering.JournalLabel] == s.journal
	return isCarried || service.Spec.Labels[steering.JournalLabel] != s.journal
}

// Write implements [steering.Swarm].
func (s *steered) Write(ctx context.Context, step steering.Step) error {
	if err := s.lock.lease.Check(ctx); err != nil {
		return err
	}
	switch step := step.(type) {
	case steering.Relabel:
		return s.relabel(ctx, step.Labels)
	case steering.Send:
		return s.write(ctx, step)
	case steering.Repeat:
		return s.lock.backend.repeat(ctx, s.id)
	case steering.Add:
		return s.writeNarrowed(ctx, step, step.Narrowing)
	case steering.Replace:
		return s.writeNarrowed(ctx, step, step.Narrowing)
	case steering.Open:
		// A task that is to be dropped must not find a node first.
		if step.Replicas < s.replicas {
			return s.write(ctx, step)
		}
	}
	// A label that cannot go now is left for the end of the operation.
	if err := s.relabel(ctx, nil); err != nil && !errors.As(err, new(steering.Refusal)) {
		return err
	}
	return s.write(ctx, step)
}

// writeNarrowed gives the nodes the labels that a narrowing needs, and then makes its step.
func (s *steered) writeNarrowed(ctx context.Context, step steering.Step, narrowing steering.Narrowing) (err error) {
	if s.byLabel {
		err = s.relabel(ctx, narrowing.Labels())
	} else if narrowing.Point != "" {
		err = s.ensureStandingLabel(ctx, narrowing.Point)
	}
	if err != nil {
		return err
	}
	return s.write(ctx, step)
}

// ensureStandingLabel labels a node the first time that it is pointed at. The label then stays.
func (s *steered) ensureStandingLabel(ctx context.Context, nodeID string) error {
	refused, err := s.lock.backend.relabel(ctx, []string{nodeID}, func(_ string, labels map[string]string) {
		labels[steering.StandingLabelPrefix+nodeID] = "true"
	})
	if harm := refused[nodeID]; harm != "" {
		return steering.Refusal(harm)
	}
	return err
}

// relabel gives the nodes exactly the wanted labels. If some must not be written to, it still writes the others.
func (s *steered) relabel(ctx context.Context, wanted steering.Labels) error {
	nodes := slices.Sorted(maps.Keys(merged(s.labels, wanted)))
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return s.labels[node] == wanted[node] })
	if len(nodes) == 0 {
		return nil
	}
	s.lock.setUnfinished(s.name, true)
	refused, err := s.lock.backend.relabel(ctx, nodes, func(node string, labels map[string]string) {
		delete(labels, steering.ClosedPrefix+s.name)
		delete(labels, steering.PointerPrefix+s.name)
		if value := wanted[node]; value == steering.Closed {
			labels[steering.ClosedPrefix+s.name] = s.token()
		} else if value != "" {
			labels[steering.PointerPrefix+s.name] = value
		}
	})
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if refused[node] != "" {
			err = steering.Refusal(refused[node])
		} else if s.labels[node] = wanted[node]; wanted[node] == "" {
			delete(s.labels, node)
		}
	}
	return err
}

func (s *steered) write(ctx context.Context, step steering.Step) (err error) {
	s.lock.setUnfinished(s.name, true)
	var spec api.ServiceSpec
	if s.send != nil && !s.hasWritten {
		spec = steering.Edit(s.spec, step, s.replicas, s.byLabel, s.move)
		s.id, err = s.send(ctx, spec)
	} else {
		err = s.lock.backend.updateService(ctx, s.id, func(service *api.Service, raw rawSpec) error {
			clean, err := steering.Clean(service.Spec)
			if err != nil {
				return err
			}
			if s.isOvertaken(service) || s.journal == "" && !s.hasWritten && differ(&clean, &s.spec) {
				return errForeignUpdate
			}
			if s.adjust != nil {
				clean = s.adjust(clean)
			}
			spec = steering.Edit(clean, step, int(servicespec.Replicas(&service.Spec)), s.byLabel, s.move)
			return raw.setSteering(&spec)
		})
	}
	if err == nil {
		s.hasWritten, s.journal = true, spec.Labels[steering.JournalLabel]
		s.wasSteered = s.wasSteered || s.journal != ""
	}
	return err
}

// run makes a goal's steps.
func (s *steered) run(ctx context.Context, goal steering.Goal) error {
	_, err := steering.Run(ctx, s, goal)
	return err
}

func differ(a, b *api.ServiceSpec) bool {
	return len(servicespec.FieldsOf(a).Against(servicespec.FieldsOf(b))) > 0
}

// setSteering sets the fields that steering changes.
func (s rawSpec) setSteering(spec *api.ServiceSpec) error {
	return errors.Join(
		s.set(spec.Labels, "Labels"), s.set(spec.Mode, "Mode"), s.set(spec.UpdateConfig, "UpdateConfig"),
		s.set(spec.RollbackConfig, "RollbackConfig"), s.set(spec.TaskTemplate.Placement, "TaskTemplate", "Placement"),
	)
}

// repeat writes a service's spec again, if its rollback target is a steering spec.
func (b *Backend) repeat(ctx context.Context, id string) error {
	err := b.updateService(ctx, id, func(service *api.Service, _ rawSpec) error {
		if steering.IsSteered(&service.Spec) || !steering.IsSteered(service.PreviousSpec) {
			return errSkip
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reset its rollback target: %w", err)
	}
	return nil
}
