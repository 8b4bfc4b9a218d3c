package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const lossStack = `
services:
  web:
    image: V1
    deploy:
      replicas: 3
      update_config: {monitor: 2s}
      placement: {constraints: [node.hostname != manager]}
      labels: {swarmplace.network: independent}
  db:
    image: V1
    volumes: [data:/data]
    deploy: {update_config: {monitor: 2s}, labels: {swarmplace.prefer: node.hostname == small-1}}
  client:
    image: V1
volumes: {data: {}}
`

// watchForTwins fails the test if two containers of a service ever run at once.
func (c cluster) watchForTwins(service string) {
	var watcher sync.WaitGroup
	c.tb.Cleanup(watcher.Wait)
	watcher.Go(func() {
		for ctx := c.tb.Context(); ctx.Err() == nil; {
			_ = lab.Wait(ctx, "twins", func(ctx context.Context) error {
				if ids, _ := c.Containers(ctx, service); len(slices.Concat(slices.Collect(maps.Values(ids))...)) > 1 {
					c.tb.Errorf("%s runs twice: %v", service, ids)
				}
				return errors.New("none yet")
			})
		}
	})
}

// waitForWeb waits until web has exactly three replicas, none of them on the host that is away.
func (c cluster) waitForWeb(away string) {
	c.tb.Helper()
	c.wait("three replicas of web", func(ctx context.Context) error {
		now, err := c.Running(ctx, "s_web")
		delete(now, away)
		if err == nil && now["big"]+now["small-1"]+now["small-2"] != 3 {
			err = fmt.Errorf("it runs on %v", now)
		}
		return err
	})
}

func TestPlainEnginesSurviveTheLossOfAHost(t *testing.T) {
	long(t)
	c := freshEngines(t)
	c.deploy("s", lossStack)
	c.watchForTwins("s_db")
	c.wantRunning("s_client", counts{"small-1": 1})
	db := c.taskIDs("s_db")

	heal, err := c.Node("small-1").CutOff(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, heal(context.WithoutCancel(t.Context()))) })
	c.waitForWeb("small-1")
	c.run(0, "swarmplace ps s", "waiting for small-1")
	c.write("s.yml", strings.Replace(lossStack, "V1", "V2", 1))
	c.run(0, "swarmplace deploy s.yml --settle 0s", "s_db waits for small-1")
	must(t, heal(t.Context()))
	c.waitForWeb("")
	c.wantRunning("s_client", counts{"small-1": 1})
	if c.survivors(db) != 1 {
		t.Error("the database was restarted")
	}

	victim := c.Node(c.nodeOf("s_web"))
	must(t, victim.Stop(t.Context()))
	c.waitForWeb("")
	must(t, victim.Boot(t.Context()))
	c.waitOn("s_db", counts{"small-1": 1})
	c.wait("the returned host's extras to go", func(context.Context) error {
		if left := c.on(victim.Name, "docker ps -aqf name=s_web"); left != "" {
			return fmt.Errorf("it has %s", left)
		}
		return nil
	})
	c.waitForWeb("")
}

func TestPlainEnginesSurviveTheLossOfTheCoordinator(t *testing.T) {
	long(t)
	c := freshEngines(t)
	c.deploy("s", lossStack)
	c.watchForTwins("s_db")
	old := c.taskIDs()
	c.write("s.yml", strings.ReplaceAll(lossStack, "V1", "V2"))
	deploy, err := c.Manager.Start(t.Context(), lab.Command{Args: []string{"swarmplace", "deploy", "s.yml"}})
	must(t, err)
	c.wait("the update to begin", func(context.Context) error {
		if c.survivors(old) == len(old) {
			return errors.New("it has not")
		}
		return nil
	})
	must(t, errors.Join(c.Manager.KillAgent(t.Context()), deploy.Kill(t.Context())))
	if c.survivors(old) == 0 {
		t.Fatal("the update ended before it could be interrupted")
	}

	// Another host takes over, with the key and nothing else.
	successor := c.Node("big")
	must(t, successor.WriteFile(t.Context(), "/etc/swarmplace/operator.key", []byte(c.on("manager", "workload cat /etc/swarmplace/operator.key"))))
	must(t, successor.StopAgent(t.Context()))
	c.on("big", "rm /var/lib/swarmplace/wanted.json")
	must(t, successor.StartAgent(t.Context(), "--coordinator", "--join", c.Node("small-2").Address))
	c.wait("the update to be finished", func(context.Context) error {
		if now := c.taskIDs(); c.survivors(old) > 0 || len(now) != len(old) {
			return fmt.Errorf("%d containers run, of which %d are old", len(now), c.survivors(old))
		}
		return nil
	})

	must(t, c.Manager.StartAgent(t.Context()))
	c.waitFor("swarmplace ps 2>&1 | grep 'runs with --coordinator too'")
	must(t, successor.StopAgent(t.Context()))
	must(t, successor.StartAgent(t.Context()))
	c.waitFor("test $(swarmplace ps | grep -c 'running.*workload:v2') = 5")
	c.run(0, "swarmplace deploy s.yml --settle 0s")
	now := c.taskIDs()
	if c.stopAgents(); len(now) != len(old) || c.survivors(now) != len(now) {
		t.Errorf("%d containers ran, and %d do with no agent", len(now), c.survivors(now))
	}
}

func TestPlainEnginesKeepOrderAndNetworks(t *testing.T) {
	long(t)
	c := freshEngines(t)
	const stack = `
services:
  db: {image: V1, ` + healthChecked + `, deploy: {replicas: 2}}
  migrate: {image: V1, command: [--exit-after, 2s], depends_on: {db: {condition: service_healthy}}}
  web: {image: V1, depends_on: {migrate: {condition: service_completed_successfully}}, deploy: {replicas: 2}}
`
	c.write("s.yml", stack)
	if output := c.run(0, "swarmplace deploy s.yml --settle 0s", "Kept on one host", "waiting for s_migrate"); strings.Contains(output.Stderr, "warning") {
		t.Errorf("got %v", output)
	}
	host := c.nodeOf("s_db")
	c.wantRunning("s_web", counts{host: 2})
	times := strings.Fields(c.on(host, `docker inspect -f '{{.State.FinishedAt}}' $(docker ps -aqf name=s_migrate); docker inspect -f '{{.Created}}' $(docker ps -qf name=s_web)`))
	if len(times) != 3 || times[0] > min(times[1], times[2]) {
		t.Errorf("the migration ended, and web was made, at %v", times)
	}
	c.wantNoWrites(func() { c.run(0, "swarmplace deploy s.yml --settle 0s") })
	web := c.taskIDs("s_web")
	c.write("s.yml", strings.NewReplacer("2s]", "1s, --exit-code, \"3\"]", "web: {image: V1", "web: {image: V2").Replace(stack))
	c.run(1, "swarmplace deploy s.yml", "it depends on s_migrate, whose update failed")
	if c.survivors(web) != 2 {
		t.Error("web was updated without its migration")
	}
	c.write("t.yml", strings.Replace(stack, "web: {", "web: {ports: [80:8080], ", 1))
	c.wantNoWrites(func() {
		c.run(3, "swarmplace deploy t.yml", "must be on one host with", "swarmplace.network: independent")
	})
	c.write("t.yml", "services: {app: {image: registry:5000/absent:v1}}")
	c.run(1, "swarmplace deploy t.yml", "service t_app", "absent")

	// One engine that joins a Swarm makes the cluster a mixed one.
	c.on("small-2", "docker swarm init --advertise-addr "+c.Node("small-2").Address)
	c.waitFor("swarmplace ps 2>&1 | grep 'the cluster is mixed'")
	c.on("small-2", "docker swarm leave --force")
}

func TestRun(t *testing.T) {
	c := freshEngines(t)
	must(t, c.Node("small-2").StopAgent(t.Context()))
	must(t, c.Node("small-2").StartAgent(t.Context(), "--label", "storage=ssd"))
	c.waitFor("swarmplace snapshot | grep 'storage: ssd'")
	c.on("small-2", "docker run -d --name bystander --label swarmplace.task=x "+lab.WorkloadV1)
	run := func(name, flags string, want counts) {
		t.Helper()
		c.run(0, fmt.Sprintf("swarmplace run -d --settle 0s --name %s %s %s --memory 1M", name, flags, lab.WorkloadV1))
		c.wantRunning(name, want)
	}
	run("db", "-e constraint:storage==ssd -m 100M -l tier=back -v data:/data -p 127.0.0.1:8082:8080 --restart always", counts{"small-2": 1})
	run("near", "-e affinity:container==db -e 'constraint:storage==~tape'", counts{"small-2": 1})
	run("far", "-e affinity:tier!=back -e 'constraint:node==small-*'", counts{"small-1": 1})
	c.on("small-2", "workload get http://127.0.0.1:8082/healthz; ! workload get http://"+c.Node("small-2").Address+":8082/healthz")
	c.run(3, "swarmplace run -e constraint:storage==tape "+lab.WorkloadV1, "node.labels.storage == tape")
	c.run(2, "swarmplace run --name db "+lab.WorkloadV1, "the name db is in use")
	c.run(1, "swarmplace run "+lab.WorkloadV1+" --exit-after 10ms --exit-code 3", "exited with code 3")
	c.run(0, "swarmplace rm near db")
	if left := c.on("small-2", "docker ps --format '{{.Names}}'"); left != "bystander\n" {
		t.Errorf("the host runs %q", left)
	}

	c.run(0, "workload get http://registry:5001/password/sesame; docker login -u lab -p sesame registry:5001")
	c.run(0, "swarmplace run --with-registry-auth --settle 0s --name private registry:5001/workload:v1; docker logout registry:5001", "1/1 done")
}
