package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const healthChecked = "healthcheck: {test: [CMD, /workload, health], interval: 1s, retries: 2}"

// withKeys adds keys to the service of [oneService], outside deploy.
func withKeys(stack string, keys ...string) string {
	return strings.Replace(stack, "    deploy:", "    "+strings.Join(keys, "\n    ")+"\n    deploy:", 1)
}

func (c cluster) waitFor(line string) {
	c.tb.Helper()
	c.wait(line, func(ctx context.Context) error {
		_, err := c.Manager.Output(ctx, "sh", "-c", line)
		return err
	})
}

// fewestRunning returns the lowest number of a service's tasks that ran at once during do.
func (c cluster) fewestRunning(service string, do func()) int {
	c.tb.Helper()
	ctx, stop := context.WithCancel(c.tb.Context())
	defer stop()
	fewest := make(chan int, 1)
	go func() {
		lowest := -1
		_ = lab.Wait(ctx, "the end", func(ctx context.Context) error {
			now, err := c.Running(ctx, service)
			sum := 0
			for _, count := range now {
				sum += count
			}
			if err == nil && (lowest < 0 || sum < lowest) {
				lowest = sum
			}
			return context.Canceled
		})
		fewest <- lowest
	}()
	do()
	stop()
	return <-fewest
}

func TestANodeReturnsAndIsDrainedAgain(t *testing.T) {
	c := freshCluster(t)
	c.shape(evenNodes)
	c.run(0, "docker node update --availability drain small-2")
	c.write("s.yml", withKeys(oneService("V1", 6, onWorkers), "command: [--memory, 300M]"))
	c.run(0, "docker stack deploy -c s.yml s")
	c.waitOn("s_app", counts{"big": 3, "small-1": 3})
	c.run(0, "docker node update --availability active small-2")
	c.waitFor("test $(swarmplace ps s | grep -c ' 3[0-9][0-9] MiB') = 6")

	before, config := c.taskIDs(), c.service("s_app").Spec.UpdateConfig
	c.wantNoWrites(func() { c.run(0, "swarmplace rebalance", "small-2", "--apply") })
	if fewest := c.fewestRunning("s_app", func() { c.wantAsPlanned(c.plan("rebalance --apply --settle 0s")) }); fewest != 6 {
		t.Errorf("only %d replicas ran at one time", fewest)
	}
	c.wantRunning("s_app", counts{"big": 2, "small-1": 2, "small-2": 2})
	if c.survivors(before) != 4 || c.service("s_app").Spec.UpdateConfig != config {
		t.Errorf("%d tasks stayed, and the update config is %+v", c.survivors(before), c.service("s_app").Spec.UpdateConfig)
	}
	c.wantNoWrites(func() { c.run(0, "swarmplace rebalance --apply", "No moves") })

	if fewest := c.fewestRunning("s_app", func() { c.run(0, "swarmplace drain small-1 --apply --settle 0s", "small-1 is drained") }); fewest != 6 {
		t.Errorf("only %d replicas ran at one time", fewest)
	}
	c.wantRunning("s_app", counts{"big": 3, "small-2": 3})
	c.run(0, "docker node ls | grep small-1; swarmplace decisions", "Drain", "moved", "drain; memory: small-1")
	must(t, c.atRest(t.Context()))
}

func TestAHotDataNodeLosesOnlyItsStatelessNeighbours(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.run(0, "for n in big small-2; do docker node update --availability pause $n; done")
	c.deploy("s", `
version: "3.8"
services:
  db: {image: V1, command: [--memory, 400M], volumes: ["data:/data"], deploy: {`+onWorkers+`}}
  web:
    image: V1
    command: [--memory, 300M]
    `+healthChecked+`
    deploy: {update_config: {order: start-first}, `+onWorkers+`}
  client: {image: V1, command: [probe, tasks.web], deploy: {placement: {constraints: [node.role == manager]}}}
volumes: {data: {}}
`)
	const probes = "docker logs $(docker ps -qf name=s_client)"
	c.waitFor(probes + " | grep up")
	db := c.taskIDs("s_db")
	c.run(0, "for n in big small-2; do docker node update --availability active $n; done")
	c.hold("small-1", 1050)
	c.waitFor("swarmplace rebalance | grep 's_web.*overload'")

	if p := c.plan("rebalance --apply --settle 0s"); len(p.Moves) != 1 || c.running("s_web")["small-1"] != 0 {
		t.Errorf("the moves were %v", p.Moves)
	}
	c.run(0, "swarmplace drain --apply --settle 0s "+slices.Collect(maps.Keys(c.running("s_web")))[0])
	seen := c.on("manager", probes)
	if _, since, _ := strings.Cut(seen, "up\n"); strings.Contains(since, "down") || strings.Count(since, "up") < 20 {
		t.Errorf("of the client's probes, %d found no healthy replica and %d found one", strings.Count(since, "down"), strings.Count(since, "up"))
	}
	c.wantNoWrites(func() {
		c.run(3, "swarmplace drain small-1 --apply", "s_db cannot leave small-1: its data is there", "--force")
	})
	if c.survivors(db) != 1 {
		t.Error("the database was restarted")
	}
	c.run(0, "swarmplace advise s", "s_db is without its data")
}

func TestAFailedMoveIsUndone(t *testing.T) {
	long(t)
	c := freshCluster(t)
	stack := func(order string) string {
		return withKeys(oneService("V1", 1, "update_config: {order: "+order+", monitor: 1s}", "restart_policy: {delay: 1s}",
			"placement: {constraints: [node.role == worker, node.hostname != big]}", "labels: {swarmplace.prefer: node.hostname == small-1}"),
			healthChecked, "command: [--unhealthy-on, small-2]", `environment: {NODE: "{{.Node.Hostname}}"}`)
	}
	c.deploy("s", stack("start-first"))
	old, spec := c.taskIDs(), c.service("s_app").Spec
	for round := range 2 * rounds(t) {
		c.run(1, "swarmplace drain small-1 --apply", "the move was undone", "0 of 1 moves were made")
		if now := c.taskIDs(); !slices.Equal(now, old) || c.service("s_app").Spec.UpdateConfig.Delay != spec.UpdateConfig.Delay {
			t.Fatalf("round %d: the tasks are %v, and were %v:\n%s", round, now, old, c.run(0, "docker service ps --no-trunc s_app").Stdout)
		}
		must(t, c.atRest(t.Context()))
	}
	c.wantRunning("s_app", counts{"small-1": 1})

	c.deploy("s", stack("stop-first"))
	c.run(1, "swarmplace drain small-1 --apply", "gap", "the move was undone")
	c.waitOn("s_app", counts{"small-1": 1})
	c.run(0, "docker node ls | grep small-1; swarmplace decisions", "Active", "failed")
}

func TestTheAutomaticModeRestoresRulesAfterALoss(t *testing.T) {
	long(t)
	c := freshCluster(t)
	restartManager := func(mode string) {
		must(t, c.Manager.StopAgent(t.Context()))
		must(t, c.Manager.StartAgent(t.Context(), "--rebalance", mode, "--sustain", "4s"))
	}
	c.run(0, "docker node update --availability pause big")
	c.deploy("s", fmt.Sprintf(`
version: "3.8"
services:
  primary: {image: V1, deploy: {%s, labels: {swarmplace.apart: standby, swarmplace.prefer: node.hostname == small-1}}}
  standby: {image: V1, deploy: {%[1]s, labels: {swarmplace.movable: "true"}}}
  cache: {image: V1, deploy: {%[1]s, update_config: {order: start-first}, labels: {swarmplace.with: standby}}}
`, onWorkers))
	c.wantRunning("s_cache", counts{"small-2": 1})
	primary := c.taskIDs("s_primary")
	restartManager("report")
	must(t, c.Node("small-2").Stop(t.Context()))
	must(t, c.Node("small-2").WaitState(t.Context(), swarm.NodeStateDown))
	c.waitOn("s_standby", counts{"small-1": 1})
	c.waitOn("s_cache", counts{"small-1": 1})

	c.run(0, "docker node update --availability active big")
	c.waitFor("swarmplace decisions | grep 'agent *proposed *s_standby.*rule'")
	c.wantRunning("s_standby", counts{"small-1": 1})

	restartManager("on")
	c.waitOn("s_standby", counts{"big": 1})
	c.waitOn("s_cache", counts{"big": 1})
	c.waitFor("test $(swarmplace decisions | grep -c 'agent *moved') = 2")
	if c.wait("the agent to finish", c.atRest); c.survivors(primary) != 1 {
		t.Error("the primary was restarted")
	}
}

func TestASizeIsLearnedAndRemembered(t *testing.T) {
	long(t)
	c := freshCluster(t)
	stack := withKeys(oneService("V1", 1, "placement: {constraints: [node.role == worker, node.hostname != big]}"), "command: [--memory, 900M]")
	c.deploy("s", stack)
	// This one is killed at its limit before any sample can show what it needs.
	c.write("greedy.yml", withKeys(oneService("V2", 1, "resources: {limits: {memory: 100M}}", "restart_policy: {condition: none}"), "command: [--memory, 200M]"))
	c.run(0, "docker stack deploy -c greedy.yml greedy")
	c.waitFor("swarmplace explain greedy_app | grep 'memory 100 MiB (history)'")
	c.waitFor("swarmplace explain s_app | grep 'memory 90. MiB (history)'")
	c.run(0, "swarmplace advise s", "reservations:", "memory: 912M")
	c.run(0, "swarmplace rm s")
	must(t, c.Manager.StopAgent(t.Context()))
	must(t, c.Manager.StartAgent(t.Context()))
	must(t, c.WaitAgents(t.Context()))

	// A guess would fit on either node.
	c.hold("small-1", 1300)
	held := c.hold("small-2", 1300)
	c.wantNoWrites(func() { c.run(3, "swarmplace deploy s.yml", "(history)", "MiB short (needs 90") })
	must(t, held.Kill(t.Context()))
	c.waitFor("swarmplace plan s.yml")
	c.deploy("s", stack)
	c.wantRunning("s_app", counts{"small-2": 1})
	c.run(0, "swarmplace plan s.yml other --explain", "(image history)")
}
