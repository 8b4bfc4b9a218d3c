package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// action is an operation with no plan.
func action(do func(context.Context, *coordinator.Coordinator) error) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return coordinator.Result{}, do(ctx, co)
	}
}

// ask returns the answer of a method that must succeed.
func ask[T any](c *cluster, method func(*coordinator.Coordinator, context.Context) (T, error)) (answer T) {
	c.t.Helper()
	c.succeed(action(func(ctx context.Context, co *coordinator.Coordinator) (err error) {
		answer, err = method(co, ctx)
		return err
	}))
	return answer
}

// succeed is like run, but does not compare the cluster with the plan.
func (c *cluster) succeed(do operation) coordinator.Result {
	c.t.Helper()
	result, err := c.runAs(c.command(), do)
	c.must(err)
	if !result.Plan.Fits() {
		c.t.Fatal("it does not fit:", describe(result))
	}
	return result
}

func optionsWith(edit func(*coordinator.Options)) coordinator.Options {
	with := options
	edit(&with)
	return with
}

var (
	pruning    = optionsWith(func(o *coordinator.Options) { o.Prune = true })
	replanning = optionsWith(func(o *coordinator.Options) { o.Replan = true })
	explaining = optionsWith(func(o *coordinator.Options) { o.Explain = true })
)

// withKeys adds keys, outside deploy, to a line from [app].
func withKeys(service string, keys ...string) string {
	return strings.Replace(service, "deploy: {", strings.Join(keys, ", ")+", deploy: {", 1)
}

func withImage(image, service string) string {
	return strings.Replace(service, "image: app", fmt.Sprintf("image: %q", image), 1)
}

func withVolume(service string) string { return withKeys(service, "volumes: ['data:/data']") }

func constrained(constraints ...string) string {
	return "placement: {constraints: [" + strings.Join(constraints, ", ") + "]}"
}

func planWith(options coordinator.Options, stack string, services ...string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		loaded, err := load(stack, services)
		if err != nil {
			return coordinator.Result{}, err
		}
		return co.Plan(ctx, loaded, options)
	}
}

func rollBack(stack string) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.Rollback(ctx, stack, options)
	}
}

var removeStack = action(func(ctx context.Context, co *coordinator.Coordinator) error {
	found, err := co.Remove(ctx, "s")
	if err == nil && !found {
		err = errors.New("the stack s was not found")
	}
	return err
})

func activate(node string) operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) error { return co.Activate(ctx, node) })
}

func adopt(service, node string) operation {
	return action(func(ctx context.Context, co *coordinator.Coordinator) error {
		_, err := co.Adopt(ctx, service, node, false)
		return err
	})
}

// moveWith keeps the whole result in moved.
func moveWith(options coordinator.MoveOptions, moved *coordinator.MoveResult) operation {
	return func(ctx context.Context, co *coordinator.Coordinator) (_ coordinator.Result, err error) {
		*moved, err = co.Move(ctx, options)
		return coordinator.Result{Plan: moved.Plan.Plan, Warnings: moved.Warnings}, err
	}
}

func rebalance() operation {
	return moveWith(coordinator.MoveOptions{Apply: true}, new(coordinator.MoveResult))
}

func (c *cluster) observe() coordinator.Cluster {
	c.t.Helper()
	return ask(c, (*coordinator.Coordinator).Observe)
}

// decisions returns the log as lines such as "moved s_app n1>n2 drain".
func (c *cluster) decisions() (lines []string) {
	c.t.Helper()
	for _, d := range ask(c, (*coordinator.Coordinator).Decisions) {
		line := fmt.Sprintf("%s %s %s>%s %s", d.Outcome, d.Service, d.From, d.To, d.Cause)
		if d.Automatic {
			line += " automatic"
		}
		lines = append(lines, line)
	}
	return lines
}

// describe has all that a result says in words.
func describe(result coordinator.Result) string {
	lines := slices.Concat(result.Warnings, result.Review.Resources)
	for _, warning := range result.Plan.Warnings {
		lines = append(lines, warning.String())
	}
	for _, service := range result.Plan.Services {
		lines = append(lines, fmt.Sprintf("%s %s by %s: %s", service.Action, service.Name, service.Strategy, service.Demand))
		for _, verdict := range service.Verdicts {
			lines = append(lines, verdict.Node+": "+verdict.Why())
		}
	}
	if diagnosis := result.Plan.Diagnosis; diagnosis != nil {
		for _, remedy := range diagnosis.Remedies {
			lines = append(lines, remedy.String())
		}
	}
	return strings.Join(lines, "\n")
}

func (c *cluster) wantPhrases(text string, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			c.t.Errorf("want %q in:\n%s", phrase, text)
		}
	}
}

func wantEqual[T any](c *cluster, what string, got, want T) {
	c.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (c *cluster) wantNoWrites(do func()) {
	c.t.Helper()
	writes := func() int64 { return c.Writes() - c.eventWrites.Load() }
	before := writes()
	if do(); writes() != before {
		c.t.Errorf("the cluster got %d writes", writes()-before)
	}
}

// wantRefused checks that do is turned down as bad input, before any write.
func (c *cluster) wantRefused(do operation, phrases ...string) {
	c.t.Helper()
	c.wantNoWrites(func() {
		c.t.Helper()
		_, err := c.runAs(c.command(), do)
		if !badinput.Is(err) {
			c.t.Errorf("got %v, want a refusal", err)
		}
		c.wantPhrases(fmt.Sprint(err), phrases...)
	})
}

// wantNoFit checks that do has a plan that does not fit, and writes nothing.
func (c *cluster) wantNoFit(do operation, phrases ...string) (result coordinator.Result) {
	c.t.Helper()
	c.wantNoWrites(func() {
		c.t.Helper()
		var err error
		if result, err = c.runAs(c.command(), do); err != nil || result.Plan.Fits() {
			c.t.Errorf("want a plan that does not fit, got %v with %+v", err, result.Plan)
		}
		c.wantPhrases(describe(result), phrases...)
	})
	return result
}

// wantUnchanged checks that do finds nothing to do, and writes nothing.
func (c *cluster) wantUnchanged(do operation) (result coordinator.Result) {
	c.t.Helper()
	c.wantNoWrites(func() { result = c.succeed(do) })
	for _, service := range result.Plan.Services {
		if service.Action != placement.None {
			c.t.Errorf("the action for %s is %s: %+v", service.Name, service.Action, result.Review)
		}
	}
	return result
}

// wantKept checks how many of a service's healthy tasks are still so after do.
func (c *cluster) wantKept(service string, want int, do func()) {
	c.t.Helper()
	kept := c.healthy(service)
	do()
	now := c.healthy(service)
	for id := range kept {
		if _, isKept := now[id]; !isKept {
			delete(kept, id)
		}
	}
	if len(kept) != want {
		c.t.Errorf("%s kept %d tasks, want %d", service, len(kept), want)
	}
}

// nodeOf returns the first of a service's nodes.
func (c *cluster) nodeOf(service string) string {
	c.t.Helper()
	nodes := slices.Sorted(maps.Keys(c.running(service)))
	if len(nodes) == 0 {
		c.t.Fatal(service, "does not run")
	}
	return nodes[0]
}

func (c *cluster) awaitOn(service string, want counts) {
	c.t.Helper()
	c.eventually(fmt.Sprint(service, " on ", want), func() bool { return maps.Equal(c.running(service), want) })
}

func (c *cluster) imageOf(service string) string {
	c.t.Helper()
	return c.service(service).Spec.TaskTemplate.ContainerSpec.Image
}

// dockerRemove removes services as Docker does, and waits until their tasks have stopped.
func (c *cluster) dockerRemove(services ...string) {
	c.t.Helper()
	for _, service := range services {
		_, err := c.docker.ServiceRemove(c.t.Context(), service, client.ServiceRemoveOptions{})
		c.must(err)
		c.awaitRunning(service, 0)
	}
}
