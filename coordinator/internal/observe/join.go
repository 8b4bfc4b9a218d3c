package observe

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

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
		for _, volume := range report.RemoteVolumes {
			cluster.remoteVolumes[volume] = true
		}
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
			task.Used = &replica.Used
			delete(containers, taskOnNode{task.ID, task.Node})
			cluster.hasImageVolume[task.Service] = cluster.hasImageVolume[task.Service] || container.ImageVolume
		}
		services[task.Service].Running = append(services[task.Service].Running, replica)
	}
	cluster.keepLocalVolumes()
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
	history.ApplyToNodes(load.History, inventory.Nodes)
	history.ApplyToServices(load.History, inventory.Services)
	return cluster
}

// Measure gives node the size and load in its agent's report.
func Measure(node *placement.Node, report *wire.NodeLoad) {
	capacity := placement.Resources(report.Capacity)
	for r, name := range [...]metrics.Resource{metrics.CPU, metrics.Memory, metrics.Network, metrics.Disk, metrics.DiskIO} {
		// A size without a load would look idle. CPU and memory go stale instead.
		_, unmeasured := report.UnknownUse[name]
		if resource := placement.Resource(r); capacity.Get(resource) > 0 && (!unmeasured || resource <= placement.Memory) {
			node.Capacity.Set(resource, capacity.Get(resource))
		}
	}
	_, noCPU := report.UnknownUse[metrics.CPU]
	_, noMemory := report.UnknownUse[metrics.Memory]
	node.Stale = report.Age > history.FreshFor || noCPU || noMemory
	if report.Age <= rememberFor {
		node.Used = placement.Resources(report.Used)
	}
	node.Volumes, node.VolumesUnknown = report.Volumes, report.VolumesUnknown
}
