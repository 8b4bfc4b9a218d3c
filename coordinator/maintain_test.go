package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/placement"
)

// patching is an operator's command, which notes its nodes.
type patching struct {
	*cluster
	options coordinator.MaintainOptions
	result  coordinator.MaintainResult
	nodes   []string
	// then, if set, is the rest of the command.
	then func(node string) error
}

func (c *cluster) patchingAll() *patching {
	p := &patching{cluster: c}
	p.options = coordinator.MaintainOptions{All: true, Exec: p.exec, Steady: 10 * time.Second, NodeTimeout: 2 * time.Minute}
	p.options.Moves.Apply = true
	return p
}

func (c *cluster) patchingN2() *patching {
	p := c.patchingAll()
	p.options.All, p.options.Nodes = false, []string{"n2"}
	return p
}

// dieInRebootOf runs a maintenance that is killed when its own host reboots.
func (p *patching) dieInRebootOf(host string) {
	p.t.Helper()
	m := p.command()
	p.then = func(node string) error {
		if node == host {
			m.kill()
			p.agents.on(node, func(h *hostScript) { h.bootID = "second" })
		}
		return nil
	}
	if _, err := p.runAs(m, p.do); err == nil {
		p.t.Fatal("it outlived its host")
	}
}

func (p *patching) exec(_ context.Context, node placement.Node) error {
	p.nodes = append(p.nodes, node.Name)
	for _, host := range p.Hosts() {
		if host.Name == node.Name && len(host.Containers) > 0 {
			p.t.Errorf("%s was handed over with %+v", node.Name, host.Containers)
		}
	}
	if p.then == nil {
		return nil
	}
	return p.then(node.Name)
}

func (p *patching) do(ctx context.Context, co *coordinator.Coordinator) (_ coordinator.Result, err error) {
	p.result, err = co.Maintain(ctx, p.options)
	return coordinator.Result{}, err
}

func (c *cluster) deployBalancedWeb() {
	c.agents.use("s_web", 4*gib)
	c.run(deploy("s", app("web", "", 6, large, startFirst)))
}

// wantBalanced cannot ask for equal counts, since a manager has a lower ceiling.
func (c *cluster) wantBalanced() {
	c.t.Helper()
	var moved coordinator.MoveResult
	c.succeed(moveWith(coordinator.MoveOptions{}, &moved))
	wantEqual(c, "the nodes in use, and the moves left to make", []int{len(c.running("s_web")), len(moved.Plan.Steps)}, []int{3, 0})
}

func TestMaintenanceTakesEachNodeInTurnAndEndsBalanced(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.deployBalancedWeb()
		p, since := c.patchingAll(), len(c.Events())
		p.options.Moves.Apply = false
		c.wantNoWrites(func() { c.succeed(p.do) })
		p.options.Moves.Apply = true
		p.then = func(node string) error {
			if node != "n1" {
				c.KillNode(node)
				time.AfterFunc(time.Minute, func() { c.ReviveNode(node) })
			}
			return nil
		}
		c.run(p.do)
		wantEqual(c, "the order, with the manager last", p.nodes, []string{"n2", "n3", "n1"})
		c.wantPhrases(strings.Join(p.result.Warnings, "\n"), "fewer than three managers")
		_, fewest := c.stops(since)
		wantEqual(c, "the fewest that ran", fewest["s_web"], 6)
		c.wantBalanced()
	})
}

func TestMaintenanceStopsAtAFailureAndGoesOnFromThere(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.deployBalancedWeb()
		p := c.patchingAll()
		p.then = func(node string) error { return map[string]error{"n3": errors.New("exit status 100")}[node] }
		c.fail(p.do, "stopped at n3: the command failed: exit status 100")
		c.wantAvailability("n3", swarm.NodeAvailabilityDrain)

		other := c.patchingAll()
		other.options.All, other.options.Nodes = false, []string{"n1"}
		c.wantRefused(other.do, "has not ended", "--restart")

		p.then = nil
		c.run(p.do)
		wantEqual(c, "the nodes", p.nodes, []string{"n2", "n3", "n3", "n1"})
		c.wantAvailability("n3", swarm.NodeAvailabilityActive)
	})
}

func TestMaintenanceGoesOnAfterItsOwnHostsReboot(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.deployBalancedWeb()
		p := c.patchingAll()
		p.options.Hostname = "n2"
		p.dieInRebootOf("n2")
		c.run(p.do)
		wantEqual(c, "the nodes", p.nodes, []string{"n3", "n1", "n2"})
		c.wantBalanced()
	})
}

func TestMaintenanceStopsAtANodeThatStaysAway(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		p := c.patchingAll()
		p.then = func(node string) error { c.KillNode(node); return nil }
		c.fail(p.do, "--node-timeout")
		wantEqual(c, "the nodes", p.nodes, []string{"n2"})
	})
}

func TestMaintenanceWithoutRoomChangesNothing(t *testing.T) {
	withAgents(t, []memswarm.Node{node("n1", 64, "a"), node("n2", 16, "a")}, func(c *cluster) {
		c.run(deploy("s", app("web", "", 1, reserves(20))))
		p := c.patchingAll()
		c.wantNoWrites(func() { c.succeed(p.do) })
		if p.result.Fits() || len(p.nodes) > 0 {
			c.t.Errorf("it took %v by the plan %+v", p.nodes, p.result)
		}
	})
}

func TestMaintenanceLeavesAPausedNodePaused(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.setAvailability(swarm.NodeAvailabilityPause, "n2")
		c.run(c.patchingAll().do)
		c.wantAvailability("n2", swarm.NodeAvailabilityPause)
	})
}

func TestMaintenanceLeavesDataWhereItIsUnlessAsked(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		p := c.patchingAll()
		p.options.All, p.options.Nodes = false, []string{"n1"}
		c.run(p.do)
		wantEqual(c, "what is down meanwhile", p.result.Steps[0].Down, []string{"s_db"})
		c.wantRunning("s_db", counts{"n1": 1})
		c.wantWhole("n1")

		p.options.Moves.WithData = true
		c.run(p.do)
		wantEqual(c, "what is down meanwhile", p.result.Steps[0].Down, nil)
		c.wantWhole(c.nodeOf("s_db"))
		if c.nodeOf("s_db") == "n1" {
			c.t.Error("the data has stayed")
		}
	})
}

func TestADeathAfterAnyWriteOfMaintenanceIsResumed(t *testing.T) {
	// Every third write is enough to reach each stage, and the moves have tests of their own.
	for number, wasKilled := 1, true; wasKilled; number += 3 {
		wasKilled = false
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			withAgents(t, evenNodes[:2], func(c *cluster) {
				c.agents.use("s_web", 4*gib)
				c.run(deploy("s", app("web", "", 2, large, startFirst)))
				p, since := c.patchingAll(), len(c.Events())
				p.options.All, p.options.Nodes = false, []string{"n2"}
				if wasKilled = c.killAfter(p.do, func(write memswarm.Write) bool { return write.Number == number }); wasKilled {
					c.awaitRest()
					c.run(p.do)
				}
				c.wantAvailability("n2", swarm.NodeAvailabilityActive)
				c.wantRunning("s_web", counts{"n1": 1, "n2": 1})
				_, fewest := c.stops(since)
				wantEqual(c, "the fewest that ran", fewest["s_web"], 2)
			})
		})
	}
}

func TestAClusterFileShowsMaintenance(t *testing.T) {
	withData(t, []string{database}, func(c *cluster, _ operation) {
		result, err := c.offline().Maintain(c.t.Context(), coordinator.MaintainOptions{Nodes: []string{"n1"}})
		c.must(err)
		wantEqual(c, "what is down meanwhile", result.Steps[0].Down, []string{"s_db"})
	})
}

func TestMaintenanceDoesNotWaitForAGlobalServiceToShrink(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.run(deploy("s", `exporter: {image: "app:latest", deploy: {mode: global}}`))
		p, began := c.patchingN2(), time.Now()
		p.then = func(string) error {
			if waited := time.Since(began); waited > 15*time.Second {
				c.t.Errorf("the command began after %s", waited)
			}
			return nil
		}
		c.run(p.do)
	})
}

// lostConnection is what ssh ends with when its host goes down under it.
func lostConnection(t *testing.T) error {
	return exec.CommandContext(t.Context(), "sh", "-c", "exit 255").Run()
}

func TestMaintenanceSeesTheRebootOfANodeWhoseAgentIsAGlobalService(t *testing.T) {
	lost := lostConnection(t)
	for _, reboots := range []bool{true, false} {
		withAgents(t, evenNodes[:3], func(c *cluster) {
			c.agents.on("n2", func(h *hostScript) { h.isTask = true })
			p := c.patchingN2()
			p.then = func(node string) error {
				if reboots {
					c.agents.on(node, func(h *hostScript) { h.bootID = "second" })
				}
				return lost
			}
			if reboots {
				c.run(p.do)
				c.wantAvailability("n2", swarm.NodeAvailabilityActive)
			} else {
				c.fail(p.do, "n2 has not rebooted")
				c.wantAvailability("n2", swarm.NodeAvailabilityDrain)
				// A reboot by hand does not pass for the next command's.
				c.agents.on("n2", func(h *hostScript) { h.bootID = "by hand" })
				c.fail(p.do, "no agent on n2 can say")
			}
		})
	}
}

func TestMaintenanceGoesOnAfterItsOwnHostsRebootWithAGlobalAgent(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.on("n2", func(h *hostScript) { h.isTask = true })
		p := c.patchingN2()
		p.dieInRebootOf("n2")
		c.run(p.do)
		wantEqual(c, "the nodes", p.nodes, []string{"n2"})
	})
}

func TestARestartForgetsANodeThatIsBackInService(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		p := c.patchingAll()
		p.then = func(node string) error { return map[string]error{"n3": errors.New("exit status 100")}[node] }
		c.fail(p.do, "stopped at n3")
		c.setAvailability(swarm.NodeAvailabilityActive, "n3")
		p.nodes, p.then, p.options.Restart = nil, nil, true
		c.run(p.do)
		wantEqual(c, "the nodes", p.nodes, []string{"n2", "n3", "n1"})
	})
}

func TestANodeIsRefilledOnceItIsOverItsStart(t *testing.T) {
	withAgents(t, evenNodes[:3], func(c *cluster) {
		c.agents.use("s_web", 2*gib)
		c.run(deploy("s", app("web", "", 9, "labels: {swarmplace.demand.memory: 2G}", startFirst)))
		p := c.patchingN2()
		p.then = func(node string) error {
			c.agents.on(node, func(h *hostScript) { h.isBusyUntil = time.Now().Add(40 * time.Second) })
			return nil
		}
		c.run(p.do)
		c.wantBalanced()
	})
}
