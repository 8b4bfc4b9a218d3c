package operate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/placement"
)

// Adopt makes node the home of a service's volumes, and of every service that shares one, and returns their names once they run there.
func (e *Executor) Adopt(ctx context.Context, service, node string, force bool) ([]string, error) {
	var notices []string
	op := operation[map[string][]string]{name: "data adopt " + service}
	op.plan = func(ctx context.Context, view backend.View) (p planned[map[string][]string], err error) {
		cluster, err := e.AddLoad(ctx, view)
		if err != nil {
			return p, err
		}
		p.result, notices = sharers(&cluster, service), nil
		p.scope.Services = slices.Sorted(maps.Keys(p.result))
		var changes []eventlog.Change
		for _, name := range p.scope.Services {
			changes = append(changes, eventlog.Change{Service: name, Stack: cluster.StackOf(name), Action: "changed its home", From: homeOf(&cluster, name), To: node})
		}
		adoption := logAs(eventlog.Home, changes, setHome{p.result, node})
		adoption.event.Cause, p.steps = "data adopt", []step{adoption}
		if len(p.result[service]) == 0 {
			notices = append(notices, "no service is named "+service+" yet, so this waits for its deploy; the name must include the stack's, as in shop_db")
		}
		for _, name := range p.scope.Services {
			if err := checkAdoption(&cluster, name, node, p.result[name], force); err != nil {
				return p, badinput.Mark(err)
			}
			for _, volume := range p.result[name] {
				if c := cluster.Inventory().Copy(volume, cluster.Node(node).ID); c.State == backend.CopyStale || c.State == backend.CopyKept {
					notices = append(notices, fmt.Sprintf("%s on %s is as a move left it at %s", volume, node, c.Since.Format(time.RFC3339)))
				}
			}
			if target := cluster.Node(node); !force && len(p.result[name]) > 0 && (target.Stale || target.VolumesUnknown) {
				notices = append(notices, fmt.Sprintf("no agent says whether %s has the volumes of %s; if it has not, that starts empty", node, name))
			}
			if from := runsElsewhere(cluster.Service(name), node); from != "" {
				notices = append(notices, fmt.Sprintf("%s stops on %s, whose copy stays as it is, and starts on %s", name, from, node))
			}
		}
		if changes := settledCopies(&cluster, p.scope.Services, cluster.Node(node).ID, e.Now()); len(changes) > 0 {
			p.steps = append(p.steps, recordCopies(changes))
		}
		return p, nil
	}
	op.announce = func(map[string][]string) {
		for _, notice := range notices {
			e.noticef("%s", notice)
		}
	}
	volumes, err := run(ctx, e, op)
	adopted := slices.Sorted(maps.Keys(volumes))
	if err != nil {
		return adopted, err
	}
	if err := e.awaitAt(ctx, adopted, node, automaticSettle); err != nil {
		return adopted, fmt.Errorf("%s is now the home, but: %w", node, err)
	}
	return adopted, nil
}

func runsElsewhere(service *placement.Service, node string) string {
	if service != nil {
		for _, replica := range service.Running {
			if replica.Node != node {
				return replica.Node
			}
		}
	}
	return ""
}

// adoptionGap paces the looks at services that are leaving their old home.
const adoptionGap = 500 * time.Millisecond

// awaitAt waits until the services have left their old nodes, and then judges them as a deploy that changes nothing would.
func (e *Executor) awaitAt(ctx context.Context, services []string, node string, settle time.Duration) error {
	counts := map[string]uint64{}
	for isLeaving := true; isLeaving; {
		if err := backend.Pause(ctx, adoptionGap); err != nil {
			return fmt.Errorf("its services do not run there yet: %w", err)
		}
		cluster, err := e.Observe(ctx)
		if err != nil {
			return err
		}
		isLeaving = false
		for _, name := range services {
			if service := cluster.Service(name); service != nil && service.Mode == placement.Replicated && service.Replicas > 0 && service.Finished == 0 {
				counts[name], isLeaving = uint64(service.Replicas), isLeaving || runsElsewhere(service, node) != ""
			}
		}
	}
	if len(counts) == 0 {
		return nil
	}
	result, err := e.Deploy(ctx, "data adopt", backend.Request{Scale: counts}, Options{DeployOptions: backend.DeployOptions{Settle: settle}})
	for _, service := range result.Plan.Services {
		hasArrived := func(o backend.Outcome) bool { return o.Service == service.Name && replicasOn(o.Nodes, node) > 0 }
		if err == nil && service.Unplaced > 0 && !slices.ContainsFunc(result.Outcomes, hasArrived) {
			err = fmt.Errorf("service %s finds no room there: %s", service.Name, service.Reason())
		}
	}
	return err
}

func isAllowed(service *placement.Service, node placement.Node) bool {
	allowed, _ := placement.Eligible([]placement.Node{node}, service) // the cluster has accepted the service
	return len(allowed) > 0
}

// sharers returns the named volumes of a service, and of each with a home that shares one with those, by service.
func sharers(cluster *observe.Cluster, service string) map[string][]string {
	group, homes := map[string][]string{service: nil}, cluster.Snapshot.Homes
	if running := cluster.Service(service); running != nil {
		group[service] = running.Volumes
	} else if i := slices.IndexFunc(homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		group[service] = homes[i].Volumes
	}
	// A volume of the same name on another node is another copy.
	if i := slices.IndexFunc(homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		here := homes[i].Node
		homes = slices.DeleteFunc(slices.Clone(homes), func(h placement.Home) bool { return h.Node != here })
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
		return noSuchNode(node, cluster.Snapshot.Nodes)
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
		if !isAllowed(&rules, *target) {
			return fmt.Errorf("%s could not run on %s, which is not active or does not meet its constraints; see `swarmplace explain %[1]s`, and change that first", service, node)
		}
	}
	running := cluster.Service(service)
	isInUse := running != nil && slices.ContainsFunc(running.Running, func(r placement.Replica) bool { return r.Node == node })
	for _, volume := range (&placement.Service{Volumes: volumes}).VolumesOn(target) {
		state := cluster.Inventory().Copy(volume, target.ID).State
		switch isUnknown := target.Stale || target.VolumesUnknown; {
		case !force && (state == backend.CopyPartial || state == backend.CopyAsked):
			return fmt.Errorf("the copy of %s on %s is unfinished; `swarmplace data move %s %[2]s --apply` completes it, or pass --force", volume, node, service)
		case force || isInUse || !target.Stale && slices.Contains(target.Volumes, volume):
		case !isUnknown:
			return fmt.Errorf("%s has no volume %s, so %s would start empty; restore the volume there first, or pass --force", node, volume, service)
		case running != nil && len(running.Running) > 0:
			return fmt.Errorf("no agent says whether %s has the volume %s, so %s might start empty; check that it has, and pass --force", node, volume, service)
		}
	}
	return nil
}
