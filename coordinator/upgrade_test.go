package coordinator_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

// replay makes the writes that the first release made to unevenNodes, or the first so many of them.
func (c *cluster) replay(name string, writes int) {
	c.t.Helper()
	ctx, serviceID := c.t.Context(), ""
	lines := strings.Split(strings.TrimSpace(string(compat.V1.Read(c.t, name))), "\n")
	for _, line := range lines[:min(writes, len(lines))] {
		var write struct {
			Node    *swarm.NodeSpec
			NodeID  string `json:"node_id"`
			Service *swarm.ServiceSpec
			Lock    map[string]string
		}
		c.must(json.Unmarshal([]byte(strings.ReplaceAll(line, "SERVICE_ID", serviceID)), &write))
		switch {
		case write.Node != nil:
			c.editNode(strings.TrimPrefix(write.NodeID, "id"), func(spec *swarm.NodeSpec) { *spec = *write.Node })
		case write.Service != nil && serviceID == "":
			created, err := c.docker.ServiceCreate(ctx, client.ServiceCreateOptions{Spec: *write.Service})
			c.must(err)
			serviceID = created.ID
		case write.Service != nil:
			c.must(c.dockerUpdate(serviceID, "", func(spec *swarm.ServiceSpec) { *spec = *write.Service }))
		default:
			if _, err := c.docker.ConfigRemove(ctx, "swarmplace-lock", client.ConfigRemoveOptions{}); !errdefs.IsNotFound(err) {
				c.must(err)
			}
			if write.Lock == nil {
				time.Sleep(2 * time.Minute) // its task starts
				continue
			}
			spec := swarm.ConfigSpec{Annotations: swarm.Annotations{Name: "swarmplace-lock", Labels: write.Lock}, Data: []byte("lock")}
			_, err := c.docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
			c.must(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (c *cluster) hasOldHandles(service string) bool {
	return strings.Contains(fmt.Sprint(c.service(service).Spec.TaskTemplate.Placement.Constraints), "swarmplace.gate.")
}

func TestCompatAnInterruptedScalingOfFormat1IsCompleted(t *testing.T) {
	onSwarm(t, unevenNodes, func(c *cluster) {
		c.replay("interrupted-scale.jsonl", 100)
		c.wantStops(0, func() { c.run(sweep("")) })
		if c.wantNotice(`cleared up after the interrupted "deploy s"`); len(c.healthy("s_app")) != 8 {
			c.t.Errorf("it runs on %v", c.running("s_app"))
		}
	})
}

func TestCompatAnInterruptedMoveOfFormat1IsUndone(t *testing.T) {
	for writes := 8; writes <= 13; writes++ {
		onSwarm(t, unevenNodes, func(c *cluster) {
			c.replay("interrupted-move.jsonl", writes)
			c.wantStops(0, func() { c.run(sweep("")) })
			c.wantRunning("s_app", counts{"big": 1})
			if config := c.service("s_app").Spec.UpdateConfig; config.Delay != 0 || config.Order != swarm.UpdateOrderStartFirst {
				c.t.Errorf("after %d writes the update config is %+v", writes, config)
			}
		})
	}
}

func TestCompatHandlesOfFormat1GoWithTheNextChangeAndNoRestart(t *testing.T) {
	const wholeDeploy = 7
	for name, test := range map[string]struct {
		change operation
		stops  int
	}{
		"a scaling":     {scale("s_app", 2), 0},
		"a new version": {deploy("s", app("app", "START=2s", 1, startFirst)), 1},
	} {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, unevenNodes, func(c *cluster) {
				c.replay("interrupted-move.jsonl", wholeDeploy)
				// After an update by another tool, it takes a test to know that the tasks have the current login.
				c.must(c.dockerUpdate("s_app", "", func(*swarm.ServiceSpec) {}))
				if !c.hasOldHandles("s_app") {
					c.t.Fatal("the release's handles are not there")
				}
				if c.wantStops(test.stops, func() { c.run(test.change) }); c.hasOldHandles("s_app") {
					c.t.Error("they are still there")
				}
			})
		})
	}
}
