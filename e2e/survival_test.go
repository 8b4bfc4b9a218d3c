package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

func TestFailoverNeedsNoSwarmplace(t *testing.T) {
	c := freshCluster(t)
	// A preference, unlike a constraint, must not keep the task from going elsewhere.
	c.deploy("s", oneService("V1", 1, onWorkers, "labels: {swarmplace.prefer: node.hostname == small-1}"))
	c.wantRunning("s_app", counts{"small-1": 1})
	c.stopAgents()
	must(t, c.Node("small-1").Stop(t.Context()))
	c.wait("Swarm to restart the task elsewhere", func(ctx context.Context) error {
		now, err := c.Running(ctx, "s_app")
		if err == nil && now["big"]+now["small-2"] != 1 {
			err = fmt.Errorf("it runs on %v", now)
		}
		return err
	})
}

// startStalledDeploy starts an update that keeps a pointer on a node for an hour
// between two replicas, and returns once that is there.
func (c cluster) startStalledDeploy() *lab.Process {
	c.tb.Helper()
	const slowly = "update_config: {delay: 1h}"
	c.deploy("s", oneService("V1", 2, slowly))
	c.write("s.yml", oneService("V2", 2, slowly))
	deploy, err := c.Manager.Start(c.tb.Context(), lab.Command{Args: []string{"swarmplace", "deploy", "s.yml"}})
	must(c.tb, err)
	c.wait("the update to start with a pointer", func(ctx context.Context) error {
		labels, err := c.steeringLabels(ctx)
		if err == nil && (len(labels) == 0 || c.service("s_app").UpdateStatus == nil) {
			err = errors.New("not yet")
		}
		return err
	})
	return deploy
}

// killWithGuard kills a command and the guard that it started, as a power cut would.
func (c cluster) killWithGuard(command *lab.Process) {
	c.tb.Helper()
	children := c.run(0, fmt.Sprintf("grep -ls '^PPid:.%d$' /proc/[0-9]*/status || true", command.PID)).Stdout
	guard, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(children), "/proc/"), "/status"))
	must(c.tb, err)
	c.run(0, fmt.Sprintf("kill -9 %d %d", guard, command.PID))
}

func (c cluster) wantAtRestInTime() {
	c.tb.Helper()
	started := time.Now()
	ctx, cancel := context.WithTimeout(c.tb.Context(), promisedRecovery)
	defer cancel()
	must(c.tb, lab.Wait(ctx, "the cluster to be at rest", c.atRest))
	c.tb.Logf("at rest after %s", time.Since(started).Round(100*time.Millisecond))
}

func TestAnInterruptedDeployLeavesNothingBehind(t *testing.T) {
	long(t)
	t.Run("SIGTERM", func(t *testing.T) {
		c := freshCluster(t)
		deploy := c.startStalledDeploy()
		must(t, deploy.Signal(t.Context(), syscall.SIGTERM))
		result, err := deploy.Wait(t.Context())
		must(t, err)
		if result.ExitCode != 1 {
			t.Errorf("got %v", result)
		}
		must(t, c.atRest(t.Context()))
	})

	t.Run("kill -9 with no agents", func(t *testing.T) {
		c := freshCluster(t)
		c.stopAgents()
		must(t, c.startStalledDeploy().Kill(t.Context()))
		c.wantAtRestInTime()
	})

	t.Run("kill -9 of the guard too, with agents", func(t *testing.T) {
		c := freshCluster(t)
		c.killWithGuard(c.startStalledDeploy())
		c.wantAtRestInTime()
	})

	t.Run("kill -9 of everything, and then another command", func(t *testing.T) {
		c := freshCluster(t)
		c.stopAgents()
		c.killWithGuard(c.startStalledDeploy())
		c.deployWith(oneService("V1", 1), bySwarmplace) // which does not wait to learn whether the first is dead
		c.run(0, "swarmplace rm s", `waiting for "deploy s"`, `cleared up after the interrupted "deploy s"`)
		must(t, c.atRest(t.Context()))
	})
}
