package operate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
)

// checkAtHome refuses to deploy a service that runs away from its home, since that would settle which copy is the real one.
func (e *Executor) checkAtHome(ctx context.Context, c *Comparison) error {
	var refusals []error
	for _, lost := range c.Cluster.LostHolds() {
		i := slices.IndexFunc(c.Diff.Changes, func(change diff.Change) bool { return change.Model.Name == lost.Service })
		if i < 0 || lost.RunsOn == "" || !c.Diff.Changes[i].Model.KeepsData() {
			continue
		}
		choice := func(node, meaning string) string {
			return fmt.Sprintf("\n  on %s, %s: %s\n    to go on with it: swarmplace data adopt %s %[1]s",
				node, meaning, e.DescribeCopy(ctx, &c.Cluster, c.Diff.Changes[i].Running, node), lost.Service)
		}
		refusals = append(refusals, fmt.Errorf("%s, and only you can say which copy is the real one:%s%s",
			lost.Fault(), choice(lost.Node, "its recorded home"), choice(lost.RunsOn, "where it runs")))
	}
	return badinput.Mark(errors.Join(refusals...))
}

// RestoreHold holds a service to its home again, if it is still there and a write would restart nothing.
func (e *Executor) RestoreHold(ctx context.Context, service string) error {
	op := operation[string]{name: "restore the hold of " + service}
	op.plan = func(ctx context.Context, view backend.View) (p planned[string], err error) {
		cluster, err := e.AddLoad(ctx, view)
		for _, lost := range cluster.LostHolds() {
			running, home := cluster.Service(lost.Service), cluster.Node(lost.Node)
			isSafe := home != nil && runsElsewhere(running, lost.Node) == "" && !running.Updating && cluster.Inventory().Barred[service] == ""
			if lost.Service == service && isSafe && isAllowed(running, *home) {
				p.result, p.scope.Services = lost.Node, []string{service}
				p.steps = []step{setHome{map[string][]string{service: lost.Volumes}, lost.Node}}
			}
		}
		return p, err
	}
	home, err := run(ctx, e, op)
	if home != "" && err == nil {
		e.noticef("%s is held to %s again; that overwrote the target of `docker service rollback`", service, home)
	}
	return err
}
