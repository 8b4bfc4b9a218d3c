package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// BenchmarkAWorkerWithFiftyContainers watches the real agent of a real worker. An iteration is a minute.
func BenchmarkAWorkerWithFiftyContainers(b *testing.B) {
	for _, flag := range []string{"--traffic=false", "--traffic=true"} {
		b.Run(flag, func(b *testing.B) { watchWorker(b, flag) })
	}
}

// watchWorker gives each container 100 connections.
func watchWorker(b *testing.B, flag string) {
	c := freshCluster(b)
	worker := c.Node("big")
	must(b, worker.StopAgent(b.Context()))
	const create = "docker service create -q --network talk --endpoint-mode dnsrr "
	c.run(0, "docker network create -d overlay talk; "+create+"--name sink --constraint node.hostname==small-1 "+lab.WorkloadV1)
	c.run(0, create+"--name many --replicas 50 --constraint node.hostname==big "+lab.WorkloadV1+" --connections 100 --network 80kbit --peer sink:8080")
	agent := c.startIn(worker, "swarmplace agent "+flag)
	c.waitFor("[ $(swarmplace ps --format json | grep -c memory_bytes) = 51 ]")
	// The first half minute, in which every container is read at every sample, is left out.
	time.Sleep(30 * time.Second)
	// The scheduler's count is in nanoseconds, where /proc/PID/stat has hundredths of a second.
	cpuTime := func() (total time.Duration) {
		for line := range strings.Lines(c.on("big", fmt.Sprintf("cat /proc/%d/task/*/schedstat", agent.PID))) {
			var thread time.Duration
			_, err := fmt.Sscan(line, &thread)
			must(b, err)
			total += thread
		}
		return total
	}
	before, began := cpuTime(), time.Now()
	for b.Loop() {
		time.Sleep(time.Minute)
	}
	percent := 100 * (cpuTime() - before).Seconds() / time.Since(began).Seconds()
	if b.ReportMetric(percent, "%core"); percent >= 1 {
		b.Errorf("it takes %.2f%% of a core", percent)
	}
	b.Log(c.run(0, "swarmplace traffic").Stdout)
	// The proportional size divides each shared page among the processes that map it.
	for field, unit := range map[string]string{"Pss": "MiB-proportional", "Anonymous": "MiB-anonymous"} {
		var kibibytes float64
		_, err := fmt.Sscanf(c.on("big", fmt.Sprintf("grep ^%s: /proc/%d/smaps_rollup", field, agent.PID)), field+": %f", &kibibytes)
		must(b, err)
		b.ReportMetric(kibibytes/1024, unit)
	}
}
