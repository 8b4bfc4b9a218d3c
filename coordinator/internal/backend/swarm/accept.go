package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Accept implements [backend.Deployment].
func (d *Deployment) Accept(ctx context.Context, plan *placement.Plan) (backend.Accepted, error) {
	warnings, err := d.accept(plan)
	if err == nil && !d.dryRun {
		err = d.checkSecrets(ctx)
	}
	return backend.Accepted{Review: d.review(*plan), Warnings: slices.Concat(d.warnings, warnings), Pulls: d.pulls(*plan), Writes: d.writes(*plan)}, err
}

func (d *Deployment) accept(plan *placement.Plan) (warnings []string, err error) {
	var refusals []error
	for _, c := range d.changes {
		planned := backend.PlanOf(plan, c.spec.Name)
		c.shuffles = planned.Shuffles
		if planned.Home != "" {
			c.home = new(d.state.homeAt(planned.Home, c.model.Volumes))
			rules, hold := c.spec.TaskTemplate.Placement, holdConstraint(c.home.NodeID)
			rules.Constraints = append(rules.Constraints, hold)
			c.model.Constraints = append(slices.Clone(c.model.Constraints), hold)
		}
		if c.current == nil || c.deferred {
			continue
		}
		c.differs = d.state.comparable(c.spec).Against(d.state.comparable(steering.WithoutHandles(c.current.Spec)))
		if warning := d.weighLogin(c); warning != "" {
			warnings = append(warnings, warning)
		}
		if planned.Action == placement.None && (len(c.differs) > 0 || c.login.changed) {
			planned.Action = placement.Update
		}
		if c.kind != placement.Replaced && planned.Action != placement.None && d.isHalfUpdated(c.current) {
			refusals = append(refusals, fmt.Errorf("service %s: its last update is paused, and this change would resume it; deploy a version that works, or run `swarmplace rollback %s`",
				c.spec.Name, servicespec.Stack(c.spec.Labels)))
		}
		if c.home != nil && c.replacesAll() && servicespec.StartsFirst(c.spec.UpdateConfig) && !d.options.AllowTwoWriters && d.state.tasks[c.serviceID].Any(swarmrules.IsLive) {
			refusals = append(refusals, backend.TwoWriters(c.spec.Name, planned.Home))
		}
	}
	return warnings, badinput.Mark(errors.Join(refusals...))
}

// isHalfUpdated reports whether a failed rollout has paused with replicas still to replace.
func (d *Deployment) isHalfUpdated(service *api.Service) bool {
	return swarmrules.UpdateStateOf(service) == api.UpdateStatePaused && swarmrules.HasNewVersion(service, d.state.tasks[service.ID])
}

// leaveToScaler keeps the count of a service that the file has at zero and that
// a tool such as swarm-cronjob has scaled up, so that its run is not cut short.
func (d *Deployment) leaveToScaler(c *change) (warning string) {
	if d.pinned || c.spec.Mode.Replicated == nil || servicespec.Replicas(&c.spec) > 0 || servicespec.Replicas(&c.current.Spec) == 0 {
		return ""
	}
	last, ours := d.state.lastDeployOf(c.current)
	if _, scheduled := c.spec.Labels[servicespec.CronLabel]; !scheduled && (!ours || last.Replicas > 0) {
		return ""
	}
	running := d.state.tasks[c.serviceID].Any(swarmrules.IsLive)
	if !running && c.kind == placement.Replaced {
		return "" // at any count but zero, the update would start a run
	}
	c.spec.Mode.Replicated = &api.ReplicatedService{Replicas: new(servicespec.Replicas(&c.current.Spec))}
	c.scaledByOthers = true
	if d.classify(c); c.kind == placement.Replaced {
		c.spec, c.differs, c.kind, c.edited, c.deferred, c.login = d.state.asDeployed(c.current.Spec), nil, placement.Unchanged, false, true, login{}
		return c.spec.Name + " is not updated now, because something else has scaled it up and that run would be killed"
	}
	if running {
		return c.spec.Name + " has been scaled up from zero by something else, and is left running; `swarmplace scale " + c.spec.Name + "=0` stops it"
	}
	return ""
}
