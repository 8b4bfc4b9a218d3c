package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

// withOldManager has the first node say that its scheduler is one that nested preferences can hang.
func withOldManager(nodes []memswarm.Node) []memswarm.Node {
	nodes = slices.Clone(nodes)
	nodes[0].EngineVersion = "28.2.2"
	return nodes
}

// Docker's drain stops the task first, so its replacement goes to the zone that has lost it.
func TestADrainKeepsTheZonesOfAServiceWithALogin(t *testing.T) {
	for _, nodes := range [][]memswarm.Node{evenNodes[:3], withOldManager(evenNodes[:3])} {
		for range 6 { // Swarm settles a tie between zones at random
			onSwarm(t, nodes, func(c *cluster) {
				c.deployOn(nodes, deployWith(withLogin("secret"), "s", app("app", "", 2, overZones)), "n1", "n3")
				c.run(drain("n1"))
				c.wantRunning("s_app", counts{"n2": 1, "n3": 1})
			})
		}
	}
}

func TestAServiceWithALoginAndZonesGrowsOnTheLargestNode(t *testing.T) {
	nodes := []memswarm.Node{node("n1", 64, "a"), node("n2", 16, "a"), node("n3", 64, "b"), node("n4", 16, "b")}
	onSwarm(t, nodes, func(c *cluster) {
		c.dockerDeploy("other", app("app", "", 2, "placement: {constraints: [node.hostname == n1]}", `labels: {swarmplace.demand.memory: 1M}`))
		version := func(login string, replicas int) operation {
			return deployWith(withLogin(login), "s", app("app", "", replicas, overZones, large))
		}
		c.deployOn(nodes, version("first", 2), "n2", "n4")
		c.wantStops(0, func() {
			c.run(scale("s_app", 8))
			c.wantRunning("s_app", counts{"n1": 3, "n2": 1, "n3": 3, "n4": 1})
			c.run(version("second", 8))
		})
		wantEqual(c, "the login", c.RegistryLogin("s_app"), "second")
	})
}

func TestAnOldSchedulerGetsNoPreferenceBesideTheUsers(t *testing.T) {
	onSwarm(t, withOldManager(evenNodes), func(c *cluster) {
		for version := range 2 {
			c.run(deployWith(withLogin("secret"), "s", app("app", fmt.Sprint("VERSION=", version), 4, overZones)))
			c.run(scale("s_app", 8))
		}
		for _, change := range c.SpecChanges() {
			wantEqual(c, "the number of preferences", len(change.Spec.TaskTemplate.Placement.Preferences), 1)
		}
	})
}

func TestAnUpdateThatCanHangAnOldSchedulerIsWarnedOf(t *testing.T) {
	const overRacks = "placement: {preferences: [{spread: node.labels.zone}, {spread: node.labels.rack}]}"
	for name, test := range map[string]struct {
		nodes                 []memswarm.Node
		placement             string
		parallelism, replicas int
		warns                 bool
	}{
		"two at once":     {withOldManager(evenNodes), overRacks, 2, 4, true},
		"all at once":     {withOldManager(evenNodes), overRacks, 0, 4, true},
		"more replicas":   {withOldManager(evenNodes), overRacks, 1, 5, true},
		"one at a time":   {withOldManager(evenNodes), overRacks, 1, 4, false},
		"one replica":     {withOldManager(evenNodes), overRacks, 2, 1, false},
		"one preference":  {withOldManager(evenNodes), overZones, 2, 4, false},
		"a newer manager": {evenNodes, overRacks, 2, 4, false},
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, test.nodes, func(c *cluster) {
				config := fmt.Sprintf("update_config: {parallelism: %d}", test.parallelism)
				c.run(deploy("s", app("app", "VERSION=1", 4, test.placement, config)))
				result, err := c.runAs(c.command(), deploy("s", app("app", "VERSION=2", test.replicas, test.placement, config)))
				c.must(err)
				wantEqual(c, "whether it warns", strings.Contains(describe(result), "can hang Swarm's scheduler"), test.warns)
			})
		})
	}
}
