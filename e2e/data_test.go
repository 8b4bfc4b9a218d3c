package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const dataStack = `
version: "3.8"
x-quick: &quick {monitor: 1s}
services:
  db:
    image: V1
    volumes: [data:/data]
    deploy: {update_config: *quick, placement: {constraints: [node.role == worker]}}
  backup:
    image: V1
    volumes: ["data:/data:ro"]
    deploy: {update_config: *quick}
  web:
    image: V1
    deploy: {update_config: *quick, placement: {constraints: [node.role == manager]}}
volumes: {data: {}}
`

func (c cluster) on(node, line string) string {
	c.tb.Helper()
	output, err := c.Node(node).Output(c.tb.Context(), "sh", "-ec", line)
	must(c.tb, err)
	return output
}

func (c cluster) waitOn(service string, want counts) {
	c.tb.Helper()
	c.wait(fmt.Sprint(service, " to run on ", want), func(ctx context.Context) error {
		now, err := c.Running(ctx, service)
		if err == nil && fmt.Sprint(now) != fmt.Sprint(want) {
			err = fmt.Errorf("it runs on %v", now)
		}
		return err
	})
}

func TestDataStaysPut(t *testing.T) {
	c := freshCluster(t)
	const store = "docker volume create s_data; echo precious >/var/lib/docker/volumes/s_data/_data/row"
	wantData := func(node string) {
		t.Helper()
		c.waitOn("s_db", counts{node: 1})
		c.waitOn("s_backup", counts{node: 1})
		if got := c.on(node, "docker exec $(docker ps -qf name=s_db) /workload cat /data/row"); got != "precious\n" {
			t.Errorf("the database on %s has %q", node, got)
		}
	}

	// Two copies and nothing running: only the operator can tell which is real.
	c.on("small-1", store)
	c.on("big", "docker volume create s_data")
	c.write("s.yml", dataStack)
	c.wait("the agents to see both volumes", func(ctx context.Context) error {
		_, err := c.Manager.Output(ctx, "sh", "-c", "swarmplace plan s.yml 2>&1 | grep 'big, small-1'")
		return err
	})
	c.wantNoWrites(func() { c.run(2, "swarmplace deploy s.yml", "swarmplace data adopt") })
	c.run(0, "swarmplace data adopt s_db small-1")
	c.run(0, "swarmplace plan s.yml", "s_db is held to small-1")
	c.deploy("s", dataStack)
	wantData("small-1")

	// Its node is the worst there is, and it stays all the same.
	c.hold("small-1", 1600)
	second := strings.Replace(dataStack, "V1", "V2", 1)
	c.deploy("s", second, "--replan")
	wantData("small-1")
	c.write("s.yml", strings.Replace(dataStack, "{monitor: 1s}", "{order: start-first}", 1))
	c.wantNoWrites(func() { c.run(2, "swarmplace deploy s.yml", "order: stop-first", "--allow-two-writers") })

	c.run(0, "swarmplace rm s; swarmplace data ls", "kept for the next deploy")
	c.stopAgents()
	c.deploy("s", second)
	wantData("small-1")

	must(t, c.Node("small-1").Stop(t.Context()))
	must(t, c.Node("small-1").WaitState(t.Context(), swarm.NodeStateDown))
	c.wait("Swarm to find no other node", func(ctx context.Context) error {
		_, err := c.Manager.Output(ctx, "sh", "-c", "swarmplace ps s | grep 's_db.*no suitable node'")
		return err
	})
	c.run(0, "swarmplace explain s_db", "its data is on small-1", "node is down")
	web := c.taskIDs("s_web")
	c.write("s.yml", strings.Replace(second, "web:\n    image: V1", "web:\n    image: V2", 1))
	c.run(0, "swarmplace deploy s.yml --settle 0s", "s_db already had replicas without a node")
	if c.survivors(web) != 0 {
		t.Error("web was not updated while the data node was dead")
	}

	c.on("small-2", store)
	c.run(0, "swarmplace data adopt s_db small-2", "small-2 is now the home of s_backup, s_db")
	wantData("small-2")
	wantActions(t, c.plan("plan s.yml"), "none", "none", "none")
	c.run(0, "swarmplace data ls", "held to its node")
}

func TestRealMountsDecide(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.on("small-2", "mkdir -p /work/site")
	c.deploy("s", strings.Replace(oneService("V1", 1), "    deploy:", "    volumes: [\"/work/site:/site:ro\"]\n    deploy:", 1))
	c.wantRunning("s_app", counts{"small-2": 1})

	// An image's own VOLUME is in no spec.
	c.on("manager", "docker create --name base "+lab.WorkloadV1+"; docker commit -c 'VOLUME /state' base registry:5000/workload:stateful; docker push registry:5000/workload:stateful")
	onNode := func(node string) string {
		return oneService("registry:5000/workload:stateful", 1, "placement: {constraints: [node.hostname == "+node+"]}")
	}
	c.deploy("v", onNode("big"))
	c.wait("the volume to be noticed", func(ctx context.Context) error {
		_, err := c.Manager.Output(ctx, "sh", "-c", "swarmplace data ls | grep v_app")
		return err
	})
	c.write("v.yml", onNode("small-1"))
	c.wantNoWrites(func() { c.run(3, "swarmplace deploy v.yml", "its data is on big", "swarmplace.data: disposable") })
}
