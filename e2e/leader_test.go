package e2e

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// from is the cluster as an operator on another manager uses it.
func (c cluster) from(manager *lab.Node) cluster {
	return cluster{&lab.Lab{Manager: manager, Nodes: c.Nodes}, c.tb}
}

// leader waits until exactly one of the managers' agents takes itself for the leader.
func (c cluster) leader(managers []*lab.Node) (leader *lab.Node, others []*lab.Node) {
	c.tb.Helper()
	c.wait("one leader", func(ctx context.Context) error {
		others = nil
		for _, n := range managers {
			if metrics, _ := n.Output(ctx, "workload", "get", "http://127.0.0.1:7948/metrics"); strings.Contains(metrics, "\nswarmplace_agent_leader 1") {
				leader = n
			} else {
				others = append(others, n)
			}
		}
		return equal(len(managers)-len(others), 1)
	})
	return leader, others
}

// awaitElection waits until Swarm has replaced a leader. Until then nobody can read or write anything.
func (c cluster) awaitElection(lost *lab.Node) {
	c.tb.Helper()
	began := time.Now()
	c.wait("an election", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second) // a call to the lost leader never returns
		defer cancel()
		nodes, err := c.Manager.Engine.NodeList(ctx, client.NodeListOptions{})
		return cmp.Or(err, equal(slices.ContainsFunc(nodes.Items, func(n swarm.Node) bool {
			return n.ManagerStatus != nil && n.ManagerStatus.Leader && n.Description.Hostname != lost.Name
		}), true))
	})
	c.tb.Log("a new leader after", time.Since(began).Round(time.Second))
}

func TestThreeManagersOutliveTheirLeader(t *testing.T) {
	long(t)
	c := freshCluster(t)
	managers := c.Nodes[:3]
	c.waitFor("swarmplace nodes --format json | grep deviation")
	c.run(0, "docker node promote big small-1")
	t.Cleanup(func() {
		if t.Failed() {
			logAgents(context.WithoutCancel(t.Context()), t)
		}
		must(t, c.ResetAs(context.WithoutCancel(t.Context()), true)) // every node leaves, and the next test forms a new Swarm
	})
	// The first check comes after 8 s, which holds a move open for that long.
	c.deploy("s", withKeys(oneService("V1", 4, "update_config: {order: start-first, monitor: 1s}"),
		"command: [--memory, 200M]", "healthcheck: {test: [CMD, /workload, health], interval: 8s, start_period: 1s}"))
	for _, n := range managers {
		c.from(n).waitFor("swarmplace nodes --require-live && swarmplace explain s_app | grep 'memory 20. MiB (history)'")
	}

	for _, n := range managers[1:] {
		c.wait(n.Name+" to have the first manager's history", func(ctx context.Context) error {
			log, err := n.AgentLog(ctx)
			return cmp.Or(err, equal(strings.Contains(log, "took in another manager's usage history"), true))
		})
	}

	for _, moment := range []string{"at rest", "in a move"} {
		leader, others := c.leader(managers)
		survivor := c.from(others[0])
		if t.Log("losing", leader.Name, moment); moment == "in a move" {
			survivor.waitFor("swarmplace nodes --require-live")
			victim := "small-2"
			if survivor.running("s_app")[victim] == 0 {
				t.Fatalf("nothing runs on %s", victim)
			}
			c.startIn(leader, "swarmplace drain --apply "+victim)
			survivor.waitFor("[ $(docker service ps -q -f desired-state=running s_app | grep -c .) = 5 ]")
		}
		must(t, leader.Stop(t.Context()))
		asking := c.startIn(others[0], "swarmplace events s")
		survivor.awaitElection(leader)
		if result, err := asking.Wait(t.Context()); err != nil || !strings.Contains(result.Stdout, "s_app created") {
			t.Errorf("a command that began without a leader gave %v: %v", result, err)
		}
		survivor.wantAtRestInTime()
		next, _ := c.leader(others)
		survivor.waitFor("docker node ls | grep '" + leader.Name + " .*Down'")
		survivor.wantSound("s_app", 4)
		c.from(next).run(0, "swarmplace explain s_app", "(history)")

		must(t, leader.Boot(t.Context()))
		must(t, leader.WaitState(t.Context(), swarm.NodeStateReady))
		survivor.waitFor("! docker node ls | grep Unreachable")
	}
}
