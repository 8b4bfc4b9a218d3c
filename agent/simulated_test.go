//go:build linux

package agent

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v3/process"

	"github.com/swarmplace/swarmplace/internal/testkit/simswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// simulation is the real command as a manager's agent, over scripted engines.
type simulation struct {
	*simswarm.Swarm
	b       *testing.B
	keyPath string
	port    int
	web     string
	manager *process.Process
	// rosters is keyed by node ID.
	rosters latest[map[string]*wire.Roster]
}

func freePort(tb testing.TB) int {
	probe, err := net.Listen("tcp", "127.0.1.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer probe.Close()
	return probe.Addr().(*net.TCPAddr).Port
}

func simulate(b *testing.B, nodes int) *simulation {
	s := &simulation{Swarm: simswarm.Start(b, nodes), b: b, keyPath: newKeys(b), port: freePort(b), web: fmt.Sprint("127.0.0.1:", freePort(b))}
	dir := filepath.Dir(s.keyPath)
	binary := filepath.Join(dir, "swarmplace")
	if output, err := exec.Command("go", "build", "-o", binary, "../cmd/swarmplace").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	command := exec.CommandContext(b.Context(), binary, "agent", "--config", "/dev/null", "--host", s.Host, "--dir", dir, "--state-dir", dir, "--socket", filepath.Join(dir, "s"),
		"--bind", simswarm.Address(0), "--port", strconv.Itoa(s.port), "--listen", s.web, "--capacity", "cpus=64,memory=256G")
	var log strings.Builder
	command.Stderr = &log
	if err := command.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if _ = command.Wait(); b.Failed() {
			b.Log(log.String())
		}
	})
	s.manager = &process.Process{Pid: int32(command.Process.Pid)}
	return s
}

func (s *simulation) config(node int) Config {
	return Config{Engine: s.Engine(node), KeyPath: s.keyPath, StateDir: s.b.TempDir(), BindAddr: simswarm.Address(node), Port: s.port, Logger: slog.New(slog.DiscardHandler)}
}

// publish has the simulated agents report the tasks as they are now.
func (s *simulation) publish() {
	rosters := map[string]*wire.Roster{}
	for _, task := range s.Tasks() {
		if rosters[task.NodeID] == nil {
			rosters[task.NodeID] = &wire.Roster{}
		}
		container := wire.Container{ID: fmt.Sprintf("%064s", task.ID), TaskID: task.ID, Service: strings.TrimPrefix(task.ServiceID, "id-"), Image: task.Spec.ContainerSpec.Image}
		rosters[task.NodeID].Containers = append(rosters[task.NodeID].Containers, container)
	}
	s.rosters.set(rosters)
}

// feed has a node report made-up load over a real stream. It does not gossip.
func (s *simulation) feed(node int) {
	a, ctx := mustNew(s.b, s.config(node)), s.b.Context()
	inventory := &wire.Inventory{}
	for i := range 20 {
		inventory.Images = append(inventory.Images, wire.Image{Tags: []string{fmt.Sprint("example/app:", i)}, SizeBytes: 1 << 28})
	}
	var running sync.WaitGroup
	s.b.Cleanup(running.Wait)
	running.Go(func() {
		for wait := rand.N(DefaultInterval); pause(ctx, wait, wait, nil); wait = DefaultInterval {
			report := &localReport{taken: time.Now(), roster: s.rosters.get()[simswarm.NodeID(node)], inventory: inventory}
			if report.roster == nil {
				report.roster = &wire.Roster{}
			}
			report.host.Capacity = metrics.Usage{NanoCPUs: simswarm.NanoCPUs, MemoryBytes: simswarm.MemoryBytes, NetworkBitsPerSec: 1e10, DiskBytes: 1 << 40, DiskIOBytesPerSec: 1 << 30}
			for range report.roster.Containers {
				used := metrics.Usage{NanoCPUs: 1e9 + rand.Int64N(1e8), MemoryBytes: 4<<30 + rand.Int64N(1<<20), NetworkBitsPerSec: rand.Int64N(1e7), DiskBytes: 1 << 28, DiskIOBytesPerSec: rand.Int64N(1e6)}
				report.use = append(report.use, wire.NewUseRow(time.Hour, used))
				report.host.Used.NanoCPUs += used.NanoCPUs
				report.host.Used.MemoryBytes += used.MemoryBytes
			}
			a.report.set(report)
		}
	})
	running.Go(func() {
		a.reportTo(ctx, simswarm.NodeID(node), peer{simswarm.NodeID(0), simswarm.Address(0)}, &gossip{})
	})
}

// get returns nothing if the manager's agent does not answer.
func (s *simulation) get(path string) string {
	ctx, cancel := context.WithTimeout(s.b.Context(), time.Minute)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.web+path, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// total adds up a metric's series.
func total(scrape, name string) (sum float64) {
	for line := range strings.Lines(scrape) {
		if fields := strings.Fields(line); len(fields) == 2 && (fields[0] == name || strings.HasPrefix(line, name+"{")) {
			value, _ := strconv.ParseFloat(fields[1], 64)
			sum += value
		}
	}
	return sum
}

func (s *simulation) awaitAll() {
	eventually(s.b, "every node has reported", func() bool {
		scrape := s.get("/metrics")
		return total(scrape, "swarmplace_cluster_up") == 1 && total(scrape, "swarmplace_node_stale") == 0
	})
}
