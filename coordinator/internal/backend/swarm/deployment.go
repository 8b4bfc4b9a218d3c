package swarm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Deployment is a stack on its way onto a Swarm: compared, then applied, then awaited.
type Deployment struct {
	backend *Backend
	stack   *compose.Stack
	options backend.DeployOptions
	// pinned says that the specs come from the Swarm, so their images are as they should stay.
	pinned bool
	// scaling says that only replica counts change, which is no new version.
	scaling bool
	images  *images.Resolver
	dryRun  bool
	// loginDigests is keyed by login.
	loginDigests map[string]string
	// lock is nil for a comparison that was made without it.
	lock     *Lock
	request  placement.Request
	warnings []string
	awaited  bool

	state   *State
	changes []*change
	pruned  []*api.Service
}

// change is one service of the stack beside the running one, if there is one.
type change struct {
	// spec is what is wanted, without handles.
	spec    api.ServiceSpec
	current *api.Service
	differs servicespec.Difference
	kind    placement.Change
	model   placement.Service

	// edited says that the author's spec differs, leaving aside what we add.
	edited bool
	login  login
	// scaledByOthers says that the count is not the file's, and deferred that the update has to wait for that to end.
	scaledByOthers, deferred bool

	// These follow from the plan.
	home *home
	// restartsAll says that Swarm will restart every task, though they are not changed.
	restartsAll, shuffles bool
	method                method
	// afterWrite is where the replicas are to be once the change has been made, before any later move.
	afterWrite steering.Counts
	// laterMoves are made one by one, once the service runs.
	laterMoves []placement.Move

	// The rest is filled in as the change is applied.
	serviceID string
	sent      bool
	// sentAt is on the manager's clock.
	sentAt time.Time
	// doomed holds the IDs of the tasks that the change replaces.
	doomed  map[string]bool
	monitor *monitor
	// drift is the first known reason why the replicas may not end up as planned.
	drift string
}

// Compare implements [backend.View].
func (s *State) Compare(ctx context.Context, wish backend.Wish) (backend.Deployment, error) {
	return s.compare(ctx, wish, nil)
}

// Compare implements [backend.View].
func (l *Lock) Compare(ctx context.Context, wish backend.Wish) (backend.Deployment, error) {
	return l.compare(ctx, wish, l)
}

func (s *State) compare(ctx context.Context, wish backend.Wish, lock *Lock) (d *Deployment, err error) {
	d = &Deployment{
		backend: s.backend, state: s, lock: lock, stack: wish.Stack, options: wish.DeployOptions, images: wish.Images,
		dryRun: wish.DryRun, pinned: wish.Stack == nil, scaling: wish.Scale != nil, loginDigests: map[string]string{},
	}
	switch {
	case wish.Rollback != "":
		d.stack, err = s.previousVersion(wish.Rollback)
	case wish.Scale != nil:
		d.stack, err = backend.Scaled(wish.Scale, func(name string) *api.ServiceSpec {
			if current := s.service(name); current != nil {
				return new(s.asDeployed(current.Spec))
			}
			return nil
		})
	}
	if err == nil {
		d.request, d.warnings, err = d.compare(ctx)
	}
	return d, err
}

// Request implements [backend.Deployment].
func (d *Deployment) Request() placement.Request { return d.request }

func (d *Deployment) compare(ctx context.Context) (request placement.Request, warnings []string, err error) {
	state, warnings := d.state, slices.Clone(d.stack.Warnings)
	if err := d.checkAgainstCluster(); err != nil {
		return request, nil, badinput.Mark(err)
	}
	if !d.pinned {
		if err := d.images.LookUp(ctx, d.stack.Services, state.spec); err != nil {
			return request, nil, err
		}
	}
	d.findBuiltInNetworks(ctx)
	drivers := state.networkDrivers()
	for name, options := range d.stack.Networks {
		if _, exists := drivers[name]; !exists {
			drivers[name] = options.Driver
		}
	}
	warn := func(warning string) {
		if warning != "" && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	for i := range d.stack.Services {
		c := &change{spec: asWritten(servicespec.Clone(&d.stack.Services[i])), current: state.service(d.stack.Services[i].Name)}
		if c.login.token, err = d.images.Login(servicespec.Image(&c.spec.TaskTemplate)); err != nil {
			return request, nil, err
		}
		if !d.pinned {
			warn(d.images.Pin(&c.spec, state.spec(c.spec.Name)))
		}
		d.linkResources(&c.spec)
		if c.current != nil {
			d.classify(c)
			warn(d.leaveToScaler(c))
		}
		if c.model, err = servicespec.Model(c.spec, drivers); err != nil {
			return request, nil, badinput.Errorf("service %s: %w", c.spec.Name, err)
		}
		if len(c.model.Volumes) > 0 && state.homesError != nil {
			return request, nil, fmt.Errorf("cannot tell where the data of %s is: %w", c.spec.Name, state.homesError)
		}
		rules := c.spec.TaskTemplate.Placement
		rules.Constraints = append(rules.Constraints, levelConstraints(c.model.Require)...)
		if c.current != nil && c.kind == placement.Unchanged && !slices.Equal(rules.Constraints, state.withoutHold(c.current.Spec).TaskTemplate.Placement.Constraints) {
			c.kind = placement.Amended // another tool has erased a level's constraint
		}
		c.model.Change = c.kind
		request.Services = append(request.Services, c.model)
		d.changes = append(d.changes, c)
	}
	for i := range state.services {
		switch service := &state.services[i]; {
		case !d.isLeftOver(service):
		case d.options.Prune:
			d.pruned, request.Remove = append(d.pruned, service), append(request.Remove, service.Spec.Name)
		default:
			warn(backend.LeftOver(service.Spec.Name))
		}
	}
	return request, warnings, nil
}

func (d *Deployment) isLeftOver(service *api.Service) bool {
	return !d.scaling && servicespec.Stack(service.Spec.Labels) == d.stack.Name &&
		!slices.ContainsFunc(d.stack.Services, func(spec api.ServiceSpec) bool { return spec.Name == service.Spec.Name })
}

// classify works out what deploying c.spec over the running service would do.
func (d *Deployment) classify(c *change) {
	c.serviceID = c.current.ID
	c.spec.TaskTemplate.ForceUpdate = c.current.Spec.TaskTemplate.ForceUpdate
	c.differs = d.state.comparable(c.spec).Against(d.state.comparable(d.state.asDeployed(c.current.Spec)))
	c.edited, c.kind = len(c.differs) > 0, placement.Unchanged
	switch {
	case c.differs.AltersTasks() || c.differs.AltersEndpoint() || servicespec.IsJob(&c.spec) && len(c.differs) > 0:
		c.kind = placement.Replaced
	case len(c.differs.Without("Mode.Replicated")) > 0:
		c.kind = placement.Amended
	}
}

// comparable returns the fields of spec, in the form that the engine would store.
func (s *State) comparable(spec api.ServiceSpec) servicespec.Fields {
	spec = servicespec.Clone(&spec)
	for i, attachment := range spec.TaskTemplate.Networks {
		if network := s.network(attachment.Target); network != nil && network.Scope == swarmScope {
			spec.TaskTemplate.Networks[i].Target = network.ID
		}
	}
	// Docker leaves these lists in a different order each time.
	if container := spec.TaskTemplate.ContainerSpec; container != nil {
		sortByContent(container.Secrets)
		sortByContent(container.Configs)
	}
	sortByContent(spec.TaskTemplate.Networks)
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
	return servicespec.FieldsOf(&spec)
}

func sortByContent[T any](items []T) {
	slices.SortFunc(items, func(a, b T) int {
		first, _ := json.Marshal(a)
		second, _ := json.Marshal(b)
		return bytes.Compare(first, second)
	})
}

func (d *Deployment) writes(plan placement.Plan) bool {
	return len(d.pruned) > 0 || d.homesChange() || len(d.resourceWrites()) > 0 ||
		len(d.requirements().outdated(d.state.nodes)) > 0 ||
		slices.ContainsFunc(d.changes, func(c *change) bool { return c.isDue(plan) })
}

func (c *change) isDue(plan placement.Plan) bool {
	return len(c.differs) > 0 || backend.PlanOf(&plan, c.spec.Name).Action != placement.None
}
