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
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// causeData is the log's cause for a move that takes volumes along.
const causeData placement.Cause = "data"

// moveData moves the service of options.One with its volumes.
//
// The services run while most of it is copied, and no lock is held then. Under the lock they are stopped, the rest is copied and
// verified, and one write changes the home. Whenever the lock ends, by a failure or a death too, they start at the home on record.
func (e *Executor) moveData(ctx context.Context, options MoveOptions) (MoveResult, error) {
	cluster, err := e.Observe(ctx)
	if err != nil {
		return MoveResult{}, err
	}
	if homeOf(&cluster, options.One.Service) == options.One.To {
		return e.finishDataMove(ctx, &cluster, options)
	}
	var t *transfer
	op := operation[dataPlan]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[dataPlan], err error) {
		if cluster, err = e.ForMoves(ctx, view); err == nil {
			p.result, err = e.planDataMove(ctx, &cluster, options, nil)
		}
		if err == nil && options.isDue(p.result.Plan) {
			t = newTransfer(e, &cluster, p.result.groups[0], options)
			p.scope.Services, p.pulls, p.steps = t.services(), pullsFor(&cluster, decisionsFor(p.result.Plan.Steps)...), []step{t.firstRecord(p.result.Data[0])}
			for i := range p.pulls {
				p.pulls[i].isHarmless = false
			}
		}
		return p, err
	}
	op.announce = func(p dataPlan) { options.announce(p.MoveResult) }
	plan, err := run(ctx, e, op)
	if err != nil || !options.isDue(plan.Plan) {
		return plan.MoveResult, err
	}
	plan.WasMade = make([]bool, len(plan.Plan.Steps))
	if err = t.copyWhileRunning(ctx); err == nil {
		plan.Data[0].Stop, err = t.switchOver(ctx)
	}
	if err != nil {
		err = t.interrupted(ctx, err)
	} else {
		err = t.confirm(ctx)
	}
	if err := t.log(ctx, err); err != nil {
		return plan.MoveResult, err
	}
	plan.Data[0].Made = true
	err = e.moveTied(ctx, &cluster, &plan, options)
	plan.countMade()
	return plan.MoveResult, err
}

// moveTied makes the plan's other moves, which are of services that a rule or a network keeps with the data.
func (e *Executor) moveTied(ctx context.Context, cluster *observe.Cluster, plan *dataPlan, options MoveOptions) (err error) {
	tied := slices.DeleteFunc(slices.Clone(plan.Plan.Steps), func(step placement.Step) bool { return plan.takesData(step.Service) })
	moves := &moveReplicas{cluster: cluster, moves: decisionsFor(tied), settle: options.Settle, parallel: DefaultParallel, wasMade: make([]bool, len(tied))}
	if len(tied) > 0 {
		var scope backend.Scope
		for _, step := range tied {
			scope.Services = append(scope.Services, step.Service)
		}
		err = e.runOne(ctx, options.name(), scope, func(backend.Inventory) (step, error) { return moves, nil })
	}
	for i, step := range plan.Plan.Steps {
		if plan.WasMade[i] = plan.takesData(step.Service); !plan.WasMade[i] {
			plan.WasMade[i], moves.wasMade = moves.wasMade[0], moves.wasMade[1:]
		}
	}
	return err
}

// finishDataMove is for a service that is at its destination, perhaps by a move that was interrupted before it had seen it run there.
func (e *Executor) finishDataMove(ctx context.Context, cluster *observe.Cluster, options MoveOptions) (MoveResult, error) {
	g, to := groupOf(cluster, options.One.Service), cluster.Node(options.One.To)
	result := MoveResult{Plan: placement.MovePlan{Plan: placement.Plan{Strategy: placement.Auto}}}
	if to == nil {
		return MoveResult{}, noSuchNode(options.One.To)
	}
	if err := g.checkMovable(cluster); err != nil {
		return MoveResult{}, badinput.Mark(err)
	}
	arrived := cluster.Inventory().Copy(g.volumeNames()[0], to.ID)
	g.home = cluster.Inventory().NodeName(arrived.SourceID)
	isOpen := arrived.State == backend.CopyVerified && g.home != ""
	result.Warnings = []string{fmt.Sprintf("the data of %s is on %s already", options.One.Service, to.Name)}
	if isOpen {
		result.Warnings[0] += ", but the move has yet to see it run there"
	}
	if options.announce(result); !isOpen || !options.Apply {
		return result, nil
	}
	t := newTransfer(e, cluster, g, options)
	for i := range t.copies {
		t.copies[i].Sum = cluster.Inventory().Copy(t.copies[i].Volume, to.ID).Sum
	}
	if err := e.runOne(ctx, options.name(), backend.Scope{Services: g.services()}, func(backend.Inventory) (step, error) {
		return recordCopies(t.as(backend.CopyVerified, backend.CopyKept)), nil
	}); err != nil {
		return result, err
	}
	return result, t.log(ctx, t.confirm(ctx))
}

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
		move := autopilot.Decision{Service: name, From: t.from.Name, To: t.to.Name, Cause: causeData, Reason: "with " + strings.Join(t.volumes[name], ", ")}
		_ = t.logMove(ctx, move, failure) // that returns the failure
	}
	return failure
}

// drainWithData moves the held services, one group after another, and then drains the node as usual.
func (e *Executor) drainWithData(ctx context.Context, options MoveOptions) (MoveResult, error) {
	cluster, err := e.ObserveMounts(ctx)
	if err != nil {
		return MoveResult{}, err
	}
	plan, err := e.planDrainWithData(ctx, &cluster, options, map[string]wire.VolumeSize{})
	if err != nil {
		return MoveResult{}, err
	}
	if options.announce(plan.MoveResult); !options.isDue(plan.Plan) {
		return plan.MoveResult, nil
	}
	options.Planned, plan.WasMade = nil, make([]bool, len(plan.Plan.Steps))
	err = e.makeRoomForData(ctx, &cluster, &plan, options)
	for i := 0; i < len(plan.Data) && err == nil; i++ {
		one := options
		one.Drain, one.Force, one.mayStay, one.One = "", false, nil, placement.Move{Service: plan.Data[i].Services[0], To: plan.Data[i].To}
		one.Data.Overwrite = slices.ContainsFunc(plan.Data[i].Volumes, func(v MovedVolume) bool { return v.Replaces })
		var moved MoveResult
		if moved, err = e.moveData(ctx, one); err == nil && !moved.Plan.Fits() {
			err = errors.New(moved.Plan.Stuck[0].String())
		}
		if plan.markMade(moved); len(moved.Data) > 0 {
			plan.Data[i] = moved.Data[0]
		}
	}
	if options.WithData = false; err == nil {
		var rest MoveResult
		if rest, err = e.RebalanceOrDrain(ctx, options); err == nil && !options.isDue(rest.Plan) {
			err = fmt.Errorf("the node was not drained, because %s", rest.Plan.Stuck[0])
		}
		plan.markMade(rest)
	}
	return plan.MoveResult, err
}

// makeRoomForData makes all the moves that take no data along, if the data may need the room that some of them make.
func (e *Executor) makeRoomForData(ctx context.Context, cluster *observe.Cluster, plan *dataPlan, options MoveOptions) error {
	isForRoom := func(step placement.Step) bool { return step.Cause == placement.CauseRoom }
	if len(plan.Data) == 0 || len(plan.Plan.Yields) == 0 && !slices.ContainsFunc(plan.Plan.Steps, isForRoom) {
		return nil
	}
	var moves *moveReplicas
	var made MoveResult
	op := operation[struct{}]{name: options.name()}
	op.plan = func(ctx context.Context, view backend.View) (p planned[struct{}], err error) {
		if *cluster, err = e.ForMoves(ctx, view); err != nil {
			return p, err
		}
		if *plan, err = e.planDrainWithData(ctx, cluster, options, map[string]wire.VolumeSize{}); err != nil {
			return p, err
		}
		if plan.WasMade = make([]bool, len(plan.Plan.Steps)); !options.isDue(plan.Plan) {
			return p, fmt.Errorf("the node was not drained, because %s", plan.Plan.Stuck[0])
		}
		made.Plan.Steps = slices.DeleteFunc(slices.Clone(plan.Plan.Steps), func(step placement.Step) bool { return plan.takesData(step.Service) })
		moves = &moveReplicas{
			cluster: cluster, moves: decisionsFor(made.Plan.Steps), drained: options.Drain, settle: options.Settle, parallel: cmp.Or(options.Parallel, DefaultParallel),
		}
		others := plan.Plan.Plan
		others.Services = slices.DeleteFunc(slices.Clone(others.Services), func(s placement.ServicePlan) bool { return plan.takesData(s.Name) })
		p.scope.Node, p.pulls, p.steps = options.Drain, pullsFor(cluster, moves.moves...), afterYields(others, moves, false)
		return p, nil
	}
	_, err := run(ctx, e, op)
	if moves != nil {
		made.WasMade = moves.wasMade
		plan.markMade(made)
	}
	return err
}

// markMade takes in the moves that a part of the plan has made. Each part plans afresh, so one may have chosen another node.
func (p *dataPlan) markMade(part MoveResult) {
	for k, wasMade := range part.WasMade {
		made := part.Plan.Steps[k]
		for i, step := range p.Plan.Steps {
			if wasMade && !p.WasMade[i] && step.Service == made.Service && step.From == made.From {
				p.Plan.Steps[i].Move, p.Plan.Moves[i], p.WasMade[i] = made.Move, made.Move, true
				break
			}
		}
	}
	p.countMade()
}
