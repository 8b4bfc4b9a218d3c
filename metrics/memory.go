package metrics

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"
)

// zfsCacheBytes is how much of its cache ZFS gives back on demand. The kernel does not count that as available.
func (s *Sampler) zfsCacheBytes() int64 {
	// An LXC guest is shown its own memory, but the cache of the whole machine.
	if top, err := s.tree.at(blockIO, "/"); err != nil || !top.isMachine() {
		return 0
	}
	stats := s.files.text(s.proc + "/spl/kstat/zfs/arcstats")
	const valueColumn = 2
	return max(numberAfter(stats, "size", valueColumn)-numberAfter(stats, "c_min", valueColumn), 0)
}

// numberAfter returns a column of the line that starts with key, or zero.
func numberAfter(text, key string, column int) int64 {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > column && fields[0] == key {
			n, _ := strconv.ParseInt(fields[column], 10, 64)
			return n
		}
	}
	return 0
}

var errNoMemoryController = errors.New("the kernel's memory controller is off, and the container's processes cannot be seen")

// containerMemoryBytes adds up a container's processes if the memory controller is off, as it is on Raspberry Pi OS.
func (s *Sampler) containerMemoryBytes(cgroupName string) (int64, error) {
	if group, err := s.tree.at(memoryKeeper, cgroupName); err == nil {
		if bytes, err := group.memoryBytes(&s.files); !errors.Is(err, fs.ErrNotExist) {
			return bytes, err
		}
	}
	group, err := s.tree.at(cpuCounter, cgroupName)
	if err != nil {
		return 0, err
	}
	pids, err := s.files.read(group.dir + "/cgroup.procs")
	if err != nil {
		return 0, err
	}
	var ownKiB, sharedKiB int64
	for pid := range strings.FieldsSeq(string(pids)) {
		status := s.files.text(s.proc + "/" + pid + "/status")
		// A database's processes all map the same shared memory.
		ownKiB, sharedKiB = ownKiB+numberAfter(status, "RssAnon:", 1), max(sharedKiB, numberAfter(status, "RssShmem:", 1))
	}
	if ownKiB == 0 {
		return 0, errNoMemoryController
	}
	return (ownKiB + sharedKiB) << 10, nil
}
