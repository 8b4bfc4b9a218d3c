package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// switchOver stops the services, copies the rest, and starts them at the destination. It returns how long they were stopped.
func (t *transfer) switchOver(ctx context.Context) (time.Duration, error) {
	var stoppedAt time.Time
	op := operation[struct{}]{name: t.options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[struct{}], err error) {
		cluster, err := t.ForMoves(ctx, view)
		if err != nil {
			return p, err
		}
		// Hours may have passed.
		if c := t.copies[0]; cluster.Inventory().Copy(c.Volume, c.NodeID).Ticket != c.Ticket {
			return p, errors.New("another command has taken it over")
		}
		plan, err := t.planDataMove(ctx, &cluster, t.options, t.sizes)
		switch {
		case err != nil:
			return p, err
		case !plan.Plan.Fits():
			return p, errors.New(plan.Plan.Stuck[0].String())
		case plan.groups[0].home != t.home || !maps.EqualFunc(plan.groups[0].volumes, t.volumes, slices.Equal):
			return p, errors.New("the services or their volumes have changed meanwhile")
		}
		p.scope.Services = t.services()
		p.steps = []step{t.reservation(&cluster), stepFunc(func(ctx context.Context, lock backend.Lock) error {
			t.noticef("stopping %s", t.names())
			stoppedAt = t.Now()
			return t.handOver(ctx, lock)
		})}
		return p, nil
	}
	_, err := run(ctx, t.Executor, op)
	return t.Now().Sub(stoppedAt), err
}

// reservation keeps room for the services on both nodes, since either may be where they start.
func (t *transfer) reservation(cluster *observe.Cluster) (r reserve) {
	for _, name := range t.services() {
		if s := cluster.Service(name); s != nil {
			nodes := []placement.NodeCount{{Node: t.from.Name, Replicas: s.Replicas}, {Node: t.to.Name, Replicas: s.Replicas}}
			r.services = append(r.services, placement.ServicePlan{Name: name, Action: placement.Relocate, Nodes: nodes})
		}
	}
	return r
}

func (t *transfer) handOver(ctx context.Context, lock backend.Lock) error {
	if err := lock.Stop(ctx, t.volumes, t.from.Name); err != nil {
		return err
	}
	if _, err := t.pass(ctx, true); err != nil {
		return err
	}
	if err := t.Backend.RecordCopies(ctx, t.as(backend.CopyVerified, backend.CopyKept)...); err != nil {
		return err
	}
	if err := lock.Rehome(ctx, t.volumes, t.to.Name); err != nil {
		return err
	}
	t.noticef("the copy is verified; starting %s on %s", t.names(), t.to.Name)
	return nil
}

// interrupted says where a failure has left the data.
func (t *transfer) interrupted(ctx context.Context, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), agentapi.Timeout)
	defer cancel()
	where := "`swarmplace data ls` shows which copy is the real one"
	if cluster, err := t.Observe(ctx); err == nil {
		where = "the real copy is on " + homeOf(&cluster, t.options.One.Service)
	}
	// It is no longer a fault of the input, once something has been written.
	return fmt.Errorf("the move of %s was not completed: %s\n%s; the same command goes on from here, and `swarmplace data prune` gives up", t.names(), cause.Error(), where)
}

// confirm waits for the services to run on the new copy. If they do not, and have not changed it, they go back to the old one.
func (t *transfer) confirm(ctx context.Context) error {
	failure := t.awaitOn(ctx, t.to.Name)
	if failure == nil {
		return t.Backend.RecordCopies(ctx, t.as("", backend.CopyStale)...)
	}
	if ctx.Err() != nil {
		return t.interrupted(ctx, context.Cause(ctx))
	}
	// The first look spares a service that is slowly coming up a needless stop.
	obstacle := t.checkUnchanged(ctx)
	if obstacle == nil {
		obstacle = t.goBack(ctx)
	}
	if obstacle != nil {
		return fmt.Errorf("%s did not turn healthy on %s: %s\nit stays there, and both copies are kept, since %s\n"+
			"  to go on with the new copy:  swarmplace data adopt %s %[2]s\n  to return to the old one, without what was written since:  swarmplace data adopt %[5]s %s",
			t.names(), t.to.Name, failure.Error(), obstacle.Error(), t.options.One.Service, t.from.Name)
	}
	if err := t.awaitOn(ctx, t.from.Name); err != nil {
		return fmt.Errorf("%s did not turn healthy on %s: %s\nit went back to its data on %s, but: %s", t.names(), t.to.Name, failure.Error(), t.from.Name, err.Error())
	}
	return fmt.Errorf("%s did not turn healthy on %s: %s\nit had written nothing, and runs on its data on %s again", t.names(), t.to.Name, failure.Error(), t.from.Name)
}

func (t *transfer) awaitOn(ctx context.Context, node string) error {
	limit := cmp.Or(t.options.Data.StartTimeout, DefaultStartTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took over %s (see --start-timeout)", limit))
	defer cancel()
	return t.awaitAt(ctx, t.services(), node, t.options.Settle)
}

func (t *transfer) checkUnchanged(ctx context.Context) error {
	for _, c := range t.copies {
		switch last, err := t.request(ctx, c, wire.CopyRequest{Action: wire.CopySum}, func(wire.CopyStatus) {}); {
		case err != nil:
			return fmt.Errorf("the new copy cannot be checked: %w", err)
		case last.Sum != c.Sum:
			return fmt.Errorf("the new copy of %s has been written to", c.Volume)
		}
	}
	return nil
}

func (t *transfer) goBack(ctx context.Context) error {
	return t.locked(ctx, t.options.name(), backend.Scope{Services: t.services()}, func(lock backend.Lock) error {
		cluster, err := t.AddLoad(ctx, lock)
		if err != nil {
			return err
		}
		// The room that it has left may have been taken, or its node drained.
		if old := cluster.Node(t.from.Name); old == nil || old.Down || old.Availability != placement.Active {
			return fmt.Errorf("%s is not active", t.from.Name)
		}
		if homeOf(&cluster, t.options.One.Service) != t.to.Name || cluster.Inventory().Copy(t.copies[0].Volume, t.from.ID).State != backend.CopyKept {
			return errors.New("another command has changed its home meanwhile")
		}
		if err := t.reservation(&cluster).run(ctx, t.Executor, lock); err != nil {
			return err
		}
		if err := lock.Stop(ctx, t.volumes, t.to.Name); err != nil {
			return err
		}
		if err := t.checkUnchanged(ctx); err != nil {
			return err
		}
		if err := lock.Rehome(ctx, t.volumes, t.from.Name); err != nil {
			return err
		}
		if err := t.Backend.RecordCopies(ctx, t.as(backend.CopyPartial, "")...); err != nil {
			t.noticef("the copy on %s is not recorded as unfinished: %v", t.to.Name, err)
		}
		return nil
	})
}

func (t *transfer) log(ctx context.Context, failure error) error {
	for _, name := range t.services() {
		move := autopilot.Decision{
			Began: t.began, Service: name, From: t.from.Name, To: t.to.Name, Cause: eventlog.CauseData, Reason: "with " + strings.Join(t.volumes[name], ", "),
		}
		_ = t.logMove(ctx, move, failure) // that returns the failure
	}
	return failure
}
