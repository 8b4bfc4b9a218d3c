package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

const gib = 1 << 30

type counts = map[string]int

// cluster is a Swarm in process, as an operator uses it.
type cluster struct {
	*memswarm.Swarm
	t      *testing.T
	docker *client.Client
	// agents is nil where none run.
	agents *agents
	// eventWrites counts the writes in which the agent has logged what others did.
	eventWrites atomic.Int64

	mu      sync.Mutex
	notices []string
}

func node(name string, memoryGiB int64, zone string) memswarm.Node {
	return memswarm.Node{Name: name, CPUs: 64, MemoryBytes: memoryGiB * gib, Labels: map[string]string{"zone": zone}}
}

// On these, eight replicas of 4 GiB balance at 5, 2 and 1.
var unevenNodes = []memswarm.Node{node("big", 40, "a"), node("mid", 16, "b"), node("small", 8, "b")}

var evenNodes = []memswarm.Node{node("n1", 32, "a"), node("n2", 32, "a"), node("n3", 32, "b"), node("n4", 32, "b")}

// onSwarm runs test on virtual time.
func onSwarm(t *testing.T, nodes []memswarm.Node, test func(*cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := memswarm.Start(t, nodes...)
		c := &cluster{Swarm: s, t: t, docker: s.Client()}
		defer func() {
			if t.Failed() {
				t.Log(c.history())
			}
		}()
		test(c)
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// operation is what one command does. Its result is the plan, with where the replicas are to be.
type operation func(context.Context, *coordinator.Coordinator) (coordinator.Result, error)

// command is one run of swarmplace.
type command struct {
	*memswarm.Connection
	// holder is the lock's, as a guard would know it.
	holder    string
	interrupt context.CancelFunc
	ctx       context.Context
	// afterUnlock, if set, is called each time that the lock has been given back.
	afterUnlock  func()
	requiresLive bool
	// onProgress, if set, sees each event that is no notice.
	onProgress func(coordinator.Event)
}

func (c *cluster) command() *command {
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Minute)
	c.t.Cleanup(cancel)
	return &command{Connection: c.Connect(), ctx: ctx, interrupt: cancel}
}

// kill ends the command with no chance to clear up.
func (m *command) kill() {
	m.Cut()
	m.interrupt()
}

func (c *cluster) connect(m *command) (*coordinator.Coordinator, error) {
	config := coordinator.Config{
		Docker: m.Client, AgentSocket: "/nonexistent", RequireLive: m.requiresLive,
		Guard: func(holder string) func() {
			if m.holder = holder; m.afterUnlock != nil {
				return m.afterUnlock
			}
			return func() {}
		},
		Notify: func(event coordinator.Event) {
			if event.Notice != "" {
				c.note(event.Notice)
			} else if m.onProgress != nil {
				m.onProgress(event)
			}
		},
	}
	if c.agents == nil {
		return coordinator.Connect(m.ctx, config)
	}
	return coordinator.ConnectThrough(m.ctx, config, c.agents.dial)
}

func (c *cluster) runAs(m *command, do operation) (coordinator.Result, error) {
	co, err := c.connect(m)
	if err != nil {
		return coordinator.Result{}, err
	}
	defer co.Close()
	return do(m.ctx, co)
}

func (c *cluster) note(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notices = append(c.notices, stamp(time.Now())+" "+text)
}

func stamp(at time.Time) string { return at.Format("15:04:05.000") }

// countNotices counts those with a phrase, from the given number on.
func (c *cluster) countNotices(since int, phrase string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Count(strings.Join(c.notices[since:], "\n"), phrase)
}

func (c *cluster) wantNotice(phrase string) {
	c.t.Helper()
	if c.countNotices(0, phrase) == 0 {
		c.t.Errorf("no notice says %q", phrase)
	}
}

// fail makes an operation that must fail with a phrase, and leave nothing behind.
func (c *cluster) fail(do operation, phrase string) {
	c.t.Helper()
	if _, err := c.runAs(c.command(), do); err == nil || !strings.Contains(err.Error(), phrase) {
		c.t.Errorf("got %v, want an error with %q", err, phrase)
	}
	c.must(c.atRest())
}

// writes makes an operation like run, and returns the IDs of the objects of a kind that it wrote to, in order.
func (c *cluster) writes(kind string, do operation) (ids []string) {
	c.t.Helper()
	m := c.command()
	m.AfterWrite(func(write memswarm.Write) {
		if write.Kind == kind {
			ids = append(ids, write.ID)
		}
	})
	result, err := c.runAs(m, do)
	c.must(errors.Join(err, c.asPlanned(result), c.atRest()))
	return ids
}

// start makes an operation in the background. wait returns its error.
func (c *cluster) start(m *command, do operation) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		_, err := c.runAs(m, do)
		done <- err
	}()
	return func() error { return <-done }
}

// run makes an operation that must succeed, land as planned and leave nothing behind.
func (c *cluster) run(do operation) coordinator.Result {
	c.t.Helper()
	result, err := c.runAs(c.command(), do)
	c.must(err)
	if !result.Plan.Fits() {
		c.t.Fatalf("it does not fit: %+v", result.Plan.Services)
	}
	c.must(c.asPlanned(result))
	c.must(c.atRest())
	return result
}

func (c *cluster) asPlanned(result coordinator.Result) error {
	for _, service := range result.Plan.Services {
		planned := counts{}
		for _, count := range service.Nodes {
			planned[count.Node] = count.Replicas
		}
		if got := c.running(service.Name); !maps.Equal(got, planned) && c.service(service.Name).Spec.Mode.Replicated != nil {
			return fmt.Errorf("%s runs on %v, and is planned on %v: %v", service.Name, got, planned, result.Outcomes)
		}
	}
	return nil
}

var options = coordinator.Options{DeployOptions: coordinator.DeployOptions{ResolveImage: "never"}}

func withLogin(login string) coordinator.Options {
	with := options
	with.RegistryAuth = func(string) (string, error) { return login, nil }
	return with
}

func load(stack string, services []string) (*compose.Stack, error) {
	file := "version: '3.8'\nservices:\n  " + strings.Join(services, "\n  ") + "\nvolumes: {data: {}, other: {}, own: {name: 'own-{{.Task.Slot}}'}}\n"
	if known, isKnown := loadedStacks.Load(stack + file); isKnown {
		return known.(*compose.Stack), nil
	}
	loaded, err := compose.Load(compose.Options{Name: stack, Files: []string{"-"}, Stdin: strings.NewReader(file)})
	if err == nil {
		loadedStacks.Store(stack+file, loaded)
	}
	return loaded, err
}

// loadedStacks saves loading a text twice, which takes longer than a deploy.
var loadedStacks sync.Map

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the heap is small, and collecting it took a sixth of the time
	m.Run()
}

// app is a line of a stack file. environment scripts its containers, and the rest goes under deploy.
func app(name, environment string, replicas int, deploy ...string) string {
	deploy = append(deploy, fmt.Sprint("replicas: ", replicas))
	return fmt.Sprintf("%s: {image: app, environment: [%s], deploy: {%s}}", name, environment, strings.Join(deploy, ", "))
}

const (
	large      = `labels: {swarmplace.demand.memory: 4G, swarmplace.demand.cpus: "0"}`
	startFirst = "update_config: {order: start-first}"
)

func deploy(stack string, services ...string) operation {
	return deployWith(options, stack, services...)
}

func deployWith(options coordinator.Options, stack string, services ...string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		loaded, err := load(stack, services)
		if err != nil {
			return coordinator.Result{}, err
		}
		return co.Deploy(ctx, loaded, options)
	}
}

func scale(service string, replicas int) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.Scale(ctx, map[string]uint64{service: uint64(replicas)}, options)
	}
}

func drain(node string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		moved, err := co.Move(ctx, coordinator.MoveOptions{Drain: node, Apply: true})
		return coordinator.Result{Plan: moved.Plan.Plan}, err
	}
}

func sweep(deadHolder string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return coordinator.Result{}, co.Sweep(ctx, deadHolder)
	}
}

// findings returns what doctor says of one check.
func (c *cluster) findings(check string) (found []coordinator.Finding) {
	c.t.Helper()
	_, err := c.runAs(c.command(), func(ctx context.Context, co *coordinator.Coordinator) (_ coordinator.Result, err error) {
		found, err = co.Examine(ctx, 0)
		return coordinator.Result{}, err
	})
	c.must(err)
	return slices.DeleteFunc(found, func(f coordinator.Finding) bool { return f.Check != check })
}

// dockerDeploy creates or updates a stack's services as Docker does, with one write each.
func (c *cluster) dockerDeploy(stack string, services ...string) {
	c.t.Helper()
	loaded, err := load(stack, services)
	c.must(err)
	for _, spec := range loaded.Services {
		spec.TaskTemplate.Networks = nil
		_, err := c.docker.ServiceCreate(c.t.Context(), client.ServiceCreateOptions{Spec: spec})
		if errdefs.IsConflict(err) {
			err = c.dockerUpdate(spec.Name, "", func(current *swarm.ServiceSpec) { *current = spec })
		}
		c.must(err)
	}
}

func (c *cluster) dockerUpdate(name, login string, edit func(*swarm.ServiceSpec)) (err error) {
	for range 5 {
		var found client.ServiceInspectResult
		if found, err = c.docker.ServiceInspect(c.t.Context(), name, client.ServiceInspectOptions{}); err != nil {
			return err
		}
		edit(&found.Service.Spec)
		update := client.ServiceUpdateOptions{Version: found.Service.Version, Spec: found.Service.Spec, EncodedRegistryAuth: login}
		if _, err = c.docker.ServiceUpdate(c.t.Context(), name, update); err == nil {
			break
		}
	}
	return err
}

func (c *cluster) editNode(name string, edit func(*swarm.NodeSpec)) {
	c.t.Helper()
	found, err := c.docker.NodeInspect(c.t.Context(), "id"+name, client.NodeInspectOptions{})
	c.must(err)
	edit(&found.Node.Spec)
	_, err = c.docker.NodeUpdate(c.t.Context(), found.Node.ID, client.NodeUpdateOptions{Version: found.Node.Version, Spec: found.Node.Spec})
	c.must(err)
}

func (c *cluster) setAvailability(to swarm.NodeAvailability, names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.editNode(name, func(spec *swarm.NodeSpec) { spec.Availability = to })
	}
}

func (c *cluster) service(name string) swarm.Service {
	c.t.Helper()
	found, err := c.docker.ServiceInspect(c.t.Context(), name, client.ServiceInspectOptions{})
	c.must(err)
	return found.Service
}

func isHealthy(task memswarm.TaskEvent) bool {
	return task.State == swarm.TaskStateRunning && task.Desired == swarm.TaskStateRunning
}

// healthy returns a service's tasks that run and are meant to, by ID.
func (c *cluster) healthy(service string) map[string]memswarm.TaskEvent {
	tasks := map[string]memswarm.TaskEvent{}
	for _, event := range c.Events() {
		if tasks[event.TaskID] = event; event.Service != service || !isHealthy(event) {
			delete(tasks, event.TaskID)
		}
	}
	return tasks
}

func (c *cluster) running(service string) counts {
	nodes := counts{}
	for _, task := range c.healthy(service) {
		nodes[task.Node]++
	}
	return nodes
}

func (c *cluster) wantRunning(service string, want counts) {
	c.t.Helper()
	if got := c.running(service); !maps.Equal(got, want) {
		c.t.Errorf("%s runs on %v, want %v", service, got, want)
	}
}

func (c *cluster) eventually(what string, isSo func() bool) {
	c.t.Helper()
	for started := time.Now(); !isSo(); time.Sleep(250 * time.Millisecond) {
		if time.Since(started) > 5*time.Minute {
			c.t.Fatal("still waiting for", what)
		}
	}
}

func (c *cluster) awaitRunning(service string, replicas int) {
	c.t.Helper()
	c.eventually(fmt.Sprint(replicas, " of ", service), func() bool { return len(c.healthy(service)) == replicas })
}

// stops returns the events at which a healthy task ceased to be one, from the given number of events on.
// fewest is the lowest number of healthy tasks that each service had meanwhile.
func (c *cluster) stops(since int) (stops []memswarm.TaskEvent, fewest counts) {
	wasHealthy, healthy, fewest := map[string]bool{}, counts{}, counts{}
	events := c.Events()
	for i, event := range events {
		if i == since {
			fewest = maps.Clone(healthy)
		}
		if isHealthy(event) && !wasHealthy[event.TaskID] {
			healthy[event.Service]++
		} else if !isHealthy(event) && wasHealthy[event.TaskID] {
			if healthy[event.Service]--; i >= since {
				stops, fewest[event.Service] = append(stops, event), min(fewest[event.Service], healthy[event.Service])
			}
		}
		wasHealthy[event.TaskID] = isHealthy(event)
	}
	if since == len(events) {
		return nil, healthy
	}
	return stops, fewest
}

// wantStops checks that do stops exactly so many healthy tasks, of all services.
func (c *cluster) wantStops(want int, do func()) (fewest counts) {
	c.t.Helper()
	since := len(c.Events())
	do()
	time.Sleep(time.Minute) // Swarm acts on a write well within this
	stops, fewest := c.stops(since)
	if len(stops) != want {
		c.t.Errorf("%d healthy tasks were stopped, want %d: %+v", len(stops), want, stops)
	}
	return fewest
}

// isSteering reports whether a spec has anything of ours but a handle, which does nothing at rest.
func isSteering(spec *swarm.ServiceSpec) bool {
	if spec == nil {
		return false
	}
	text := fmt.Sprint(spec.Labels, spec.UpdateConfig)
	if placement := spec.TaskTemplate.Placement; placement != nil {
		text += fmt.Sprint(placement.Constraints, placement.Platforms)
		for _, preference := range placement.Preferences {
			text += preference.Spread.SpreadDescriptor
		}
	}
	traces := []string{"swarmplace.steering", "Node.Id", "swarmplace.node.", "none swarmplace", "24h0m0s"}
	return slices.ContainsFunc(traces, func(trace string) bool { return strings.Contains(text, trace) })
}

// atRest fails if anything of an operation is left.
func (c *cluster) atRest() error {
	ctx := c.t.Context()
	if _, err := c.docker.ConfigInspect(ctx, "swarmplace-lock", client.ConfigInspectOptions{}); !errdefs.IsNotFound(err) {
		return fmt.Errorf("the lock is held (%w)", err)
	}
	nodes, err := c.docker.NodeList(ctx, client.NodeListOptions{})
	c.must(err)
	for _, node := range nodes.Items {
		for label := range node.Spec.Labels {
			isLasting := strings.HasPrefix(label, "swarmplace.node.") || strings.HasPrefix(label, "swarmplace.meets.") || strings.HasPrefix(label, "swarmplace.attribute.")
			if strings.HasPrefix(label, "swarmplace.") && !isLasting {
				return fmt.Errorf("%s has the label %s", node.Description.Hostname, label)
			}
		}
	}
	services, err := c.docker.ServiceList(ctx, client.ServiceListOptions{})
	c.must(err)
	for _, service := range services.Items {
		if isSteering(&service.Spec) || isSteering(service.PreviousSpec) {
			return fmt.Errorf("%s has a steering spec, or would roll back to one", service.Spec.Name)
		}
	}
	return nil
}

// history is the end of what happened, for a test that has failed.
func (c *cluster) history() string {
	lines := slices.Clone(c.notices)
	for _, e := range c.Events() {
		if slices.Contains([]swarm.TaskState{"assigned", "running", "failed", "rejected"}, e.State) || e.State == "pending" && e.Err != "" {
			lines = append(lines, fmt.Sprintf("%s   %s.%d %.5s on %s: %s, wanted %s %s", stamp(e.At), e.Service, e.Slot, e.TaskID, e.Node, e.State, e.Desired, e.Err))
		}
	}
	for _, change := range c.SpecChanges() {
		line := fmt.Sprintf("%s  spec of %s: %v", stamp(change.At), change.Spec.Name, change.Spec.TaskTemplate.ContainerSpec.Env)
		if mode, p := change.Spec.Mode.Replicated, change.Spec.TaskTemplate.Placement; mode != nil && p != nil {
			line += fmt.Sprintf(" ×%d %v cap %d, %d preferences %v steered %t", *mode.Replicas, p.Constraints, p.MaxReplicas, len(p.Preferences), p.Platforms, isSteering(&change.Spec))
		}
		lines = append(lines, line)
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:12], b[:12]) })
	return strings.Join(lines[max(0, len(lines)-120):], "\n")
}
