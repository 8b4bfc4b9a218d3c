package swarm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// history is what Swarm itself does not remember about a stack's deploys. Its
// own rollback target is overwritten by every update, a move included.
type history struct {
	// Previous is the stack as it ran before its last change.
	Previous []api.ServiceSpec `json:"previous,omitempty"`
	// Next is a digest of the version that replaced it, by which a second try at that deploy is known.
	Next string `json:"next,omitempty"`
	// Services is keyed by name.
	Services map[string]lastDeploy `json:"services,omitempty"`
}

// lastDeploy is what was last sent for one service.
type lastDeploy struct {
	ServiceID string `json:"service_id"`
	// Version is a digest of the tasks' template, to notice a deploy by another tool.
	Version  string `json:"version"`
	Replicas uint64 `json:"replicas"`
	// Login is a digest of the registry credentials, and LoginAt is when they last changed under running tasks.
	Login   string    `json:"login,omitempty"`
	LoginAt time.Time `json:"login_at,omitzero"`
}

// maxConfigName is Swarm's limit.
const maxConfigName = 64

func historyRecord(stack string) store.Document[history] {
	name := "swarmplace-stack-" + stack
	if len(name) > maxConfigName {
		name = "swarmplace-stack-" + servicespec.Digest(stack)
	}
	return store.Document[history]{Name: name, Version: 1}
}

// lastDeployOf returns what was last sent for a running service, if that was by swarmplace.
func (s *State) lastDeployOf(service *api.Service) (lastDeploy, bool) {
	stack := servicespec.Stack(service.Spec.Labels)
	recorded, read := s.histories[stack]
	if !read && stack != "" {
		recorded, _ = historyRecord(stack).Read(s.configs) // writing it reports what is wrong
		s.histories[stack] = recorded
	}
	last := recorded.Services[service.Spec.Name]
	return last, last.ServiceID == service.ID
}

func (s *State) versionOf(spec api.ServiceSpec) string {
	spec.TaskTemplate.Placement, spec.TaskTemplate.ForceUpdate = nil, 0
	return servicespec.Digest(s.comparable(api.ServiceSpec{TaskTemplate: spec.TaskTemplate}))
}

func (s *State) digestOf(specs []api.ServiceSpec) string {
	var all []servicespec.Fields
	for _, spec := range specs {
		spec = s.asDeployed(spec)
		// These get their IDs only in the course of the first try.
		for _, secret := range spec.TaskTemplate.ContainerSpec.Secrets {
			secret.SecretID = ""
		}
		for _, config := range spec.TaskTemplate.ContainerSpec.Configs {
			config.ConfigID = ""
		}
		all = append(all, servicespec.FieldsOf(&spec))
	}
	return servicespec.Digest(all)
}

// asWritten returns spec as its author wrote it, without our handles or our permanent constraints.
func asWritten(spec api.ServiceSpec) api.ServiceSpec {
	spec = steering.WithoutHandles(spec)
	placement := spec.TaskTemplate.Placement
	placement.Constraints = slices.DeleteFunc(placement.Constraints, isLevelConstraint)
	return spec
}

// asDeployed returns a running spec as a stack file would give it.
func (s *State) asDeployed(spec api.ServiceSpec) api.ServiceSpec {
	spec, _ = steering.Clean(servicespec.Clone(&spec)) // the inventory reports a journal that cannot be read
	return asWritten(s.withoutHold(spec))
}

// recordPrevious saves the running stack as the version to roll back to, if the deployment changes it.
func (d *Deployment) recordPrevious(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch isNews := slices.ContainsFunc(d.changes, func(c *applied) bool { return c.isNewVersion }); {
	case d.request.Scale != nil:
		return d.keepRollbackTargets(ctx)
	case !isNews && len(d.pruned) == 0:
		return nil
	case d.request.Only != "" && d.changes[0].current != nil:
		return d.recordOnePrevious(ctx, d.changes[0].current.Spec)
	case d.request.Only != "":
		return nil
	}
	return historyRecord(d.stack.Name).Update(ctx, d.backend.docker, func(h *history) {
		var wanted []api.ServiceSpec
		for _, c := range d.changes {
			wanted = append(wanted, c.spec)
		}
		earlier, next := h.Previous, d.state.digestOf(wanted)
		if h.Next == next {
			return
		}
		h.Previous, h.Next = nil, next
		for i := range d.state.services {
			service := &d.state.services[i]
			if servicespec.Stack(service.Spec.Labels) != d.stack.Name {
				continue
			}
			spec := d.state.asDeployed(service.Spec)
			// A version whose rollout failed is nothing to return to.
			if good := find(earlier, func(s *api.ServiceSpec) bool { return s.Name == spec.Name }); good != nil && swarmrules.UpdateStateOf(service) == api.UpdateStatePaused {
				spec = *good
			}
			h.Previous = append(h.Previous, spec)
		}
	})
}

// keepRollbackTargets saves the versions that only Swarm remembers, since a new count overwrites them.
func (d *Deployment) keepRollbackTargets(ctx context.Context) (err error) {
	for _, c := range d.due() {
		if servicespec.Stack(c.spec.Labels) != "" && d.state.hasVersionOfOthers(c.current) {
			err = errors.Join(err, d.recordOnePrevious(ctx, *c.current.PreviousSpec))
		}
	}
	return err
}

// recordOnePrevious changes one service in the version to roll back to.
func (d *Deployment) recordOnePrevious(ctx context.Context, spec api.ServiceSpec) error {
	return historyRecord(servicespec.Stack(spec.Labels)).Update(ctx, d.backend.docker, func(h *history) {
		h.Previous = slices.DeleteFunc(h.Previous, func(other api.ServiceSpec) bool { return other.Name == spec.Name })
		h.Previous, h.Next = append(h.Previous, d.state.asDeployed(spec)), ""
	})
}

// hasVersionOfOthers reports whether a service's last write was a new version from another tool.
func (s *State) hasVersionOfOthers(service *api.Service) bool {
	if service.PreviousSpec == nil {
		return false
	}
	last, ours := s.lastDeployOf(service)
	now := s.versionOf(service.Spec)
	return now != s.versionOf(*service.PreviousSpec) && (!ours || last.Version != now)
}

// changedByOthers names the services of a rollback whose version is not the one that was last sent.
func (d *Deployment) changedByOthers() (names []string) {
	for _, c := range d.changes {
		if c.current == nil || d.request.Rollback == "" {
			continue
		}
		if last, ours := d.state.lastDeployOf(c.current); !ours || last.Version != d.state.versionOf(c.current.Spec) {
			names = append(names, c.spec.Name)
		}
	}
	return names
}

// recordSent notes what has been sent. Without the note, the next deploy does a little more than it needs to.
func (d *Deployment) recordSent(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	byStack := map[string][]*applied{}
	for _, c := range d.changes {
		if stack := servicespec.Stack(c.spec.Labels); c.isSent() && stack != "" {
			byStack[stack] = append(byStack[stack], c)
		}
	}
	for _, stack := range slices.Sorted(maps.Keys(byStack)) {
		err := historyRecord(stack).Update(ctx, d.backend.docker, func(h *history) {
			if h.Services == nil {
				h.Services = map[string]lastDeploy{}
			}
			for _, c := range byStack[stack] {
				h.Services[c.spec.Name] = d.sentRecord(c, h.Services[c.spec.Name])
			}
		})
		if err != nil {
			d.backend.noticef("this deploy was not recorded: %v", err)
		}
	}
}

func (d *Deployment) sentRecord(c *applied, last lastDeploy) lastDeploy {
	if last.ServiceID != c.serviceID {
		last = lastDeploy{ServiceID: c.serviceID}
	}
	if d.request.Scale == nil || last.Version == "" {
		last.Version = d.state.versionOf(c.spec)
	}
	if !c.scaledByOthers {
		last.Replicas = servicespec.Replicas(&c.spec)
	}
	if c.login.token != "" {
		if c.login.changed {
			last.LoginAt = c.sentAt
		}
		last.Login = d.loginDigest(&c.change)
	}
	return last
}

// previousVersion returns a stack as it was before its last change.
func (s *State) previousVersion(request backend.Request) (*compose.Stack, error) {
	stack := request.Rollback
	recorded, err := historyRecord(stack).Read(s.configs)
	if err != nil {
		return nil, err
	}
	specs := map[string]api.ServiceSpec{}
	for _, spec := range recorded.Previous {
		specs[spec.Name] = spec
	}
	for i := range s.services {
		service := &s.services[i]
		// After a deploy by another tool, Swarm's own rollback target is the better witness.
		if servicespec.Stack(service.Spec.Labels) == stack && s.hasVersionOfOthers(service) {
			specs[service.Spec.Name] = s.asDeployed(*service.PreviousSpec)
		}
	}
	names, err := backend.OnlyWanted(request, slices.Sorted(maps.Keys(specs)), func(name string) string { return name })
	previous := &compose.Stack{Name: stack}
	for _, name := range names {
		previous.Services = append(previous.Services, specs[name])
	}
	return previous, err
}
