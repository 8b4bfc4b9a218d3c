package metrics

import (
	"bytes"
	"math"
	"strconv"
	"time"
)

// readStalls returns the percentage of the last minute for which tasks waited for each resource, where the kernel says and it is at least 1.
// For CPU that is some task, or the throttling of the limit around all containers. For memory and disk I/O it is all tasks at once.
func (s *Sampler) readStalls(now time.Time) (percents map[Resource]int) {
	for _, source := range []struct {
		resource   Resource
		file, line string
	}{{CPU, "cpu", "some"}, {Memory, "memory", "full"}, {DiskIO, "io", "full"}} {
		percent := s.pressure(source.file, source.line)
		if source.resource == CPU {
			percent = max(percent, s.throttling.observe(s, now))
		}
		if percent >= 1 {
			if percents == nil {
				percents = map[Resource]int{}
			}
			percents[source.resource] = int(min(100, percent))
		}
	}
	return percents
}

// pressure reads a line such as "some avg10=1.00 avg60=2.00 avg300=3.00 total=4". It is zero without PSI.
func (s *Sampler) pressure(file, kind string) float64 {
	data, _ := s.files.read(s.proc + "/pressure/" + file)
	for line := range bytes.Lines(data) {
		if fields := bytes.Fields(line); len(fields) > 2 && string(fields[0]) == kind {
			percent, _ := strconv.ParseFloat(string(bytes.TrimPrefix(fields[2], []byte("avg60="))), 64)
			return percent
		}
	}
	return 0
}

// throttling is the share of time in which the containers ran into a CPU quota around them all.
type throttling struct {
	dir     string
	periods int64
	read    time.Time
	percent float64
}

func (t *throttling) observe(s *Sampler, now time.Time) float64 {
	const defaultPeriod = 100 * time.Millisecond
	holder := s.quotaHolder
	if holder.dir == "" {
		return 0
	}
	periods, err := s.files.sum(holder.dir+"/cpu.stat", "nr_throttled")
	if elapsed := now.Sub(t.read); err != nil || holder.dir != t.dir || periods < t.periods {
		*t = throttling{dir: holder.dir}
	} else if elapsed > 0 {
		current := min(100, 100*float64(periods-t.periods)*defaultPeriod.Seconds()/elapsed.Seconds())
		t.percent = current + (t.percent-current)*math.Exp(-elapsed.Minutes())
	}
	t.periods, t.read = periods, now
	return t.percent
}
