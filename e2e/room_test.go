package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

// reserving returns a stack whose replicas each reserve so many percent of a node's memory, as Swarm sees it.
func (c cluster) reserving(percent int64, replicas int, labels string) string {
	c.tb.Helper()
	return oneService("V1", replicas, onTwo, "update_config: {order: start-first, monitor: 1s}",
		c.reserves(percent), "labels: {swarmplace.demand.memory: 10M, "+labels+"}")
}

const (
	important   = `swarmplace.priority: "100"`
	yieldsToOne = `swarmplace.priority: "-10", swarmplace.replicas.min: "1"`
)

func (c cluster) waitForReplicas(service string, replicas int) {
	c.tb.Helper()
	_, err := c.WaitRunning(c.tb.Context(), service, replicas)
	must(c.tb, err)
}

func TestImportantServicesGetIntoAFullCluster(t *testing.T) {
	c := freshCluster(t)
	c.deploy("batch", c.reserving(40, 2, yieldsToOne))
	c.wantRunning("batch_app", counts{"big": 1, "small-1": 1})
	c.write("shop.yml", c.reserving(70, 1, important))
	c.write("mail.yml", c.reserving(50, 1, important))

	// Docker leaves it pending.
	c.run(0, "docker stack deploy -c shop.yml shop")
	c.waitFor("docker service ps shop_app | grep 'no suitable node'")
	c.run(0, "swarmplace rm shop")

	before := c.taskIDs("batch_app")
	c.wantNoWrites(func() { c.run(3, "swarmplace deploy shop.yml", "--make-room", "batch_app moves from") })
	if fewest := c.fewestRunning("batch_app", func() { c.wantAsPlanned(c.plan("deploy shop.yml --make-room --settle 0s")) }); fewest != 2 || c.survivors(before) != 1 {
		t.Errorf("as few as %d of the batch ran, and %d of its tasks stayed", fewest, c.survivors(before))
	}

	before = c.taskIDs()
	c.run(0, "swarmplace deploy mail.yml --make-room --settle 0s", "batch_app yields a replica on")
	c.run(0, "swarmplace ps batch", "yielded", "1 of 2 replicas, for mail_app")
	c.waitForReplicas("mail_app", 1)
	must(t, equal(c.survivors(before), 2))

	c.run(0, "swarmplace rm mail")
	c.waitForReplicas("batch_app", 2)
	c.wantAtRestInTime()
	c.run(1, "swarmplace ps | grep yielded")
	must(t, equal(c.survivors(before), 2))
}

// CI kills it once, after its first write to a service.
func TestAKillWhileMakingRoom(t *testing.T) {
	c := freshCluster(t)
	c.deploy("batch", c.reserving(40, 4, yieldsToOne))
	// Both replicas on one node must yield.
	shop := c.reserving(70, 1, important)
	for step, wasKilled := 1, true; wasKilled; step++ {
		wasKilled = false
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			c := c.in(t)
			var wire tripwire
			wire.afterWrite = func(number int, path string) {
				if wasKilled || runsAll() && number != step || !runsAll() && !strings.Contains(path, "/services/") {
					return
				}
				if t.Log("killed after", path); step%3 == 0 {
					wire.cut()
				}
				wasKilled = wire.command.Process.Kill() == nil
			}
			fewest := c.fewestRunning("batch_app", func() {
				if result := wire.run(t, c, "deploy -c - shop --make-room", shop); !wasKilled && (result.ExitCode != 0 || step < 9) {
					t.Errorf("it ended after %d writes with %v", wire.writes, result)
				}
				c.wantAtRestInTime()
				c.run(0, "swarmplace rm shop")
				c.wait("the batch to be whole", func(context.Context) error {
					spec := c.service("batch_app").Spec
					return equal(fmt.Sprint(*spec.Mode.Replicated.Replicas, spec.Labels["swarmplace.yielded"]), "4")
				})
				c.wantSound("batch_app", 4)
			})
			if fewest < 2 {
				t.Errorf("as few as %d replicas ran", fewest)
			}
		})
		wasKilled = wasKilled && runsAll()
	}
}
