package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
)

// withVolumeOf gives a stack of one service, db, that has a volume of this definition.
func withVolumeOf(definition, labels string) string {
	return fmt.Sprintf("{services: {db: {image: app, volumes: ['data:/data'], deploy: {labels: {%s}}}}, volumes: {data: %s}}", labels, definition)
}

func deployText(text string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		stack, err := compose.Load(compose.Options{Name: "s", Files: []string{"-"}, Stdin: strings.NewReader(text)})
		if err != nil {
			return coordinator.Result{}, err
		}
		return co.Deploy(ctx, stack, options)
	}
}

var volumesOfUnknownReach = map[string]string{
	"a plugin's":           "{driver: local-persist}",
	"an external plugin's": "{external: true, name: s_data}",
	"a FUSE mount":         "{driver_opts: {type: fuse.rclone, device: 'remote:'}}",
}

func onPluginNodes(t *testing.T, test func(*cluster)) {
	nodes := slices.Clone(evenNodes[:2])
	for i := range nodes {
		nodes[i].VolumePlugins = []string{"local-persist"}
	}
	withAgents(t, nodes, func(c *cluster) {
		c.agents.on("n1", func(h *hostScript) { h.RemoteVolumes, h.PluginVolumes = []string{"s_data"}, []string{"s_data"} })
		c.setAvailability("pause", "n2")
		test(c)
	})
}

func TestAVolumeThatMayBeSharedIsNeitherMovedNorPinned(t *testing.T) {
	for name, definition := range volumesOfUnknownReach {
		t.Run(name, func(t *testing.T) {
			onPluginNodes(t, func(c *cluster) {
				c.run(deployText(withVolumeOf(definition, "")))
				c.setAvailability("active", "n2")
				advised := c.advice()
				wantEqual(c, "the advice", fmt.Sprint(advised.Unlabelled, advised.Unpinned), "[{s_db [n1]}] []")

				var moved coordinator.MoveResult
				drain := coordinator.MoveOptions{Drain: "n1", Apply: true}
				c.wantNoFit(moveWith(drain, &moved))
				c.wantPhrases(fmt.Sprint(moved.Plan.Stuck), "s_db cannot leave n1", "swarmplace.data: shared")
				offline, err := c.offline().Move(c.t.Context(), coordinator.MoveOptions{Drain: "n1"})
				c.must(err)
				wantEqual(c, "what is stuck in a cluster file", offline.Plan.Stuck, moved.Plan.Stuck)

				c.KillNode("n1")
				c.awaitOn("s_db", counts{"n2": 1})
			})
		})
	}
}

func TestItsLabelSettlesWhereAVolumeIs(t *testing.T) {
	for name, definition := range volumesOfUnknownReach {
		t.Run(name, func(t *testing.T) {
			onPluginNodes(t, func(c *cluster) {
				c.setAvailability("active", "n2")
				c.agents.hold("n1", 20*gib)
				c.run(deployText(withVolumeOf(definition, "swarmplace.data: local")))
				wantEqual(c, "the data", c.data(), []coordinator.Data{dataOn("n1", "s_db", coordinator.DataHeld)})

				c.run(deployText(withVolumeOf(definition, "swarmplace.data: shared")))
				c.run(drain("n1"))
				c.wantRunning("s_db", counts{"n2": 1})
				wantEqual(c, "the advice", len(c.advice().Unlabelled), 0)
			})
		})
	}
}

func TestPlainVolumeThatMayBeSharedFailsOver(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.deploy(strings.Replace(withVolumeOf("{driver: sshfs}", ""), "labels: {}", "placement: {constraints: [node.hostname != a]}", 1))
		home := c.only("s_db").host
		if moved, err := c.move(coordinator.MoveOptions{Drain: home, Apply: true}); err != nil || len(moved.Plan.Stuck) != 1 {
			c.t.Errorf("a drain gave %v and %+v", err, moved.Plan)
		}
		c.powerOff(home)
		c.waitOn("s_db", plainCounts{map[string]string{"b": "c", "c": "b"}[home]: 1})
	})
}
