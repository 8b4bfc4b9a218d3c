package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

func (c cluster) wantSuccess(processes ...*lab.Process) {
	c.tb.Helper()
	for _, process := range processes {
		result, err := process.Wait(c.tb.Context())
		if err != nil || result.ExitCode != 0 {
			c.tb.Errorf("%v: %v", err, result)
		}
	}
}

func TestOperationsAtOnce(t *testing.T) {
	c := freshCluster(t)
	c.shape(map[string]int64{"big": 12 << 10, "small-1": 12 << 10, "small-2": 12 << 10})
	deploy := func(stack string) *lab.Process {
		return c.startIn(c.Manager, "swarmplace deploy one.yml --settle 0s "+stack)
	}
	c.write("one.yml", sturdy("V1", 1))
	// Each must count what the others have placed, or two would pick the same node.
	c.wantSuccess(deploy("a"), deploy("b"), deploy("c"), deploy("a"))
	if a, b, d := c.nodeOf("a_app"), c.nodeOf("b_app"), c.nodeOf("c_app"); a == b || b == d || a == d {
		t.Errorf("they run on %s, %s and %s", a, b, d)
	}

	c.run(0, "swarmplace rm b c; docker node update --availability pause small-2")
	c.deploy("s", sturdy("V1", 3))
	c.run(0, "docker node update --availability active small-2")
	var during *lab.Process
	c.write("one.yml", sturdy("V2", 1))
	if result := onceUpdating(func() { during = deploy("a") }).run(t, c, "rebalance --apply", ""); result.ExitCode != 0 || during == nil {
		t.Fatalf("the rebalance ended with %v", result)
	}
	c.wantSuccess(during)
	c.wantSound("s_app", 3)
	c.wantSound("a_app", 1)
}

func TestANodeIsWrittenToOnceAtMost(t *testing.T) {
	c := freshCluster(t)
	c.shape(unevenNodes)
	writes := counts{}
	run := func(arguments, stack string) {
		wire := tripwire{afterWrite: func(_ int, path string) {
			if strings.Contains(path, "/nodes/") {
				writes[path]++
			}
		}}
		if result := wire.run(t, c, arguments, stack); result.ExitCode != 0 || strings.Contains(result.Stderr, "as planned") {
			t.Fatalf("%s: %v", arguments, result)
		}
	}
	if run("deploy -c - s", sturdy("V1", 3)); len(writes) > 0 {
		t.Errorf("a create wrote to %v", writes)
	}
	for _, replicas := range []int{6, 3, 6} {
		run(fmt.Sprint("scale s_app=", replicas), "")
	}
	c.shape(map[string]int64{"big": 16 << 10, "small-2": 16 << 10})
	before := c.running("s_app")
	if run("deploy -c - s --replan", sturdy("V1", 6)); maps.Equal(before, c.running("s_app")) {
		t.Error("nothing moved")
	}
	if len(writes) == 0 || slices.Max(slices.Collect(maps.Values(writes))) > 1 {
		t.Errorf("the writes to nodes were %v, want one for each that was pointed at", writes)
	}
}
