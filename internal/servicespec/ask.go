package servicespec

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/placement"
)

// NeverRestarts reports whether a task that ends stays ended.
func NeverRestarts(spec *swarm.ServiceSpec) bool {
	policy := spec.TaskTemplate.RestartPolicy
	return policy != nil && policy.Condition == swarm.RestartPolicyConditionNone
}

// RestartsAlways reports whether Swarm replaces a task of spec even when it exits with 0.
func RestartsAlways(spec *swarm.ServiceSpec) bool {
	policy := spec.TaskTemplate.RestartPolicy
	return !IsJob(spec) && (policy == nil || policy.Condition == "" || policy.Condition == swarm.RestartPolicyConditionAny)
}

// IsJob reports whether the tasks run to an end.
func IsJob(spec *swarm.ServiceSpec) bool {
	return spec.Mode.ReplicatedJob != nil || spec.Mode.GlobalJob != nil
}

// IsGlobal reports whether every eligible node gets a task.
func IsGlobal(spec *swarm.ServiceSpec) bool {
	return spec.Mode.Global != nil || spec.Mode.GlobalJob != nil
}

// Replicas is 1 for a service that gives no count.
func Replicas(spec *swarm.ServiceSpec) uint64 {
	if spec.Mode.Replicated == nil || spec.Mode.Replicated.Replicas == nil {
		return 1
	}
	return *spec.Mode.Replicated.Replicas
}

// Image is empty for a task that is no container.
func Image(spec *swarm.TaskSpec) string {
	if spec.ContainerSpec == nil {
		return ""
	}
	return spec.ContainerSpec.Image
}

// StartsFirst reports whether an update starts each new task before it stops the old.
func StartsFirst(config *swarm.UpdateConfig) bool {
	return config != nil && config.Order == swarm.UpdateOrderStartFirst
}

var slotTemplate = regexp.MustCompile(`\{\{[^}]*\.Task\.Slot`)

// UsesSlot reports whether a task's host name, environment or mounts depend on its slot number.
func UsesSlot(spec *swarm.ServiceSpec) bool {
	container := spec.TaskTemplate.ContainerSpec
	if container == nil {
		return false
	}
	mounts, _ := json.Marshal(container.Mounts) // they are plain data
	return slotTemplate.MatchString(container.Hostname) || slotTemplate.Match(mounts) ||
		slices.ContainsFunc(container.Env, slotTemplate.MatchString)
}

// Clone shares nothing with spec.
func Clone(spec *swarm.ServiceSpec) swarm.ServiceSpec {
	var clone swarm.ServiceSpec
	encoded, _ := json.Marshal(spec) // a spec is plain data
	_ = json.Unmarshal(encoded, &clone)
	return clone
}

// Stack is empty for what belongs to no stack.
func Stack(labels map[string]string) string { return labels[convert.LabelNamespace] }

// Digest names plain data by its content.
func Digest[T any](value T) string {
	encoded, _ := json.Marshal(value) // it is plain data
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

func isType(m mount.Mount, kind mount.Type) bool {
	return strings.EqualFold(string(m.Type), string(kind))
}

func volumeDriver(m mount.Mount) mount.Driver {
	if !isType(m, mount.TypeVolume) || m.VolumeOptions == nil || m.VolumeOptions.DriverConfig == nil {
		return mount.Driver{}
	}
	return *m.VolumeOptions.DriverConfig
}

func isLocal(driver mount.Driver) bool { return driver.Name == "" || driver.Name == "local" }

// The local driver also mounts these file systems, which keep no data on the node.
var keptElsewhere = []string{"nfs", "nfs3", "nfs4", "cifs", "smb3", "smbfs", "ceph", "glusterfs", "tmpfs"}

// KeepsDataOnNode reports whether a volume with this driver and these options is stored on its node.
func KeepsDataOnNode(driver string, options map[string]string) bool {
	return isLocal(mount.Driver{Name: driver}) && !slices.Contains(keptElsewhere, strings.ToLower(options["type"]))
}

// Every host has its own of these, and a service that mounts one wants that of the host it is on.
var (
	systemTrees = []string{
		"/proc", "/sys", "/dev", "/run", "/var/run", "/tmp", "/lib/modules", "/var/log/journal", "/usr/share/zoneinfo",
		"/var/lib/docker/containers", "/etc/ssl/certs",
	}
	systemPaths = []string{
		"/", "/var/log", "/var/lib/docker", "/var/lib/docker/volumes", "/usr/bin/docker",
		"/etc/localtime", "/etc/timezone", "/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf", "/etc/os-release",
	}
)

func isSystemPath(source string) bool {
	source = path.Clean(source)
	return slices.Contains(systemPaths, source) || strings.HasSuffix(source, ".sock") ||
		slices.ContainsFunc(systemTrees, func(tree string) bool { return source == tree || strings.HasPrefix(source, tree+"/") })
}

// readMounts fills in what the mounts say about a service's data.
func readMounts(service *placement.Service, mounts []mount.Mount) {
	for _, m := range mounts {
		// A name made from a template differs from task to task.
		templated := strings.Contains(m.Source, "{{")
		switch driver := volumeDriver(m); {
		case isType(m, mount.TypeBind) || m.Type == "":
			service.LocalData = service.LocalData || !m.ReadOnly && !isSystemPath(m.Source)
			if !templated && (m.BindOptions == nil || !m.BindOptions.CreateMountpoint) {
				service.Binds = append(service.Binds, m.Source)
			}
		case !isType(m, mount.TypeVolume) || !KeepsDataOnNode(driver.Name, driver.Options):
		case m.Source == "" || templated:
			service.LocalData = true
		default:
			service.Volumes = append(service.Volumes, m.Source)
			if device := driver.Options["device"]; path.IsAbs(device) && strings.Contains(driver.Options["o"], "bind") {
				service.Binds = append(service.Binds, device)
			}
		}
	}
	service.Volumes = slices.Compact(slices.Sorted(slices.Values(service.Volumes)))
	service.Binds = slices.Compact(slices.Sorted(slices.Values(service.Binds)))
}

// HasImageVolume reports whether a container has a volume that only its image asked for.
func HasImageVolume(c *container.InspectResponse) bool {
	return c.HostConfig != nil && slices.ContainsFunc(c.Mounts, func(point container.MountPoint) bool {
		asked := slices.ContainsFunc(c.HostConfig.Mounts, func(m mount.Mount) bool { return path.Clean(m.Target) == point.Destination })
		return point.Type == mount.TypeVolume && !asked
	})
}
