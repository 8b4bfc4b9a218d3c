package coordinator_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/clusterfile"
)

// offline returns a coordinator for a file of the cluster as it is now.
func (c *cluster) offline() *coordinator.Coordinator {
	c.t.Helper()
	var text bytes.Buffer
	c.must(clusterfile.Write(&text, c.observe().Snapshot, clusterfile.YAML))
	path := filepath.Join(c.t.TempDir(), "cluster.yml")
	c.must(os.WriteFile(path, text.Bytes(), 0o600))
	co, err := coordinator.Connect(c.t.Context(), coordinator.Config{ClusterFile: path})
	c.must(err)
	c.t.Cleanup(co.Close)
	return co
}

// outline has all of a plan that must not depend on where the cluster was read from.
func outline(result coordinator.Result, err error) string {
	lines := []string{fmt.Sprintf("error %v, refusal %t, moves %v", err, badinput.Is(err), result.Plan.Moves)}
	for _, s := range result.Plan.Services {
		lines = append(lines, fmt.Sprintf("%s %s restarts %d on %v, home %q, refused %t",
			s.Action, s.Name, result.Review.Services[s.Name].Restarts, s.Nodes, s.Home, s.Refused))
	}
	return strings.Join(lines, "\n")
}

func TestAnOfflinePlanEqualsALiveOne(t *testing.T) {
	withAgents(t, unevenNodes, func(c *cluster) {
		web, extra := app("web", "", 4, large), app("extra", "", 1)
		c.agents.hold("mid", 2*gib)
		c.agents.use("shop_web", gib)
		c.run(deploy("shop", web, database, extra))
		c.run(deploy("shop_eu", app("web", "", 1)))
		twoWriters := withImage("app:2", withVolume(app("db", "", 1, startFirst)))
		offline := c.offline()
		for name, test := range map[string]struct {
			plan operation
			// want shows that the case is what its name says.
			want string
		}{
			"new":         {planWith(options, "blog", web, database), "create blog_web"},
			"unchanged":   {planWith(options, "shop", web, database, extra), "none shop_web restarts 0"},
			"scaled up":   {planWith(options, "shop", app("web", "", 7, large)), "update shop_web restarts 0"},
			"scaled down": {planWith(options, "shop", app("web", "", 2, large)), "update shop_web restarts 0"},
			"new image":   {planWith(options, "shop", withImage("app:2", web), database), "update shop_web restarts 4"},
			"constraint":  {planWith(options, "shop", app("web", "", 4, large, constrained("node.hostname != big"))), "moves [{shop_web big"},
			"replan":      {planWith(replanning, "shop", web, database, extra), "none shop_db"},
			"prune":       {planWith(pruning, "shop", web, database), "remove shop_extra"},
			"too large":   {planWith(options, "shop", app("web", "", 40, large)), "refused true"},
			"mode change": {planWith(options, "shop", "web: {image: app, deploy: {mode: global}}"), "refusal true"},
			"two writers": {planWith(options, "shop", twoWriters), "--allow-two-writers"},
		} {
			c.wantNoWrites(func() {
				live := outline(c.runAs(c.command(), test.plan))
				wantEqual(c, name, outline(test.plan(c.t.Context(), offline)), live)
				if c.wantPhrases(live, test.want); strings.Contains(live, "shop_eu") {
					c.t.Errorf("%s touches another stack:\n%s", name, live)
				}
			})
		}
	})
}

func TestAnOfflinePlanKnowsARemoteVolume(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.agents.on("n1", func(h *hostScript) { h.RemoteVolumes = []string{"s_data"} })
		c.run(deploy("s", database))
		plan := planWith(options, "s", database)
		live := outline(c.runAs(c.command(), plan))
		c.wantPhrases(live, "none s_db restarts 0", `home ""`)
		wantEqual(c, "the plan", outline(plan(c.t.Context(), c.offline())), live)
	})
}

func TestAClusterFileCannotBeChanged(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("s", app("app", "", 2)))
		offline := c.offline()
		for _, do := range []operation{deploy("s", app("app", "", 3)), scale("s_app", 3), drain("n1"), removeStack} {
			_, err := do(c.t.Context(), offline)
			c.wantPhrases(fmt.Sprint(err), "needs a live cluster")
		}
	})
}
