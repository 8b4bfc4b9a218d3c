package swarmrules

import (
	"slices"

	"github.com/moby/moby/api/types/mount"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client/pkg/versions"
)

// isBefore takes a version that is no release's, such as "dev", for the latest.
func isBefore(engineVersion, release string) bool {
	return !versions.LessThan(engineVersion, "19") && versions.LessThan(engineVersion, release)
}

// ManagerVersions lists the versions of the managers' engines, in order.
func ManagerVersions(nodes []api.Node) (found []string) {
	for _, node := range nodes {
		if node.Spec.Role == api.NodeRoleManager {
			found = append(found, node.Description.Engine.EngineVersion)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

// MayStoreDifferently reports whether an engine stores a spec in another form than an older one did. It
// fills in a health check's start interval from 25 on, and a tmpfs's options from 27 on. Its API shows
// both forms alike, but Swarm does not take them for the same: after an upgrade, any write restarts every task.
func MayStoreDifferently(spec *api.ServiceSpec, engineVersion string) bool {
	container := spec.TaskTemplate.ContainerSpec
	if container == nil {
		return false
	}
	hasTmpfsOptions := slices.ContainsFunc(container.Mounts, func(m mount.Mount) bool { return m.TmpfsOptions != nil })
	return container.Healthcheck != nil && !isBefore(engineVersion, "25") || hasTmpfsOptions && !isBefore(engineVersion, "27")
}

// DropIgnored takes out of spec what an engine accepts and then forgets, and names it as a stack file does.
func DropIgnored(spec *api.ServiceSpec, engineVersion string) (dropped []string) {
	container := spec.TaskTemplate.ContainerSpec
	drops := func(key, since string, isSet bool) bool {
		isDropped := isSet && isBefore(engineVersion, since)
		if isDropped && !slices.Contains(dropped, key) {
			dropped = append(dropped, key)
		}
		return isDropped
	}
	if check := container.Healthcheck; drops("healthcheck.start_interval", "25", check != nil && check.StartInterval != 0) {
		check.StartInterval = 0
	}
	if privileges := container.Privileges; drops("no-new-privileges", "25", privileges != nil && privileges.NoNewPrivileges) {
		privileges.NoNewPrivileges = false
	}
	for _, m := range container.Mounts {
		if drops("volume.subpath", "26", m.VolumeOptions != nil && m.VolumeOptions.Subpath != "") {
			m.VolumeOptions.Subpath = ""
		}
	}
	if drops("oom_score_adj", "27", container.OomScoreAdj != 0) {
		container.OomScoreAdj = 0
	}
	if drops("cap_add", "20.10", len(container.CapabilityAdd) > 0) {
		container.CapabilityAdd = nil
	}
	if drops("cap_drop", "20.10", len(container.CapabilityDrop) > 0) {
		container.CapabilityDrop = nil
	}
	if drops("ulimits", "20.10", len(container.Ulimits) > 0) {
		container.Ulimits = nil
	}
	resources := spec.TaskTemplate.Resources
	if resources == nil {
		return dropped
	}
	if drops("limits.pids", "20.10", resources.Limits != nil && resources.Limits.Pids != 0) {
		resources.Limits.Pids = 0
	}
	if drops("swap settings", "29", resources.SwapBytes != nil || resources.MemorySwappiness != nil) {
		resources.SwapBytes, resources.MemorySwappiness = nil, nil
	}
	return dropped
}
