package swarmrules_test

import (
	"testing"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

func TestHarmOfWrite(t *testing.T) {
	onFavoured := func(c cluster) { c.create(constraints("node.labels.favoured == 1")) }
	slowUpdate := func(mode edit) func(cluster) {
		return func(c cluster) {
			c.create(mode, updating(api.UpdateConfig{Parallelism: 1, Delay: time.Hour}))
			c.update(env("A=1"))
			rest()
		}
	}
	addLabel := func(n *api.NodeSpec) { n.Labels = map[string]string{"favoured": n.Labels["favoured"], "new": "1"} }
	dropLabels := func(n *api.NodeSpec) { n.Labels = nil }
	for name, test := range map[string]struct {
		prepare func(cluster)
		write   func(*api.NodeSpec)
		// harmed counts the nodes on which the write stops a task.
		harmed int
	}{
		"a new label":                      {onFavoured, addLabel, 0},
		"the loss of a label that is used": {onFavoured, dropLabels, 1},
		"the same on a paused node":        {onFavoured, func(n *api.NodeSpec) { n.Labels, n.Availability = nil, "pause" }, 0},
		"a global service at rest":         {func(c cluster) { c.create(global) }, addLabel, 0},
		"a global service in an update":    {slowUpdate(global), addLabel, 2},
		"a replicated one in an update":    {slowUpdate(replicas(3)), addLabel, 0},
	} {
		onSwarm(t, name, func(c cluster) {
			test.prepare(c)
			harmed := 0
			for _, name := range []string{"a", "b", "c"} {
				node, service, before := c.node(name), c.service(), c.tasks()
				test.write(&node.Spec)
				harm := swarmrules.HarmOfWrite(node, []api.Service{*service}, map[string]swarmrules.TaskList{service.ID: before})
				c.write(node)
				rest()
				stopped := c.hasNewTask(before)
				if stopped != (harm != "") {
					c.Errorf("the rule says %q of %s, and SwarmKit has replaced a task: %t", harm, name, stopped)
				}
				if stopped {
					harmed++
				}
			}
			if harmed != test.harmed {
				c.Errorf("the write did harm on %d nodes, want %d", harmed, test.harmed)
			}
		})
	}
}
