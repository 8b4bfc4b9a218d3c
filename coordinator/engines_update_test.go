package coordinator_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
)

// plainWeb is two replicas of an image, with more keys for the service and for its update_config.
func plainWeb(image, keys, update string) string {
	return fmt.Sprintf(`services: {web: {image: %q, CHECKED, deploy: {replicas: 2, update_config: {QUICK, %s}}, %s}}`, image, update, keys)
}

func TestPlainUpdateKeepsItsOrder(t *testing.T) {
	// As on a Swarm, the next replica does not wait for the last one's old task to stop. The delay keeps them apart.
	const startFirst = "order: start-first, delay: 500ms"
	for name, test := range map[string]struct {
		hosts, keys, update string
		fewest, most        int
	}{
		"stop first":  {"a b", "", "", 1, 2},
		"start first": {"a b", "", startFirst, 2, 3},
		"all at once": {"a b", "", "parallelism: 0", 0, 2},
		// One replica can start first, on the spare host. The other has to free its port.
		"start first with a port": {"a b c", `ports: ["80:80"]`, startFirst, 1, 3},
	} {
		t.Run(name, func(t *testing.T) {
			plainTest(t, test.hosts, func(c *plainCluster) {
				c.deploy(plainWeb("app:1", test.keys, test.update))
				c.resetCounts()
				c.deploy(plainWeb("app:2", test.keys, test.update))
				c.want("the fewest and the most at once", c.extremes("s_web"), [2]int{test.fewest, test.most})
				c.want("the versions", c.versions("s_web"), map[string]int{"app:2": 2})
				c.want("the containers left", len(c.containers("")), 2)
			})
		})
	}
}

func TestPlainFailedUpdateRollsBack(t *testing.T) {
	for phrase, environment := range map[string]string{
		"unhealthy container": `UNHEALTHY: "1"`,
		"it exited":           `EXIT_AFTER: 200ms, EXIT_CODE: "1"`,
	} {
		t.Run(phrase, func(t *testing.T) {
			plainTest(t, "a b", func(c *plainCluster) {
				c.deploy(plainWeb("app:1", "", ""))
				before := c.live("")
				c.fail(plainWeb("app:2", "environment: {PRINT: oops, "+environment+"}", ""), "service s_web", "rolled back", phrase)
				c.want("the versions", c.versions("s_web"), map[string]int{"app:1": 2})
				c.want("replicas never touched", c.survivors(before), 1)
				c.wantText(c.logs("s_web", coordinator.LogOptions{Tail: -1}), "oops")
			})
		})
	}
}

func TestPlainFailedUpdatePausesUntilARollback(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(plainWeb("app:1", "", "failure_action: pause"))
		second := c.live("s_web")[1].host
		c.fail(plainWeb("app:2", "environment: {UNHEALTHY: "+second+"}", "failure_action: pause"), "is paused", "unhealthy container")
		c.wait("the old task to resume", func() bool { return c.versions("s_web")["app:1"] == 1 })
		c.want("the versions", c.versions("s_web"), map[string]int{"app:1": 1, "app:2": 1})
		c.landed(c.connect().Rollback(c.ctx(), "s", coordinator.Options{}))
		c.want("after the rollback", c.versions("s_web"), map[string]int{"app:1": 2})
	})
}

func TestPlainUpdateStopsNothingForAnImageThatIsMissing(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(plainWeb("app:1", "", ""))
		before := c.live("")
		c.fail(plainWeb("absent:1", "", ""), "cannot pull absent:1", "nothing was changed")
		c.want("replicas kept", c.survivors(before), 2)
	})
}

func TestPlainUnhealthyContainerIsRestarted(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {web: {image: "app:1", CHECKED}}`)
		web := c.only("s_web")
		c.on(web.host, func(h *plainHost) { h.containers[web.TaskID].Config.Env = []string{"UNHEALTHY=1"} })
		c.wait("a restart", func() bool { return c.only("s_web").started.After(web.started) })
		c.want("the container", c.only("s_web").Name, web.Name)
	})
}

func TestPlainDeployLosesToALaterOne(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(plainWeb("app:1", "", ""))
		first := c.start(c.ctx(), plainWeb("app:2", "", "delay: 1m"))
		c.wait("the first replica", func() bool { return c.versions("s_web")["app:2"] == 1 })
		time.Sleep(plainPause)
		c.deploy(plainWeb("app:3", "", ""))
		c.wantText(first(), "someone else has deployed another version")
		c.want("the versions", c.versions("s_web"), map[string]int{"app:3": 2})
	})
}
