//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v3/net"
)

// loopbackBytes counts all that has been sent on loopback, headers included.
func loopbackBytes(b *testing.B) float64 {
	links, err := net.IOCounters(true)
	if err != nil {
		b.Fatal(err)
	}
	return float64(links[slices.IndexFunc(links, func(link net.IOCountersStat) bool { return link.Name == "lo" })].BytesSent)
}

// BenchmarkTwoHundredAgents has five agents die without a word, one after another.
func BenchmarkTwoHundredAgents(b *testing.B) {
	c := newCluster(b, 200)
	var agents []*Agent
	for _, n := range c.nodes {
		config := n.config()
		config.Interval, config.Logger = DefaultInterval, slog.New(slog.DiscardHandler)
		a, _ := start(b, config)
		agents = append(agents, a)
	}
	manager := agents[0]
	eventually(b, "all have joined and reported", func() bool {
		return len(manager.clusterLoad().Nodes) == len(agents) && len(manager.members()) == len(agents)
	})
	// A minute covers two of gossip's full exchanges, and lets the news of the joins die down.
	var ages []time.Duration
	sent, began := loopbackBytes(b), time.Now()
	for ; time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
		for _, load := range manager.clusterLoad().Nodes {
			ages = append(ages, load.Age)
		}
	}
	b.ReportMetric((loopbackBytes(b)-sent)/1000/time.Since(began).Seconds()/float64(len(agents)), "kB/s/agent")
	slices.Sort(ages)
	b.ReportMetric(ages[len(ages)*99/100].Seconds(), "s-age-p99")

	var slowest time.Duration
	for i := 1; i <= 5; i++ {
		died, g := time.Now(), agents[i].gossip.Load()
		g.stopped.Do(func() {
			if err := g.list.Shutdown(); err != nil {
				b.Fatal(err)
			}
		})
		eventually(b, "the death is noticed", func() bool { return !slices.Contains(manager.members(), c.nodes[i].id) })
		slowest = max(slowest, time.Since(died))
	}
	b.ReportMetric(slowest.Seconds(), "s-to-notice-at-most")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkCoordinator watches a manager's agent with its default settings for two minutes, while it is scraped every 15 s.
func BenchmarkCoordinator(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			s := simulate(b, nodes)
			for i := range 2 * nodes {
				s.Run(fmt.Sprint("service-", i), 10, nil)
			}
			s.publish()
			for node := 1; node < nodes; node++ {
				s.feed(node)
			}
			s.awaitAll()
			first, calls, sent, began := s.get("/metrics"), s.Calls.Load(), loopbackBytes(b), time.Now()
			last := first
			for range 8 {
				time.Sleep(15 * time.Second)
				if last = s.get("/metrics"); total(last, "swarmplace_node_stale") > 0 || total(last, "swarmplace_node_tasks") != float64(20*nodes) {
					b.Error("the coordinator has lost sight of nodes or tasks")
				}
			}
			seconds := time.Since(began).Seconds()
			b.ReportMetric(100*(total(last, "process_cpu_seconds_total")-total(first, "process_cpu_seconds_total"))/seconds, "%core")
			b.ReportMetric(60*float64(s.Calls.Load()-calls)/seconds, "docker-calls/min")
			b.ReportMetric((loopbackBytes(b)-sent)/1000/seconds/float64(nodes), "kB/s/agent")
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.manager.Pid))
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			var kibibytes float64
			if _, scanErr := fmt.Sscan(peak, &kibibytes); scanErr != nil {
				b.Fatal(err, scanErr)
			}
			if b.ReportMetric(kibibytes/1024, "MiB-peak"); kibibytes > 300<<10 {
				b.Errorf("the coordinator took %.0f MiB at its peak, and may take 300", kibibytes/1024)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkSoak runs for an hour, or for SWARMPLACE_SOAK. Every 2 s a service is replaced, an agent
// restarts, and the dashboard is read. It fails if the last quarter uses more than the second did.
func BenchmarkSoak(b *testing.B) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SWARMPLACE_SOAK"), "1h"))
	if err != nil {
		b.Fatal(err)
	}
	const nodes, gossiping, restarting, services = 50, 10, 5, 100
	s := simulate(b, nodes)
	configs, stops := make([]Config, gossiping), make([]func(), gossiping)
	for i := range gossiping {
		configs[i] = s.config(1 + i)
		_, stops[i] = launch(b, configs[i])
	}
	b.Cleanup(func() {
		for _, stop := range stops {
			stop()
		}
	})
	for node := 1 + gossiping; node < nodes; node++ {
		s.feed(node)
	}
	s.awaitAll()
	readings := map[string][]float64{}
	for round, began := 0, time.Now(); time.Since(began) < length; round++ {
		name := fmt.Sprint("service-", round%services)
		s.Remove(fmt.Sprint("service-", (round+services/2)%services))
		s.Run(name, 1+rand.N(20), nil)
		s.publish()
		stops[round%restarting]()
		_, stops[round%restarting] = launch(b, configs[round%restarting])
		time.Sleep(2 * time.Second)
		scrape := s.get("/metrics")
		if !strings.Contains(s.get("/v1/overview")+s.get("/v1/explain?service="+name), `"nodes"`) {
			b.Fatal("the coordinator has stopped answering")
		}
		var own runtime.MemStats
		runtime.ReadMemStats(&own)
		files, _ := os.ReadDir("/proc/self/fd")
		for unit, value := range map[string]float64{
			"manager-goroutines": total(scrape, "go_goroutines"), "manager-files": total(scrape, "process_open_fds"),
			"manager-heap-MiB": total(scrape, "go_memstats_next_gc_bytes") / (1 << 20), "manager-resident-MiB": total(scrape, "process_resident_memory_bytes") / (1 << 20),
			"workers-goroutines": float64(runtime.NumGoroutine()), "workers-files": float64(len(files)), "workers-heap-MiB": float64(own.NextGC) / (1 << 20),
		} {
			readings[unit] = append(readings[unit], value)
		}
	}
	for unit, values := range readings {
		median := func(quarter int) float64 {
			part := slices.Sorted(slices.Values(values[quarter*len(values)/4 : (quarter+1)*len(values)/4]))
			return part[len(part)/2]
		}
		// The margin is the noise of garbage collection.
		if early, late := median(1), median(3); late > 1.1*early {
			b.Errorf("%s grew from %.1f to %.1f", unit, early, late)
		}
		b.ReportMetric(median(1), unit+"-early")
		b.ReportMetric(median(3), unit+"-late")
	}
	b.ReportMetric(0, "ns/op")
}
