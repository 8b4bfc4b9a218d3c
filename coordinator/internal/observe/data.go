package observe

import (
	"slices"
	"strings"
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
func (c *Cluster) Data() (list []Data) {
	for _, home := range c.Snapshot.Homes {
		list = append(list, Data{Service: home.Service, Nodes: []string{home.Node}, Volumes: home.Volumes, State: DataKept})
	}
	for _, service := range c.Snapshot.Services {
		i := slices.IndexFunc(list, func(d Data) bool { return d.Service == service.Name })
		switch {
		case i >= 0 && c.Held[service.Name]:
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
	return list
}
