package coordinator_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// plainCounts is keyed by host.
type plainCounts = map[string]int

// plainShorthand keeps the stacks short, and their updates quick.
var plainShorthand = strings.NewReplacer(
	"CHECKED", "healthcheck: {test: [CMD, health]}",
	"QUICK", "monitor: 100ms",
	"FREE", "labels: {swarmplace.network: independent}",
)

func (c *plainCluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *plainCluster) want(what string, got, want any) {
	c.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		c.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantText takes an error, or anything else that prints.
func (c *plainCluster) wantText(got any, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(got), phrase) {
			c.t.Errorf("got %v, want %q in it", got, phrase)
		}
	}
}

func (c *plainCluster) hasSaid(phrase string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Contains(strings.Join(c.said, "\n"), phrase)
}

func (c *plainCluster) wait(what string, isSo func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !isSo(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s, with the containers %v", what, c.versions(""))
		}
	}
}

// plainStacks saves loading a text twice, which takes longer than a deploy.
var plainStacks = map[[2]string]*compose.Stack{}

func (c *plainCluster) stack(name, text string) *compose.Stack {
	c.t.Helper()
	if stack := plainStacks[[2]string{name, text}]; stack != nil {
		return stack
	}
	stack, err := compose.Load(compose.Options{Files: []string{"-"}, Name: name, Stdin: strings.NewReader(plainShorthand.Replace(text))})
	c.must(err)
	// The files of secrets and configs may change.
	if len(stack.Secrets)+len(stack.Configs) == 0 {
		plainStacks[[2]string{name, text}] = stack
	}
	return stack
}

// try deploys the stack "s".
func (c *plainCluster) try(text string) (coordinator.Result, error) {
	c.t.Helper()
	return c.connect().Deploy(c.ctx(), c.stack("s", text), coordinator.Options{})
}

func (c *plainCluster) deploy(text string) coordinator.Result {
	c.t.Helper()
	return c.landed(c.try(text))
}

func (c *plainCluster) fail(text string, phrases ...string) {
	c.t.Helper()
	_, err := c.try(text)
	c.wantText(err, phrases...)
}

// start deploys in the background. wait returns the error.
func (c *plainCluster) start(ctx context.Context, text string) (wait func() error) {
	c.t.Helper()
	co, stack, done := c.connect(), c.stack("s", text), make(chan error, 1)
	go func() {
		_, err := co.Deploy(ctx, stack, coordinator.Options{})
		done <- err
	}()
	return func() error { return <-done }
}

// landed checks that an operation succeeded, and that the hosts have what it planned.
func (c *plainCluster) landed(result coordinator.Result, err error) coordinator.Result {
	c.t.Helper()
	c.must(err)
	if !result.Plan.Fits() {
		c.t.Fatalf("the plan does not fit: %+v", result.Plan)
	}
	for _, service := range result.Plan.Services {
		found := c.containers(service.Name)
		if slices.ContainsFunc(found, func(c plainContainer) bool { return c.env("EXIT_AFTER") != "" }) {
			continue
		}
		planned := plainCounts{}
		for _, count := range service.Nodes {
			planned[count.Node] = count.Replicas
		}
		c.want(service.Name+" as planned", c.running(service.Name), planned)
	}
	return result
}

func (c *plainCluster) move(options coordinator.MoveOptions) (coordinator.MoveResult, error) {
	c.t.Helper()
	options.Apply = true
	return c.connect().Move(c.ctx(), options)
}

func (c *plainCluster) drain(host string) {
	c.t.Helper()
	result, err := c.move(coordinator.MoveOptions{Drain: host})
	c.must(err)
	c.want("the drain fits", result.Plan.Fits(), true)
}

func (c *plainCluster) observe() coordinator.Cluster {
	c.t.Helper()
	cluster, err := c.connect().Observe(c.ctx())
	c.must(err)
	return cluster
}

func (c *plainCluster) waitUntilDown(host string) {
	c.t.Helper()
	c.wait(host+" to be down", func() bool {
		time.Sleep(time.Second)
		return slices.ContainsFunc(c.observe().Snapshot.Nodes, func(n placement.Node) bool { return n.Name == host && n.Down })
	})
}

func (c *plainCluster) decisions() (lines []string) {
	c.t.Helper()
	decisions, err := c.connect().Decisions(c.ctx())
	c.must(err)
	for _, d := range decisions {
		lines = append(lines, fmt.Sprintf("%s %s %s>%s %s", d.Outcome, d.Service, d.From, d.To, d.Cause))
	}
	return lines
}

// containers returns copies, by name, of a service's containers or of all. It leaves out the hosts that are off.
func (c *plainCluster) containers(service string) (found []plainContainer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.hosts {
		for _, container := range h.containers {
			if !h.isOff && (service == "" || container.service() == service) {
				found = append(found, *container)
			}
		}
	}
	slices.SortFunc(found, func(a, b plainContainer) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func (c *plainCluster) live(service string) []plainContainer {
	return slices.DeleteFunc(c.containers(service), func(c plainContainer) bool { return !c.runs() })
}

// only returns the one container of a service that runs.
func (c *plainCluster) only(service string) plainContainer {
	c.t.Helper()
	live := c.live(service)
	if len(live) != 1 {
		c.t.Fatalf("%s has %d running containers", service, len(live))
	}
	return live[0]
}

func (c *plainCluster) running(service string) plainCounts {
	counts := plainCounts{}
	for _, container := range c.live(service) {
		counts[container.host]++
	}
	return counts
}

func (c *plainCluster) waitOn(service string, want plainCounts) {
	c.t.Helper()
	c.wait(fmt.Sprint(service, " to run on ", want), func() bool { return maps.Equal(c.running(service), want) })
}

// versions counts the running containers by image.
func (c *plainCluster) versions(service string) map[string]int {
	counts := map[string]int{}
	for _, container := range c.live(service) {
		image, _, _ := strings.Cut(container.Config.Image, "@")
		counts[image]++
	}
	return counts
}

// survivors counts those of the containers that have run without a break.
func (c *plainCluster) survivors(before []plainContainer) int {
	return len(slices.DeleteFunc(c.live(""), func(now plainContainer) bool {
		return !slices.ContainsFunc(before, func(old plainContainer) bool { return old.Name == now.Name && old.started.Equal(now.started) })
	}))
}

// extremes returns the fewest and the most containers of a service that have run at once.
func (c *plainCluster) extremes(service string) [2]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return [2]int{c.fewest[service], c.most[service]}
}

// wantNoWrites checks that do changes neither the wanted state nor a host.
func (c *plainCluster) wantNoWrites(do func()) {
	c.t.Helper()
	type mark struct {
		State   wire.Stamp
		Changes int
	}
	look := func() (m mark) {
		c.on(c.hosts[0].name, func(h *plainHost) { m = mark{h.held, c.changes} })
		return m
	}
	before := look()
	do()
	c.want("writes", look(), before)
}

func plainActions(result coordinator.Result) string {
	var actions []string
	for _, service := range result.Plan.Services {
		actions = append(actions, service.Name+":"+string(service.Action))
	}
	return strings.Join(actions, " ")
}
