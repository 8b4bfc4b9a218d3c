package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// chattyStack has pairs in which front-N sends back-N N times 4 Mbit/s.
func chattyStack(pairs int) string {
	stack := "version: '3.8'\nservices:\n  bystander: {image: V1, deploy: {labels: {swarmplace.movable: 'false'}}}\n"
	for n := 1; n <= pairs; n++ {
		const deploy = "deploy: {endpoint_mode: dnsrr, placement: {constraints: [node.role == worker]}}"
		stack += fmt.Sprintf("  front-%d: {image: V1, command: [--network, %dMbit, --peer, 'back-%[1]d:8080'], %[3]s}\n  back-%[1]d: {image: V1, %[3]s}\n", n, 4*n, deploy)
	}
	return stack
}

func (c cluster) measureTraffic() {
	c.tb.Helper()
	must(c.tb, c.Each(func(n *lab.Node) error {
		if err := n.StopAgent(c.tb.Context()); err != nil {
			return err
		}
		return n.StartAgent(c.tb.Context(), "--traffic", "--interval", "200ms")
	}))
	must(c.tb, c.WaitAgents(c.tb.Context()))
}

// wantTraffic waits until each pair is measured within 15% of what it sends.
func (c cluster) wantTraffic(pairs int) {
	c.tb.Helper()
	c.wait("the traffic to be measured", func(context.Context) error {
		var printed struct {
			Pairs []struct {
				A, B  string
				Now   float64 `json:"now_bits_per_sec"`
				Usual float64 `json:"bits_per_sec"`
			}
		}
		must(c.tb, json.Unmarshal([]byte(c.run(0, "swarmplace traffic s --format json").Stdout), &printed))
		for _, pair := range printed.Pairs {
			n := strings.TrimPrefix(pair.A, "s_back-")
			if sent := 4e6 * float64(n[0]-'0'); pair.B != "s_front-"+n || math.Abs(pair.Now/sent-1) > 0.15 || pair.Usual < sent/2 {
				return fmt.Errorf("measured %+v", pair)
			}
		}
		return equal(len(printed.Pairs), pairs)
	})
	c.tb.Log(c.run(0, "swarmplace traffic").Stdout)
}

// bitsBetweenNodes is the rate on the nodes' own links, over a few seconds.
func (c cluster) bitsBetweenNodes() float64 {
	sent := func() (bytes float64) {
		for _, node := range c.Nodes {
			count, err := strconv.ParseFloat(strings.Fields(c.on(node.Name, "grep -w eth0 /proc/net/dev"))[9], 64)
			must(c.tb, err)
			bytes += count
		}
		return bytes
	}
	before, began := sent(), time.Now()
	time.Sleep(3 * time.Second)
	return 8 * (sent() - before) / time.Since(began).Seconds()
}

func TestChattyPairsAreMeasuredAndBroughtTogether(t *testing.T) {
	const pairs = 3
	c := freshCluster(t)
	c.measureTraffic()
	c.write("s.yml", chattyStack(pairs))
	c.run(0, "docker stack deploy -d -c s.yml s")
	c.wantTraffic(pairs)
	bystander, before := c.taskIDs("s_bystander"), c.bitsBetweenNodes()
	c.deploy("s", chattyStack(pairs), "--replan")
	c.wantTraffic(pairs)
	c.run(0, "swarmplace traffic", "100% of")
	after := c.bitsBetweenNodes()
	if t.Logf("between nodes: %.1f Mbit/s as Swarm placed them, and then %.1f", before/1e6, after/1e6); after > before/2 || c.survivors(bystander) != 1 {
		t.Error("that is not half, or the bystander was restarted")
	}
	need(t, "chromium")
	openBrowser(t, "http://"+c.tunnel(t, "127.0.0.1:7948")).see(`all("#traffic li").length == 3 && text("#traffic li").includes("s_back-3 ↔ s_front-3") && text("#traffic").includes("100% on one node")`)
}

func TestTrafficOnPlainEngines(t *testing.T) {
	c := freshEngines(t)
	c.run(0, "swarmplace traffic 2>&1", "traffic is not measured", "No traffic")
	c.measureTraffic()
	c.deploy("s", "version: '3.8'\nservices:\n  front-1: {image: V1, command: [--network, 4Mbit, --peer, 'back-1:8080']}\n  back-1: {image: V1}\n")
	c.wantTraffic(1)
	c.run(0, "swarmplace traffic 2>&1", "between hosts cannot be traced")
}
