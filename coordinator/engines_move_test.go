package coordinator_test

import (
	"fmt"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator"
)

func TestPlainDrainActivateAndRebalance(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.drain("b")
		c.drain("c")
		c.deploy(plainWeb("app:1", "environment: {UNHEALTHY: c}", ""))
		before := c.live("")
		c.resetCounts()

		c.must(c.connect().Activate(c.ctx(), "c"))
		_, err := c.move(coordinator.MoveOptions{})
		c.wantText(err, "the move was undone", "unhealthy container")
		c.waitOn("s_web", plainCounts{"a": 2})
		c.want("replicas kept by a failed move", c.survivors(before), 2)

		c.drain("c")
		c.must(c.connect().Activate(c.ctx(), "b"))
		result, err := c.move(coordinator.MoveOptions{})
		c.must(err)
		c.want("moves made, and replicas kept", []int{result.Made, c.survivors(before)}, []int{1, 1})

		c.drain("a")
		c.want("after the drain", c.running("s_web"), plainCounts{"b": 2})
		c.want("the fewest and the most at once", c.extremes("s_web"), [2]int{2, 3})
		c.want("the node", c.observe().Snapshot.Nodes[0].Availability.String(), "drain")
		c.want("the log", c.decisions(), []string{"failed s_web a>c spread", "moved s_web a>b spread", "moved s_web a>b drain"})
	})
}

func TestPlainDeployLogsItsMoves(t *testing.T) {
	const stack = `services: {web: {image: "app:1", deploy: {placement: {constraints: [node.hostname == %s]}}}}`
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(fmt.Sprintf(stack, "a"))
		c.deploy(fmt.Sprintf(stack, "b"))
		c.want("the log", c.decisions(), []string{"moved s_web a>b deploy"})
	})
}

func TestPlainDataStaysAtHomeUntilAdopted(t *testing.T) {
	const stack = `services: {db: {image: "db:1", volumes: ["data:/data"]}}` + "\nvolumes: {data: {}}"
	plainTest(t, "a b", func(c *plainCluster) {
		wantData := func(host string, state coordinator.DataState) {
			t.Helper()
			data, _, err := c.connect().Data(c.ctx())
			c.must(err)
			c.want("the data", data, []coordinator.Data{{Service: "s_db", Nodes: []string{host}, Volumes: []string{"s_data"}, State: state}})
		}
		c.on("a", func(h *plainHost) { h.outsideBytes = 1000 * plainMiB })
		c.deploy(stack)
		wantData("b", coordinator.DataHeld)

		// The home outlives the stack, and outweighs the load.
		_, err := c.connect().Remove(c.ctx(), "s")
		c.must(err)
		wantData("b", coordinator.DataKept)
		c.on("a", func(h *plainHost) { h.outsideBytes = 0 })
		c.on("b", func(h *plainHost) { h.outsideBytes = 1000 * plainMiB })
		c.deploy(stack)
		db := c.only("s_db")
		c.want("its host", db.host, "b")

		c.wantNoWrites(func() {
			result, err := c.move(coordinator.MoveOptions{Drain: "b"})
			c.must(err)
			c.wantText(result.Plan.Stuck, "s_db cannot leave b: its data is there")
		})
		_, err = c.move(coordinator.MoveOptions{Drain: "b", Force: true})
		c.must(err)
		c.waitOn("s_db", plainCounts{})
		c.must(c.connect().Activate(c.ctx(), "b"))
		c.waitOn("s_db", plainCounts{"b": 1})
		c.want("the container after a forced drain", c.only("s_db").Name, db.Name)

		_, err = c.connect().Adopt(c.ctx(), "s_db", "a", false)
		c.wantText(err, "a has no volume s_data")
		c.on("a", func(h *plainHost) { h.volumes["s_data"] = true })
		_, err = c.connect().Adopt(c.ctx(), "s_db", "a", false)
		c.must(err)
		c.waitOn("s_db", plainCounts{"a": 1})
		wantData("a", coordinator.DataHeld)
	})
}

func TestPlainDataIsAdoptedFromAHostThatIsAway(t *testing.T) {
	const stack = `services: {db: {image: "db:1", volumes: ["%s:/data"]}}` + "\nvolumes: {old: {}, new: {}}"
	plainTest(t, "a b", func(c *plainCluster) {
		c.on("a", func(h *plainHost) { h.outsideBytes = 1000 * plainMiB })
		c.deploy(fmt.Sprintf(stack, "old"))
		c.deploy(fmt.Sprintf(stack, "new"))
		data, _, err := c.connect().Data(c.ctx())
		c.must(err)
		c.want("the data", data, []coordinator.Data{{Service: "s_db", Nodes: []string{"b"}, Volumes: []string{"s_new"}, State: coordinator.DataHeld}})

		_, err = c.move(coordinator.MoveOptions{Drain: "b", Force: true})
		c.must(err)
		c.on("a", func(h *plainHost) { h.volumes["s_new"] = true })
		_, err = c.connect().Adopt(c.ctx(), "s_db", "a", false)
		c.must(err)
		c.waitOn("s_db", plainCounts{"a": 1})
	})
}
