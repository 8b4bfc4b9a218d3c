//go:build linux

package metrics

import (
	"fmt"
	"testing"
	"time"
)

func TestTheCacheOfZFSIsNotUse(t *testing.T) {
	const arcstats = "9 1 0x01 147 39984 1 2\nname                            type data\n" +
		"c_min                           4    %d\nc_max                           4    8589934592\nsize                            4    %d"
	bothVersions(t, func(t *testing.T, v2 bool) {
		for _, c := range []struct {
			name                 string
			isGuest              bool
			sizeMiB, wantUsedMiB int64
		}{
			{"a full cache", false, 5256, 2192},
			{"one under its minimum", false, 100, 7192},
			{"the cache of the machine around an LXC guest", true, 5256, 7192},
		} {
			m := newMachine(t, v2, "/", Config{})
			if c.isGuest {
				m.remove("sys/fs/cgroup/blkio/release_agent")
				m.write("sys/fs/cgroup/cgroup.events", "populated 1")
			}
			m.available(1000 * mib)
			m.write("proc/spl/kstat/zfs/arcstats", fmt.Sprintf(arcstats, int64(256*mib), c.sizeMiB*mib))
			if used := m.sampleAfter(0).Host.Used.MemoryBytes; used != c.wantUsedMiB*mib {
				t.Errorf("%s: %d MiB are used, want %d", c.name, used/mib, c.wantUsedMiB)
			}
		}
	})
}

func TestALinkWithNoSpeedDoesNotHideTheOthers(t *testing.T) {
	for override, want := range map[int64][2]int64{0: {1e9, 8e6}, 2e9: {2e9, 16e6}} {
		m := newMachine(t, true, "/", Config{Capacity: Usage{NetworkBitsPerSec: override}})
		m.link("wlan0", map[string]string{"device": ""})
		m.traffic(1, 0, "eth0", "wlan0")
		m.sampleAfter(0)
		m.traffic(1, 1e6, "eth0", "wlan0")
		host := m.sampleAfter(time.Second).Host
		if got := [2]int64{host.Capacity.NetworkBitsPerSec, host.Used.NetworkBitsPerSec}; got != want {
			t.Errorf("with an override of %d, capacity and use are %v, want %v", override, got, want)
		}
	}
}

func TestAnEmptyNodeHasTheLimitsOfItsCgroupParent(t *testing.T) {
	bothVersions(t, func(t *testing.T, v2 bool) {
		for _, c := range []struct{ driver, arguments, file, setting, cgroup string }{
			{"cgroupfs", "", "etc/docker/daemon.json", "/apps", "/apps"},
			{"systemd", "", "etc/docker/daemon.json", "docker-small.slice", "/docker.slice/docker-small.slice"},
			{"systemd", "--config-file\x00/opt/docker.json", "opt/docker.json", "apps.slice", "/apps.slice"},
			{"systemd", "-H\x00fd://\x00--debug\x00--cgroup-parent=apps.slice", "etc/docker/daemon.json", "", "/apps.slice"},
		} {
			m := newMachine(t, v2, "/", Config{CgroupDriver: c.driver})
			m.write("run/docker.pid", "7")
			m.write("proc/7/cmdline", "/usr/bin/dockerd\x00"+c.arguments+"\x00")
			m.write(c.file, fmt.Sprintf(`{"cgroup-parent": %q}`, c.setting))
			m.limit(c.cgroup)
			m.cgroupCounters(c.cgroup, 0)
			if size := m.sampleAfter(0).Host.Capacity; size.NanoCPUs != 5e8 || size.MemoryBytes != 512*mib {
				t.Errorf("%+v: the size is %+v", c, size)
			}
		}
	})
}

// From a container with a cgroup namespace of its own, the kernel gives paths relative to that container's.
func TestAContainerIsFoundUnderAnyCgroupParent(t *testing.T) {
	bothVersions(t, func(t *testing.T, v2 bool) {
		const name = "/docker.slice/docker-small.slice/docker-" + containerID + ".scope"
		m := newMachine(t, v2, "/", Config{CgroupDriver: "systemd"})
		m.write("proc/42/cgroup", "0::/../docker-"+containerID+".scope")
		m.cgroupCounters(name, 0)
		if use := m.sampleAfter(0, Container{ID: containerID, PID: 42}).Containers[0]; use.Used.MemoryBytes != 100*mib {
			t.Errorf("got %+v", use)
		}
	})
}

func TestMemoryIsMeasuredWithoutItsController(t *testing.T) {
	bothVersions(t, func(t *testing.T, v2 bool) {
		const name = "/docker/" + containerID
		m := newMachine(t, v2, "/", Config{})
		m.cgroupCounters(name, 0)
		m.remove("sys/fs/cgroup/memory")
		m.remove("sys/fs/cgroup" + name + "/memory.current")
		processes := func(pids string) {
			m.cgroupFile(name, "cpu,cpuacct", "cgroup.procs", pids, "cgroup.procs", pids)
		}
		for _, pid := range []int{42, 43} {
			m.write(fmt.Sprintf("proc/%d/status", pid), "VmRSS:\t  999999 kB\nRssAnon:\t   10240 kB\nRssFile:\t    5000 kB\nRssShmem:\t  102400 kB")
		}
		c := Container{ID: containerID, PID: 42}
		processes("42\n43\n44") // the last has just ended
		if use := m.sampleAfter(0, c).Containers[0]; use.Used.MemoryBytes != 120*mib {
			t.Errorf("got %+v, want each one's own memory, and what they share once", use)
		}
		processes("0\n0") // as seen from another PID namespace
		if use := m.sampleAfter(time.Second, c).Containers[0]; use.Unknown[Memory] == "" {
			t.Errorf("got %+v, want its memory unknown", use)
		}
	})
}

func TestTheLimitsOfSlicesThatHaveNoCgroupYet(t *testing.T) {
	const printed = "CPUQuotaPerSecUSec=1min 4s\nMemoryMax=1610612736\n\nCPUQuotaPerSecUSec=1.500000s\nMemoryMax=infinity\n"
	m := newMachine(t, true, "/", Config{})
	m.sampleAfter(0)
	m.sampler.idleSlice = parseSliceLimits(printed)
	m.hostCounters(1)
	host := m.sampleAfter(time.Second).Host
	wantUsage(t, "capacity", host.Capacity, Usage{NanoCPUs: 15e8, MemoryBytes: 1536 * mib, NetworkBitsPerSec: 1e9})
	wantUsage(t, "use", host.Used, Usage{NetworkBitsPerSec: 8e6, DiskIOBytesPerSec: 2 * mib})
}
