package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// installRelease builds an earlier release from the repository's history, and puts it on every node as ./old.
func (c cluster) installRelease(t *testing.T, release compat.Release) {
	t.Helper()
	source := t.TempDir()
	here(t, c.Root, "git archive "+release.Commit+" | tar -x -C "+source)
	here(t, source, "CGO_ENABLED=0 go build -ldflags '-s -w' -o old ./cmd/swarmplace")
	program, err := os.ReadFile(filepath.Join(source, "old"))
	must(t, err)
	for _, n := range c.Nodes {
		must(t, n.WriteFile(t.Context(), "old", program))
		c.on(n.Name, "chmod +x old")
	}
}

func TestUpgradingOneHostAtATime(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.installRelease(t, compat.V1)
	oldAgents := map[*lab.Node]*lab.Process{}
	for _, n := range c.Nodes {
		must(t, n.StopAgent(t.Context()))
		c.on(n.Name, "rm -f /var/lib/swarmplace/history.db")
		oldAgents[n] = c.startIn(n, "./old agent")
	}
	c.waitFor("./old nodes --require-live")
	c.write("stack.yml", manualStack)
	c.run(0, "./old deploy stack.yml shop --settle 0s")
	const history = "./old nodes --format json | grep -c '\"peak\"'"
	c.waitFor("[ $(" + history + ") = 4 ]")
	tasks := c.taskIDs()
	for _, n := range c.Nodes {
		c.on(n.Name, fmt.Sprint("kill ", oldAgents[n].PID))
		c.wantSuccess(oldAgents[n])
		must(t, n.StartAgent(t.Context()))
		c.waitFor("swarmplace nodes --require-live && ./old nodes --require-live")
		c.run(0, "swarmplace doctor && swarmplace data ls | grep 'shop_db.*held' && "+history, "4")
		c.wantNoWrites(func() { c.run(0, "swarmplace deploy stack.yml shop --settle 0s") })
		if c.survivors(tasks) != len(tasks) {
			t.Fatalf("a task was restarted by the upgrade of %s", n.Name)
		}
	}
	if log, err := c.Manager.AgentLog(t.Context()); err != nil || strings.Contains(log, "history") {
		t.Errorf("the old history was not taken as it is: %v\n%s", err, log)
	}
	c.run(0, "swarmplace scale shop_web=3 --settle 0s")
	must(t, equal(c.survivors(tasks), len(tasks)))
}

func TestAClusterOfTheFirstReleaseUpgrades(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.installRelease(t, compat.V1)
	stack := func(image string) string {
		return oneService(image, 2, onWorkers, "update_config: {delay: 6s, monitor: 1s}")
	}
	hasOldHandles := func() bool {
		return strings.Contains(strings.Join(c.service("s_app").Spec.TaskTemplate.Placement.Constraints, " "), "swarmplace.gate.")
	}
	c.write("s.yml", stack("V1"))
	c.run(0, "./old deploy s.yml --settle 0s")
	if c.wantNoWrites(func() { c.run(0, "swarmplace deploy s.yml --settle 0s") }); !hasOldHandles() {
		t.Fatal("the release left no handles")
	}
	tasks := c.taskIDs()
	if c.run(0, "swarmplace scale s_app=3 --settle 0s && swarmplace scale s_app=2"); hasOldHandles() || c.survivors(tasks) == 0 {
		t.Errorf("%d tasks are left, and the placement is %+v", c.survivors(tasks), c.service("s_app").Spec.TaskTemplate.Placement)
	}

	// Each waits for the other's rolling update.
	for _, turn := range []struct{ first, second, image string }{{"./old", "swarmplace", "V2"}, {"swarmplace", "./old", "V1"}} {
		c.write("s.yml", stack(turn.image))
		c.waitFor("! docker service inspect s_app | grep '\"updating\"'")
		first := c.startIn(c.Manager, turn.first+" deploy s.yml --settle 0s")
		c.wait("the update to begin", func(context.Context) error {
			status := c.service("s_app").UpdateStatus
			return equal(status != nil && status.State == swarm.UpdateStateUpdating, true)
		})
		c.run(0, turn.second+" deploy s.yml --settle 0s", `waiting for "deploy s"`)
		c.wantSuccess(first)
	}

	// The release dies with its gates closed.
	c.write("s.yml", oneService("V2", 2, onWorkers, "update_config: {delay: 1h}"))
	old := c.startIn(c.Manager, "./old deploy s.yml")
	c.waitFor("docker node inspect big small-1 small-2 | grep swarmplace.gate.")
	c.killWithGuard(old)
	c.wantAtRestInTime()
}
