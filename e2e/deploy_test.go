package e2e

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
)

// On nodes shaped by unevenNodes, web's eight replicas balance at 5/2/1.
const shopStack = `
version: "3.8"
services:
  web:
    image: V1
    networks: [front]
    deploy:
      replicas: 8
      labels: {swarmplace.demand.memory: 4G, swarmplace.demand.cpus: "0"}
      placement: {constraints: [node.role == worker]}
  db:
    image: V1
    networks: [front]
    secrets: [password]
    configs: [{source: settings, target: /etc/settings}]
    environment: {MODE: first}
    volumes: [data:/data]
    deploy:
      placement: {constraints: [node.role == manager]}
  probe:
    image: V2
    deploy:
      mode: global
      labels: {swarmplace.demand.memory: "0"}
networks: {front: {}}
volumes: {data: {}}
secrets: {password: {file: password.txt}}
configs: {settings: {file: settings.txt}}
`

var evenNodes = map[string]int64{"big": 2048, "small-1": 2048, "small-2": 2048}

var unevenNodes = map[string]int64{"big": 40 << 10, "small-1": 16 << 10, "small-2": 8 << 10}

func TestStackLifeCycle(t *testing.T) {
	c := freshCluster(t)
	c.shape(unevenNodes)
	c.write("password.txt", "sesame")
	c.write("settings.txt", "loud")
	c.write("shop.yml", shopStack)
	step := func(name string, run func(*testing.T, cluster)) {
		if !t.Run(name, func(t *testing.T) { run(t, c.in(t)) }) {
			t.FailNow()
		}
	}

	step("replicas run where plan said", func(t *testing.T, c cluster) {
		var planned plan
		c.wantNoWrites(func() { planned = c.plan("plan shop.yml") })
		if got, want := planned.service("shop_web").Nodes, (counts{"big": 5, "small-1": 2, "small-2": 1}); !maps.Equal(got, want) {
			t.Errorf("web is planned on %v, want %v", got, want)
		}
		c.deploy("shop", shopStack)
		c.wantAsPlanned(planned)
		c.wantRunning("shop_probe", counts{"manager": 1, "big": 1, "small-1": 1, "small-2": 1})
		if all := strings.Fields(c.run(0, "docker service ps -q shop_web").Stdout); len(all) != 8 {
			t.Errorf("creating in steps made %d tasks for 8 replicas", len(all))
		}
		db := "docker exec $(docker ps -qf name=shop_db) /workload "
		c.run(0, db+"cat /run/secrets/password", "sesame")
		c.run(0, db+"cat /etc/settings", "loud")
		c.wait("web to answer over the overlay network", func(ctx context.Context) error {
			_, err := c.Manager.Output(ctx, "sh", "-c", db+"get http://tasks.web:8080/healthz")
			return err
		})
	})

	step("the other commands describe it", func(t *testing.T, c cluster) {
		c.run(0, "swarmplace nodes", "small-2", "[")
		c.run(0, "swarmplace ps shop", "shop_web.8", "MiB")
		c.run(2, "swarmplace ps shpo", "did you mean shop?")
		c.run(0, "swarmplace explain shop_web", `constraint "node.role == worker" not met`, "4096 MiB (label)")
		snapshot := c.run(0, "swarmplace snapshot >cluster.yml; cat cluster.yml", "shop_db").Stdout
		for _, private := range []string{"sesame", "first", "swarmplace.gate"} {
			if strings.Contains(snapshot, private) {
				t.Errorf("the snapshot holds %q:\n%s", private, snapshot)
			}
		}
		replayed := c.plan("plan shop.yml --cluster cluster.yml")
		c.wantAsPlanned(replayed)
		wantActions(t, replayed, "none", "none", "none")
	})

	step("an unchanged stack sends nothing", func(t *testing.T, c cluster) {
		for _, resolve := range []string{"always", "changed", "never"} {
			c.wantNoWrites(func() {
				wantActions(t, c.deploy("shop", shopStack, "--resolve-image", resolve), "none", "none", "none")
			})
		}
	})

	step("a changed service alone is updated", func(t *testing.T, c cluster) {
		others, db := c.taskIDs("shop_web", "shop_probe"), c.taskIDs("shop_db")
		wantActions(t, c.deploy("shop", strings.Replace(shopStack, "MODE: first", "MODE: second", 1)), "update", "none", "none")
		if c.survivors(others) != len(others) || c.survivors(db) != 0 {
			t.Errorf("%d of %d other tasks and %d old db tasks run", c.survivors(others), len(others), c.survivors(db))
		}
		service := c.service("shop_db")
		if now, before := service.Spec.TaskTemplate.ContainerSpec.Env, service.PreviousSpec.TaskTemplate.ContainerSpec.Env; now[0] != "MODE=second" || before[0] != "MODE=first" {
			t.Errorf("the environment is %v, and the rollback target's %v", now, before)
		}
	})

	step("changed content is refused before anything is touched", func(_ *testing.T, c cluster) {
		c.write("shop.yml", shopStack)
		c.write("password.txt", "open")
		c.wantNoWrites(func() { c.run(2, "swarmplace deploy shop.yml", "secret shop_password has changed") })
		c.write("password.txt", "sesame")
		c.write("settings.txt", "quiet")
		c.wantNoWrites(func() { c.run(2, "swarmplace deploy shop.yml", "config shop_settings has changed") })
	})

	step("rm leaves only the volume", func(t *testing.T, c cluster) {
		c.run(0, "swarmplace rm shop")
		if left := c.run(0, "docker service ls -q; docker secret ls -q; docker config ls -qf name=shop; docker network ls -qf name=shop; docker ps -q").Stdout; left != "" {
			t.Errorf("left behind: %s", left)
		}
		c.run(0, "docker volume ls", "shop_data")
		c.run(0, "swarmplace rm shop", "no stack named shop")
	})
}

func wantActions(t *testing.T, p plan, actions ...string) {
	t.Helper()
	for i, service := range p.Services {
		if service.Action != actions[i] {
			t.Errorf("%s: action is %s, want %s", service.Name, service.Action, actions[i])
		}
	}
}

// oneService returns a stack of the single service "app", with extra lines under deploy.
func oneService(image string, replicas int, deploy ...string) string {
	return fmt.Sprintf("version: \"3.8\"\nservices:\n  app:\n    image: %s\n    deploy:\n      replicas: %d\n      %s\n",
		image, replicas, strings.Join(deploy, "\n      "))
}

const (
	onWorkers  = "placement: {constraints: [node.role == worker]}"
	largeSized = `labels: {swarmplace.demand.memory: 4G, swarmplace.demand.cpus: "0"}`
	quickly    = "update_config: {monitor: 1s}"
)

func TestScalingAndMovingRestartOnlyWhatTheyMust(t *testing.T) {
	c := freshCluster(t)
	c.shape(unevenNodes)
	c.deploy("s", oneService("V1", 1, onWorkers, largeSized, quickly))
	for _, replicas := range []int{3, 8, 4} {
		before := c.taskIDs()
		c.deploy("s", oneService("V1", replicas, onWorkers, largeSized, quickly))
		if got, want := c.survivors(before), min(len(before), replicas); got != want {
			t.Errorf("scaling from %d to %d kept %d tasks, want %d", len(before), replicas, got, want)
		}
	}

	before, evicted := c.taskIDs(), c.running("s_app")["small-1"]
	p := c.deploy("s", oneService("V1", 4, "placement: {constraints: [node.role == worker, node.hostname != small-1]}", largeSized, quickly))
	if evicted == 0 || len(p.Moves) != evicted || c.survivors(before) != len(before)-evicted {
		t.Errorf("ruling out a node with %d replicas made moves %v and kept %d of %d tasks", evicted, p.Moves, c.survivors(before), len(before))
	}
}

func TestSpreadPreferencesAreHonoured(t *testing.T) {
	c := freshCluster(t)
	c.run(0, "docker node update --label-add zone=a big; for n in small-1 small-2; do docker node update --label-add zone=b $n; done")
	p := c.deploy("s", oneService("V1", 4, "placement: {constraints: [node.role == worker], preferences: [{spread: node.labels.zone}]}"))
	if got := p.service("s_app").Nodes; got["big"] != 2 {
		t.Errorf("the zones are not level: %v", got)
	}
}

func TestWithoutAgents(t *testing.T) {
	c := freshCluster(t)
	c.stopAgents()
	p := c.deploy("s", oneService("V1", 3, onWorkers))
	if !strings.Contains(strings.Join(p.Warnings, "\n"), "no live load") {
		t.Errorf("the warnings are %q", p.Warnings)
	}
	c.run(1, "swarmplace plan s.yml --require-live", "live load is required")
}

func TestAStartFirstMoveKeepsTheOldTaskUntilTheNewIsHealthy(t *testing.T) {
	c := freshCluster(t)
	pinnedTo := func(node string) string {
		stack := oneService("V1", 1, "update_config: {order: start-first, monitor: 1s}", "placement: {constraints: [node.hostname == "+node+"]}")
		return strings.Replace(stack, "    deploy:", "    healthcheck: {test: [CMD, /workload, health], interval: 2s}\n    deploy:", 1)
	}
	c.deploy("s", pinnedTo("big"))
	c.deploy("s", pinnedTo("small-1"))
	if history := c.run(0, "docker service ps --no-trunc s_app").Stdout; strings.Contains(history, "Rejected") {
		t.Errorf("the old task was evicted rather than relieved:\n%s", history)
	}
}
