package metrics

import (
	"fmt"
	"testing"
	"time"
)

func TestStallsComeFromPressureAndThrottling(t *testing.T) {
	bothVersions(t, func(t *testing.T, v2 bool) {
		m := newMachine(t, v2, "/", Config{})
		if got := m.sampleAfter(0).Host.StalledPercent; got != nil {
			t.Errorf("a kernel without PSI gives %v", got)
		}
		for file, full := range map[string]string{"cpu": "0.00", "memory": "0.40", "io": "61.90"} {
			m.write("proc/pressure/"+file, "some avg10=99.00 avg60=12.50 avg300=1.00 total=5\nfull avg10=99.00 avg60="+full+" avg300=1.00 total=5")
		}
		if got := fmt.Sprint(m.sampleAfter(time.Second).Host.StalledPercent); got != "map[cpu:12 disk_io:61]" {
			t.Error(got)
		}
		m.limit("/docker")
		var got int
		for minute := range 10 {
			stat := fmt.Sprint("usage_usec 1\nnr_throttled ", 300*minute)
			m.cgroupFile("/docker", "cpu,cpuacct", "cpu.stat", stat, "cpu.stat", stat)
			got = m.sampleAfter(time.Minute).Host.StalledPercent[CPU]
		}
		if got != 49 {
			t.Errorf("a quota that is hit in every other period gives %d%%", got)
		}
	})
}
