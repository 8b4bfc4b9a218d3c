package engines

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// deployment is a wish beside the cluster.
type deployment struct {
	view
	wish backend.Wish
	// stack is empty when only counts change.
	stack    string
	changes  []*change
	request  placement.Request
	warnings []string
	// blobs is keyed by digest, and logins by service.
	blobs  map[string][]byte
	logins map[string]string
	edit   edit
}

// change is one wanted service, and the running one if there is one.
type change struct {
	version
	current *service
	// changed names the settings that differ.
	changed []string
	isSent  bool
}

func (d *deployment) warn(warning string) {
	if warning != "" && !slices.Contains(d.warnings, warning) {
		d.warnings = append(d.warnings, warning)
	}
}

// Compare implements [backend.View].
func (v view) Compare(ctx context.Context, wish backend.Wish) (backend.Deployment, error) {
	d := &deployment{view: v, wish: wish, blobs: map[string][]byte{}, logins: map[string]string{}}
	versions, err := d.versions(ctx)
	if err != nil {
		return nil, err
	}
	for _, wanted := range versions {
		c := &change{version: wanted, current: v.State.Services[wanted.Spec.Name]}
		model, err := servicespec.PlainModel(wanted.Spec)
		if err != nil {
			return nil, badinput.Errorf("service %s: %w", wanted.Spec.Name, err)
		}
		if c.current != nil {
			model.Change, model.LocalData = c.classify(), model.LocalData || c.current.ImageVolume
			v.excuseStranded(&model, c.current)
			if stranded := v.stranded(c.current); len(stranded) > 0 {
				d.warn(fmt.Sprintf("%s waits for %s, which is down or drained, and is not started elsewhere", model.Name, v.hostNames()[stranded[0].HostID]))
			}
		}
		d.changes, d.request.Services = append(d.changes, c), append(d.request.Services, model)
	}
	for _, name := range slices.Sorted(maps.Keys(v.State.Services)) {
		switch {
		case d.stack == "" || v.State.Services[name].stack() != d.stack || slices.ContainsFunc(versions, func(v version) bool { return v.Spec.Name == name }):
		case wish.Prune:
			d.request.Remove = append(d.request.Remove, name)
		default:
			d.warn(backend.LeftOver(name))
		}
	}
	return d, nil
}

func (c *change) classify() placement.Change {
	before := &c.current.Current
	differs := servicespec.FieldsOf(&c.Spec).Against(servicespec.FieldsOf(&before.Spec))
	c.changed = servicespec.Changed(differs, &before.Spec, &c.Spec)
	for key, isChanged := range map[string]bool{
		"secrets": !maps.Equal(c.Secrets, before.Secrets), "configs": !maps.Equal(c.Configs, before.Configs),
		"registry login": c.Login != before.Login, "depends_on": !slices.Equal(c.DependsOn, before.DependsOn),
	} {
		if isChanged {
			c.changed = append(c.changed, key)
		}
	}
	switch c.changed = slices.Compact(slices.Sorted(slices.Values(c.changed))); {
	case c.Revision != before.Revision || c.current.Rollout == paused:
		return placement.Replaced
	case len(c.changed) > 0 && !slices.Equal(c.changed, []string{"deploy.replicas"}):
		return placement.Amended
	}
	return placement.Unchanged
}

// Request implements [backend.Deployment].
func (d *deployment) Request() placement.Request { return d.request }

// Accept implements [backend.Deployment].
func (d *deployment) Accept(_ context.Context, plan *placement.Plan) (backend.Accepted, error) {
	accepted := backend.Accepted{Review: backend.Review{Services: map[string]backend.ServiceReview{}}}
	d.edit = edit{Blobs: d.blobs, Remove: d.request.Remove, Homes: map[string]home{}}
	isNews := len(d.request.Remove) > 0
	var refusals []error
	for i, c := range d.changes {
		name, model := c.Spec.Name, &d.request.Services[i]
		planned := backend.PlanOf(plan, name)
		if h := (home{d.hostID(planned.Home), model.Volumes}); len(h.Volumes) > 0 && h.HostID != d.State.Homes[name].HostID {
			d.edit.Homes[name] = h
		}
		if planned.Action == placement.None && (len(c.changed) > 0 || slices.ContainsFunc(c.current.Slots, (*slot).hasFailedForGood)) {
			planned.Action = placement.Update
		}
		if c.isSent = planned.Action != placement.None; !c.isSent {
			continue
		}
		p := put{Version: c.version, Replaces: c.current.layout(), Counts: map[string]int{}}
		for _, count := range planned.Nodes {
			p.Counts[d.hostID(count.Node)] = count.Replicas
		}
		d.edit.Put, isNews = append(d.edit.Put, p), isNews || c.current == nil || len(c.changed) > 0
		if c.current == nil {
			continue
		}
		review := backend.ServiceReview{Changed: c.changed}
		for _, move := range plan.Moves {
			if move.Service == name {
				review.Restarts++
			}
		}
		if model.Change == placement.Replaced {
			review.Restarts = min(len(c.current.Slots), max(model.Replicas, len(p.Counts)))
			if planned.Home != "" && model.StartFirst && !d.wish.AllowTwoWriters {
				refusals = append(refusals, backend.TwoWriters(name, planned.Home))
			}
		}
		if planned.Shuffles {
			d.warn(name + " stops first on the hosts where it stays, since its port cannot be published twice")
		}
		if accepted.Review.Services[name] = review; review.Restarts > 0 {
			accepted.Pulls = append(accepted.Pulls, backend.Pull{Image: model.Image, Login: d.logins[name], NodeIDs: slices.Sorted(maps.Keys(p.Counts))})
		}
	}
	if isNews {
		d.edit.Stack = d.stack
	}
	accepted.Warnings, accepted.Writes = d.warnings, len(d.edit.Put)+len(d.edit.Remove)+len(d.edit.Homes) > 0
	return accepted, badinput.Mark(errors.Join(refusals...))
}

// Apply implements [backend.Deployment].
func (d *deployment) Apply(ctx context.Context, _ placement.Plan) error {
	return d.backend.edit(ctx, d.edit)
}
