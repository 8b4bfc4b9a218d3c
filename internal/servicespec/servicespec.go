// Package servicespec turns Docker's service specs into the planner's model.
package servicespec

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/placement"
)

// CronLabel marks a service that swarm-cronjob scales up for each run.
const CronLabel = "swarm.cronjob.enable"

// hostNetwork is both the name and the driver of the network that is the host's own.
const hostNetwork = "host"

// Model returns the service that spec describes. networkDrivers gives each
// network's driver by name or ID; a network that it lacks asks for no plugin.
// The service is usable even with an error, which is only ever about labels.
func Model(spec swarm.ServiceSpec, networkDrivers map[string]string) (placement.Service, error) {
	service := placement.Service{
		Name:      spec.Name,
		Stack:     Stack(spec.Labels),
		HostPorts: hostPorts(spec.EndpointSpec),
		Plugins:   plugins(spec, networkDrivers),
	}
	service.Mode, service.Replicas = mode(spec.Mode)
	if container := spec.TaskTemplate.ContainerSpec; container != nil {
		service.Image = container.Image
		service.UsesSlot = UsesSlot(&spec)
	}
	for _, network := range spec.TaskTemplate.Networks {
		service.Collides = service.Collides || network.Target == hostNetwork || networkDrivers[network.Target] == hostNetwork
	}
	service.StartFirst = StartsFirst(spec.UpdateConfig)
	_, scheduled := spec.Labels[CronLabel]
	service.OneShot = scheduled || NeverRestarts(&spec)
	if resources := spec.TaskTemplate.Resources; resources != nil {
		service.Reserved = Reservation(resources.Reservations)
		if limits := resources.Limits; limits != nil {
			service.Limit = placement.Resources{NanoCPUs: limits.NanoCPUs, MemoryBytes: limits.MemoryBytes}
		}
	}
	if rules := spec.TaskTemplate.Placement; rules != nil {
		service.Constraints = slices.Clone(rules.Constraints)
		service.MaxPerNode = count(rules.MaxReplicas)
		for _, preference := range rules.Preferences {
			if preference.Spread != nil {
				service.Spread = append(service.Spread, preference.Spread.SpreadDescriptor)
			}
		}
		for _, platform := range rules.Platforms {
			service.Platforms = append(service.Platforms, placement.Platform{OS: platform.OS, Architecture: platform.Architecture})
		}
	}
	err := labels.Apply(&service, spec.Labels)
	if spec.TaskTemplate.ContainerSpec != nil {
		readMounts(&service, &spec)
	}
	return service, err
}

func mode(spec swarm.ServiceMode) (placement.Mode, int) {
	switch {
	case spec.Global != nil:
		return placement.Global, 0
	case spec.GlobalJob != nil:
		return placement.GlobalJob, 0
	case spec.ReplicatedJob != nil:
		concurrent := countOr(spec.ReplicatedJob.MaxConcurrent, 1)
		return placement.ReplicatedJob, min(concurrent, countOr(spec.ReplicatedJob.TotalCompletions, concurrent))
	case spec.Replicated != nil:
		return placement.Replicated, countOr(spec.Replicated.Replicas, 1)
	}
	return placement.Replicated, 1
}

func count(n uint64) int { return int(min(n, math.MaxInt32)) }

func countOr(n *uint64, fallback int) int {
	if n == nil {
		return fallback
	}
	return count(*n)
}

// Reservation converts what a task reserves, or what a node offers. Each named
// generic resource counts as one of its kind.
func Reservation(resources *swarm.Resources) placement.Reservation {
	if resources == nil {
		return placement.Reservation{}
	}
	reservation := placement.Reservation{NanoCPUs: resources.NanoCPUs, MemoryBytes: resources.MemoryBytes}
	if len(resources.GenericResources) > 0 {
		reservation.Generic = map[string]int64{}
	}
	for _, generic := range resources.GenericResources {
		switch {
		case generic.DiscreteResourceSpec != nil:
			reservation.Generic[generic.DiscreteResourceSpec.Kind] += generic.DiscreteResourceSpec.Value
		case generic.NamedResourceSpec != nil:
			reservation.Generic[generic.NamedResourceSpec.Kind]++
		}
	}
	return reservation
}

// IsHostMode reports whether a port is published on the task's own node rather
// than through the routing mesh. The engine reads the mode in either case.
func IsHostMode(port swarm.PortConfig) bool {
	return strings.EqualFold(string(port.PublishMode), string(swarm.PortConfigPublishModeHost))
}

// Protocol returns a port's protocol as the engine takes it: tcp, unless it is udp or sctp.
func Protocol(port swarm.PortConfig) string {
	if protocol := strings.ToLower(string(port.Protocol)); protocol == "udp" || protocol == "sctp" {
		return protocol
	}
	return "tcp"
}

func hostPorts(endpoint *swarm.EndpointSpec) []placement.HostPort {
	if endpoint == nil {
		return nil
	}
	var ports []placement.HostPort
	for _, port := range endpoint.Ports {
		// Without a published number the engine picks a free one.
		if IsHostMode(port) && port.PublishedPort != 0 && port.PublishedPort <= math.MaxUint16 {
			ports = append(ports, placement.HostPort{Port: uint16(port.PublishedPort), Protocol: Protocol(port)})
		}
	}
	return ports
}

func plugins(spec swarm.ServiceSpec, networkDrivers map[string]string) []placement.Plugin {
	var needed []placement.Plugin
	need := func(kind placement.PluginKind, name string) {
		if name != "" {
			needed = append(needed, placement.Plugin{Kind: kind, Name: name})
		}
	}
	task := spec.TaskTemplate
	if task.ContainerSpec != nil {
		for _, m := range task.ContainerSpec.Mounts {
			if driver := volumeDriver(m); !isLocal(driver) {
				need(placement.VolumePlugin, driver.Name)
			}
		}
	}
	for _, network := range task.Networks {
		need(placement.NetworkPlugin, networkDrivers[network.Target])
	}
	// A port in the routing mesh attaches the task to the ingress network.
	if spec.EndpointSpec != nil && slices.ContainsFunc(spec.EndpointSpec.Ports, func(p swarm.PortConfig) bool { return !IsHostMode(p) }) {
		need(placement.NetworkPlugin, "overlay")
	}
	if task.LogDriver != nil && task.LogDriver.Name != "none" {
		need(placement.LogPlugin, task.LogDriver.Name)
	}
	slices.SortFunc(needed, func(a, b placement.Plugin) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(needed)
}

// PlainModel is [Model] for plain engines, where every port is published on its host and no network leaves it.
// networks has those that are not external.
func PlainModel(spec swarm.ServiceSpec, networks map[string]client.NetworkCreateOptions) (placement.Service, error) {
	spec = Clone(&spec)
	if spec.EndpointSpec != nil {
		for i := range spec.EndpointSpec.Ports {
			spec.EndpointSpec.Ports[i].PublishMode = swarm.PortConfigPublishModeHost
		}
	}
	service, err := Model(spec, nil)
	for _, attachment := range spec.TaskTemplate.Networks {
		if container.NetworkMode(attachment.Target).IsUserDefined() {
			service.LocalNetworks = append(service.LocalNetworks, attachment.Target)
		}
	}
	service.LocalNetworks = slices.Compact(slices.Sorted(slices.Values(service.LocalNetworks)))
	for _, name := range service.LocalNetworks {
		if options, isOurs := networks[name]; isOurs && takesFromPools(options) {
			service.PooledNetworks = append(service.PooledNetworks, name)
		}
	}
	return service, err
}

func takesFromPools(options client.NetworkCreateOptions) bool {
	ipam := cmp.Or(options.IPAM, &network.IPAM{})
	hasSubnet := slices.ContainsFunc(ipam.Config, func(config network.IPAMConfig) bool { return config.Subnet.Addr().Is4() })
	hasIPv4 := options.EnableIPv4 == nil || *options.EnableIPv4
	return slices.Contains([]string{"", "bridge", "overlay"}, options.Driver) && cmp.Or(ipam.Driver, "default") == "default" && hasIPv4 && !hasSubnet
}

// Node returns the planner's view of a node.
func Node(node *swarm.Node, name string) placement.Node {
	description := &node.Description
	model := placement.Node{
		Name: name, ID: node.ID, Hostname: description.Hostname, Address: node.Status.Addr,
		Manager:      node.Spec.Role == swarm.NodeRoleManager,
		Down:         node.Status.State != swarm.NodeStateReady,
		Platform:     placement.Platform{OS: description.Platform.OS, Architecture: description.Platform.Architecture},
		Labels:       maps.Clone(node.Spec.Labels),
		EngineLabels: description.Engine.Labels,
		Capacity:     placement.Resources{NanoCPUs: description.Resources.NanoCPUs, MemoryBytes: description.Resources.MemoryBytes},
		Reservable:   Reservation(&description.Resources),
	}
	switch node.Spec.Availability {
	case swarm.NodeAvailabilityPause:
		model.Availability = placement.Pause
	case swarm.NodeAvailabilityDrain:
		model.Availability = placement.Drain
	}
	for _, plugin := range description.Engine.Plugins {
		model.Plugins = append(model.Plugins, placement.Plugin{Kind: placement.PluginKind(plugin.Type), Name: plugin.Name})
	}
	return model
}

// shortID is how many characters of a node's ID tell it from its namesakes.
const shortID = 12

// NameNodes names each node after its host, by ID. A host that left and joined again
// is listed twice, so a name that is shared goes to its only ready node, if any.
func NameNodes(nodes []swarm.Node) map[string]string {
	all, ready := map[string]int{}, map[string]int{}
	for _, node := range nodes {
		all[node.Description.Hostname]++
		if node.Status.State == swarm.NodeStateReady {
			ready[node.Description.Hostname]++
		}
	}
	names := make(map[string]string, len(nodes))
	for _, node := range nodes {
		switch host := node.Description.Hostname; {
		case host == "":
			names[node.ID] = node.ID
		case all[host] == 1 || ready[host] == 1 && node.Status.State == swarm.NodeStateReady:
			names[node.ID] = host
		default:
			names[node.ID] = host + "." + node.ID[:min(shortID, len(node.ID))]
		}
	}
	return names
}
