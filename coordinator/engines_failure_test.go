package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const plainLossStack = `
services:
  web: {image: "app:1", deploy: {replicas: 3, FREE, update_config: {QUICK}, placement: {constraints: [node.hostname != a]}}}
  db: {image: "app:1", volumes: ["data:/data"], deploy: {update_config: {QUICK}, labels: {swarmplace.prefer: node.hostname == b}}}
  client: {image: "app:1", deploy: {update_config: {QUICK}}}
volumes: {data: {}}
`

// waitForWeb waits until web has exactly three replicas besides those on the host that is away.
func (c *plainCluster) waitForWeb(away string) {
	c.t.Helper()
	c.wait("three replicas of web", func() bool { return len(c.live("s_web"))-c.running("s_web")[away] == 3 })
}

// refusal returns why a command cannot even look.
func (c *plainCluster) refusal() string {
	_, err := c.connect().Observe(c.ctx())
	return fmt.Sprint(err)
}

func TestPlainClusterSurvivesTheLossOfAHost(t *testing.T) {
	plainTest(t, "a b c d", func(c *plainCluster) {
		c.deploy(plainLossStack)
		c.want("the client", c.running("s_client"), plainCounts{"b": 1})
		db := c.live("s_db")

		c.cutOff("b")
		cutAt := time.Now()
		c.waitForWeb("b")
		c.want("the failover waited for most of the grace", time.Since(cutAt) > plainGrace-time.Second, true)
		c.wantText(c.observe().Tasks, "waiting for b")
		result, err := c.try(strings.Replace(plainLossStack, "app:1", "app:2", 1))
		c.must(err)
		c.wantText(result.Warnings, "s_db waits for b")
		c.restore("b")
		c.waitForWeb("")
		c.want("web", c.versions("s_web"), map[string]int{"app:2": 3})
		c.want("the client", c.running("s_client"), plainCounts{"b": 1})
		c.want("databases kept", c.survivors(db), 1)

		victim := c.live("s_web")[0].host
		c.powerOff(victim)
		c.waitForWeb("")
		c.restore(victim)
		c.wait("the returned host's extras to go", func() bool {
			return !slices.ContainsFunc(c.containers("s_web"), func(c plainContainer) bool { return c.host == victim })
		})
		c.waitForWeb("")
		c.want("the database", c.running("s_db"), plainCounts{"b": 1})
		c.want("the most databases at once", c.extremes("s_db")[1], 1)
	})
}

func TestPlainClusterSurvivesTheLossOfTheCoordinator(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.deploy(plainLossStack)
		old, updated := c.live(""), strings.ReplaceAll(plainLossStack, "app:1", "app:2")
		ctx, kill := context.WithCancel(c.ctx())
		deploy := c.start(ctx, updated)
		c.wait("the update to begin", func() bool { return c.survivors(old) < len(old) })
		c.stopCoordinator("a")
		kill()
		c.wantText(deploy(), "canceled")
		if c.survivors(old) == 0 {
			c.t.Fatal("the update ended before it could be interrupted")
		}

		// Another host takes over, with the key and nothing else.
		c.on("c", func(h *plainHost) { h.held, h.sealed = wire.Stamp{}, nil })
		c.startCoordinator("c")
		c.wait("the update to be finished", func() bool { return c.versions("")["app:2"] == 5 && len(c.containers("")) == 5 })
		now := c.live("")

		c.startCoordinator("a")
		c.wait("the rival to be seen", func() bool { return strings.Contains(c.refusal(), "runs with --coordinator too") })
		c.stopCoordinator("c")
		c.wait("the first to act again", func() bool { return c.refusal() == "<nil>" })
		for _, task := range c.observe().Tasks {
			c.wantText(task.State+" "+task.Image, "running app:2")
		}
		c.want("the plan", plainActions(c.deploy(updated)), "s_client:none s_db:none s_web:none")
		c.stopCoordinator("a")
		c.want("containers, and those kept", []int{len(c.live("")), c.survivors(now)}, []int{5, 5})
		c.want("the most databases at once", c.extremes("s_db")[1], 1)
	})
}

func TestPlainDeployOutlastsARestartOfTheCoordinator(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(plainWeb("app:1", "", ""))
		deploy := c.start(c.ctx(), plainWeb("app:2", "", ""))
		c.wait("the update to begin", func() bool { return c.versions("s_web")["app:2"] == 1 })
		c.stopCoordinator("a")
		// The state was sealed with the key before.
		c.must(keys.Rotate(c.keyDir, keys.Add))
		c.must(keys.Rotate(c.keyDir, keys.Use))
		c.startCoordinator("a")
		c.must(deploy())
		c.want("the versions", c.versions("s_web"), map[string]int{"app:2": 2})

		deploy = c.start(c.ctx(), plainWeb("app:3", "", ""))
		c.wait("the update to begin", func() bool { return c.versions("s_web")["app:3"] == 1 })
		c.stopCoordinator("a")
		c.wantText(deploy(), "lost touch with the coordinator", "service s_web: ")
	})
}

func TestPlainCoordinatorThatIsCutOffStartsNothing(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.deploy(`services: {web: {image: "app:1", deploy: {replicas: 3}}}`)
		before := c.live("")
		c.wantNoWrites(func() {
			c.cutOff("a")
			c.waitUntilDown("b")
			time.Sleep(plainGrace)
		})
		c.want("containers, and those kept", []int{len(c.live("")), c.survivors(before)}, []int{3, 3})
	})
}

func TestPlainFailoverKeepsTheLoginAndBendsRules(t *testing.T) {
	const stack = `
services:
  web: {image: "private:1", deploy: {labels: {swarmplace.network: independent, swarmplace.apart: db}}}
  db: {image: "db:1", deploy: {placement: {constraints: [node.hostname == a]}}}
`
	plainTest(t, "a b", func(c *plainCluster) {
		var options coordinator.Options
		options.RegistryAuth = func(string) (string, error) { return "sesame", nil }
		c.landed(c.connect().Deploy(c.ctx(), c.stack("s", stack), options))
		c.want("web", c.running("s_web"), plainCounts{"b": 1})
		c.powerOff("b")
		c.waitOn("s_web", plainCounts{"a": 1})
	})
}

func TestPlainGlobalServiceFollowsTheHosts(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {probe: {image: "app:1", deploy: {mode: global, placement: {constraints: [node.hostname != a]}}}}`)
		c.addHost("c")
		c.waitOn("s_probe", plainCounts{"b": 1, "c": 1})

		c.cutOff("c")
		c.waitUntilDown("c")
		_, err := c.connect().Remove(c.ctx(), "s")
		c.must(err)
		c.want("the host was named", c.hasSaid("s_probe stays on c until that answers again"), true)
		c.restore("c")
		c.wait("the last container to go", func() bool { return len(c.containers("")) == 0 })
	})
}

func TestPlainRemoveSaysWhatWillNotGo(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {web: {image: "app:1", environment: {BUSY: "1"}}}`)
		_, err := c.connect().Remove(c.ctx(), "s")
		c.wantText(err, "cannot be removed", "device or resource busy")
	})
}

func TestPlainClusterKeepsStrangersOut(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {probe: {image: "app:1", deploy: {mode: global}}}`)
		c.addHost("c")
		foreign := wire.Stamp{Lineage: "another", Generation: 99}
		c.on("c", func(h *plainHost) { h.held = foreign })
		c.wait("a warning", func() bool { return strings.Contains(fmt.Sprint(c.observe().Warnings), "the state of another cluster") })
		c.want("the probes", c.running("s_probe"), plainCounts{"a": 1, "b": 1})
		c.on("c", func(h *plainHost) { c.want("its state", h.held, foreign) })

		c.on("b", func(h *plainHost) { h.isInSwarm = true })
		c.wait("a refusal", func() bool { return strings.Contains(c.refusal(), "the cluster is mixed") })
		c.on("b", func(h *plainHost) { h.isInSwarm = false })
		c.wait("commands to work again", func() bool { return c.refusal() == "<nil>" })
	})
}
