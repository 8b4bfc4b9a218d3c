package swarm

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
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
	// target is where the replicas are to end up, and afterWrite where they are to be before laterMoves are made.
	target, afterWrite steering.Counts
	laterMoves         []placement.Move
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
	// A global service needs no steering. It goes last, since no node can be labelled during its update.
	asGlobal
)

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
	return d, summary, d.checkSecrets(ctx)
}

// changeOf adds to a service what follows from its plan, and returns the difference that this makes.
func (d *Deployment) changeOf(w wanted, compared diff.Change, plan placement.Plan) (change, diff.Change) {
	c := change{wanted: w, kind: compared.Model.Change, planned: compared.In(plan), target: steering.Counts{}}
	c.isNewVersion = w.current == nil || len(compared.Fields) > 0
	for _, count := range c.planned.Nodes {
		c.target[d.state.nodeIDs[count.Node]] = count.Replicas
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

// chooseWrite divides the change between a write and later moves. A write can
// empty a node that no longer qualifies; any other move is made by itself.
func (c *change) chooseWrite(state *State, moves []placement.Move) {
	nodes := map[string]placement.Node{}
	for _, node := range state.modelNodes() {
		nodes[node.ID] = node
	}
	c.doomed, c.afterWrite = c.doomedTasks(state, nodes), maps.Clone(c.target)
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
		if mustLeave || c.differs.AltersEndpoint() || servicespec.IsJob(&c.spec) {
			doomed[task.ID] = true
		}
	}
	return doomed
}

func (c *change) chooseMethod() method {
	switch {
	case servicespec.IsGlobal(&c.spec):
		return asGlobal
	case servicespec.IsJob(&c.spec) || c.replacesAll() || len(c.doomed) > 0:
		return byRolling
	case c.current == nil || servicespec.Replicas(&c.spec) > servicespec.Replicas(&c.current.Spec):
		return byGrowing
	case servicespec.Replicas(&c.spec) < servicespec.Replicas(&c.current.Spec):
		return byShrinking
	}
	return byAmending
}

// Swarm stores registry credentials in the tasks' template, and never returns
// them. It lets a running task keep old credentials, or an old placement, but
// restarts one that differs from its service in both.

// login is the registry credentials that go with one change.
type login struct {
	// token is empty if none are to be sent.
	token string
	// changed says that the running service may have others.
	changed bool
}

// digestRounds makes guessing a password from the stored digest slow, at about 20 ms a registry.
const digestRounds = 100_000

func (d *Deployment) loginDigest(c *change) string {
	salt := servicespec.Stack(c.spec.Labels)
	if d.loginDigests[c.login.token] == "" {
		key, _ := pbkdf2.Key(sha256.New, c.login.token, []byte("swarmplace login "+salt), digestRounds, sha256.Size) // the lengths are valid
		d.loginDigests[c.login.token] = hex.EncodeToString(key)
	}
	return d.loginDigests[c.login.token]
}

// hasOldLogin returns the service's live tasks that started before its credentials last changed.
func (s *State) hasOldLogin(service *api.Service) swarmrules.TaskList {
	last, ours := s.lastDeployOf(service)
	return s.tasks[service.ID].Where(func(task *api.Task) bool {
		return ours && swarmrules.IsLive(task) && task.CreatedAt.Before(last.LoginAt)
	})
}

// hasLogin reports whether the service is known to have a registry login, or is about to get one.
func (d *Deployment) hasLogin(c *change) bool {
	if c.login.token != "" || c.current == nil {
		return c.login.token != ""
	}
	last, isOurs := d.state.lastDeployOf(c.current)
	return isOurs && last.Login != ""
}

// mayHaveOldLogin reports whether another tool may have changed the login under a running task.
// A task that differs in placement cannot have an old one, or Swarm would have restarted it.
func mayHaveOldLogin(service *api.Service, tasks swarmrules.TaskList) bool {
	return service.PreviousSpec != nil && tasks.Any(func(task *api.Task) bool {
		return swarmrules.IsLive(task) && task.CreatedAt.Before(service.UpdatedAt) && swarmrules.HasPlacementOf(service, task)
	})
}

// weighLogin decides whether new credentials can be sent, and what they, or earlier ones, do to the running tasks.
func (d *Deployment) weighLogin(c *change) (warning string) {
	if c.current == nil {
		return ""
	}
	last, ours := d.state.lastDeployOf(c.current)
	c.login.changed = c.login.token != "" && (!ours || last.Login != d.loginDigest(c))
	if c.kind == placement.Replaced {
		return ""
	}
	live, old := c.tasks.Live(), d.state.hasOldLogin(c.current)
	if c.login.changed && servicespec.IsJob(&c.spec) && len(c.differs) == 0 {
		c.login = login{}
		return "" // sending them would run the job again, and it gets them when it next runs
	}
	keepsPlacement := !c.differs.Under(servicespec.PlacementFields)
	differsInPlacement := func(task *api.Task) bool { return !swarmrules.HasPlacementOf(c.current, task) }
	if c.login.changed && len(live) > 0 && (!keepsPlacement || live.Any(differsInPlacement)) {
		c.login = login{}
		warning = c.spec.Name + " keeps the registry login that it has until its next version, because Swarm would restart it for a new one now"
	}
	if len(old) > 0 && !keepsPlacement {
		c.restartsAll = true
		return c.spec.Name + " will be restarted: Swarm does that when placement changes after the registry login has"
	}
	return warning
}
