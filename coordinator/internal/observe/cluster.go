// Package observe joins what a backend holds with the agents' samples and the usage history. It writes nothing.
package observe

import (
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// Cluster is Docker's view of a cluster joined with the agents' samples.
type Cluster struct {
	Snapshot placement.Snapshot
	// Tasks are grouped by service, in name order.
	Tasks  []backend.Task
	Stacks []string
	// SampleAge has an entry, by name, for each node that has ever reported.
	SampleAge map[string]time.Duration
	// NodeHistory has an entry, by name, for each node that has one.
	NodeHistory map[string]*placement.History
	// Held says, by service, whether a failover keeps it at the home of its data.
	Held map[string]bool
	// ContainerLabels is keyed by service, and set on plain engines alone.
	ContainerLabels map[string]map[string]string
	Warnings        []string

	inventory backend.Inventory
	history   wire.History
	// imageSizes is keyed by [placement.ImageKey].
	imageSizes map[string]int64
	// hasImageVolume is keyed by service, and remoteVolumes by volume.
	hasImageVolume, remoteVolumes map[string]bool
}

func newCluster(inventory backend.Inventory) Cluster {
	return Cluster{
		Snapshot: inventory.Snapshot, Tasks: inventory.Tasks, Stacks: inventory.Stacks, Warnings: inventory.Warnings,
		Held: inventory.Held, ContainerLabels: inventory.ContainerLabels, inventory: inventory,
		SampleAge: map[string]time.Duration{}, NodeHistory: map[string]*placement.History{},
		imageSizes: map[string]int64{}, hasImageVolume: map[string]bool{}, remoteVolumes: map[string]bool{},
	}
}

// Inventory returns what the backend said.
func (c *Cluster) Inventory() *backend.Inventory { return &c.inventory }

// Node returns nil if no node has the name.
func (c *Cluster) Node(name string) *placement.Node {
	if i := slices.IndexFunc(c.Snapshot.Nodes, func(n placement.Node) bool { return n.Name == name }); i >= 0 {
		return &c.Snapshot.Nodes[i]
	}
	return nil
}

// Service returns nil if no service has the name.
func (c *Cluster) Service(name string) *placement.Service {
	if i := slices.IndexFunc(c.Snapshot.Services, func(s placement.Service) bool { return s.Name == name }); i >= 0 {
		return &c.Snapshot.Services[i]
	}
	return nil
}

// Members names the services of a stack.
func (c *Cluster) Members(stack string) (names []string) {
	for _, service := range c.Snapshot.Services {
		if stack != "" && c.IsIn(service.Name, []string{stack}) {
			names = append(names, service.Name)
		}
	}
	return names
}

// IsIn reports whether a service belongs to one of the stacks.
func (c *Cluster) IsIn(service string, stacks []string) bool {
	if c.inventory.StackOf == nil {
		return slices.ContainsFunc(stacks, func(stack string) bool { return strings.HasPrefix(service, stack+"_") })
	}
	return slices.Contains(stacks, c.inventory.StackOf[service])
}

// StackOf returns a service's stack, if it has one. Where no stack is on record, it goes by the service's name.
func (c *Cluster) StackOf(service string) string {
	if stack, _, found := strings.Cut(service, "_"); c.inventory.StackOf == nil && found {
		return stack
	}
	return c.inventory.StackOf[service]
}

// CheckStacks refuses a name that no service's stack has.
func (c *Cluster) CheckStacks(stacks []string) error {
	for _, stack := range stacks {
		if len(c.Members(stack)) == 0 {
			return backend.NoSuchStack(stack)
		}
	}
	return nil
}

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
