package e2e

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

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

func TestEventsInTheMiddleOfAnOperation(t *testing.T) {
	long(t)
	onManager := func(line string) func(context.Context, cluster) error {
		return func(ctx context.Context, c cluster) error {
			_, err := c.Manager.Output(ctx, "sh", "-ec", line)
			return err
		}
	}
	events := map[string]func(context.Context, cluster) error{
		"another update": onManager("for try in 1 2 3; do ! docker service update -d --env-add THEIRS=1 s_app || exit 0; done; exit 1"),
		"a drain":        onManager("docker node update --availability drain big"),
		"a death":        func(ctx context.Context, c cluster) error { return c.Node("big").Stop(ctx) },
		"a join": func(ctx context.Context, c cluster) error {
			token, _ := c.Manager.Output(ctx, "docker", "swarm", "join-token", "-q", "worker")
			_, err := c.Node("small-2").Output(ctx, "docker", "swarm", "join", "--token", strings.TrimSpace(token), c.Manager.Address)
			return err
		},
	}
	for _, operation := range []string{"deploy -c - s", "drain small-1 --apply"} {
		for name, event := range events {
			t.Run(name+" in a "+strings.Fields(operation)[0], func(t *testing.T) {
				c := freshCluster(t)
				c.shape(map[string]int64{"big": 30 << 10, "small-1": 20 << 10, "small-2": 20 << 10})
				if name == "a join" {
					c.on("small-2", "docker swarm leave")
					c.run(0, "docker node rm --force small-2")
				}
				c.deploy("s", sturdy("V1", 3))
				var err error
				result := onceUpdating(func() { err = event(t.Context(), c) }).run(t, c, operation, sturdy("V2", 3))
				must(t, err)
				t.Log(result)
				if strings.Contains(result.Stderr, "timed out") {
					t.Error("it waited for what could not come")
				}
				// It may fail, but a success must be true.
				if image, _ := c.imageOf("s_app"); result.ExitCode > 1 || result.ExitCode == 0 && strings.HasPrefix(operation, "deploy") && image != lab.WorkloadV2 {
					t.Errorf("the image is %s", image)
				}
				if result.ExitCode == 0 && strings.HasPrefix(operation, "drain") && c.running("s_app")["small-1"] > 0 {
					t.Error("the node is not empty")
				}
				// Swarm does both of these by itself, and the command must have said so.
				if strings.Contains(result.Stderr, "more tasks than it has replicas") || strings.Contains(result.Stderr, "is paused") {
					c.run(0, "docker service update -d s_app")
				}
				if name == "a death" {
					must(t, c.Node("big").WaitState(t.Context(), swarm.NodeStateDown))
				}
				if name == "a join" {
					c.Node("small-2").ID = strings.TrimSpace(c.on("small-2", "docker info -f {{.Swarm.NodeID}}"))
				}
				if c.wantSound("s_app", 3); name == "another update" {
					c.run(0, "docker service inspect s_app", "THEIRS=1")
				}
			})
		}
	}
}

// Containers share the kernel's clock, so the engine's times are shifted on their way to the command.
func TestClocksAnHourApart(t *testing.T) {
	long(t)
	stamp := regexp.MustCompile(`("\w+":")(20\d\d-[\d-]+T[^"]+)`)
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		c := freshCluster(t)
		c.shape(unevenNodes)
		run := func(exitCode int, arguments, stack string) {
			wire := tripwire{rewrite: func(answer []byte) []byte {
				return stamp.ReplaceAllFunc(answer, func(field []byte) []byte {
					parts := stamp.FindSubmatch(field)
					at, _ := time.Parse(time.RFC3339Nano, string(parts[2]))
					// A task's status is stamped by its worker, whose clock errs the other way.
					if string(parts[1]) == `"Timestamp":"` {
						at = at.Add(-2 * skew)
					}
					return fmt.Append(nil, string(parts[1]), at.Add(skew).Format(time.RFC3339Nano))
				})
			}}
			if result := wire.run(t, c, arguments+" --require-live", stack); result.ExitCode != exitCode || strings.Contains(result.Stderr, "gave up") {
				t.Errorf("%s with the manager %s ahead: %v", arguments, skew, result)
			}
		}
		run(0, "deploy -c - s", sturdy("V1", 2))
		run(0, "deploy -c - s", sturdy("V2", 2))
		c.wantNoWrites(func() { run(0, "deploy -c - s", sturdy("V2", 2)) })
		run(0, "drain big --apply", "")
		c.wantSound("s_app", 2)
		run(1, "deploy -c - crash", withKeys(oneService("V1", 1, "restart_policy: {delay: 100ms}"), "command: [--exit-after, 1ms, --exit-code, '3']", healthChecked))
	}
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
