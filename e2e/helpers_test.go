package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// cluster is the lab as an operator on its manager uses it.
type cluster struct {
	*lab.Lab
	tb testing.TB
}

func freshCluster(tb testing.TB) cluster {
	tb.Helper()
	return cluster{freshLab(tb), tb}
}

func freshEngines(tb testing.TB) cluster {
	tb.Helper()
	return cluster{freshLabAs(tb, true), tb}
}

func (c cluster) in(tb testing.TB) cluster { return cluster{c.Lab, tb} }

// withImages puts the workload's images in place of V1 and V2.
var withImages = strings.NewReplacer("V1", lab.WorkloadV1, "V2", lab.WorkloadV2).Replace

// write puts a file on the manager.
func (c cluster) write(name, content string) {
	c.tb.Helper()
	must(c.tb, c.Manager.WriteFile(c.tb.Context(), name, []byte(withImages(content))))
}

// run runs a command line on the manager, and checks its exit code and that its output has each of the phrases.
func (c cluster) run(exitCode int, line string, phrases ...string) lab.Result {
	c.tb.Helper()
	result, err := c.Manager.Run(c.tb.Context(), "sh", "-c", line)
	must(c.tb, err)
	if result.ExitCode != exitCode {
		c.tb.Fatalf("%s: want exit code %d, got %v", line, exitCode, result)
	}
	for _, phrase := range phrases {
		if !strings.Contains(result.Stdout+result.Stderr, phrase) {
			c.tb.Errorf("%s: want %q in %v", line, phrase, result)
		}
	}
	return result
}

type counts = map[string]int

type plan struct {
	Strategy string
	Services []plannedService
	Moves    []struct{ Service, From, To string }
	Warnings []string
}

type plannedService struct {
	Name, Action, Reason string
	Nodes, Planned       counts
	Unplaced             int
}

func (p plan) service(name string) plannedService {
	return p.Services[slices.IndexFunc(p.Services, func(s plannedService) bool { return s.Name == name })]
}

// plan runs a swarmplace command that prints a plan.
func (c cluster) plan(arguments string) plan {
	c.tb.Helper()
	var p plan
	must(c.tb, json.Unmarshal([]byte(c.run(0, "swarmplace "+arguments+" --format json").Stdout), &p))
	return p
}

// deploy deploys a stack, and checks that it runs exactly as planned and that nothing of the steering is left.
func (c cluster) deploy(stack, content string, flags ...string) plan {
	c.tb.Helper()
	c.write(stack+".yml", content)
	p := c.plan(fmt.Sprintf("deploy %s.yml --settle 0s --timeout 2m %s", stack, strings.Join(flags, " ")))
	c.wantAsPlanned(p)
	must(c.tb, c.atRest(c.tb.Context()))
	return p
}

func (c cluster) wantAsPlanned(p plan) {
	c.tb.Helper()
	for _, service := range p.Services {
		if service.Planned != nil {
			c.tb.Errorf("%s drifted: %v", service.Name, p.Warnings)
		}
		c.wantRunning(service.Name, service.Nodes)
	}
}

func (c cluster) running(service string) counts {
	c.tb.Helper()
	got, err := c.Running(c.tb.Context(), service)
	must(c.tb, err)
	return got
}

func (c cluster) wantRunning(service string, want counts) {
	c.tb.Helper()
	if got := c.running(service); !maps.Equal(got, want) {
		c.tb.Errorf("%s runs on %v, want %v", service, got, want)
	}
}

func (c cluster) wait(what string, check func(context.Context) error) {
	c.tb.Helper()
	must(c.tb, lab.Wait(c.tb.Context(), what, check))
}

// steeringLabels lists the labels that close nodes, or point at them.
func (c cluster) steeringLabels(ctx context.Context) ([]string, error) {
	nodes, err := c.Manager.Engine.NodeList(ctx, client.NodeListOptions{})
	var labels []string
	for _, node := range nodes.Items {
		for label := range node.Spec.Labels {
			if words := strings.Split(label, "."); len(words) > 2 && words[0] == "swarmplace" && slices.Contains([]string{"steer", "pointer", "gate", "point"}, words[1]) {
				labels = append(labels, node.Description.Hostname+":"+label)
			}
		}
	}
	return labels, err
}

// atRest fails while a node has such a label, a service has a steering spec or would roll back to one, or the lock is held.
func (c cluster) atRest(ctx context.Context) error {
	if !c.IsSwarm() {
		return nil
	}
	labels, err := c.steeringLabels(ctx)
	if err != nil {
		return err
	}
	if len(labels) > 0 {
		return fmt.Errorf("nodes have the labels: %v", labels)
	}
	services, err := c.Manager.Engine.ServiceList(ctx, client.ServiceListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		for _, spec := range []*swarm.ServiceSpec{&service.Spec, service.PreviousSpec} {
			if spec != nil && spec.Labels["swarmplace.steering"] != "" {
				return fmt.Errorf("%s has a steering spec, or would roll back to one", spec.Name)
			}
		}
	}
	if _, err := c.Manager.Engine.ConfigInspect(ctx, "swarmplace-lock", client.ConfigInspectOptions{}); !errdefs.IsNotFound(err) {
		return errors.Join(errors.New("the lock is held"), err)
	}
	return nil
}

func (c cluster) service(name string) swarm.Service {
	c.tb.Helper()
	found, err := c.Manager.Engine.ServiceInspect(c.tb.Context(), name, client.ServiceInspectOptions{})
	must(c.tb, err)
	return found.Service
}

// taskIDs lists the tasks that Swarm wants running, of the given services or of all.
func (c cluster) taskIDs(services ...string) []string {
	c.tb.Helper()
	if !c.IsSwarm() {
		containers, err := c.Containers(c.tb.Context(), strings.Join(services, ""))
		must(c.tb, err)
		return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(containers))...)))
	}
	filters := client.Filters{}.Add("desired-state", "running")
	for _, service := range services {
		filters.Add("service", service)
	}
	tasks, err := c.Manager.Engine.TaskList(c.tb.Context(), client.TaskListOptions{Filters: filters})
	must(c.tb, err)
	var ids []string
	for _, task := range tasks.Items {
		ids = append(ids, task.ID)
	}
	slices.Sort(ids)
	return ids
}

// survivors counts the tasks of before that still run.
func (c cluster) survivors(before []string) int {
	c.tb.Helper()
	now := c.taskIDs()
	return len(slices.DeleteFunc(slices.Clone(before), func(id string) bool { return !slices.Contains(now, id) }))
}

// fingerprint changes whenever a service, node, secret, config or network is written to. It leaves out the log of events, which the agents keep.
func (c cluster) fingerprint() string {
	c.tb.Helper()
	if !c.IsSwarm() {
		return c.run(0, "grep -o 'generation.:[0-9]*' /var/lib/swarmplace/wanted.json; true").Stdout + strings.Join(c.taskIDs(), " ")
	}
	lines := strings.Split(c.run(0, `for kind in service node secret config; do
		ids=$(docker $kind ls -q)
		[ -z "$ids" ] || docker $kind inspect -f "$kind {{.ID}} {{.Version.Index}} {{.Spec.Name}}" $ids
	done | grep -v '^config .* swarmplace-events$'; docker network ls -qf scope=swarm`).Stdout, "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// wantNoWrites checks that do changes nothing in the cluster.
func (c cluster) wantNoWrites(do func()) {
	c.tb.Helper()
	before := c.fingerprint()
	do()
	if diff := cmp.Diff(before, c.fingerprint()); diff != "" {
		c.tb.Errorf("the cluster was written to:\n%s", diff)
	}
}

// hold takes memory from a node outside Swarm, and waits until its agent has seen that.
func (c cluster) hold(node string, mebibytes int64) *lab.Process {
	c.tb.Helper()
	held, err := c.Node(node).Hold(c.tb.Context(), lab.Load{MemoryBytes: mebibytes * lab.MiB})
	must(c.tb, err)
	must(c.tb, c.Node(node).WaitLoad(c.tb.Context(), func(load lab.NodeLoad) bool { return load.Used.MemoryBytes >= mebibytes*lab.MiB }))
	return held
}

func (c cluster) stopAgents() {
	c.tb.Helper()
	must(c.tb, c.Each(func(n *lab.Node) error { return n.KillAgent(c.tb.Context()) }))
}

// shape gives the nodes memory capacities, in MiB, through their agents. With
// replicas that declare a large demand, that decides the plan whatever the real load.
func (c cluster) shape(mebibytes map[string]int64) {
	c.tb.Helper()
	for name, size := range mebibytes {
		node := c.Node(name)
		must(c.tb, node.StopAgent(c.tb.Context()))
		must(c.tb, node.StartAgent(c.tb.Context(), "--capacity", fmt.Sprintf("cpus=8,memory=%dM", size)))
	}
	for name, size := range mebibytes {
		must(c.tb, c.Node(name).WaitLoad(c.tb.Context(), func(load lab.NodeLoad) bool { return load.Capacity.MemoryBytes == size*lab.MiB }))
	}
}
