package coordinator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
)

func release(stack string, unheld *[]coordinator.Pin) operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) (err error) {
		*unheld, err = co.Release(ctx, stack)
		return err
	})
}

// hasTraces reports whether a service's placement, or the one that it would roll back to, has anything of ours.
func (c *cluster) hasTraces(name string) bool {
	service := c.service(name)
	rules := service.Spec.TaskTemplate.Placement
	text := fmt.Sprint(rules.Constraints, len(rules.Preferences) > 0)
	if previous := service.PreviousSpec; previous != nil {
		rules = previous.TaskTemplate.Placement
		text += fmt.Sprint(rules.Constraints, len(rules.Preferences) > 0)
	}
	return strings.ReplaceAll(text, "[] false", "") != ""
}

func TestReleaseLeavesNoTraceAndRestartsNothing(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.setLevel("n2", "2")
		c.run(deploy("s", database, app("web", "", 2)))
		c.run(deploy("other", app("app", "", 2, `labels: {swarmplace.require.reliability: "2"}`)))
		since, home := len(c.Events()), c.nodeOf("s_db")
		var unheld []coordinator.Pin
		c.wantRefused(release("nothing", &unheld), "no stack named")

		c.run(release("s", &unheld))
		if len(unheld) != 1 || unheld[0].Node != home || !strings.HasSuffix(unheld[0].Constraint, "== id"+home) {
			c.t.Errorf("the pins are %+v", unheld)
		}
		wantEqual(c, "the traces", []bool{c.hasTraces("s_db"), c.hasTraces("s_web"), c.hasTraces("other_app")}, []bool{false, false, true})

		c.run(release("", &unheld))
		c.wantNotice("the required levels of other_app no longer bind it")
		wantEqual(c, "the traces", c.hasTraces("other_app"), false)
		nodes, err := c.docker.NodeList(c.t.Context(), client.NodeListOptions{})
		c.must(err)
		for _, node := range nodes.Items {
			if delete(node.Spec.Labels, "swarmplace.attribute.reliability"); len(node.Spec.Labels) != 1 {
				c.t.Errorf("%s has the labels %v", node.ID, node.Spec.Labels)
			}
		}
		configs, err := c.docker.ConfigList(c.t.Context(), client.ConfigListOptions{})
		c.must(err)
		wantEqual(c, "the number of configs", len(configs.Items), 0)
		time.Sleep(time.Minute) // Swarm acts on a write well within this
		if stops, _ := c.stops(since); len(stops) > 0 {
			c.t.Errorf("tasks were stopped: %+v", stops)
		}
	})
}

func TestAnAgentLeavesAReleasedClusterAloneUntilItIsUsedAgain(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("api", "", 1)))
		time.Sleep(time.Minute)
		c.run(release("", new([]coordinator.Pin)))
		c.hotfix("s_api")
		configs, err := c.docker.ConfigList(c.t.Context(), client.ConfigListOptions{})
		c.must(err)
		wantEqual(c, "the configs that are left", len(configs.Items), 0)

		c.run(scale("s_api", 2))
		c.hotfix("s_api")
		c.hotfix("s_api")
		const edit = "other change: s_api updated (environment)"
		wantEqual(c, "the events", linesOf(c.events()), []string{"command scale: s_api scaled from 1 to 2", edit, edit})
	})
}
