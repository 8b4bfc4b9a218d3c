package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const (
	bulkyImage = "registry:5000/workload:bulky"
	// shortestPull is a little under what its 133 MB take at 100 Mbit/s.
	shortestPull = 10 * time.Second
)

// BenchmarkPullOverBusyLinks is the SA-PSO paper's experiment on real engines:
// links of 100 Mbit/s, two of the three saturated, and a 133 MB image that no
// node has. Each worker has the idle link in turn. It needs root, for tc.
func BenchmarkPullOverBusyLinks(b *testing.B) {
	c := freshCluster(b)
	c.pushBulkyImage(133e6)
	c.write("stack.yml", oneService(bulkyImage, 1, onWorkers))
	workers := c.Nodes[1:]
	for _, node := range workers {
		c.limitIncoming(node, "100mbit")
		must(b, node.StopAgent(b.Context()))
		must(b, node.StartAgent(b.Context(), "--capacity", "network=100Mbit"))
		_, err := node.Start(b.Context(), lab.Command{Args: []string{"workload"}})
		must(b, err)
	}
	tools := []struct{ name, command string }{
		{"docker", "docker stack deploy -c stack.yml s"},
		{"sa-pso", "swarmplace deploy stack.yml s --settle 0s --strategy sa-pso"},
		{"auto", "swarmplace deploy stack.yml s --settle 0s"},
	}
	spent, runs := make([]time.Duration, len(tools)), 0
	for b.Loop() {
		for _, idle := range workers {
			runs++
			stop := c.saturateAllBut(idle, workers)
			for i, tool := range tools {
				c.waitForLinks(idle, workers)
				elapsed := c.timeUntilRunning(strings.Fields(tool.command), 1)
				if elapsed < shortestPull {
					b.Fatalf("%s took %v, so its node had the image's layers already", tool.name, elapsed)
				}
				spent[i] += elapsed
				b.Logf("%s idle: %s chose %v, %.1f s", idle.Name, tool.name, c.running("s_app"), elapsed.Seconds())
				c.run(0, "swarmplace rm s")
				c.removeBulkyImage(workers)
			}
			stop()
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, tool := range tools {
		b.ReportMetric(spent[i].Seconds()/float64(runs), tool.name+"-s")
	}
}

// pushBulkyImage adds a layer that cannot be compressed to the workload.
func (c cluster) pushBulkyImage(size int64) {
	c.tb.Helper()
	ballast := make([]byte, size)
	_, _ = rand.Read(ballast)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(c.tb, w.WriteHeader(&tar.Header{Name: "ballast", Mode: 0o644, Size: size}))
	_, err := w.Write(ballast)
	must(c.tb, err)
	must(c.tb, w.Close())
	c.run(0, "docker create --name bulky "+lab.WorkloadV1)
	_, err = c.Manager.Engine.CopyToContainer(c.tb.Context(), "bulky", client.CopyToContainerOptions{DestinationPath: "/", Content: &archive})
	must(c.tb, err)
	c.run(0, fmt.Sprintf("docker commit bulky %s && docker rm bulky && docker push %[1]s && docker rmi %[1]s", bulkyImage))
}

// removeBulkyImage waits for the containers to go first, since one that is left keeps the layers.
func (c cluster) removeBulkyImage(nodes []*lab.Node) {
	c.tb.Helper()
	for _, node := range nodes {
		c.wait("the image to be removed", func(ctx context.Context) error {
			_, err := node.Output(ctx, "sh", "-ec", `test -z "$(docker ps -aq)"; for id in $(docker images -q -f since=`+lab.WorkloadV1+`); do docker rmi -f $id; done`)
			return err
		})
	}
}

// limitIncoming shapes the machine's end of the node's link, since tc shapes only what leaves an interface.
func (c cluster) limitIncoming(node *lab.Node, rate string) {
	c.tb.Helper()
	peer, err := node.Output(c.tb.Context(), "cat", "/sys/class/net/eth0/iflink")
	must(c.tb, err)
	index, err := strconv.Atoi(strings.TrimSpace(peer))
	must(c.tb, err)
	link, err := net.InterfaceByIndex(index)
	must(c.tb, err)
	tc := func(args ...string) {
		if output, err := exec.Command("tc", args...).CombinedOutput(); err != nil {
			c.tb.Fatalf("tc %v: %v: %s", args, err, output)
		}
	}
	tc("qdisc", "replace", "dev", link.Name, "root", "tbf", "rate", rate, "burst", "128k", "latency", "20ms")
	c.tb.Cleanup(func() { tc("qdisc", "del", "dev", link.Name, "root") })
}

func (c cluster) saturateAllBut(idle *lab.Node, nodes []*lab.Node) (stop func()) {
	c.tb.Helper()
	const streams = 2
	var senders []*lab.Process
	for _, node := range nodes {
		for range streams {
			if node != idle {
				sender, err := c.Manager.Start(c.tb.Context(), lab.Command{Args: []string{"workload", "--listen=", "--network=100Mbit", "--peer=" + node.Address + ":8080"}})
				must(c.tb, err)
				senders = append(senders, sender)
			}
		}
	}
	return func() {
		for _, sender := range senders {
			must(c.tb, sender.Kill(c.tb.Context()))
		}
	}
}

func (c cluster) waitForLinks(idle *lab.Node, nodes []*lab.Node) {
	c.tb.Helper()
	for _, node := range nodes {
		must(c.tb, node.WaitLoad(c.tb.Context(), func(load lab.NodeLoad) bool {
			if node == idle {
				return load.Used.NetworkBitsPerSec < 20e6
			}
			return load.Used.NetworkBitsPerSec > 85e6
		}))
	}
}
