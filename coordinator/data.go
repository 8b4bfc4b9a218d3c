package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// Data is where one service's local data is.
type Data struct {
	Service string
	// Nodes is the service's home if it has one, and otherwise where it runs.
	Nodes   []string
	Volumes []string
	State   DataState
}

// DataState says what keeps a service with its data.
type DataState string

// The states.
const (
	// DataHeld has a home, and a constraint that binds Swarm's failover too.
	DataHeld DataState = "held"
	// DataKept has a home but no service. The next deploy returns there.
	DataKept DataState = "kept"
	// DataUnheld is never moved by swarmplace, but Swarm may start it elsewhere.
	DataUnheld DataState = "unheld"
)

// Data lists the services that have local data or a home, in name order.
func (c *Coordinator) Data(ctx context.Context) ([]Data, []string, error) {
	cluster, err := c.Observe(ctx)
	if err != nil {
		return nil, nil, err
	}
	var list []Data
	for _, home := range cluster.Snapshot.Homes {
		list = append(list, Data{Service: home.Service, Nodes: []string{home.Node}, Volumes: home.Volumes, State: DataKept})
	}
	for _, service := range cluster.Snapshot.Services {
		i := slices.IndexFunc(list, func(d Data) bool { return d.Service == service.Name })
		switch {
		case i >= 0 && cluster.Held[service.Name]:
			list[i].State = DataHeld
		case i >= 0:
			list[i].State = DataUnheld
		case service.KeepsData() && !service.Mode.IsGlobal():
			var nodes []string
			for _, replica := range service.Running {
				nodes = append(nodes, replica.Node)
			}
			list = append(list, Data{Service: service.Name, Nodes: slices.Compact(slices.Sorted(slices.Values(nodes))), Volumes: service.Volumes, State: DataUnheld})
		}
	}
	slices.SortFunc(list, func(a, b Data) int { return strings.Compare(a.Service, b.Service) })
	return list, cluster.Warnings, nil
}

// Adopt makes node the home of a service's volumes, and of every service that
// shares one, and returns their names. Swarm then starts them there. Unless
// force is set, it refuses a node whose agent does not see the volumes.
func (c *Coordinator) Adopt(ctx context.Context, service, node string, force bool) (adopted []string, err error) {
	// Which services share its volumes is known only under the lock, so a first look says whom to wait for.
	cluster, err := c.Observe(ctx)
	if err != nil {
		return nil, err
	}
	scope := backend.Scope{Services: slices.Collect(maps.Keys(sharers(cluster.Snapshot, service)))}
	err = c.locked(ctx, "data adopt "+service, scope, func(lock backend.Lock) error {
		cluster, err := c.withLoad(ctx, lock)
		if err != nil {
			return err
		}
		group := sharers(cluster.Snapshot, service)
		if err := checkAdoption(cluster.Snapshot, service, node, group[service], force); err != nil {
			return badinput.Mark(err)
		}
		if len(group[service]) == 0 {
			c.notify(Event{Notice: "no service is named " + service + " yet, so this waits for its deploy; the name must include the stack's, as in shop_db"})
		}
		adopted = slices.Sorted(maps.Keys(group))
		return lock.Adopt(ctx, group, node)
	})
	return adopted, err
}

// sharers returns the named volumes of a service, and of each with a home that shares one with those, by service.
func sharers(snapshot placement.Snapshot, service string) map[string][]string {
	group := map[string][]string{service: nil}
	if i := slices.IndexFunc(snapshot.Services, func(s placement.Service) bool { return s.Name == service }); i >= 0 {
		group[service] = snapshot.Services[i].Volumes
	} else if i := slices.IndexFunc(snapshot.Homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		group[service] = snapshot.Homes[i].Volumes
	}
	for shared, grown := group[service], true; grown; {
		grown = false
		for _, home := range snapshot.Homes {
			if _, in := group[home.Service]; !in && slices.ContainsFunc(home.Volumes, func(v string) bool { return slices.Contains(shared, v) }) {
				group[home.Service], shared, grown = home.Volumes, slices.Concat(shared, home.Volumes), true
			}
		}
	}
	return group
}

func checkAdoption(snapshot placement.Snapshot, service, node string, volumes []string, force bool) error {
	n := slices.IndexFunc(snapshot.Nodes, func(x placement.Node) bool { return x.Name == node })
	if n < 0 {
		return noSuchNode(node)
	}
	if i := slices.IndexFunc(snapshot.Services, func(x placement.Service) bool { return x.Name == service }); i >= 0 {
		running := &snapshot.Services[i]
		if len(volumes) == 0 || running.Mode.IsGlobal() {
			return fmt.Errorf("%s is global or has no named local volume, so it has no home to change", service)
		}
		if running.Data != "" || slices.ContainsFunc(running.Running, func(r placement.Replica) bool { return r.Node != running.Running[0].Node }) {
			return fmt.Errorf("%s runs on several nodes, or is labelled swarmplace.data, so it has no one home", service)
		}
		if allowed, _ := placement.Eligible(snapshot.Nodes[n:n+1], running); len(allowed) == 0 && !force {
			return fmt.Errorf("%s could not run on %s, which is not active or does not meet its constraints; see `swarmplace explain %[1]s`, or pass --force", service, node)
		}
	}
	for _, volume := range volumes {
		if target := &snapshot.Nodes[n]; !force && !target.Stale && !slices.Contains(target.Volumes, volume) {
			return fmt.Errorf("%s has no volume %s, so %s would start empty; restore the volume there first, or pass --force", node, volume, service)
		}
	}
	return nil
}
