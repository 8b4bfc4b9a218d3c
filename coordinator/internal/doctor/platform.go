package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/swarmplace/swarmplace/placement"
)

// firstUnknownEngine is the first release whose source has not been checked.
const firstUnknownEngine = "30"

// architectures are those with a package, as the kernel names them.
var architectures = []string{"x86_64", "amd64", "aarch64", "arm64", "armv6l", "armv7l", "armv8l"}

// examinePlatform names what swarmplace does not support about an engine and its host.
func examinePlatform(info *system.Info, isPodman bool) (f findings) {
	warn := func(isSo bool, message, remedy string) {
		if isSo {
			f.add("platform", Warning, message, remedy)
		}
	}
	isLinux, hasCgroups := info.OSType == "linux", info.CgroupDriver != "none"
	warn(!isLinux, "the engine runs "+info.OSType+" containers, and the agent measures only Linux", "expect plans for this host to rest on reservations")
	warn(isPodman, "the engine is Podman, which is not supported", "use Docker Engine")
	warn(slices.Contains(info.SecurityOptions, "name=rootless"),
		"the engine is rootless, which is not supported, and has no overlay networks", "use an engine that runs as root")
	warn(strings.Contains(info.OperatingSystem, "Docker Desktop"),
		"the engine is Docker Desktop's, whose virtual machine an agent on this host cannot measure", "run the agent as a global service, or use a Linux host")
	warn(!hasCgroups, "the engine uses no cgroups, so its containers cannot be measured", "boot with cgroup v2, and use the systemd or the cgroupfs driver")
	warn(isLinux && hasCgroups && !info.MemoryLimit,
		"the kernel's memory controller is off, so memory limits are ignored, and a container's memory is estimated from its processes",
		"add cgroup_enable=memory to the kernel's command line (on Raspberry Pi OS, /boot/firmware/cmdline.txt), and reboot")
	warn(!versions.LessThan(info.ServerVersion, firstUnknownEngine),
		"Engine "+info.ServerVersion+" is newer than any that this swarmplace was checked against", "upgrade swarmplace, or try it on a test cluster first")
	f.otherwise("platform", fmt.Sprintf("Linux %s on %s, cgroup v%s with the %s driver", info.KernelVersion, info.Architecture, cmp.Or(info.CgroupVersion, "1"), info.CgroupDriver))
	return f
}

// fewSpareNetworks is about what one stack needs.
const fewSpareNetworks = 3

// examineNodes names the nodes that no agent is built for, and those that will soon take no stack.
func (f *findings) examineNodes(nodes []placement.Node) {
	var foreign, crowded []string
	for _, node := range nodes {
		if p := node.Platform; p.OS != "" && (p.OS != "linux" || !slices.Contains(architectures, p.Architecture)) {
			foreign = append(foreign, fmt.Sprintf("%s (%s)", node.Name, p))
		}
		if node.SpareNetworks != nil && *node.SpareNetworks < fewSpareNetworks {
			crowded = append(crowded, node.Name)
		}
	}
	f.about("platform", Warning, foreign, "there is no agent's package for %s", "without an agent, plans for a node rest on reservations; on Linux, build one with make")
	f.about("networks", Warning, crowded, "the address pools are nearly used up on %s", "run `docker network prune` there, or widen default-address-pools in daemon.json")
}
