package coordinator_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/clusterfile"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const plainShop = `
services:
  web: {image: "app:1", CHECKED, networks: [back], deploy: {update_config: {QUICK}}}
  db: {image: "db:1", networks: [back], volumes: ["data:/data"]}
  worker: {image: "app:1", deploy: {replicas: 3, update_config: {order: start-first, parallelism: 3, QUICK}}}
  probe: {image: "probe:1", deploy: {mode: global}}
networks: {back: {}}
volumes: {data: {}}
`

func TestPlainStackLivesAndGoes(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.want("the first plan", plainActions(c.deploy(plainShop)), "s_db:create s_probe:create s_web:create s_worker:create")
		c.want("the workers", c.running("s_worker"), plainCounts{"a": 1, "b": 1, "c": 1})
		c.want("the probes", c.running("s_probe"), plainCounts{"a": 1, "b": 1, "c": 1})
		db := c.only("s_db")
		c.want("web's host", c.only("s_web").host, db.host)
		c.wantNoWrites(func() {
			c.want("the second plan", plainActions(c.deploy(plainShop)), "s_db:none s_probe:none s_web:none s_worker:none")
		})

		review := c.deploy(strings.ReplaceAll(plainShop, "app:1", "app:2")).Review
		c.want("the review", fmt.Sprint(review.Services), "map[s_web:{[image] 1 0} s_worker:{[image] 3 0}]")
		c.want("after the update", c.versions(""), map[string]int{"app:2": 4, "db:1": 1, "probe:1": 3})

		workers := c.live("s_worker")
		c.landed(c.connect().Scale(c.ctx(), map[string]uint64{"s_worker": 4}, coordinator.Options{}))
		c.want("workers, and those kept", []int{len(c.live("s_worker")), c.survivors(workers)}, []int{4, 3})

		c.landed(c.connect().Rollback(c.ctx(), "s", coordinator.Options{}))
		c.want("after the rollback", c.versions(""), map[string]int{"app:1": 4, "db:1": 1, "probe:1": 3})
		c.want("databases kept", c.survivors([]plainContainer{db}), 1)

		for _, want := range []bool{true, false} {
			found, err := c.connect().Remove(c.ctx(), "s")
			c.must(err)
			c.want("the stack was found", found, want)
		}
		for _, name := range []string{"a", "b", "c"} {
			c.on(name, func(h *plainHost) {
				c.want("containers and networks on "+name, len(h.containers)+len(h.networks), 0)
				c.want("the volume is on "+name, h.volumes["s_data"], name == db.host)
			})
		}
		_, err := c.connect().Rollback(c.ctx(), "s", coordinator.Options{})
		c.wantText(err, "no earlier version")
	})
}

func TestPlainPruneRemovesWhatTheFileDropped(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		const without = `services: {web: {image: "app:1"}}`
		c.deploy(`services: {web: {image: "app:1"}, old: {image: "old:1"}}`)
		before := c.live("")
		c.wantNoWrites(func() { c.wantText(c.deploy(without).Warnings, "s_old is not in this version") })
		options := coordinator.Options{DeployOptions: coordinator.DeployOptions{Prune: true}}
		c.want("the plan", plainActions(c.landed(c.connect().Deploy(c.ctx(), c.stack("s", without), options))), "s_old:remove s_web:none")
		c.want("containers, and those kept", []int{len(c.containers("")), c.survivors(before)}, []int{1, 1})
		c.landed(c.connect().Rollback(c.ctx(), "s", coordinator.Options{}))
		c.want("after the rollback", c.versions(""), map[string]int{"app:1": 1, "old:1": 1})
	})
}

func TestPlainContainerIsMadeAsItsFileSays(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	stack := fmt.Sprintf(`
services:
  web:
    image: "app:1"
    hostname: "{{.Service.Name}}-{{.Task.Slot}}"
    environment: {NODE: "{{.Node.Hostname}}"}
    ports: ["8081:80"]
    extra_hosts: ["gateway:192.0.2.9"]
    stop_grace_period: 3s
    logging: {driver: json-file, options: {max-size: 1m}}
    secrets: [{source: token, uid: "7", mode: 0400}]
    configs: [{source: motd, target: /motd}]
    deploy:
      update_config: {QUICK}
      restart_policy: {delay: 1s}
      resources: {limits: {memory: 64M, cpus: "0.5", pids: 9}}
secrets: {token: {file: %q}}
configs: {motd: {file: %[1]q}}
`, token)
	plainTest(t, "a b", func(c *plainCluster) {
		// New content alone makes an update.
		for _, content := range []string{"sesame", "barley"} {
			c.must(os.WriteFile(token, []byte(content), 0o600))
			c.wantText(c.deploy(stack).Warnings, "s_web: ignored on plain engines: restart_policy.delay")
			c.want("the files", c.only("s_web").Files, []wire.File{
				{Path: "/run/secrets/token", Data: []byte(content), UID: 7, Mode: 0o400},
				{Path: "/motd", Data: []byte(content), Mode: 0o444},
			})
		}
		web := c.only("s_web")
		host, network := web.HostConfig, web.Networks[0]
		c.want("the templates", []string{web.Config.Hostname, web.env("NODE")}, []string{"s_web-1", web.host})
		c.wantText(host.PortBindings, "80/tcp", "8081")
		c.want("the limits", []int64{host.Memory, host.NanoCPUs, *host.PidsLimit}, []int64{64 * plainMiB, 5e8, 9})
		c.want("the hosts", host.ExtraHosts, []string{"gateway:192.0.2.9"})
		c.want("the grace", *web.Config.StopTimeout, 3)
		c.want("the log", host.LogConfig, container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "1m"}})
		c.want("the restart policy", host.RestartPolicy.Name, container.RestartPolicyUnlessStopped)
		c.want("the network", []string{network.Name, network.Create.Driver}, []string{"s_default", "bridge"})
		c.want("its names", network.Endpoint.Aliases, []string{"web", "s_web", "tasks.s_web"})
	})
}

func TestPlainDeployKeepsOrderAndNetworks(t *testing.T) {
	const stack = `
name: s
services:
  db: {image: "db:1", CHECKED, deploy: {replicas: 2}}
  migrate: {image: "db:1", environment: {EXIT_AFTER: 1s}, depends_on: {db: {condition: service_healthy}}}
  web: {image: "app:1", depends_on: {migrate: {condition: service_completed_successfully}}, deploy: {replicas: 2}}
`
	plainTest(t, "a b c", func(c *plainCluster) {
		result := c.deploy(stack)
		c.want("the warnings", len(result.Warnings)+len(result.Plan.Warnings), 0)
		c.want("the network that keeps them together", result.Plan.Services[2].Network, "s_default")
		c.want("web was seen waiting", c.hasSaid("waiting for s_migrate"), true)
		db, migrate, web := c.live("s_db"), c.containers("s_migrate")[0], c.live("s_web")
		c.want("web's hosts", c.running("s_web"), plainCounts{db[0].host: 2})
		for i := range web {
			c.want("the migration began once db was healthy", migrate.created.Sub(db[i].started) >= plainPause, true)
			c.want("web was made once the migration had ended", web[i].created.Sub(migrate.started) >= time.Second, true)
		}
		c.wantNoWrites(func() { c.deploy(stack) })

		broken := strings.NewReplacer("1s}", `200ms, EXIT_CODE: "3"}`, "app:1", "app:2").Replace(stack)
		c.fail(broken, "it depends on s_migrate, whose update failed")
		c.want("replicas of web kept", c.survivors(web), 2)

		c.wantNoWrites(func() {
			published := c.stack("t", strings.Replace(stack, "web: {", `web: {ports: ["80:8080"], `, 1))
			result, err := c.connect().Deploy(c.ctx(), published, coordinator.Options{})
			c.must(err)
			c.want("two replicas with one port fit on one host", result.Plan.Fits(), false)
			c.wantText(result.Plan.Services, "must be on one host with")
		})
	})
}

func TestPlainDeployRefusesWhatCannotWork(t *testing.T) {
	const running = `services: {db: {image: "db:1", volumes: ["data:/data"]}}` + "\nvolumes: {data: {}}"
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(running)
		for _, test := range []struct{ phrase, stack string }{
			{"no job modes", `services: {x: {image: app, deploy: {mode: replicated-job}}}`},
			{"always restarts", `
name: s
services:
  x: {image: app, depends_on: {z: {condition: service_completed_successfully}}}
  z: {image: app, restart: always}`},
			{"goes round in a circle", `services: {x: {image: app, depends_on: [z]}, z: {image: app, depends_on: [x]}}`},
			{"the secret k is external", "services: {x: {image: app, secrets: [k]}}\nsecrets: {k: {external: true}}"},
			{"the config k is external", "services: {x: {image: app, configs: [k]}}\nconfigs: {k: {external: true}}"},
			{"its mode has changed", `services: {db: {image: "db:1", deploy: {mode: global}}}`},
			{"two tasks on its volume", strings.Replace(running, `1",`, `2", deploy: {update_config: {order: start-first}},`, 1)},
		} {
			c.wantNoWrites(func() {
				_, err := c.try(test.stack)
				c.wantText(err, test.phrase)
				c.want(test.phrase+" is the user's to mend", badinput.Is(err), true)
			})
		}
		c.wantNoWrites(func() {
			_, err := c.connect().Scale(c.ctx(), map[string]uint64{"s_web": 2}, coordinator.Options{})
			c.wantText(err, "no service named s_web")
			_, err = c.connect().Release(c.ctx(), "s")
			c.wantText(err, "nothing to release")
			c.wantText(c.connect().Activate(c.ctx(), "z"), "no node named z")
		})
	})
}

func TestPlainDeploySaysWhyAServiceDoesNotRun(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.fail(`
services:
  app: {image: "absent:1"}
  after: {image: "app:1", depends_on: [app]}
  once: {image: "app:1", environment: {EXIT_AFTER: 10ms, EXIT_CODE: "3"}, deploy: {restart_policy: {condition: none}}}
`, "service s_app: its tasks keep failing: pull absent:1", "service s_after: it waits for s_app, which has failed",
			"service s_once: its tasks keep failing: it exited with code 3")
		c.want("the running containers", c.versions(""), map[string]int{})
	})
}

func TestPlainDeployTriesAFailedOneShotAgain(t *testing.T) {
	const stack = `
services:
  once: {image: "app:1", environment: {EXIT_AFTER: 10ms, EXIT_CODE: "3"}, deploy: {restart_policy: {condition: none}}}
`
	plainTest(t, "a b", func(c *plainCluster) {
		names := map[string]bool{}
		for range 2 {
			co, options := c.connect(), coordinator.Options{DeployOptions: coordinator.DeployOptions{Settle: time.Second}}
			_, err := co.Deploy(c.ctx(), c.stack("s", stack), options)
			c.wantText(err, "exited with code 3")
			for _, container := range c.containers("s_once") {
				names[container.Name] = true
			}
		}
		c.want("tries", len(names), 2)
	})
}

func TestPlainDeploySeesWhatHostsLack(t *testing.T) {
	const stack = `services: {app: {image: "app:1", deploy: {resources: {reservations: {memory: 900M}}}}}`
	plainTest(t, "a b", func(c *plainCluster) {
		hold := func(host string, bytes int64) { c.on(host, func(h *plainHost) { h.outsideBytes = bytes }) }
		for _, hosts := range [][2]string{{"a", "b"}, {"b", "a"}} {
			hold(hosts[0], 1434*plainMiB)
			hold(hosts[1], 0)
			c.deploy(stack)
			c.want("its host", c.only("s_app").host, hosts[1])
			_, err := c.connect().Remove(c.ctx(), "s")
			c.must(err)
		}
		hold("a", 1434*plainMiB)
		c.wantNoWrites(func() {
			result, err := c.try(stack)
			c.must(err)
			c.want("it fits", result.Plan.Fits(), false)
			c.wantText(result.Plan.Services, "MiB short (needs 900 MiB")
		})
		var options coordinator.Options
		options.Placement.Overcommit = true
		c.landed(c.connect().Deploy(c.ctx(), c.stack("s", stack), options))

		c.on("b", func(h *plainHost) { h.missingPaths, h.outsideBytes = []string{"/srv"}, 0 })
		c.deploy(`services: {files: {image: "app:1", volumes: ["/srv:/srv:ro"], deploy: {replicas: 2, FREE}}}`)
		c.want("the hosts with the path", slices.Collect(maps.Keys(c.running("s_files"))), []string{"a"})
	})
}

func TestPlainPlanIsTheSameOffline(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.on("b", func(h *plainHost) { h.outsideBytes = 900 * plainMiB })
		c.deploy(plainShop)
		c.must(c.connect().SetDefaultStrategy(c.ctx(), "spread"))
		var text strings.Builder
		c.must(clusterfile.Write(&text, c.observe().Snapshot, clusterfile.YAML))
		path := filepath.Join(c.t.TempDir(), "cluster.yml")
		c.must(os.WriteFile(path, []byte(text.String()), 0o600))
		offline, err := coordinator.Connect(c.ctx(), coordinator.Config{ClusterFile: path})
		c.must(err)
		defer offline.Close()

		grown := strings.NewReplacer("replicas: 3", "replicas: 7", "probe:1", "probe:2", "  db:", "  new: {image: app, networks: [back]}\n  db:")
		for _, text := range []string{plainShop, grown.Replace(plainShop)} {
			c.wantNoWrites(func() {
				stack := c.stack("s", text)
				live, err := c.connect().Plan(c.ctx(), stack, coordinator.Options{})
				c.must(err)
				saved, err := offline.Plan(c.ctx(), stack, coordinator.Options{})
				c.must(err)
				c.want("the strategy", string(live.Plan.Strategy), "spread")
				c.want("the plan", fmt.Sprintf("%+v", saved.Plan), fmt.Sprintf("%+v", live.Plan))
				c.want("the review", saved.Review, live.Review)
			})
		}
		_, err = offline.Plan(c.ctx(), c.stack("s", `services: {job: {image: app, deploy: {mode: replicated-job}}}`), coordinator.Options{})
		c.wantText(err, "plain engines have no job modes")
	})
}

func TestPlainSlotsReturnToTheirOwnVolumes(t *testing.T) {
	plainTest(t, "a b c", func(c *plainCluster) {
		c.on("c", func(h *plainHost) { h.volumes["own-1"] = true })
		c.on("a", func(h *plainHost) { h.volumes["own-3"] = true })
		c.deploy("services: {db: {image: 'db:1', volumes: ['own:/data'], deploy: {replicas: 3}}}\nvolumes: {own: {name: 'own-{{.Task.Slot}}'}}")
		hosts := map[int]string{}
		for _, task := range c.observe().Tasks {
			hosts[task.Slot] = task.Node
		}
		c.want("the hosts of slots 1 and 3", hosts[1]+hosts[3], "ca")
	})
}
