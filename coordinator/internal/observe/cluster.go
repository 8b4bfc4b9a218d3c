// Package observe joins what a backend holds with the agents' samples and the usage history. It writes nothing.
package observe

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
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
	// TrafficNow has the latest bits a second between two services, in name order. TrafficGaps says, by node, what that leaves out.
	TrafficNow  map[[2]string]int64
	TrafficGaps map[string]string
	Warnings    []string

	inventory backend.Inventory
	history   wire.History
	// stackOf is keyed by service. It is nil where only the services' names can tell.
	stackOf map[string]string
	// imageSizes is keyed by [placement.ImageKey].
	imageSizes map[string]int64
	// hasImageVolume is keyed by service, and the others by volume.
	hasImageVolume, remoteVolumes, pluginVolumes map[string]bool
}

func newCluster(inventory backend.Inventory) Cluster {
	c := Cluster{
		Snapshot: inventory.Snapshot, Tasks: inventory.Tasks, Warnings: inventory.Warnings,
		Held: inventory.Held, ContainerLabels: inventory.ContainerLabels, inventory: inventory,
		SampleAge: map[string]time.Duration{}, NodeHistory: map[string]*placement.History{},
		imageSizes: map[string]int64{}, hasImageVolume: map[string]bool{}, remoteVolumes: map[string]bool{}, pluginVolumes: map[string]bool{},
	}
	stackOf := map[string]string{}
	for _, service := range inventory.Services {
		if service.Stack != "" {
			stackOf[service.Name] = service.Stack
		}
	}
	c.Stacks = slices.Compact(slices.Sorted(maps.Values(stackOf)))
	if inventory.File == "" || len(stackOf) > 0 {
		c.stackOf = stackOf
	}
	return c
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
	if c.stackOf == nil {
		return slices.ContainsFunc(stacks, func(stack string) bool { return strings.HasPrefix(service, stack+"_") })
	}
	return slices.Contains(stacks, c.stackOf[service])
}

// StackOf returns a service's stack, if it has one. Where no stack is on record, it goes by the service's name.
func (c *Cluster) StackOf(service string) string {
	if stack, _, found := strings.Cut(service, "_"); c.stackOf == nil && found {
		return stack
	}
	return c.stackOf[service]
}

// CheckStacks refuses a name that no service's stack has.
func (c *Cluster) CheckStacks(stacks []string) error {
	for _, stack := range stacks {
		if len(c.Members(stack)) == 0 {
			return backend.NoSuchStack(stack, c.Stacks...)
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
	// OldCopies are those that moves of its volumes have left.
	OldCopies []OldCopy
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
	// DataAway runs on another node than its home, and so on another copy.
	DataAway DataState = "away"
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
	for _, lost := range c.LostHolds() {
		if lost.RunsOn != "" {
			list[slices.IndexFunc(list, func(d Data) bool { return d.Service == lost.Service })].State = DataAway
		}
	}
	for i := range list {
		list[i].OldCopies = c.oldCopiesOf(list[i].Service)
	}
	slices.SortFunc(list, func(a, b Data) int { return strings.Compare(a.Service, b.Service) })
	return list
}

// rememberFor is how long a silent node's last load still stands as a floor for the estimate.
const rememberFor = 5 * time.Minute

// Join adds the agents' samples to an inventory, which it takes over.
func Join(inventory backend.Inventory, load wire.ClusterLoad) Cluster {
	cluster := newCluster(inventory)
	cluster.history = load.History
	reports := make(map[string]*wire.NodeLoad, len(load.Nodes))
	for i := range load.Nodes {
		reports[load.Nodes[i].NodeID] = &load.Nodes[i]
	}
	type taskOnNode struct{ task, node string }
	containers := map[taskOnNode]*wire.ContainerLoad{}
	for i := range inventory.Nodes {
		node := &inventory.Nodes[i]
		report := reports[node.ID]
		node.Stale = true
		if past, known := load.History.Nodes[node.ID]; known {
			cluster.NodeHistory[node.Name] = history.Model(past.Use)
		}
		if report == nil {
			continue
		}
		cluster.SampleAge[node.Name] = report.Age
		Measure(node, report)
		for _, image := range report.Images {
			for _, name := range slices.Concat(image.Tags, image.Digests) {
				node.Images = append(node.Images, name)
				cluster.imageSizes[placement.ImageKey(name)] = image.SizeBytes
			}
		}
		for j := range report.Containers {
			if !node.Stale && report.Containers[j].TaskID != "" {
				containers[taskOnNode{report.Containers[j].TaskID, node.Name}] = &report.Containers[j]
			}
		}
	}

	services := make(map[string]*placement.Service, len(inventory.Services))
	for i := range inventory.Services {
		service := &inventory.Services[i]
		services[service.Name], service.ImageBytes = service, cluster.imageBytes(service.Image)
	}
	for i := range cluster.Tasks {
		task := &cluster.Tasks[i]
		if task.Node == "" {
			continue
		}
		replica := placement.Replica{Node: task.Node, Starting: true}
		if container := containers[taskOnNode{task.ID, task.Node}]; container != nil {
			replica.Used = placement.Resources(container.Used)
			replica.Starting = container.Running < history.WarmUp
			replica.Unmeasured = lacksAny(container.Unknown, services[task.Service].ScaleBy)
			task.Used = &replica.Used
			delete(containers, taskOnNode{task.ID, task.Node})
			cluster.hasImageVolume[task.Service] = cluster.hasImageVolume[task.Service] || container.ImageVolume
		}
		services[task.Service].Running = append(services[task.Service].Running, replica)
	}
	cluster.findRemoteVolumes()
	for _, service := range services {
		cluster.correctData(service)
	}
	slices.SortFunc(cluster.Snapshot.Nodes, func(a, b placement.Node) int { return strings.Compare(a.Name, b.Name) })
	// What is left belongs to tasks that are being stopped.
	for at, container := range containers {
		node := cluster.Node(at.node)
		node.Sustained = new(*cmp.Or(node.Sustained, &node.Used))
		for _, r := range placement.AllResources() {
			node.Sustained.Set(r, max(0, node.Sustained.Get(r)-placement.Resources(container.Used).Get(r)))
		}
	}
	cluster.addTraffic(load, reports)
	history.ApplyToNodes(load.History, inventory.Nodes)
	history.ApplyToServices(load.History, inventory.Services)
	return cluster
}

var metricNames = [...]metrics.Resource{metrics.CPU, metrics.Memory, metrics.Network, metrics.Disk, metrics.DiskIO}

func lacksAny(unknown map[metrics.Resource]string, needed placement.Sizes) bool {
	for r := range needed {
		if _, isUnknown := unknown[metricNames[r]]; isUnknown {
			return true
		}
	}
	return false
}

// Measure gives node the size and load in its agent's report.
func Measure(node *placement.Node, report *wire.NodeLoad) {
	capacity := placement.Resources(report.Capacity)
	for r, name := range metricNames {
		// A size without a load would look idle. CPU and memory go stale instead.
		_, unmeasured := report.UnknownUse[name]
		if resource := placement.Resource(r); capacity.Get(resource) > 0 && (!unmeasured || resource <= placement.Memory) {
			node.Capacity.Set(resource, capacity.Get(resource))
		}
	}
	_, noCPU := report.UnknownUse[metrics.CPU]
	_, noMemory := report.UnknownUse[metrics.Memory]
	node.Stale = report.Age > history.FreshFor || noCPU || noMemory
	if !node.Stale {
		node.Stalled = stalledResources(&report.Host)
	}
	if report.Age <= rememberFor {
		node.Used = placement.Resources(report.Used)
	}
	node.Volumes, node.RemoteVolumes, node.VolumesUnknown = report.Volumes, report.RemoteVolumes, report.VolumesUnknown
	node.PluginVolumes = report.PluginVolumes
}

// stalledResources picks those that a node's tasks wait for so much that it has no room, whatever its load.
func stalledResources(host *metrics.Host) (stalled []placement.Resource) {
	const leastPercent = 40
	for r, name := range metricNames {
		used, capacity := placement.Resources(host.Used).Get(placement.Resource(r)), placement.Resources(host.Capacity).Get(placement.Resource(r))
		// A container that runs into a limit of its own also stalls. On a half-empty node that is the likelier cause.
		if host.StalledPercent[name] >= leastPercent && 2*used >= capacity {
			stalled = append(stalled, placement.Resource(r))
		}
	}
	return stalled
}
