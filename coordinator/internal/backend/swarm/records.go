package swarm

import (
	"context"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

// settings are the operator's choices for the whole cluster.
type settings struct {
	Strategy placement.Strategy `json:"strategy,omitempty"`
}

// sample is a [placement.Sample] as it is stored.
type sample struct {
	Demand  metrics.Usage  `json:"demand"`
	Require map[string]int `json:"require,omitempty"`
}

var (
	settingsRecord    = store.Document[settings]{Name: "swarmplace-settings", Version: 1}
	samplesRecord     = store.Document[[]sample]{Name: "swarmplace-samples", Version: 1}
	decisionsRecord   = store.Document[[]autopilot.Decision]{Name: "swarmplace-decisions", Version: 1}
	copiesRecord      = store.Document[[]backend.Copy]{Name: "swarmplace-copies", Version: 1}
	maintenanceRecord = store.Document[backend.Maintenance]{Name: "swarmplace-maintenance", Version: 1}
)

// maxSamples is the size of the CS-GMM paper's training set. The oldest give way.
const maxSamples = 1000

// SetStrategy stores the cluster's default strategy.
func (l *Lock) SetStrategy(ctx context.Context, strategy placement.Strategy) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return settingsRecord.Update(ctx, l.backend.docker, func(s *settings) { s.Strategy = strategy })
}

// readRecords adds what is stored about the cluster. Planning can do without
// any of it, so a record that cannot be read is a warning.
func (s *State) readRecords(inventory *backend.Inventory) {
	chosen, err := settingsRecord.Read(s.configs)
	if err == nil {
		err = placement.Options{Strategy: chosen.Strategy}.Validate()
	}
	if err != nil {
		inventory.Warnings = append(inventory.Warnings, "the cluster's default strategy is ignored: "+err.Error())
	} else {
		inventory.Strategy = chosen.Strategy
	}
	if inventory.Homes = s.modelHomes(); s.homesError != nil {
		inventory.Warnings = append(inventory.Warnings, s.homesError.Error())
	}
	samples, err := samplesRecord.Read(s.configs)
	if err != nil {
		inventory.Warnings = append(inventory.Warnings, err.Error())
	}
	for _, stored := range samples {
		inventory.Samples = append(inventory.Samples, placement.Sample{Demand: placement.Resources(stored.Demand), Require: stored.Require})
	}
}

// recordSamples adds each service that the deployment sent to those that gmm and hybrid learn from.
func (d *Deployment) recordSamples(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := samplesRecord.Update(ctx, d.backend.docker, func(samples *[]sample) {
		for _, c := range d.changes {
			if c.isSent() {
				*samples = append(*samples, sample{Demand: metrics.Usage(c.planned.Demand.Resources), Require: c.model.Require})
			}
		}
		*samples = (*samples)[max(0, len(*samples)-maxSamples):]
	})
	if err != nil {
		d.backend.noticef("this deploy was not added to the samples: %v", err)
	}
}

// Record adds to the log of moves. It needs no lock, since a write that another has overtaken is made again.
func (b *Backend) Record(ctx context.Context, decisions ...autopilot.Decision) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return decisionsRecord.Update(ctx, b.docker, func(log *[]autopilot.Decision) { *log = autopilot.Append(*log, decisions...) })
}

// RecordCopies implements [backend.Backend].
func (b *Backend) RecordCopies(ctx context.Context, changes ...backend.Copy) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return copiesRecord.Update(ctx, b.docker, func(copies *[]backend.Copy) { *copies = backend.WithCopies(*copies, changes...) })
}

// RecordMaintenance implements [backend.Backend].
func (b *Backend) RecordMaintenance(ctx context.Context, now backend.Maintenance) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return maintenanceRecord.Update(ctx, b.docker, func(m *backend.Maintenance) { *m = now })
}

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
	isNews := slices.ContainsFunc(d.changes, func(c *applied) bool { return c.isNewVersion })
	if d.request.Scale != nil || !isNews && len(d.pruned) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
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
func (s *State) previousVersion(stack string) (*compose.Stack, error) {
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
		if servicespec.Stack(service.Spec.Labels) != stack || service.PreviousSpec == nil {
			continue
		}
		// After a deploy by another tool, Swarm's own rollback target is the better witness.
		now, before := s.versionOf(service.Spec), s.versionOf(*service.PreviousSpec)
		if last, ours := s.lastDeployOf(service); now != before && (!ours || last.Version != now) {
			specs[service.Spec.Name] = s.asDeployed(*service.PreviousSpec)
		}
	}
	if len(specs) == 0 {
		return nil, backend.NoEarlierVersion(stack)
	}
	previous := &compose.Stack{Name: stack}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		previous.Services = append(previous.Services, specs[name])
	}
	return previous, nil
}
