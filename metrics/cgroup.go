package metrics

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// unlimited is the limit of a cgroup that sets none.
const unlimited = math.MaxInt64

// cgroup is one folder of one hierarchy. Its counters include its descendants.
type cgroup struct {
	dir  string
	name string
	v2   bool
}

// file picks a file by the hierarchy's version.
func (g cgroup) file(v1, v2 string) string {
	if g.v2 {
		return g.dir + "/" + v2
	}
	return g.dir + "/" + v1
}

// isMachine reports whether this is the kernel's root cgroup, and not merely
// the top of what a container is shown.
func (g cgroup) isMachine() bool {
	if g.v2 {
		return !exists(g.dir + "/cgroup.events")
	}
	return exists(g.dir + "/release_agent")
}

func (g cgroup) cpuNanos(f *files) (int64, error) {
	if !g.v2 {
		return f.number(g.dir + "/cpuacct.usage")
	}
	micros, err := f.sum(g.dir+"/cpu.stat", "usage_usec")
	return micros * 1000, err
}

// memoryBytes leaves out file pages, which the kernel drops under pressure.
// Shared memory and tmpfs are not on the file lists, so they count.
func (g cgroup) memoryBytes(f *files) (int64, error) {
	charged, err := f.number(g.file("memory.usage_in_bytes", "memory.current"))
	if err != nil {
		return 0, err
	}
	reclaimable := []string{"total_inactive_file", "total_active_file"}
	if g.v2 {
		reclaimable = []string{"inactive_file", "active_file", "slab_reclaimable"}
	}
	cache, err := f.sum(g.dir+"/memory.stat", reclaimable...)
	return max(charged-cache, 0), err
}

// ioBytes counts reads and writes on the given disks alone, because a request
// is also charged to every mapped or loop device that it passes through.
func (g cgroup) ioBytes(f *files, disks diskSet) (int64, error) {
	name := g.file("blkio.throttle.io_service_bytes_recursive", "io.stat")
	data, err := f.read(name)
	if err != nil {
		return 0, err
	}
	var total int64
	for line := range bytes.Lines(data) {
		device, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		if _, ok := disks[string(device)]; !ok {
			continue
		}
		for _, key := range []string{"Read ", "Write ", "rbytes=", "wbytes="} {
			if _, value, ok := bytes.Cut(rest, []byte(key)); ok {
				value, _, _ = bytes.Cut(value, []byte(" "))
				n, err := parseNumber(name, value)
				if err != nil {
					return 0, err
				}
				total += n
			}
		}
	}
	return total, nil
}

// countsIO reports whether the kernel accounts disk I/O below this cgroup. On
// version 1, recent kernels count nothing until some throttle has been set.
func (g cgroup) countsIO(f *files) bool {
	return g.v2 || strings.Contains(f.text(g.dir+"/blkio.throttle.io_service_bytes_recursive"), ":")
}

// limitText reads a limit's file. A missing one sets no limit: the cgroup does
// not exist yet, or the controller is not enabled there.
func limitText(f *files, name string) (string, error) {
	data, err := f.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

func parseLimit(name, text string) (int64, error) {
	if text == "" || text == "max" || text == "-1" {
		return unlimited, nil
	}
	return parseNumber(name, []byte(text))
}

func (g cgroup) memoryLimit(f *files) (int64, error) {
	name := g.file("memory.limit_in_bytes", "memory.max")
	text, err := limitText(f, name)
	if err != nil {
		return 0, err
	}
	return parseLimit(name, text)
}

// quotaLimit is the CPU bandwidth limit, in nano-CPUs.
func (g cgroup) quotaLimit(f *files) (int64, error) {
	name := g.file("cpu.cfs_quota_us", "cpu.max")
	text, err := limitText(f, name)
	if err != nil {
		return 0, err
	}
	quotaText, periodText, _ := strings.Cut(text, " ")
	quota, err := parseLimit(name, quotaText)
	if err != nil || quota == unlimited {
		return quota, err
	}
	if !g.v2 {
		periodText = f.text(g.dir + "/cpu.cfs_period_us")
	}
	period, err := strconv.ParseInt(periodText, 10, 64)
	if err != nil || period <= 0 {
		return 0, fmt.Errorf("%s has a CPU quota but no valid period", g.dir)
	}
	return int64(math.Round(float64(quota) / float64(period) * 1e9)), nil
}

// cpusetLimit is the number of CPUs that the cgroup may run on, in nano-CPUs.
func (g cgroup) cpusetLimit(f *files) (int64, error) {
	name := g.file("cpuset.effective_cpus", "cpuset.cpus.effective")
	text, err := limitText(f, name)
	if err != nil || text == "" {
		return unlimited, err
	}
	var cpus int64
	for span := range strings.SplitSeq(text, ",") {
		firstText, lastText, isRange := strings.Cut(span, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseInt(firstText, 10, 32)
		last, lastErr := strconv.ParseInt(lastText, 10, 32)
		if firstErr != nil || lastErr != nil || last < first {
			return 0, fmt.Errorf("%s: %q is not a list of CPUs", name, text)
		}
		cpus += last - first + 1
	}
	return cpus * 1e9, nil
}

// ioLimit is the lowest throttle on reading or writing any device, in bytes per second.
func (g cgroup) ioLimit(f *files) (int64, error) {
	names := []string{g.dir + "/blkio.throttle.read_bps_device", g.dir + "/blkio.throttle.write_bps_device"}
	if g.v2 {
		names = []string{g.dir + "/io.max"}
	}
	lowest := int64(unlimited)
	for _, name := range names {
		text, err := limitText(f, name)
		if err != nil {
			return 0, err
		}
		for field := range strings.FieldsSeq(text) {
			if strings.Contains(field, ":") || strings.Contains(field, "iops=") {
				continue
			}
			limit, err := parseLimit(name, field[strings.Index(field, "=")+1:])
			if err != nil {
				return 0, err
			}
			lowest = min(lowest, limit)
		}
	}
	return lowest, nil
}

// controller is a cgroup controller, by its name in version 1.
type controller string

const (
	cpuLimiter   controller = "cpu"
	cpuCounter   controller = "cpuacct"
	cpuSet       controller = "cpuset"
	memoryKeeper controller = "memory"
	blockIO      controller = "blkio"
)

var controllers = []controller{cpuLimiter, cpuCounter, cpuSet, memoryKeeper, blockIO}

// mount is where a hierarchy can be read.
type mount struct {
	dir string
	// top is the cgroup at dir, as /proc/PID/cgroup would name it. It is not "/"
	// in a container that has no cgroup namespace.
	top string
	v2  bool
}

// cgroupTree maps each mounted controller to its hierarchy.
type cgroupTree map[controller]mount

// parseMounts reads a mountinfo file. A version 1 mount wins, because a
// controller that has one is absent from the unified hierarchy.
func parseMounts(root, mountinfo string) cgroupTree {
	tree := cgroupTree{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		where, what := strings.Fields(before), strings.Fields(after)
		if len(where) < 5 || len(what) < 3 || !strings.HasPrefix(where[4], "/sys/fs/cgroup") {
			continue
		}
		m := mount{dir: path.Join(root, where[4]), top: where[3], v2: what[0] == "cgroup2"}
		for _, c := range controllers {
			known, ok := tree[c]
			isV1 := what[0] == "cgroup" && slices.Contains(strings.Split(what[2], ","), string(c))
			// A later mount on the same folder hides the earlier one.
			if isV1 && (!ok || known.v2 || known.dir == m.dir) || m.v2 && (!ok || known.dir == m.dir) {
				tree[c] = m
			}
		}
	}
	return tree
}

// at returns the cgroup with the given path below the controller's mount.
func (t cgroupTree) at(c controller, name string) (cgroup, error) {
	m, ok := t[c]
	if !ok {
		return cgroup{}, fmt.Errorf("no cgroup hierarchy with the %s controller is mounted under /sys/fs/cgroup", c)
	}
	return cgroup{dir: path.Join(m.dir, name), name: name, v2: m.v2}, nil
}

// around lists the cgroups from the top of the mount down to name.
func (t cgroupTree) around(c controller, name string) []cgroup {
	group, err := t.at(c, name)
	switch {
	case err != nil:
		return nil
	case name == "/":
		return []cgroup{group}
	}
	return append(t.around(c, path.Dir(name)), group)
}

// container finds the path of a container's cgroup below the mounts, given the
// content of its /proc/PID/cgroup. Docker uses one path for every controller.
func (t cgroupTree) container(id, membership string) (string, error) {
	var candidates []string
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		// A path without the ID is that of another process with a recycled PID.
		if len(fields) < 3 || !strings.Contains(fields[2], id) {
			continue
		}
		// An init system in the container may have moved itself further down.
		name := fields[2]
		for strings.Contains(path.Dir(name), id) {
			name = path.Dir(name)
		}
		candidates = append(candidates, path.Join("/", strings.TrimPrefix(name, t[cpuCounter].top)))
	}
	// These serve when the process is hidden, or is in another cgroup namespace.
	candidates = append(candidates, "/docker/"+id, "/system.slice/docker-"+id+".scope")
	for _, name := range candidates {
		group, err := t.at(cpuCounter, name)
		if err != nil {
			return "", err
		}
		if exists(group.dir) {
			return name, nil
		}
	}
	// With another cgroup-parent too, only a search finds it.
	top := t[cpuCounter].dir
	for depth := range maxParentDepth + 1 {
		if found, _ := fs.Glob(os.DirFS(top), strings.Repeat("*/", depth)+"*"+id+"*"); len(found) > 0 {
			return "/" + found[0], nil
		}
	}
	return "", fmt.Errorf("the container has no cgroup under %s", top)
}

// maxParentDepth reaches a rootless engine's containers, which are the deepest seen.
const maxParentDepth = 4

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}
