package metrics

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v3/common"
)

// rediscovery is how often mounts, links and disks are listed again. They
// seldom change, and listing them costs more than a sample.
const rediscovery = 30 * time.Second

// Config says what a [Sampler] measures. The zero value suits a default engine
// on the same host.
type Config struct {
	// Root is where the host's root is mounted, for a sampler that runs in a
	// container with the host's PID namespace. The default is "/".
	Root string
	// DataRoot is where the engine keeps images and containers' layers on the host. The default is /var/lib/docker.
	DataRoot string
	// CgroupDriver is the engine's: "cgroupfs", the default, or "systemd".
	CgroupDriver string
	// Capacity replaces each detected capacity for which it is above zero.
	Capacity Usage
}

// Sampler measures a Linux host. It is not safe for concurrent use.
type Sampler struct {
	root, proc, sys, dataRoot string
	// self is the /proc folder of a process in the host's namespaces.
	self     string
	override Usage
	now      func() time.Time
	files    files

	discovered time.Time
	tree       cgroupTree
	links      []link
	linksErr   error
	disks      diskSet
	disksErr   error
	// cgroupIOErr says why cgroups give no disk I/O.
	cgroupIOErr error
	// parent is the cgroup in which the engine puts containers.
	parent string
	// idleSlice has the limits of a parent that has no cgroup yet.
	idleSlice Usage

	previous    time.Time
	cpu, diskIO switchable
	memory      level
	network     map[string]*duplex
	containers  map[string]*containerMeter
	// quotaHolder is the cgroup with the tightest CPU quota around all containers, if one has any.
	quotaHolder cgroup
	throttling  throttling
	// lingering is what stopped containers still add to the averages of rates.
	lingering Usage
}

// NewSampler returns a sampler that has read nothing yet.
func NewSampler(config Config) *Sampler {
	root := path.Clean(cmp.Or(config.Root, "/"))
	s := &Sampler{
		root:     root,
		proc:     path.Join(root, "proc"),
		sys:      path.Join(root, "sys"),
		self:     path.Join(root, "proc/1"),
		dataRoot: path.Join(root, cmp.Or(config.DataRoot, "/var/lib/docker")),
		parent:   "/docker",
		override: config.Capacity,
		now:      time.Now,
	}
	if root == "/" {
		s.self = "/proc/self"
	}
	if config.CgroupDriver == "systemd" {
		s.parent = "/system.slice"
	}
	return s
}

// Sample measures the host and the given running containers. Rates are unknown
// in the first sample. A source that fails makes only its own resource unknown.
//
// The rates of a container that has just started rise from zero at the same
// pace as the host's, so its expected demand minus its use is the part that
// the host's figure does not show yet.
func (s *Sampler) Sample(ctx context.Context, containers []Container) Sample {
	now := s.now()
	if s.discovered.IsZero() || now.Sub(s.discovered) >= rediscovery {
		s.discover(ctx)
		s.discovered = now
	}
	ctx = context.WithValue(ctx, common.EnvKey, common.EnvMap{common.HostProcEnvKey: s.proc, common.HostSysEnvKey: s.sys})
	// Containers come first, because they show where the engine puts them.
	sample := Sample{Taken: now, Containers: s.readContainers(containers, now)}
	for resource, read := range map[Resource]func(context.Context, time.Time) reading{
		CPU: s.readCPU, Memory: s.readMemory, Network: s.readNetwork, Disk: s.readDisk, DiskIO: s.readDiskIO,
	} {
		r := s.withinIdleSlice(resource, read(ctx, now))
		if override := *s.override.field(resource); override > 0 {
			r.capacity, r.capacityErr = override, nil
		} else if r.capacityErr == nil && r.capacity <= 0 {
			r.capacityErr = errors.New("the kernel reports a capacity of zero")
		}
		record(&sample.Host.Capacity, &sample.Host.UnknownCapacity, resource, r.capacity, r.capacityErr)
		record(&sample.Host.Used, &sample.Host.UnknownUse, resource, max(0, r.used-*s.lingering.field(resource)), r.usedErr)
	}
	sample.Host.StalledPercent, s.previous = s.readStalls(now), now
	return sample
}

func (s *Sampler) discover(ctx context.Context) {
	s.tree = parseMounts(s.root, s.files.text(s.self+"/mountinfo"))
	s.findParent(ctx)
	s.links, s.linksErr = findLinks(&s.files, s.sys+"/class/net", s.self+"/net/route")
	// Wi-Fi beside a cable must not cost the host its network capacity. An override is for all links.
	if timed := slices.DeleteFunc(slices.Clone(s.links), link.lacksSpeed); len(timed) > 0 && s.override.NetworkBitsPerSec == 0 {
		s.links = timed
	}
	s.disks, s.disksErr = findDisks(&s.files, s.sys+"/block")
	s.cgroupIOErr = s.disksErr
	if top, err := s.tree.at(blockIO, "/"); err == nil && !top.countsIO(&s.files) {
		s.cgroupIOErr = errors.New("the kernel counts no disk I/O per cgroup: use cgroup v2")
	}
}

// record stores either an amount or the reason why there is none.
func record(amounts *Usage, unknown *map[Resource]string, resource Resource, amount int64, err error) {
	if err == nil {
		*amounts.field(resource) = amount
		return
	}
	if *unknown == nil {
		*unknown = map[Resource]string{}
	}
	(*unknown)[resource] = err.Error()
}

func (u *Usage) field(resource Resource) *int64 {
	switch resource {
	case CPU:
		return &u.NanoCPUs
	case Memory:
		return &u.MemoryBytes
	case Network:
		return &u.NetworkBitsPerSec
	case Disk:
		return &u.DiskBytes
	default:
		return &u.DiskIOBytesPerSec
	}
}

// smoothing is the time constant of every average: a step is 63% visible after
// this long and 95% after three times as long, however often samples are taken.
const smoothing = 3 * time.Second

var errFirstReading = errors.New("a rate needs two readings, and this is the first")

// approach moves an exponential average towards a value that held for elapsed.
func approach(average, value float64, elapsed time.Duration) float64 {
	return value + (average-value)*math.Exp(-elapsed.Seconds()/smoothing.Seconds())
}

// rate turns readings of a growing counter into a smoothed rate per second.
type rate struct {
	count   int64
	read    time.Time
	average float64
	known   bool
}

// rateFromZero is the rate of a counter that came into being at start.
func rateFromZero(start time.Time) rate { return rate{read: start, known: true} }

func (r *rate) observe(count int64, now time.Time) (int64, error) {
	// A counter that fell was reset; the average stands until the next reading.
	if elapsed := now.Sub(r.read); !r.read.IsZero() && elapsed > 0 && count >= r.count {
		current := float64(count-r.count) / elapsed.Seconds()
		if r.known {
			current = approach(r.average, current, elapsed)
		}
		r.average, r.known = current, true
	}
	r.count, r.read = count, now
	if !r.known {
		return 0, errFirstReading
	}
	return int64(math.Round(r.average)), nil
}

// duplex measures a link in bits per second of its busier direction, because
// each direction has the link's full speed to itself.
type duplex struct{ received, sent rate }

func (d *duplex) observe(t traffic, now time.Time) (int64, error) {
	received, receivedErr := d.received.observe(t.receivedBytes, now)
	sent, sentErr := d.sent.observe(t.sentBytes, now)
	return 8 * max(received, sent), cmp.Or(receivedErr, sentErr)
}

// level is an amount that rises at once and falls smoothly, because
// understating memory costs more than overstating it.
type level struct {
	value float64
	read  time.Time
}

func (l *level) observe(amount int64, now time.Time) int64 {
	l.value = max(float64(amount), approach(l.value, float64(amount), max(now.Sub(l.read), 0)))
	l.read = now
	return int64(math.Round(l.value))
}
