package servicespec

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/swarmrules/volume"
	"github.com/swarmplace/swarmplace/placement"
)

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

// The local driver mounts any type of file system.
var (
	// These lead to a server, or to a virtual machine's host, which the other nodes may or may not have.
	keptEither    = []string{"fuse.glusterfs", "fuse.ceph", "fuse.sshfs", "fuse.rclone", "fuse.s3fs", "fuse.juicefs", "davfs", "9p", "virtiofs"}
	keptElsewhere = []string{"nfs", "nfs3", "nfs4", "cifs", "smb3", "smbfs", "ceph", "glusterfs", "tmpfs"}
)

// Reach says where a volume's data is.
type Reach int

// A plugin's volume is Either: its scope does not tell, and one that can follow a task may be bound to a zone.
const (
	OnNode Reach = iota
	Elsewhere
	Either
)

// ReachOf judges a volume by its driver and options.
func ReachOf(driver string, options map[string]string) Reach {
	switch kind := strings.ToLower(options["type"]); {
	case !isLocal(mount.Driver{Name: driver}) || slices.Contains(keptEither, kind):
		return Either
	case slices.Contains(keptElsewhere, kind):
		return Elsewhere
	}
	return OnNode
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

// unknown stands for a name that only Swarm can work out.
const unknown = "{{}}"

// expand fills in a template as far as the service decides it, and leaves the placeholders of package volume.
func expand(text string, spec *swarm.ServiceSpec) string {
	if !strings.Contains(text, "{{") {
		return text
	}
	fields := map[string]map[string]any{
		"Service": {"Name": spec.Name, "Labels": spec.Labels},
		"Node":    {"ID": volume.NodeID, "Hostname": volume.Hostname},
		"Task":    {"Slot": volume.Slot},
	}
	if IsGlobal(spec) {
		fields["Task"]["Slot"] = volume.NodeID
	}
	var expanded strings.Builder
	join := func(parts ...string) string { return strings.Join(parts, "") }
	parsed, err := template.New("").Option("missingkey=error").Funcs(template.FuncMap{"join": join}).Parse(text)
	if err != nil || parsed.Execute(&expanded, fields) != nil {
		return unknown
	}
	// A template that cuts or tests a placeholder has to be left to Swarm.
	if rest := volume.InSlot(volume.OnNode(expanded.String(), "n", "", ""), 1); strings.ContainsAny(rest, "{}") || branches.MatchString(text) {
		return unknown
	}
	return expanded.String()
}

var branches = regexp.MustCompile(`\{\{-?\s*(if|with|range)\b`)

// WritableBinds returns the host paths that a service may keep data in.
func WritableBinds(spec *swarm.ServiceSpec) (paths []string) {
	for _, m := range spec.TaskTemplate.ContainerSpec.Mounts {
		if source := expand(m.Source, spec); (isType(m, mount.TypeBind) || m.Type == "") && !m.ReadOnly && !isSystemPath(source) {
			paths = append(paths, source)
		}
	}
	return paths
}

// readMounts fills in what the mounts say about a service's data.
func readMounts(service *placement.Service, spec *swarm.ServiceSpec) {
	hasOtherData := false
	for _, m := range spec.TaskTemplate.ContainerSpec.Mounts {
		source, driver := expand(m.Source, spec), volumeDriver(m)
		isOwn := source == "" || source == unknown && strings.Contains(m.Source, ".Task") || strings.Contains(source, volume.Slot)
		hostPath, reach := "", ReachOf(driver.Name, driver.Options)
		switch {
		case isType(m, mount.TypeBind) || m.Type == "":
			if !strings.Contains(source, "{{") && (m.BindOptions == nil || !m.BindOptions.CreateMountpoint) {
				hostPath, service.Binds = source, append(service.Binds, source)
			}
			if m.ReadOnly || isSystemPath(source) {
				continue
			}
			service.LocalData = true
		// Swarm keeps a cluster volume's task within the volume's topology, which the planner does not know.
		case isType(m, mount.TypeCluster), isType(m, mount.TypeVolume) && reach == Either && !service.AllLocal:
			service.PluginVolumes, hasOtherData = append(service.PluginVolumes, cmp.Or(source, m.Target)), true
			continue
		case !isType(m, mount.TypeVolume) || reach == Elsewhere:
			continue
		case strings.Contains(source, volume.Slot) && spec.Mode.Replicated != nil && Replicas(spec) <= 1:
			service.Volumes = append(service.Volumes, volume.InSlot(source, 1))
		case isOwn || source == unknown:
			if service.LocalData = true; strings.Contains(source, volume.Slot) {
				service.SlotVolumes = append(service.SlotVolumes, source)
			}
		default:
			service.Volumes = append(service.Volumes, source)
			if device := driver.Options["device"]; path.IsAbs(device) && strings.Contains(driver.Options["o"], "bind") {
				hostPath, service.Binds = device, append(service.Binds, device)
			}
		}
		service.Collides = service.Collides || !isOwn && !m.ReadOnly
		hasOtherData, service.DataPaths = hasOtherData || hostPath == "", append(service.DataPaths, hostPath)
	}
	if hasOtherData {
		service.DataPaths = nil
	}
	for _, list := range []*[]string{&service.Volumes, &service.SlotVolumes, &service.PluginVolumes, &service.Binds, &service.DataPaths} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
}

// HasImageVolume reports whether a container has a volume that only its image asked for.
func HasImageVolume(c *container.InspectResponse) bool {
	return c.HostConfig != nil && slices.ContainsFunc(c.Mounts, func(point container.MountPoint) bool {
		asked := slices.ContainsFunc(c.HostConfig.Mounts, func(m mount.Mount) bool { return path.Clean(m.Target) == point.Destination })
		return point.Type == mount.TypeVolume && !asked
	})
}
