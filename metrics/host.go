package metrics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/disk"
	"github.com/shirou/gopsutil/v3/mem"
)

// reading is one resource's capacity and use, either of which may have failed.
type reading struct {
	capacity, used       int64
	capacityErr, usedErr error
}

func failed(err error) reading { return reading{capacityErr: err, usedErr: err} }

// switchable is a rate whose counter can be swapped for another, as when a
// limit is put on a cgroup. Readings of different counters are never subtracted.
type switchable struct {
	source string
	rate   rate
}

func (s *switchable) observe(source string, count int64, now time.Time) (int64, error) {
	if source != s.source {
		*s = switchable{source: source}
	}
	return s.rate.observe(count, now)
}

// tightest returns the lowest limit among the cgroups around Docker's
// containers, and the outermost cgroup that has it. The sampler's own cgroup
// plays no part: a limit on the agent is not a limit on the node.
func (s *Sampler) tightest(c controller, limitOf func(cgroup, *files) (int64, error)) (lowest int64, holder cgroup, err error) {
	lowest = unlimited
	for _, group := range s.tree.around(c, s.parent) {
		limit, err := limitOf(group, &s.files)
		if err != nil {
			return 0, cgroup{}, err
		}
		if limit < lowest {
			lowest, holder = limit, group
		}
	}
	return lowest, holder, nil
}

func (s *Sampler) readCPU(ctx context.Context, now time.Time) reading {
	times, err := cpu.TimesWithContext(ctx, true)
	if err != nil {
		return failed(err)
	}
	if len(times) == 0 { // gopsutil hides the error of a file that it cannot read.
		return failed(fmt.Errorf("%s/stat cannot be read or lists no CPU", s.proc))
	}
	limit, holder, quotaErr := s.tightest(cpuLimiter, cgroup.quotaLimit)
	pinned, pinHolder, pinErr := s.tightest(cpuSet, cgroup.cpusetLimit)
	if err := errors.Join(quotaErr, pinErr); err != nil {
		return failed(err)
	}
	if s.quotaHolder = holder; pinned < limit {
		limit, holder = pinned, pinHolder
	}
	r := reading{capacity: int64(len(times)) * 1e9}
	if limit >= r.capacity {
		var busySeconds float64
		for _, t := range times {
			// Stolen time is not there to be used. Guest time is part of user time.
			busySeconds += t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
		}
		r.used, r.usedErr = s.cpu.observe("", int64(busySeconds*1e9), now)
		return r
	}
	r.capacity = limit
	var nanos int64
	if holder, r.usedErr = s.tree.at(cpuCounter, holder.name); r.usedErr != nil {
		return r
	}
	if nanos, r.usedErr = holder.cpuNanos(&s.files); r.usedErr == nil {
		r.used, r.usedErr = s.cpu.observe(holder.dir, nanos, now)
	}
	return r
}

func (s *Sampler) readMemory(ctx context.Context, now time.Time) reading {
	host, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return failed(err)
	}
	if host.Total == 0 { // As for CPUs.
		return failed(fmt.Errorf("%s/meminfo cannot be read or gives no total", s.proc))
	}
	limit, holder, err := s.tightest(memoryKeeper, cgroup.memoryLimit)
	if err != nil {
		return failed(err)
	}
	capacity := min(limit, int64(host.Total))
	// Even under a limit, no more is free than the host has available.
	used := max(capacity-int64(host.Available)-s.zfsCacheBytes(), 0)
	if limit < int64(host.Total) {
		charged, err := holder.memoryBytes(&s.files)
		if err != nil {
			return reading{capacity: capacity, usedErr: err}
		}
		used = max(used, charged)
	}
	return reading{capacity: capacity, used: s.memory.observe(used, now)}
}

func (s *Sampler) readNetwork(_ context.Context, now time.Time) reading {
	if s.linksErr != nil {
		return failed(s.linksErr)
	}
	var r reading
	rates := make(map[string]*duplex, len(s.links))
	for _, l := range s.links {
		if l.lacksSpeed() {
			r.capacityErr = fmt.Errorf("link %s reports no speed: override the network capacity", l.name)
		}
		r.capacity += l.bitsPerSec
		counters, found, err := readTraffic(&s.files, s.self+"/net/dev", func(iface []byte) bool { return string(iface) == l.name })
		if err == nil && found == 0 {
			err = fmt.Errorf("link %s has gone", l.name)
		}
		if err != nil {
			r.usedErr = err
			continue
		}
		if rates[l.name] = s.network[l.name]; rates[l.name] == nil {
			rates[l.name] = &duplex{}
		}
		used, err := rates[l.name].observe(counters, now)
		if err != nil {
			r.usedErr = err
		}
		r.used += used
	}
	s.network = rates
	return r
}

func (s *Sampler) readDisk(ctx context.Context, _ time.Time) reading {
	usage, err := disk.UsageWithContext(ctx, s.dataRoot)
	if err != nil {
		return failed(fmt.Errorf("measure the file system of %s: %w", s.dataRoot, err))
	}
	// Blocks reserved for root are not there for containers.
	return reading{capacity: int64(usage.Used + usage.Free), used: int64(usage.Used)}
}

var errNoDiskSpeed = errors.New("disks report no speed: override the disk I/O capacity")

func (s *Sampler) readDiskIO(ctx context.Context, now time.Time) reading {
	limit, holder, err := s.tightest(blockIO, cgroup.ioLimit)
	if err != nil {
		return failed(err)
	}
	r := reading{capacity: limit, usedErr: s.disksErr}
	if limit == unlimited {
		r.capacityErr = errNoDiskSpeed
		// In a container, /proc/diskstats also counts the neighbours.
		if top, err := s.tree.at(blockIO, "/"); err == nil && s.cgroupIOErr == nil && !top.isMachine() {
			holder = top
		}
	}
	if r.usedErr != nil {
		return r
	}
	var count int64
	if holder.dir != "" {
		count, r.usedErr = holder.ioBytes(&s.files, s.disks)
	} else {
		count, r.usedErr = s.machineIOBytes(ctx)
	}
	if r.usedErr == nil {
		// A disk that is attached brings its whole count, so it makes a new source.
		r.used, r.usedErr = s.diskIO.observe(fmt.Sprint(holder.dir, len(s.disks)), count, now)
	}
	return r
}

func (s *Sampler) machineIOBytes(ctx context.Context) (int64, error) {
	counters, err := disk.IOCountersWithContext(ctx, slices.Collect(maps.Values(s.disks))...)
	var total int64
	for _, c := range counters {
		total += int64(c.ReadBytes + c.WriteBytes)
	}
	return total, err
}
