package engines

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// deployment is the edit that carries out a plan.
type deployment struct {
	*target
	changes []diff.Change
	plan    placement.Plan
	edit    reconciler.Edit
}

// Prepare implements [backend.Target].
func (t *target) Prepare(_ context.Context, d diff.Diff, plan placement.Plan) (backend.Deployment, backend.Summary, error) {
	edit := reconciler.Edit{Blobs: t.blobs, Remove: d.Remove, Homes: map[string]reconciler.Home{}}
	isNewVersion := len(d.Remove) > 0
	for i, c := range d.Changes {
		name, planned := c.Model.Name, diff.PlanOf(plan, c.Model.Name)
		home := reconciler.Home{HostID: t.HostID(planned.Home), Volumes: c.Model.Volumes}
		recorded := t.State.Homes[name]
		isChanged := home.HostID != recorded.HostID || home.HostID != "" && !slices.Equal(home.Volumes, recorded.Volumes)
		if len(home.Volumes) > 0 && isChanged {
			edit.Homes[name] = home
		}
		if !c.IsDue(plan) {
			continue
		}
		put := reconciler.Put{Version: t.wanted[i], Replaces: t.State.Services[name].Layout(), Counts: map[string]int{}, Slots: map[int]string{}}
		for slot, node := range planned.Slots {
			put.Slots[slot] = t.HostID(node)
		}
		for _, count := range planned.Nodes {
			put.Counts[t.HostID(count.Node)] = count.Replicas
		}
		edit.Put = append(edit.Put, put)
		isNewVersion = isNewVersion || c.Running == nil || len(c.Fields) > 0
		if planned.Shuffles {
			t.Warn(name + " stops first on the hosts where it stays, since its port cannot be published twice")
		}
	}
	if isNewVersion {
		edit.Stack, edit.Only = t.request.StackName(), t.request.Only
	}
	writes := len(edit.Put)+len(edit.Remove)+len(edit.Homes) > 0
	summary := backend.Summary{Diff: d, Warnings: t.Warnings, Logins: t.logins, Writes: writes}
	return &deployment{t, d.Changes, plan, edit}, summary, t.checkAddresses(d, plan)
}

// Reserve has nothing to claim, since the lock is not shared.
func (*deployment) Reserve(context.Context, []placement.ServicePlan) error { return nil }

// Apply implements [backend.Deployment].
func (d *deployment) Apply(ctx context.Context) error { return d.backend.edit(ctx, d.edit) }

// Await implements [backend.Deployment].
func (d *deployment) Await(ctx context.Context, services []string) (outcomes []backend.Outcome, _ error) {
	events := map[string]backend.Event{}
	err := d.backend.watch(ctx, func(v view) (bool, error) {
		isDone := v.IsTidy()
		outcomes = nil
		for i, c := range d.changes {
			name, version := c.Model.Name, &d.wanted[i]
			if !slices.Contains(services, name) {
				continue
			}
			awaited := reconciler.Awaited{Name: name, Revision: version.Revision, IsSent: c.IsDue(d.plan), Before: d.Status, Settle: d.request.Settle}
			event := v.Progress(awaited, events)
			events[name], isDone = event, isDone && backend.IsFinal(event.Phase)
			d.backend.notify(event)
			if s := v.State.Services[name]; s != nil {
				outcome := backend.Outcome{Service: name, Nodes: v.CountsOf(s)}
				staysUp := awaited.IsSent && event.Phase == backend.Done && servicespec.RestartsAlways(&version.Spec)
				if staysUp && !slices.Equal(outcome.Nodes, diff.PlanOf(d.plan, c.Model.Name).Nodes) {
					outcome.Drift = "a host came or went meanwhile"
				}
				outcomes = append(outcomes, outcome)
			}
		}
		return isDone, nil
	})
	last := slices.SortedFunc(maps.Values(events), func(a, b backend.Event) int { return cmp.Compare(a.Service, b.Service) })
	return outcomes, backend.Failures(last, err, "swarmplace logs")
}
