package coordinator_test

import (
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
)

func TestPlainOnFailureReplicaReturnsAfterAReboot(t *testing.T) {
	plainTest(t, "a", func(c *plainCluster) {
		c.deploy(`services:
  server: {image: app, deploy: {restart_policy: {condition: on-failure}}}
  job: {image: app, environment: {EXIT_AFTER: 1s}, deploy: {restart_policy: {condition: on-failure}}}
  once: {image: app, deploy: {restart_policy: {condition: none}}}`)
		c.wait("the job to end", func() bool { return len(c.observe().Tasks) == 2 })
		job := c.containers("s_job")[0].started
		c.on("a", func(h *plainHost) {
			for _, container := range h.containers {
				container.isStopped, container.endedBeforeBoot = true, true
			}
		})
		c.waitOn("s_server", plainCounts{"a": 1})
		time.Sleep(time.Minute)
		c.want("the others that were run again", []any{c.containers("s_job")[0].started, len(c.live("s_once"))}, []any{job, 0})
	})
}

func TestPlainHostWithNoAddressesLeftGetsNoNetwork(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		setSpare := func(host string, spare int) {
			c.on(host, func(h *plainHost) { h.maxNetworks = new(len(h.networks) + spare) })
			time.Sleep(5 * time.Second) // the next survey
		}
		c.on("b", func(h *plainHost) { h.outsideBytes = 1000 * plainMiB })
		setSpare("a", 0)
		setSpare("b", 1)
		twoNetworks := "{services: {web: {image: app, networks: [x]}, db: {image: app, networks: [y]}}, networks: {x: {}, y: {}}}"
		c.wantNoWrites(func() { c.fail(twoNetworks, "b has addresses for 1 more", "default-address-pools") })

		c.deploy("services: {web: {image: app}}")
		c.want("where it runs", c.running("s_web"), plainCounts{"b": 1})
		moved, err := c.move(coordinator.MoveOptions{Drain: "b"})
		c.must(err)
		c.wantText(moved.Plan.Stuck, "default-address-pools")
		findings, err := c.connect().Examine(c.ctx(), 0)
		c.must(err)
		c.wantText(findings, "address pools are nearly used up on a, b")

		// A subnet of its own takes nothing from the pools.
		c.deploy("{services: {db: {image: app, networks: [x]}}, networks: {x: {ipam: {config: [{subnet: 10.9.0.0/24}]}}}}")
	})
}
