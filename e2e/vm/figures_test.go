package vm_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

type amounts struct {
	CPUs        float64 `json:"cpus"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
}

type node struct {
	Name                     string
	Capacity, Used, Expected amounts
}

func (h host) node(name string) node {
	h.t.Helper()
	nodes := decode[struct{ Nodes []node }](h, "swarmplace nodes --format json").Nodes
	return nodes[slices.IndexFunc(nodes, func(n node) bool { return n.Name == name })]
}

// used returns what the agents measure of a stack's only task.
func (h host) used(stack string) amounts {
	h.t.Helper()
	return decode[struct{ Tasks []struct{ Used amounts } }](h, "swarmplace ps --format json "+stack).Tasks[0].Used
}

// stats returns what `docker stats` measures of a host's only container.
func (h host) stats() amounts {
	h.t.Helper()
	fields := strings.Fields(h.run("docker stats --no-stream --format '{{.CPUPerc}} {{.MemUsage}}'"))
	percent, err := strconv.ParseFloat(strings.TrimSuffix(fields[0], "%"), 64)
	must(h.t, err)
	bytes, err := units.RAMInBytes(fields[1])
	must(h.t, err)
	return amounts{CPUs: percent / 100, MemoryBytes: bytes}
}

func isWithin[N int64 | float64](share float64, got, want N) bool {
	return math.Abs(float64(got-want)) <= share*float64(want)
}

func (c cluster) checkEmptyWorker() {
	// A file system keeps about a tenth of a small disk for itself and for root.
	if size := c.node("worker").Capacity; size.MemoryBytes != workerMemoryBytes || !isWithin(0.15, size.DiskBytes, workerDiskBytes) {
		c.t.Errorf("the worker has %+v, want %d bytes of memory and about %d of disk", size, workerMemoryBytes, workerDiskBytes)
	}
}

func (c cluster) compareFigures() {
	for _, h := range []host{c.host, c.worker} {
		name := string(h.Name)
		c.deploy(name, "load: {image: V1, command: [--cpus, '0.2', --memory, 300M], deploy: {placement: {constraints: [node.hostname == "+name+"]}}}")
		var ours, dockers amounts
		// Ours are smoothed, and Docker's are of one second.
		c.wait("the figures of "+name, func() error {
			ours, dockers = c.used(name), h.stats()
			isLoaded := isWithin(0.1, ours.MemoryBytes, 300*lab.MiB) && isWithin(0.25, ours.CPUs, 0.2)
			if !isLoaded || !isWithin(0.05, ours.MemoryBytes, dockers.MemoryBytes) || !isWithin(0.2, ours.CPUs, dockers.CPUs) {
				return fmt.Errorf("the agent has %+v, and docker stats %+v", ours, dockers)
			}
			return nil
		})
		c.t.Logf("on %s the agent has %.3f CPUs and %d MiB, and docker stats %.3f and %d",
			name, ours.CPUs, ours.MemoryBytes/lab.MiB, dockers.CPUs, dockers.MemoryBytes/lab.MiB)
		if whole := c.node(name).Used; whole.MemoryBytes < ours.MemoryBytes {
			c.t.Errorf("%s uses %+v, which is less than its container", name, whole)
		}
	}
}

func (c cluster) runOutOfMemory() {
	c.run(withImages("docker service create -dq --name greedy --limit-memory 64M --restart-condition none V1 --memory 200M"))
	c.wait("the kill to be learned", func() error {
		type load struct {
			History struct {
				Services map[string]struct{ Peak amounts }
			}
		}
		peak := decode[load](c.host, "curl -fsS --unix-socket /run/swarmplace/agent.sock http://agent/v1/load").History.Services["greedy"].Peak
		if peak.MemoryBytes != 80*lab.MiB {
			return fmt.Errorf("its peak is %+v, want a quarter over its limit", peak)
		}
		return nil
	})
}
