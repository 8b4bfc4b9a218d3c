package metrics

import (
	"errors"
	"maps"
	"path"
	"strconv"
	"time"
)

// startGrace is how long before the previous sample a container may have
// started and still count as new: the caller hears of a start with some delay.
const startGrace = 2 * time.Second

// Containers are most of a sample's cost, so one that has run for settledAfter is read only every settledGap.
const (
	settledAfter = 30 * time.Second
	settledGap   = 5 * time.Second
)

var (
	errDiskPerContainer = errors.New("the engine has not sized the container yet")
	errSharedNetwork    = errors.New("the container shares another network namespace")
)

// containerMeter holds the averages of one run of one container.
type containerMeter struct {
	Container
	// cgroupName is empty until the cgroup has been found.
	cgroupName  string
	cpu, diskIO rate
	network     duplex
	memory      level
	// last is the latest known use of each resource.
	last Usage
	// use is as it was read at readAt.
	use             ContainerUse
	firstAt, readAt time.Time
}

// newContainerMeter starts a new container's rates from zero, so that they
// rise in step with the host's. An older container is already part of the
// host's figure, so like the host's its rates begin at their first reading.
func newContainerMeter(c Container, previousSample time.Time) *containerMeter {
	m := &containerMeter{Container: c}
	if previousSample.IsZero() || c.Started.Before(previousSample.Add(-startGrace)) {
		return m
	}
	// Deriving the start from the previous sample keeps it on the monotonic clock.
	zero := rateFromZero(previousSample.Add(min(c.Started.Sub(previousSample), 0)))
	m.cpu, m.diskIO, m.network = zero, zero, duplex{zero, zero}
	return m
}

func (s *Sampler) readContainers(containers []Container, now time.Time) []ContainerUse {
	uses := make([]ContainerUse, len(containers))
	meters := make(map[string]*containerMeter, len(containers))
	for i, c := range containers {
		m := s.containers[c.ID]
		if m == nil || m.PID != c.PID {
			m = newContainerMeter(c, s.previous)
			m.firstAt = now
		}
		meters[c.ID] = m
		if now.Sub(m.firstAt) < settledAfter || now.Sub(m.readAt) >= settledGap {
			m.use, m.readAt = s.readContainer(m, now), now
		}
		if m.cgroupName != "" && !m.OwnCgroupParent {
			s.parent = path.Dir(m.cgroupName)
		}
		uses[i] = m.use
		uses[i].Unknown = maps.Clone(m.use.Unknown)
		for _, resource := range []Resource{CPU, Memory, DiskIO} {
			if _, unknown := uses[i].Unknown[resource]; !unknown {
				*m.last.field(resource) = *uses[i].Used.field(resource)
			}
		}
	}
	s.noteStopped(meters, now)
	s.containers = meters
	return uses
}

// noteStopped keeps a container that has stopped from lingering in the host's
// averages, where it would make a node that was just relieved look full.
func (s *Sampler) noteStopped(running map[string]*containerMeter, now time.Time) {
	for id, m := range s.containers {
		if running[id] == nil {
			s.memory.value -= float64(m.last.MemoryBytes)
			s.lingering.NanoCPUs += m.last.NanoCPUs
			s.lingering.DiskIOBytesPerSec += m.last.DiskIOBytesPerSec
		}
	}
	// Traffic is left to fade, since a container's may never have crossed the host's links.
	for _, rate := range []*int64{&s.lingering.NanoCPUs, &s.lingering.DiskIOBytesPerSec} {
		*rate = int64(approach(float64(*rate), 0, now.Sub(s.previous)))
	}
}

func (s *Sampler) readContainer(m *containerMeter, now time.Time) ContainerUse {
	var use ContainerUse
	record := func(resource Resource, amount int64, err error) {
		record(&use.Used, &use.Unknown, resource, amount, err)
	}
	record(Disk, 0, errDiskPerContainer)
	process := s.proc + "/" + strconv.Itoa(m.PID)
	if m.cgroupName == "" {
		var err error
		if m.cgroupName, err = s.tree.container(m.ID, s.files.text(process+"/cgroup")); err != nil {
			for _, resource := range []Resource{CPU, Memory, Network, DiskIO} {
				record(resource, 0, err)
			}
			return use
		}
	}
	read := func(c controller, counter func(cgroup, *files) (int64, error)) (int64, error) {
		group, err := s.tree.at(c, m.cgroupName)
		if err != nil {
			return 0, err
		}
		return counter(group, &s.files)
	}

	amount, err := read(cpuCounter, cgroup.cpuNanos)
	if err == nil {
		amount, err = m.cpu.observe(amount, now)
	}
	record(CPU, amount, err)

	if amount, err = s.containerMemoryBytes(m.cgroupName); err == nil {
		amount = m.memory.observe(amount, now)
	}
	record(Memory, amount, err)

	if err = s.cgroupIOErr; err == nil {
		amount, err = read(blockIO, func(g cgroup, f *files) (int64, error) { return g.ioBytes(f, s.disks) })
	}
	if err == nil {
		amount, err = m.diskIO.observe(amount, now)
	}
	record(DiskIO, amount, err)

	amount, err = s.readContainerNetwork(m, process, now)
	record(Network, amount, err)
	return use
}

func (s *Sampler) readContainerNetwork(m *containerMeter, process string, now time.Time) (int64, error) {
	if m.SharedNetwork {
		return 0, errSharedNetwork
	}
	counters, _, err := readTraffic(&s.files, process+"/net/dev", func(iface []byte) bool { return string(iface) != "lo" })
	if err != nil {
		return 0, err
	}
	return m.network.observe(counters, now)
}
