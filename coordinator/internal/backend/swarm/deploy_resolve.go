package swarm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// target is a request, resolved into the specs that it wants.
type target struct {
	backend  *Backend
	state    *State
	lock     *Lock
	request  backend.Request
	stack    *compose.Stack
	services []wanted
	backend.Warnings
}

// wanted is one service of the stack, beside the running one.
type wanted struct {
	// spec lacks the constraints and preferences that swarmplace adds.
	spec  api.ServiceSpec
	model placement.Service
	login login
	// current is nil if the service is new, and tasks are the ones that it had.
	current *api.Service
	tasks   swarmrules.TaskList
	// scaledByOthers says that the count is not the file's, and deferred that the update has to wait for that to end.
	scaledByOthers, deferred bool
}

// Resolve implements [backend.View].
func (s *State) Resolve(ctx context.Context, request backend.Request) (_ backend.Target, stack diff.Stack, err error) {
	t := &target{backend: s.backend, state: s, lock: s.heldBy, request: request}
	if t.stack, err = t.state.stackFor(t.request); err != nil {
		return nil, stack, err
	}
	if err := t.checkAgainstCluster(); err != nil {
		return nil, stack, badinput.Mark(err)
	}
	// The specs of a rollback or a scaling come from the Swarm, so their images are as they should stay.
	if t.request.Stack != nil {
		if err := t.request.Images.LookUp(ctx, t.stack.Services, t.state.spec); err != nil {
			return nil, stack, err
		}
	}
	t.findBuiltInNetworks(ctx)
	drivers := t.state.networkDrivers()
	for name, options := range t.stack.Networks {
		drivers[name] = cmp.Or(drivers[name], options.Driver)
	}
	stack, t.Warnings = diff.Stack{Name: t.stack.Name, Prune: t.request.Prune}, slices.Clone(t.stack.Warnings)
	for i := range t.stack.Services {
		w, err := t.resolveService(&t.stack.Services[i], drivers)
		if err != nil {
			return nil, stack, err
		}
		t.services, stack.Services = append(t.services, w), append(stack.Services, t.forDiff(w))
	}
	return t, stack, nil
}

func (s *State) stackFor(request backend.Request) (*compose.Stack, error) {
	switch {
	case request.Rollback != "":
		return s.previousVersion(request)
	case request.Scale != nil:
		return request.Scaled(func(name string) *api.ServiceSpec {
			if current := s.service(name); current != nil {
				return new(s.asDeployed(current.Spec))
			}
			return nil
		})
	}
	return request.StackBeside(s.asInAFile), nil
}

// asInAFile returns a running service's spec with its networks by name, or nil.
func (s *State) asInAFile(name string) *api.ServiceSpec {
	if s.spec(name) == nil {
		return nil
	}
	spec := s.asDeployed(servicespec.Clone(s.spec(name)))
	for i, attachment := range spec.TaskTemplate.Networks {
		if network := s.network(attachment.Target); network != nil {
			spec.TaskTemplate.Networks[i].Target = network.Name
		}
	}
	return &spec
}

func (t *target) resolveService(spec *api.ServiceSpec, networkDrivers map[string]string) (w wanted, err error) {
	w = wanted{spec: asWritten(servicespec.Clone(spec)), current: t.state.service(spec.Name)}
	if w.login.token, err = t.request.Images.Login(servicespec.Image(&w.spec.TaskTemplate)); err != nil {
		return w, err
	}
	if t.request.Stack != nil {
		t.Warn(t.request.Images.Pin(&w.spec, t.state.spec(spec.Name)))
		if dropped := swarmrules.DropIgnored(&w.spec, t.backend.engineVersion); len(dropped) > 0 {
			t.Warn(fmt.Sprintf("%s: Engine %s ignores %s", spec.Name, t.backend.engineVersion, strings.Join(dropped, ", ")))
		}
	}
	t.state.linkResources(&w.spec)
	if w.current != nil {
		w.tasks, w.spec.TaskTemplate.ForceUpdate = t.state.tasks[w.current.ID], w.current.Spec.TaskTemplate.ForceUpdate
		t.Warn(t.leaveToScaler(&w))
	}
	if !w.scaledByOthers {
		t.Warn(t.request.KeepYieldIn(&w.spec, t.state.spec(spec.Name)))
	}
	if w.model, err = servicespec.Model(w.spec, networkDrivers); err != nil {
		return w, badinput.Errorf("service %s: %w", spec.Name, err)
	}
	if len(w.model.Volumes) > 0 && t.state.homesError != nil {
		return w, fmt.Errorf("cannot tell where the data of %s is: %w", spec.Name, t.state.homesError)
	}
	return w, nil
}

// forDiff gives both specs as their author wrote them, without what swarmplace adds.
func (t *target) forDiff(w wanted) diff.Service {
	service := diff.Service{Model: w.model}
	if w.current == nil {
		return service
	}
	service.Wanted, service.Running = t.state.comparable(w.spec), t.state.comparable(t.state.asDeployed(w.current.Spec))
	// Another tool may have erased the constraint of a required level.
	constraints := slices.Concat(w.spec.TaskTemplate.Placement.Constraints, levelConstraints(w.model.Require))
	if !slices.Equal(constraints, t.state.withoutHold(w.current.Spec).TaskTemplate.Placement.Constraints) {
		service.AtLeast = placement.Amended
	}
	return service
}

// leaveToScaler keeps the count of a service that the file has at zero and that
// a tool such as swarm-cronjob has scaled up, so that its run is not cut short.
func (t *target) leaveToScaler(w *wanted) (warning string) {
	name, count := w.spec.Name, servicespec.Replicas(&w.current.Spec)
	if t.request.Stack == nil || servicespec.Replicas(&w.spec) > 0 || w.current.Spec.Mode.Replicated == nil || count == 0 {
		return ""
	}
	last, ours := t.state.lastDeployOf(w.current)
	if _, scheduled := w.spec.Labels[servicespec.CronLabel]; !scheduled && (!ours || last.Replicas > 0) {
		return ""
	}
	service, isRunning := t.forDiff(*w), w.tasks.Any(swarmrules.IsLive)
	replaces := swarmrules.ReplacesTasks(placement.Replicated, service.Wanted.Against(service.Running))
	if replaces && !isRunning {
		return "" // at any count but zero, the update would start a run
	}
	w.spec.Mode.Replicated, w.scaledByOthers = &api.ReplicatedService{Replicas: &count}, true
	switch {
	case replaces:
		w.spec, w.deferred, w.login = t.state.asDeployed(w.current.Spec), true, login{}
		return name + " is not updated now, because something else has scaled it up and that run would be killed"
	case isRunning:
		return name + " has been scaled up from zero by something else, and is left running; `swarmplace scale " + name + "=0` stops it"
	}
	return ""
}

// comparable returns the fields of spec, in the form that the engine would store.
func (s *State) comparable(spec api.ServiceSpec) servicespec.Fields {
	spec = servicespec.Clone(&spec)
	for i, attachment := range spec.TaskTemplate.Networks {
		if network := s.network(attachment.Target); network != nil && network.Scope == swarmScope {
			spec.TaskTemplate.Networks[i].Target = network.ID
		}
	}
	if replicated := spec.Mode.Replicated; replicated != nil && replicated.Replicas == nil {
		replicated.Replicas = new(uint64(1))
	}
	if job := spec.Mode.ReplicatedJob; job != nil {
		if job.MaxConcurrent == nil {
			job.MaxConcurrent = new(uint64(1))
		}
		if job.TotalCompletions == nil {
			job.TotalCompletions = job.MaxConcurrent
		}
	}
	return servicespec.Meaning(&spec)
}
