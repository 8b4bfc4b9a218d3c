package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// change is what a plan does to one service. It is complete before the first write, and stays as it is.
type change struct {
	// wanted has the constraints that swarmplace adds for good: the required levels, and the hold to its home.
	wanted
	home    *home
	kind    placement.Change
	differs servicespec.Difference
	// isNewVersion says that the author's spec differs, leaving aside what swarmplace adds.
	isNewVersion bool
	// restartsAll says that Swarm will restart every task, though they are not changed.
	restartsAll bool
	planned     *placement.ServicePlan
	// atEnd is where the replicas are to end up, and afterWrite where they are to be before laterMoves are made.
	atEnd, afterWrite steering.Counts
	laterMoves        []placement.Move
	// doomed holds the IDs of the tasks that the write replaces.
	doomed map[string]bool
	// method matters only if needsWrite is set.
	needsWrite bool
	method     method
}

// method is how a change is made. Changes are made in this order, which frees room before it is needed.
type method int

const (
	// byAmending is one write that starts no task.
	byAmending method = iota
	byShrinking
	byRolling
	byGrowing
	// asJob is for a job that sets room aside. It is steered only roughly, so it could take the room of any change made after it.
	asJob
	// inTurns is for a job with tasks that wait for room. They would take that of any change made after it.
	inTurns
	// A global service needs no steering. It goes last, since no node can be labelled during its update.
	asGlobal
)

// rolls reports whether the change is one write, whose tasks are steered through node labels.
func (m method) rolls() bool { return m == byRolling || m == asJob }

// Prepare implements [backend.Target].
func (t *target) Prepare(ctx context.Context, planned diff.Diff, plan placement.Plan) (backend.Deployment, backend.Summary, error) {
	d := &Deployment{target: t, loginDigests: map[string]string{}}
	summary := backend.Summary{Diff: planned, Logins: map[string]string{}}
	summary.Diff.Changes = slices.Clone(planned.Changes)
	var refusals []error
	for i, w := range t.services {
		c, amended := d.changeOf(w, planned.Changes[i], plan)
		if amended.IsDue(plan) {
			c.chooseWrite(t.state, plan.Moves)
			d.Warn(d.riskOfHang(&c))
			refusals, summary.Writes = append(refusals, c.checkPaused()), true
		}
		d.changes = append(d.changes, &applied{change: c})
		summary.Diff.Changes[i], summary.Logins[w.spec.Name] = amended, c.login.token
		summary.LaterMoves = append(summary.LaterMoves, c.laterMoves...)
	}
	for _, name := range planned.Remove {
		d.pruned = append(d.pruned, t.state.service(name))
	}
	for _, write := range d.resourceWrites() {
		summary.Resources = append(summary.Resources, write.what)
	}
	isRelabelled := len(d.requirements().outdated(t.state.nodes)) > 0
	summary.Writes = summary.Writes || len(d.pruned)+len(summary.Resources) > 0 || d.homesChange() || isRelabelled
	summary.Warnings = t.Warnings
	if err := errors.Join(refusals...); err != nil || t.request.DryRun {
		return d, summary, badinput.Mark(err)
	}
	summary.ChangedByOthers = d.changedByOthers()
	return d, summary, d.checkSecrets(ctx)
}

// changeOf adds to a service what follows from its plan, and returns the difference that this makes.
func (d *Deployment) changeOf(w wanted, compared diff.Change, plan placement.Plan) (change, diff.Change) {
	c := change{wanted: w, kind: compared.Model.Change, planned: diff.PlanOf(plan, compared.Model.Name), atEnd: steering.Counts{}}
	c.isNewVersion = w.current == nil || len(compared.Fields) > 0
	for _, count := range c.planned.Nodes {
		c.atEnd[d.state.nodeIDs[count.Node]] = count.Replicas
	}
	c.spec = servicespec.Clone(&w.spec)
	rules := c.spec.TaskTemplate.Placement
	rules.Constraints = append(rules.Constraints, levelConstraints(c.model.Require)...)
	if c.planned.Home != "" {
		c.home = new(d.state.homeAt(c.planned.Home, c.model.Volumes))
		rules.Constraints = append(rules.Constraints, holdConstraint(c.home.NodeID))
		c.model.Constraints = append(slices.Clone(c.model.Constraints), holdConstraint(c.home.NodeID))
	}
	if c.current == nil || c.deferred {
		return c, compared
	}
	after, before := d.state.comparable(c.spec), d.state.comparable(steering.WithoutHandles(c.current.Spec))
	c.differs = after.Against(before)
	d.Warn(d.weighLogin(&c))
	if hasFailedTrial(c.current) && c.kind != placement.Replaced && (len(c.differs) > 0 || c.login.changed) {
		c.restartsAll = true
		d.Warn(c.spec.Name + " will be restarted: " + olderEngineBar)
	}
	if c.login.changed {
		after[servicespec.LoginField] = "new"
	}
	if c.restartsAll {
		compared.Model.Change = placement.Replaced
	}
	return c, compared.Between(after, before)
}

func (c *change) replacesAll() bool { return c.kind == placement.Replaced || c.restartsAll }

// checkPaused refuses a write that would resume a failed rollout.
func (c *change) checkPaused() error {
	isPaused := c.current != nil && swarmrules.UpdateStateOf(c.current) == api.UpdateStatePaused
	if !isPaused || c.deferred || c.kind == placement.Replaced || !swarmrules.HasNewVersion(c.current, c.tasks) {
		return nil
	}
	return fmt.Errorf("service %s: its last update is paused, and this change would resume it; "+
		"deploy a version that works, or run `swarmplace rollback %s`", c.spec.Name, c.model.Stack)
}

// riskOfHang warns of a write that gives an old scheduler several tasks at once under the user's own nested preferences.
func (d *Deployment) riskOfHang(c *change) string {
	if c.current == nil || len(c.model.Spread) < 2 || swarmrules.NestsSafely(d.state.nodes) {
		return ""
	}
	atOnce := max(0, c.afterWrite.Total()-len(c.tasks.Live()))
	if config := c.spec.UpdateConfig; c.method.rolls() && config != nil && config.Parallelism != 1 {
		atOnce = c.afterWrite.Total()
	} else if c.method.rolls() {
		atOnce++
	}
	if atOnce < 2 || !c.method.rolls() && !d.hasLogin(c) {
		return ""
	}
	return c.spec.Name + " has several spread preferences and gets several tasks at once, which can hang Swarm's scheduler before Engine 28.3, " +
		"whichever tool sends it; keep one preference, change one replica at a time, or upgrade the managers"
}

// chooseWrite divides the change between a write and later moves. A write can
// empty a node that no longer qualifies; any other move is made by itself.
func (c *change) chooseWrite(state *State, moves []placement.Move) {
	nodes := map[string]placement.Node{}
	for _, node := range state.modelNodes() {
		nodes[node.ID] = node
	}
	c.doomed, c.afterWrite = c.doomedTasks(state, nodes), maps.Clone(c.atEnd)
	for _, move := range moves {
		from, to := state.nodeIDs[move.From], state.nodeIDs[move.To]
		if move.Service == c.spec.Name && !c.replacesAll() && (len(c.doomed) == 0 || swarmrules.Meets(nodes[from], &c.model)) {
			c.laterMoves = append(c.laterMoves, move)
			c.afterWrite[from]++
			c.afterWrite[to]--
		}
	}
	c.method = c.chooseMethod()
	c.needsWrite = len(c.differs) > 0 || c.login.changed || c.current == nil || len(c.laterMoves) == 0
}

// doomedTasks returns the IDs of the tasks that Swarm will replace, whether or not their template differs.
func (c *change) doomedTasks(state *State, nodes map[string]placement.Node) map[string]bool {
	doomed := map[string]bool{}
	if c.restartsAll {
		for _, task := range state.hasOldLogin(c.current) {
			doomed[task.ID] = true
		}
	}
	for _, task := range c.tasks {
		// Swarm also replaces a task that has no node yet, for any change of placement.
		mustLeave := swarmrules.IsLive(task) && c.differs.Under(servicespec.PlacementFields) && (task.NodeID == "" || !swarmrules.Meets(nodes[task.NodeID], &c.model))
		if mustLeave || c.restartsAll && hasFailedTrial(c.current) || c.differs.AltersEndpoint() || servicespec.IsJob(&c.spec) {
			doomed[task.ID] = true
		}
	}
	return doomed
}

func (c *change) chooseMethod() method {
	switch {
	case servicespec.IsGlobal(&c.spec):
		return asGlobal
	case servicespec.IsJob(&c.spec) && c.planned.Unplaced > 0:
		return inTurns
	case servicespec.IsJob(&c.spec) && swarmrules.SetsRoomAside(&c.model) && !c.tasks.Any(swarmrules.IsLive):
		return asJob
	case servicespec.IsJob(&c.spec) || c.replacesAll() || len(c.doomed) > 0:
		return byRolling
	case c.current == nil || servicespec.Replicas(&c.spec) > servicespec.Replicas(&c.current.Spec):
		return byGrowing
	case servicespec.Replicas(&c.spec) < servicespec.Replicas(&c.current.Spec):
		return byShrinking
	}
	return byAmending
}
