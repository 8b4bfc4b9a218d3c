package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// Each replica of web takes in what the clients send it.
const scaledStack = `
version: "3.8"
services:
  web:
    image: V1
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      labels: {swarmplace.scale.network: 4Mbit, swarmplace.replicas.min: "2", swarmplace.replicas.max: "8"}
      placement: {constraints: [node.role == worker]}
  bystander: {image: V1, deploy: {replicas: 2}}
  client:
    image: V1
    command: [--network, 22Mbit, --peer, "web:8080"]
    deploy: {replicas: 0, placement: {constraints: [node.role == manager]}}
`

// waitLong is for what takes several of the autoscaler's waits.
func (c cluster) waitLong(what string, check func(context.Context) error) {
	c.tb.Helper()
	if lab.Wait(c.tb.Context(), what, check) != nil {
		c.wait(what, check)
	}
}

func (c cluster) hasReplicas(service string, want int) func(context.Context) error {
	return func(context.Context) error { return equal(len(c.taskIDs(service)), want) }
}

func TestAServiceFollowsItsLoad(t *testing.T) {
	long(t)
	c := freshCluster(t)
	must(t, c.Manager.StopAgent(t.Context()))
	must(t, c.Manager.StartAgent(t.Context(), "--shrink-after", "30s"))
	must(t, c.WaitAgents(t.Context()))
	c.hold("small-2", 1700)
	c.deploy("s", scaledStack)
	first, bystanders := c.taskIDs("s_web"), c.taskIDs("s_bystander")
	c.run(0, "docker service scale -d s_client=1")
	c.waitLong("web to grow", c.hasReplicas("s_web", 6))
	grown, err := c.WaitRunning(t.Context(), "s_web", 6)
	must(t, err)
	if t.Log(grown); grown["small-2"] > 0 || c.survivors(first) != 2 {
		t.Errorf("it runs on %v, with %d of its first tasks", grown, c.survivors(first))
	}
	all := c.taskIDs("s_web")

	// The manager's agent runs on, and sees nothing of web.
	workers := c.Nodes[1:]
	for _, node := range workers {
		must(t, node.KillAgent(t.Context()))
	}
	c.run(0, "docker service scale -d s_client=0")
	const version = "docker service inspect -f {{.Version.Index}} s_web"
	before := c.run(0, version).Stdout
	time.Sleep(2 * time.Minute) // that is the replicas' warm-up, and twice the wait before shrinking
	if c.run(0, version).Stdout != before || c.survivors(all) != 6 {
		t.Error("it was scaled while its agents were silent")
	}
	for _, node := range workers {
		must(t, node.StartAgent(t.Context()))
	}
	c.waitLong("web to shrink", c.hasReplicas("s_web", 2))
	if t.Log(c.run(0, "swarmplace events s_web").Stdout); c.survivors(all) != 2 || c.survivors(bystanders) != 2 {
		t.Error("a task was restarted")
	}
}

// events returns "TOOL KIND SERVICE ACTION" for each change.
func (c cluster) events(arguments string) (lines []string) {
	c.tb.Helper()
	var printed struct {
		Events []struct {
			By, Kind string
			Changes  []struct{ Service, Action, To string }
		}
	}
	must(c.tb, json.Unmarshal([]byte(c.run(0, "swarmplace events --format json "+arguments).Stdout), &printed))
	for _, e := range printed.Events {
		for _, change := range e.Changes {
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(e.By, e.Kind, change.Service, change.Action, change.To)), " "))
		}
	}
	return lines
}

func TestEventsShowEachOperationOfBothToolsOnce(t *testing.T) {
	c := freshCluster(t)
	c.run(0, "docker node update --availability pause small-1; docker node update --availability pause small-2")
	c.deploy("old", onHostNetwork(oneService("V1", 1)))
	since := "--since " + time.Now().Format(time.RFC3339Nano)
	for _, image := range []string{"V1", "V2"} {
		c.write(image+".yml", onHostNetwork(oneService(image, 1, onWorkers, "update_config: {monitor: 1s}")))
	}
	var want []string
	for _, step := range []struct{ line, events string }{
		{"swarmplace deploy V1.yml s --settle 0s", "command deploy s_app created"},
		{"swarmplace deploy V2.yml s --settle 0s", "command deploy s_app updated"},
		{"docker service update -q --env-add PASSWORD=sesame s_app", "other change s_app updated"},
		{"swarmplace rollback s --service app --settle 0s 2>&1 | grep 'undoes a change made with another tool'", "command rollback s_app updated"},
		{"swarmplace activate small-1", "command node set to active small-1"},
		{"swarmplace move s_app big small-1 --apply --settle 0s", "command move s_app moved small-1"},
		{"swarmplace explain s_app | grep 'small-1.*move by root@manager'; docker node update --availability drain small-1", "other node set to drain small-1,swarm failover s_app failed over big"},
		{"docker service scale -d s_app=2", "other change s_app scaled"},
		{"swarmplace scale s_app=1 --settle 0s", "command scale s_app scaled"},
		{"docker stack rm old", "other change old_app removed"},
		{"swarmplace rm s", "command remove s_app removed"},
	} {
		c.run(0, "set -e; "+step.line)
		want = append(want, strings.Split(step.events, ",")...)
		c.wait("the events of "+step.line, func(context.Context) error { return equal(cmp.Diff(want, c.events(since)), "") })
		// Docker keeps no time of a removal, so one is shown as of now until an agent has recorded it.
		c.waitFor(`[ "$(swarmplace events --format json)" = "$(swarmplace events --format json)" ]`)
	}
	text := c.run(0, "swarmplace events s "+since).Stdout
	if t.Log(text); strings.Contains(text, "sesame") || slices.Contains(c.events("s"), "other change old_app removed") {
		t.Error("that has a secret, or another stack's event")
	}
}
