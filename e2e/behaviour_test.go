package e2e

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// behaviours are what both backends must do alike.
var behaviours = []struct {
	name string
	test func(*testing.T, cluster)
}{
	{"a stack's whole life", wholeLife},
	{"hidden memory", hiddenMemory},
	{"moves", moves},
}

func TestBehaviourOnASwarm(t *testing.T) {
	long(t)
	for _, behaviour := range behaviours {
		t.Run(behaviour.name, func(t *testing.T) { behaviour.test(t, freshCluster(t)) })
	}
}

func TestBehaviourOnPlainEngines(t *testing.T) {
	for _, behaviour := range behaviours {
		t.Run(behaviour.name, func(t *testing.T) { behaviour.test(t, freshEngines(t)) })
	}
}

func lifeStack(webImage, webCommand string) string {
	return fmt.Sprintf(`
version: "3.8"
x-workers: &workers [node.hostname != manager]
x-update: &update {monitor: 1s, failure_action: rollback}
services:
  web:
    image: %s
    command: [--print, /run/secrets/token%s]
    healthcheck: {test: [CMD, /workload, health], interval: 1s, retries: 2}
    networks: [back]
    secrets: [token]
    ports: [{target: 8080, published: 8081, mode: host}]
    deploy: {update_config: *update, rollback_config: {monitor: 1s}, placement: {constraints: *workers}}
  db:
    image: V1
    networks: [back]
    volumes: [data:/data]
    configs: [{source: motd, target: /motd}]
    deploy: {endpoint_mode: dnsrr, placement: {constraints: *workers}, resources: {limits: {memory: 64M}}}
  worker:
    image: %[1]s
    deploy:
      replicas: 3
      update_config: {order: start-first, monitor: 1s, parallelism: 3}
      placement: {constraints: *workers}
  probe:
    image: V1
    deploy: {mode: global}
networks: {back: {}}
volumes: {data: {}}
secrets: {token: {file: token.txt}}
configs: {motd: {file: token.txt}}
`, webImage, webCommand)
}

// inside runs the workload in a container of a service of one replica.
func (c cluster) inside(service, arguments string) string {
	c.tb.Helper()
	return c.on(c.nodeOf(service), "docker exec $(docker ps -qf name="+service+") /workload "+arguments)
}

func (c cluster) nodeOf(service string) string {
	c.tb.Helper()
	for node := range c.running(service) {
		return node
	}
	c.tb.Fatal(service, "does not run")
	return ""
}

func wholeLife(t *testing.T, c cluster) {
	c.shape(evenNodes)
	c.write("token.txt", "sesame\n")
	c.deploy("s", lifeStack("V1", ""))
	c.wantRunning("s_worker", counts{"big": 1, "small-1": 1, "small-2": 1})
	wantVersion := func(version string) {
		t.Helper()
		c.waitFor(fmt.Sprintf("workload get http://%s:8081/healthz | grep 'ok %s'", c.Node(c.nodeOf("s_web")).Address, version))
	}
	wantVersion("v1")
	// A name takes a moment to reach the other nodes of a network.
	c.from(c.Node(c.nodeOf("s_web"))).waitFor("docker exec $(docker ps -qf name=s_web) /workload get http://db:8080/healthz")
	if got := c.inside("s_web", "get http://db:8080/healthz") + c.inside("s_db", "cat /motd"); got != "ok v1\nsesame\n" {
		t.Errorf("the database answers, and has a config, as %q", got)
	}
	c.run(0, "swarmplace logs s_web; swarmplace logs s_probe | grep -c ready", "s_web.1@"+c.nodeOf("s_web")+" | sesame", "4\n")
	c.run(0, "swarmplace ps s; swarmplace explain s_db; swarmplace data ls", "s_worker.3", "its data is on", "held to its node")
	c.wantNoWrites(func() { wantActions(t, c.deploy("s", lifeStack("V1", "")), "none", "none", "none", "none") })

	db := c.taskIDs("s_db")
	c.write("s.yml", lifeStack("V1", ", --unhealthy"))
	c.run(1, "swarmplace deploy s.yml --timeout 90s", "service s_web", "rolled back", "unhealthy container")
	_, err := c.WaitRunning(t.Context(), "s_web", 1)
	must(t, err)
	wantVersion("v1")
	c.write("s.yml", lifeStack("V2", ""))
	c.run(0, "swarmplace deploy s.yml --settle 0s", "s_web changes image")
	wantVersion("v2")

	workers := c.taskIDs("s_worker")
	if c.wantAsPlanned(c.plan("scale s_worker=4 --settle 0s")); c.survivors(workers) != 3 {
		t.Errorf("scaling up kept %d of 3 replicas", c.survivors(workers))
	}
	c.run(0, "swarmplace rollback s --settle 0s")
	if wantVersion("v1"); c.survivors(db) != 1 || len(c.taskIDs("s_worker")) != 3 {
		t.Errorf("the database was restarted, or the workers are %v", c.running("s_worker"))
	}

	home := c.nodeOf("s_db")
	c.run(0, "swarmplace rm s")
	for _, n := range c.Nodes {
		want := map[bool]string{true: "s_data"}[n.Name == home]
		c.wait("only volumes to be left", func(context.Context) error {
			if left := strings.TrimSpace(c.on(n.Name, "docker ps -aq; docker network ls -qf name=s_; docker volume ls -q; ls /var/lib/swarmplace/files 2>/dev/null || true")); left != want {
				return fmt.Errorf("%s has %q", n.Name, left)
			}
			return nil
		})
	}
}

// Memory held outside Swarm is invisible to Swarm's own scheduler.
func hiddenMemory(t *testing.T, c cluster) {
	stack := oneService("V1", 1,
		"resources: {reservations: {memory: 900M}}",
		"placement: {constraints: [node.hostname != manager, node.hostname != big]}")
	for _, full := range []string{"small-1", "small-2"} {
		held := c.hold(full, 1434)
		if got := c.deploy("s", stack).service("s_app").Nodes; got[full] != 0 {
			t.Errorf("placed on %v, though %s is full", got, full)
		}
		c.run(0, "swarmplace rm s")
		if full == "small-1" {
			must(t, held.Kill(t.Context()))
			must(t, c.Node(full).WaitLoad(t.Context(), func(load lab.NodeLoad) bool { return load.Used.MemoryBytes < 500*lab.MiB }))
		}
	}
	c.hold("small-1", 1434)
	c.wantNoWrites(func() { c.run(3, "swarmplace deploy s.yml", "MiB short (needs 900 MiB", "does not fit") })
	c.deploy("s", stack, "--overcommit")
}

func moves(t *testing.T, c cluster) {
	c.shape(evenNodes)
	c.run(0, "swarmplace drain small-2 --apply && swarmplace drain big --apply")
	stack := withKeys(oneService("V1", 2, "placement: {constraints: [node.hostname != manager]}"),
		healthChecked, "command: [--unhealthy-on, big]", `environment: {NODE: "{{.Node.Hostname}}"}`)
	c.deploy("s", stack)
	before := c.taskIDs()
	c.run(0, "swarmplace activate big")
	c.run(1, "swarmplace rebalance --apply", "the move was undone", "unhealthy container")
	if c.waitOn("s_app", counts{"small-1": 2}); c.survivors(before) != 2 {
		t.Errorf("a failed move kept %d of 2 replicas", c.survivors(before))
	}

	c.run(0, "swarmplace drain big --apply && swarmplace activate small-2")
	if p := c.plan("rebalance --apply --settle 0s"); len(p.Moves) != 1 || c.survivors(before) != 1 {
		t.Errorf("the moves were %v, and %d replicas stayed", p.Moves, c.survivors(before))
	}
	c.run(0, "swarmplace drain small-1 --apply --settle 0s; swarmplace nodes | grep small-1; swarmplace decisions", " drain ", "failed", "moved")
	if got := c.running("s_app"); !maps.Equal(got, counts{"small-2": 2}) {
		t.Errorf("after the drain it runs on %v", got)
	}
}
