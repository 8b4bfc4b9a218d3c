package operate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// Adopt makes node the home of a service's volumes, and of every service that shares one, and returns their names.
func (e *Executor) Adopt(ctx context.Context, service, node string, force bool) ([]string, error) {
	op := operation[map[string][]string]{name: "data adopt " + service}
	op.plan = func(ctx context.Context, view backend.View) (p planned[map[string][]string], err error) {
		cluster, err := e.AddLoad(ctx, view)
		if err != nil {
			return p, err
		}
		p.result = sharers(&cluster, service)
		p.scope.Services, p.steps = slices.Collect(maps.Keys(p.result)), []step{setHome{p.result, node}}
		return p, badinput.Mark(checkAdoption(&cluster, service, node, p.result[service], force))
	}
	op.announce = func(volumes map[string][]string) {
		if len(volumes[service]) == 0 {
			e.noticef("no service is named %s yet, so this waits for its deploy; the name must include the stack's, as in shop_db", service)
		}
	}
	volumes, err := run(ctx, e, op)
	return slices.Sorted(maps.Keys(volumes)), err
}

// sharers returns the named volumes of a service, and of each with a home that shares one with those, by service.
func sharers(cluster *observe.Cluster, service string) map[string][]string {
	group, homes := map[string][]string{service: nil}, cluster.Snapshot.Homes
	if running := cluster.Service(service); running != nil {
		group[service] = running.Volumes
	} else if i := slices.IndexFunc(homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		group[service] = homes[i].Volumes
	}
	for shared, grown := group[service], true; grown; {
		grown = false
		for _, home := range homes {
			if _, in := group[home.Service]; !in && slices.ContainsFunc(home.Volumes, func(v string) bool { return slices.Contains(shared, v) }) {
				group[home.Service], shared, grown = home.Volumes, slices.Concat(shared, home.Volumes), true
			}
		}
	}
	return group
}

func checkAdoption(cluster *observe.Cluster, service, node string, volumes []string, force bool) error {
	target := cluster.Node(node)
	if target == nil {
		return noSuchNode(node)
	}
	if running := cluster.Service(service); running != nil {
		if len(volumes) == 0 || running.Mode.IsGlobal() {
			return fmt.Errorf("%s is global or has no named local volume, so it has no home to change", service)
		}
		if running.Data != "" || slices.ContainsFunc(running.Running, func(r placement.Replica) bool { return r.Node != running.Running[0].Node }) {
			return fmt.Errorf("%s runs on several nodes, or is labelled swarmplace.data, so it has no one home", service)
		}
		// On plain engines, a service that waits for a host is shown as bound to it.
		rules := *running
		rules.Constraints = slices.DeleteFunc(slices.Clone(rules.Constraints), func(constraint string) bool {
			return cluster.Snapshot.Plain && strings.HasPrefix(constraint, "node.id == ")
		})
		if allowed, _ := placement.Eligible([]placement.Node{*target}, &rules); len(allowed) == 0 && !force {
			return fmt.Errorf("%s could not run on %s, which is not active or does not meet its constraints; see `swarmplace explain %[1]s`, or pass --force", service, node)
		}
	}
	for _, volume := range volumes {
		if !force && !target.Stale && !target.VolumesUnknown && !slices.Contains(target.Volumes, volume) {
			return fmt.Errorf("%s has no volume %s, so %s would start empty; restore the volume there first, or pass --force", node, volume, service)
		}
	}
	return nil
}
