package e2e

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// rounds is how often a test repeats what depends on chance.
func rounds(tb testing.TB) int {
	tb.Helper()
	if text := os.Getenv("SWARMPLACE_LAB_ROUNDS"); text != "" {
		count, err := strconv.Atoi(text)
		must(tb, err)
		return count
	}
	return 1
}

func (c cluster) imageOf(service string) (now, before string) {
	c.tb.Helper()
	found := c.service(service)
	now, _, _ = strings.Cut(found.Spec.TaskTemplate.ContainerSpec.Image, "@")
	if found.PreviousSpec != nil {
		before, _, _ = strings.Cut(found.PreviousSpec.TaskTemplate.ContainerSpec.Image, "@")
	}
	return now, before
}

func TestNewVersionsKeepTheirPlacement(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.shape(unevenNodes)
	stack := func(image, order string) string {
		return fmt.Sprintf(`
version: "3.8"
x-update: &update {order: %s, monitor: 1s}
services:
  uneven:
    image: %s
    deploy: {replicas: 8, update_config: *update, %s, %s}
  even:
    image: %[2]s
    deploy: {replicas: 3, update_config: *update, %[3]s, labels: {swarmplace.demand.memory: "0", swarmplace.demand.cpus: "0"}}
  pair:
    image: %[2]s
    deploy:
      replicas: 2
      update_config: *update
      placement: {constraints: [node.role == worker, node.hostname != big]}
      labels: {swarmplace.demand.memory: "0", swarmplace.demand.cpus: "0"}
`, order, image, onWorkers, largeSized)
	}
	want := map[string]counts{
		"s_even": {"big": 1, "small-1": 1, "small-2": 1},
		"s_pair": {"small-1": 1, "small-2": 1},
	}
	images := []string{lab.WorkloadV1, lab.WorkloadV2}
	c.deploy("s", stack(images[0], "stop-first"))
	corrections := 0
	for round := 1; round <= 2*rounds(t); round++ {
		order, image, previous := []string{"stop-first", "start-first"}[(round+round/4)%2], images[round%2], images[(round+1)%2]
		c.write("s.yml", stack(image, order))
		planned := c.plan("plan s.yml").service("s_uneven").Nodes
		output := c.run(0, "swarmplace deploy s.yml --settle 0s", "s_uneven changes ", "is ready on 3 of 3 nodes").Stderr
		// To keep 5, 2 and 1 would take closing nodes over running tasks. No node may end up over its ceiling, and a drift must be told.
		uneven := c.running("s_uneven")
		if isExact := maps.Equal(uneven, planned); uneven["small-1"] > 3 || uneven["small-2"] > 1 || !isExact && !strings.Contains(output, "s_uneven runs on") {
			t.Errorf("round %d, %s: s_uneven runs on %v\n%s", round, order, uneven, output)
		}
		for _, service := range []string{"s_uneven", "s_even", "s_pair"} {
			if got := c.running(service); want[service] != nil && !maps.Equal(got, want[service]) {
				t.Errorf("round %d, %s: %s runs on %v\n%s", round, order, service, got, output)
			}
			now, before := c.imageOf(service)
			if saidSo := strings.Contains(output, "overwrites the target of `docker service rollback "+service); saidSo {
				corrections++
			} else if now != image || before != previous {
				t.Errorf("round %d: %s has %s, and would roll back to %s", round, service, now, before)
			}
		}
		must(t, c.atRest(t.Context()))
	}
	t.Logf("%d updates, of which %d needed a correcting move", 2*rounds(t), corrections)
}

func TestRollbackScaleReplanAndPrune(t *testing.T) {
	long(t)
	c := freshCluster(t)
	stack := func(image string) string { return oneService(image, 2, onWorkers, quickly) }
	c.run(0, "docker node update --availability pause small-1; docker node update --availability pause small-2")
	c.deploy("s", stack("V1")+"  extra: {image: V1}\n")
	c.write("s.yml", stack("V2"))
	c.run(0, "swarmplace plan s.yml", "s_app changes image, and restarts 2 replicas", "--prune removes it")
	c.run(0, "swarmplace deploy -c - s --prune --quiet --settle 0s <s.yml && ! docker service inspect s_extra")

	// Both replicas are on the one node that was active, and only one has to move.
	c.run(0, "docker node update --availability active small-1")
	before := c.taskIDs()
	if p := c.deploy("s", stack("V2"), "--replan"); len(p.Moves) != 1 || c.survivors(before) != 1 {
		t.Errorf("the moves were %v, and %d tasks stayed", p.Moves, c.survivors(before))
	}
	c.wantNoWrites(func() { c.deploy("s", stack("V2")) })

	before = c.taskIDs()
	if c.wantAsPlanned(c.plan("scale s_app=4 --settle 0s")); c.survivors(before) != 2 {
		t.Errorf("scaling up kept %d of 2 tasks", c.survivors(before))
	}

	c.wantAsPlanned(c.plan("rollback s --settle 0s"))
	if now, _ := c.imageOf("s_app"); now != lab.WorkloadV1 || len(c.taskIDs("s_app")) != 2 || len(c.taskIDs("s_extra")) != 1 {
		t.Errorf("after the rollback the image is %s, with the tasks %v", now, c.taskIDs())
	}
	c.run(2, "swarmplace rollback other", "no earlier version")
}

func TestAnUnchangedComposeFileNeverUpdates(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.write(".env", "\ufeffTAG=v2\r\nGREETING='h\u00e9llo there'\r\n")
	c.write("a.txt", "a")
	const file = `
name: shop
services:
  web:
    image: registry:5000/workload:${TAG}
    depends_on: {db: {condition: service_started}}
    environment: {GREETING: "${GREETING}", DEBUG: true, B: 2, A: 1}
    cpus: 0.5
    mem_limit: 200m
    ports: ["8081:8080", "8082:8080/udp", {target: 9000, published: "9000", mode: host}]
    networks: [front, back]
    secrets: [a, {source: a, target: again}, b]
    volumes: [one:/one, two:/two, /etc/hosts:/hosts:ro]
    tmpfs: /scratch
  db:
    image: V1
    networks: {back: {aliases: [store, base]}}
    configs: [motd]
networks: {front: {}, back: {driver: bridge}}
volumes: {one: {}, two: {}}
secrets: {a: {file: a.txt}, b: {environment: GREETING}}
configs: {motd: {content: welcome}}
`
	c.deploy("compose", file)
	tasks := c.taskIDs()
	if env := strings.Join(c.service("shop_web").Spec.TaskTemplate.ContainerSpec.Env, " "); env != "A=1 B=2 DEBUG=true GREETING=h\u00e9llo there" {
		t.Errorf("the environment is %q", env)
	}
	c.wantNoWrites(func() {
		for _, node := range c.Nodes {
			held := c.hold(node.Name, 500)
			for range 5 {
				wantActions(t, c.plan("deploy compose.yml"), "none", "none")
			}
			must(t, held.Kill(t.Context()))
		}
	})
	if c.survivors(tasks) != len(tasks) {
		t.Errorf("%d of %d tasks are left", c.survivors(tasks), len(tasks))
	}
}
