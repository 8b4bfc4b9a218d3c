package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

func (c cluster) waitForMembers(count int, nodes ...string) {
	c.tb.Helper()
	for _, node := range nodes {
		c.from(c.Node(node)).waitFor(fmt.Sprintf("workload get http://127.0.0.1:7948/metrics | grep '^swarmplace_agent_members %d'", count))
	}
}

// alter runs a line on a node, with its verb as first and, when undo is called or the test ends, as second.
func (c cluster) alter(node, line, first, second string) (undo func()) {
	c.tb.Helper()
	c.on(node, fmt.Sprintf(line, first))
	undo = func() {
		_, _ = c.Node(node).Run(context.WithoutCancel(c.tb.Context()), "sh", "-c", fmt.Sprintf(line, second))
	}
	c.tb.Cleanup(undo)
	return undo
}

func TestGossipHeals(t *testing.T) {
	long(t)
	everyone := []string{"manager", "big", "small-1", "small-2"}
	c := freshCluster(t)
	c.deploy("s", sturdy("V1", 0))

	t.Run("a split of a minute", func(t *testing.T) {
		c := c.in(t)
		c.waitForMembers(4, everyone...)
		rule := fmt.Sprintf("for p in tcp udp; do for end in sport dport; do iptables %%s INPUT -s %s,%s -p $p --$end 7947 -j DROP; done; done", c.Manager.Address, c.Node("big").Address)
		heals, end := []func(){c.alter("small-1", rule, "-I", "-D"), c.alter("small-2", rule, "-I", "-D")}, time.After(time.Minute)
		c.waitForMembers(2, everyone...)
		c.waitFor("swarmplace nodes --require-live 2>&1 | grep 'no fresh sample from small-., small-.'")
		c.deploy("split", oneService("V1", 1, onWorkers))
		c.wantRunning("split_app", counts{"big": 1})
		<-end
		for _, heal := range heals {
			heal()
		}
		healed := time.Now()
		c.waitForMembers(4, everyone...)
		c.waitForLiveLoad()
		t.Log("whole again after", time.Since(healed).Round(time.Second))
	})

	t.Run("30% loss", func(t *testing.T) {
		c := c.in(t)
		for _, node := range everyone {
			c.alter(node, "for p in tcp udp; do for end in sport dport; do iptables %s INPUT -p $p --$end 7947 -m statistic --mode random --probability 0.3 -j DROP; [ $p = tcp ] || break; done; done", "-I", "-D")
		}
		fresh, looks := 0, 0
		for began := time.Now(); time.Since(began) < time.Minute; looks += len(everyone) {
			loads, err := c.Loads(t.Context())
			must(t, err)
			for _, load := range loads {
				if !load.Stale {
					fresh++
				}
			}
		}
		if t.Logf("%d of %d samples were fresh", fresh, looks); fresh < looks*8/10 {
			t.Fail()
		}
		c.deploy("lossy", oneService("V1", 3))
	})

	t.Run("a new address", func(t *testing.T) {
		c, node := c.in(t), c.Node("small-1")
		c.waitForMembers(4, everyone...)
		address := node.Address + "0"
		c.alter("small-1", "ip address %s "+address+"/32 dev eth0", "add", "del")
		must(t, node.KillAgent(t.Context()))
		c.waitFor("swarmplace nodes --require-live 2>&1 | grep 'no fresh sample from small-1'")
		must(t, node.StartAgent(t.Context(), "--bind", address, "--advertise", address))
		c.waitForMembers(4, everyone...)
		c.waitForLiveLoad()
	})
}

func TestAnEngineThatHangs(t *testing.T) {
	long(t)
	const freeze = "kill %s $(cat /var/run/docker.pid)"
	c := freshCluster(t)
	c.shape(unevenNodes)
	c.deploy("s", sturdy("V1", 2))

	thaw := c.alter("small-1", freeze, "-STOP", "-CONT")
	c.waitFor("docker node ls | grep 'small-1 .*Down'")
	c.on("small-1", "workload get http://127.0.0.1:7948/healthz | grep ok")
	thaw()
	c.waitFor("! docker node ls | grep Down")
	c.waitForLiveLoad()
	c.wantSound("s_app", 2)

	// The manager's hangs in the middle of an update, for longer than the lock lasts. Docker's own update is the control.
	c.write("control.yml", sturdy("V1", 2))
	c.run(0, "docker stack deploy -c control.yml control")
	c.waitForTasks(2, swarm.TaskStateRunning, "control_app")
	result := onceUpdating(func() {
		c.run(0, "docker service update -d --no-resolve-image --image "+lab.WorkloadV2+" control_app")
		thaw = c.alter("manager", freeze, "-STOP", "-CONT")
	}).run(t, c, "deploy -c - s", sturdy("V2", 2))
	if t.Log(result); result.ExitCode != 1 {
		t.Error("want exit code 1")
	}
	c.run(1, "swarmplace nodes", "cannot reach the Docker engine")
	c.run(0, "workload get http://127.0.0.1:7948/healthz", "ok")
	thaw()
	c.wantAtRestInTime()
	// A manager that wakes takes every node for dead, and pauses an update whose new task it has given up.
	for _, service := range []string{"s_app", "control_app"} {
		c.waitFor("docker service inspect -f {{.UpdateStatus.State}} " + service + " | grep -e completed -e paused")
	}
	ours, dockers := c.service("s_app").UpdateStatus.State, c.service("control_app").UpdateStatus.State
	if t.Logf("our update is %s, and Docker's %s", ours, dockers); ours != dockers && ours == swarm.UpdateStatePaused {
		t.Error("only ours is paused")
	}
	c.waitForLiveLoad()
	if ours == swarm.UpdateStatePaused {
		c.run(0, "docker service update -q s_app")
	}
	// It can also replace a task twice, and the next deploy must say so.
	c.write("s.yml", sturdy("V2", 2))
	again := c.run(0, "swarmplace deploy s.yml")
	t.Log(again)
	isTold, running := strings.Contains(again.Stderr, "more tasks than it has replicas"), c.tasksIn(swarm.TaskStateRunning, "s_app")
	if len(running) < 2 || isTold != (len(running) > 2) {
		t.Errorf("before any repair, %d tasks run", len(running))
	}
	if isTold {
		c.run(0, "docker service update -d s_app")
	}
	c.wantSound("s_app", 2)
}

func TestARegistryThatIsDown(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.shape(unevenNodes)
	c.deploy("s", sturdy("V1", 2))
	tasks := c.taskIDs()
	must(t, c.StopRegistry(t.Context()))
	c.wantNoWrites(func() { c.run(0, "swarmplace deploy s.yml --settle 0s", "could not look up") })
	c.write("new.yml", sturdy("registry:5000/workload:v3", 2))
	c.wantNoWrites(func() { c.run(1, "swarmplace deploy new.yml s", "workload:v3") })
	c.run(0, "swarmplace scale s_app=3 --settle 0s")
	must(t, equal(c.survivors(tasks), 2))
}

func TestTheHistoryFileInTrouble(t *testing.T) {
	c := freshCluster(t)
	const history = "/var/lib/swarmplace/history.db"
	restart := func(change func()) {
		t.Helper()
		must(t, c.Manager.StopAgent(t.Context()))
		change()
		must(t, c.Manager.StartAgent(t.Context()))
		// A trend shows that a sample has been recorded, and so that there is something to save.
		c.waitFor(`swarmplace nodes --require-live && workload get http://127.0.0.1:7948/v1/overview | grep '"cpu":\['`)
	}
	const said = "cat /var/log/swarmplace-agent.log"

	restart(func() { c.write(history, "not a database") })
	c.run(0, said+" "+history+".damaged", "starts afresh", "not a database")

	path := filepath.Join(t.TempDir(), "newer.db")
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		meta, _ := tx.CreateBucket([]byte("meta"))
		return meta.Put([]byte("version"), []byte("2"))
	}))
	must(t, db.Close())
	newer, err := os.ReadFile(path)
	must(t, err)
	restart(func() { must(t, c.Manager.WriteFile(t.Context(), history, newer)) })
	restart(func() {
		must(t, equal(c.run(0, "cat "+history).Stdout == string(newer), true))
		c.run(0, said, "newer swarmplace")
		c.alter("manager", "%s /var/lib/swarmplace", "mount -t tmpfs -o size=1m none", "umount -l")
	})

	var saved lab.Result
	restart(func() {
		saved = c.run(0, "cat "+history)
		c.run(1, "cat /dev/zero >/var/lib/swarmplace/filling", "No space")
	})
	c.deploy("s", oneService("V1", 1), "--require-live")
	must(t, c.Manager.StopAgent(t.Context()))
	c.run(0, said, "cannot save the usage history", "no space left")
	must(t, equal(c.run(0, "cat "+history) == saved, true))
}
