package swarmkittest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/api/genericresource"

	"github.com/swarmplace/swarmplace/placement"
)

var availabilities = map[placement.Availability]api.NodeSpec_Availability{
	placement.Active: api.NodeAvailabilityActive,
	placement.Pause:  api.NodeAvailabilityPause,
	placement.Drain:  api.NodeAvailabilityDrain,
}

func swarmNode(node *placement.Node) *api.Node {
	converted := &api.Node{
		ID:     cmp.Or(node.ID, node.Name),
		Role:   api.NodeRoleWorker,
		Status: api.NodeStatus{State: api.NodeStatus_READY, Addr: node.Address},
		Spec: api.NodeSpec{
			Annotations:  api.Annotations{Labels: maps.Clone(node.Labels)},
			Availability: availabilities[node.Availability],
		},
		Description: &api.NodeDescription{
			Hostname:  cmp.Or(node.Hostname, node.Name),
			Platform:  swarmPlatform(node.Platform),
			Resources: swarmResources(node.Reservable),
		},
	}
	if node.Manager {
		converted.Role = api.NodeRoleManager
	}
	if node.Down {
		converted.Status.State = api.NodeStatus_DOWN
	}
	if node.Plugins != nil || len(node.EngineLabels) > 0 {
		converted.Description.Engine = &api.EngineDescription{Labels: maps.Clone(node.EngineLabels), Plugins: swarmPlugins(node.Plugins)}
	}
	return converted
}

func swarmPlatform(platform placement.Platform) *api.Platform {
	return &api.Platform{OS: platform.OS, Architecture: platform.Architecture}
}

func swarmPlugins(plugins []placement.Plugin) []api.PluginDescription {
	var converted []api.PluginDescription
	for _, plugin := range plugins {
		converted = append(converted, api.PluginDescription{Type: string(plugin.Kind), Name: plugin.Name})
	}
	return converted
}

func swarmResources(reservation placement.Reservation) *api.Resources {
	resources := &api.Resources{NanoCPUs: reservation.NanoCPUs, MemoryBytes: reservation.MemoryBytes}
	for _, kind := range slices.Sorted(maps.Keys(reservation.Generic)) {
		resources.Generic = append(resources.Generic, genericresource.NewDiscrete(kind, reservation.Generic[kind]))
	}
	return resources
}

// swarmTask returns a pending task as the orchestrator and the allocator leave it.
func swarmTask(service *placement.Service) *api.Task {
	container := &api.ContainerSpec{Image: service.Image}
	rules := &api.Placement{Constraints: service.Constraints, MaxReplicas: uint64(service.MaxPerNode)}
	task := &api.Task{
		ServiceID:    service.Name,
		DesiredState: api.TaskStateRunning,
		Status:       api.TaskStatus{State: api.TaskStatePending},
		Endpoint:     &api.Endpoint{},
		Spec: api.TaskSpec{
			Runtime:   &api.TaskSpec_Container{Container: container},
			Resources: &api.ResourceRequirements{Reservations: swarmResources(service.Reserved)},
			Placement: rules,
		},
	}
	for _, descriptor := range service.Spread {
		spread := &api.PlacementPreference_Spread{Spread: &api.SpreadOver{SpreadDescriptor: descriptor}}
		rules.Preferences = append(rules.Preferences, &api.PlacementPreference{Preference: spread})
	}
	for _, platform := range service.Platforms {
		rules.Platforms = append(rules.Platforms, swarmPlatform(platform))
	}
	for _, port := range service.HostPorts {
		task.Endpoint.Ports = append(task.Endpoint.Ports, &api.PortConfig{
			Protocol:      api.PortConfig_Protocol(api.PortConfig_Protocol_value[strings.ToUpper(port.Protocol)]),
			PublishedPort: uint32(port.Port),
			PublishMode:   api.PublishModeHost,
		})
	}
	for _, plugin := range service.Plugins {
		driver := &api.Driver{Name: plugin.Name}
		switch plugin.Kind {
		case placement.VolumePlugin:
			container.Mounts = append(container.Mounts, api.Mount{Type: api.MountTypeVolume, VolumeOptions: &api.Mount_VolumeOptions{DriverConfig: driver}})
		case placement.NetworkPlugin:
			task.Networks = append(task.Networks, &api.NetworkAttachment{Network: &api.Network{DriverState: driver}})
		case placement.LogPlugin:
			task.Spec.LogDriver = driver
		}
	}
	return task
}
