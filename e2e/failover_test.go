package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// failoverSlack is how far apart two tasks may start that Swarm replaces at the same moment.
const failoverSlack = 5 * time.Second

const promptRestart = "restart_policy: {delay: 100ms}"

// failover times how long services take to run in full again after a node has died.
type failover struct {
	cluster
	node     string
	replicas int
	services []string
	began    time.Time
	// took has an entry for each service that is back.
	took map[string]time.Duration
}

func (c cluster) powerOff(node string, replicas int, services ...string) *failover {
	c.tb.Helper()
	must(c.tb, c.Node(node).Stop(c.tb.Context()))
	return &failover{c, node, replicas, services, time.Now(), map[string]time.Duration{}}
}

// missing looks at all the services, and returns those of the given ones that are not back.
func (f *failover) missing(services ...string) []string {
	for _, service := range f.services {
		if f.took[service] > 0 {
			continue
		}
		elsewhere := 0
		for node, count := range f.running(service) {
			if node != f.node {
				elsewhere += count
			}
		}
		if elsewhere >= f.replicas {
			f.took[service] = time.Since(f.began).Round(100 * time.Millisecond)
		}
	}
	return slices.DeleteFunc(slices.Clone(services), func(service string) bool { return f.took[service] > 0 })
}

func (f *failover) await(services ...string) {
	f.tb.Helper()
	f.wait("a failover", func(context.Context) error { return equal(strings.Join(f.missing(services...), " "), "") })
}

func TestFailoverIsPromptDuringASlowUpdate(t *testing.T) {
	c := freshCluster(t)
	// The replica has only one place to go: the worker that the service does not use.
	stack := func(image string) string {
		return oneService(image, 2, promptRestart, "update_config: {delay: 1h}",
			"placement: {max_replicas_per_node: 1, constraints: [node.role == worker]}")
	}
	c.deployWith(stack("V1"), deployers...)
	for _, d := range deployers {
		old := c.tasksIn(swarm.TaskStateRunning, d.app())
		c.startDeploy(d, stack("V2"))
		c.waitForFirstReplacement(old, d.app())
	}
	control, ours := byDocker.app(), bySwarmplace.app()
	// Each is on two of the three workers, so they share one.
	shared := slices.IndexFunc(c.Nodes, func(n *lab.Node) bool { return c.running(control)[n.Name] > 0 && c.running(ours)[n.Name] > 0 })

	f := c.powerOff(c.Nodes[shared].Name, 2, control, ours)
	f.await(control, ours)
	t.Logf("the replica was back after %s under docker, and %s under swarmplace", f.took[control], f.took[ours])
	if f.took[ours] > f.took[control]+failoverSlack {
		t.Error("the update by swarmplace held the failover up")
	}
}

// killInMidDeploy ends the command, its guard and every agent once the deploy has created so many services.
func (c cluster) killInMidDeploy(t *testing.T, name, stack string, creations int) {
	t.Helper()
	var wire tripwire
	err := errors.New("the deploy created too few services")
	wire.afterWrite = func(_ int, path string) {
		if !strings.HasSuffix(path, "/services/create") {
			return
		}
		creations--
		if creations == 0 {
			wire.cut()
			err = errors.Join(wire.command.Process.Kill(), c.Each(func(n *lab.Node) error { return n.KillAgent(t.Context()) }))
		}
	}
	result := wire.run(t, c, "deploy -c - "+name, stack)
	if err != nil {
		t.Fatalf("%v: %v", err, result)
	}
}

func TestFailoverAfterEverythingIsKilledInMidDeploy(t *testing.T) {
	const doomed, undoLabel = "small-1", "swarmplace.steering.undo"
	c := freshCluster(t)
	// With this much room, load never outweighs the preference.
	c.shape(map[string]int64{doomed: 40 << 10})
	stack := func(services int) string {
		const labels = "labels: {swarmplace.prefer: node.hostname == " + doomed + "}"
		text := "version: \"3.8\"\nservices:\n"
		for i := range services {
			text += fmt.Sprintf("  app%d: {image: V1, deploy: {%s, %s}}\n", i, promptRestart, labels)
		}
		return text
	}
	servicesOf := func(d deployer) []string {
		return strings.Fields(c.run(0, "docker stack services --format {{.Name}} "+d.stack).Stdout)
	}
	// Docker takes no preference, so it is left no other node. A killed Docker deploy just leaves fewer services.
	const others = "for node in manager big small-2; do docker node update --availability %s $node || exit; done"
	c.run(0, fmt.Sprintf(others, "pause"))
	c.deployWith(stack(3), byDocker)
	c.waitFor(fmt.Sprintf(others, "active"))
	c.deployWith(stack(2), bySwarmplace)
	c.killInMidDeploy(t, bySwarmplace.stack, stack(6), 3)
	control, ours := servicesOf(byDocker), servicesOf(bySwarmplace)
	all := slices.Concat(control, ours)
	for _, service := range all {
		c.waitOn(service, counts{doomed: 1})
	}

	f := c.powerOff(doomed, 1, all...)
	f.await(control...)
	c.watchUntil(failoverSlack, func() bool { return len(f.missing(ours...)) == 0 })
	stuck := f.missing(ours...)
	t.Logf("docker: all %d services failed over; swarmplace: %d of %d; after %v", len(control), len(ours)-len(stuck), len(ours), f.took)

	narrowed := strings.Fields(c.run(0, "docker service ls --format {{.Name}} -f label="+undoLabel).Stdout)
	if len(narrowed) > 1 || len(stuck) > 0 && !slices.Equal(stuck, narrowed) {
		t.Fatalf("%v did not fail over, and %v have the label %s; want at most one, with the label", stuck, narrowed, undoLabel)
	}
	for _, service := range narrowed {
		c.run(0, fmt.Sprintf(`docker service inspect -f '{{index .Spec.Labels %q}}' %s | sh`, undoLabel, service))
		f.await(service)
	}
}
