package steering

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"
)

const (
	// FollowGap is well under the time that a container takes to start, which is all the time there is to move a pointer.
	FollowGap = 100 * time.Millisecond
	// relabelGap is how often a label that could not be written is tried again.
	relabelGap = time.Second
	// stallLimit is how long a rollout is followed while a task finds no node. It outlasts the 10 s that another gets to stop.
	stallLimit = 12 * time.Second
	// StartLimit is how long it is followed while a task starts. One that never does must not keep its own rollback waiting.
	StartLimit = 2 * time.Minute
)

// Rollout steers a rolling update, or a job. It has one write to the service, so that
// Swarm's rollback target is the version before, and otherwise works through node labels.
//
// Empty nodes are closed only while the first tasks are assigned. Nobody knows when Swarm will make
// a later one, so those are only pointed the way, which can neither stop a task nor block a failover.
type Rollout struct {
	Rules
	Target     Counts
	StartFirst bool
	// Batch is how many tasks Swarm replaces at once. Zero means all.
	Batch int
	// Points allows pointers, which have to be moved until the last task.
	Points bool
	// Drift is the first known reason why the replicas may end up off the target.
	Drift string
	// Placed is where the tasks were, at the last look, that are there to stay.
	Placed Counts

	earlier                                 map[string]bool
	isSteered, sent, following              bool
	wanted                                  Labels
	relabelledAt, stalledFrom, progressedAt time.Time
}

// NeedsHandle reports whether labels may be of use, so that the spec must have the handle that reads them.
func (r *Rollout) NeedsHandle(s Service) bool {
	if len(r.Open) < 2 || r.Target.Total() == 0 || !r.AllowsLabels() {
		return false
	}
	// Where every node has as many, the one that a task has just left is always the emptiest.
	isEven := !slices.ContainsFunc(r.Open, func(node string) bool { return r.Target[node] != r.Target[r.Open[0]] })
	refillsItself := isEven && !r.StartFirst && r.Target.Covers(s.active())
	return len(r.closable(s)) > 0 || r.canFollow() && r.Target.Total() > 1 && !refillsItself
}

func (r *Rollout) canFollow() bool { return r.Points && r.Batch > 0 && r.Spreads == 0 }

func (r *Rollout) closable(s Service) []string {
	if nodes := r.openBut(s.occupied(), r.Target); len(nodes) <= MaxClosed {
		return nodes
	}
	return nil
}

// GiveUp implements [Goal].
func (r *Rollout) GiveUp(reason string) { r.Points, r.Drift = false, cmp.Or(r.Drift, reason) }

// Follow makes the goal go on to the last task. Without it, the goal ends once the first have a node and all nodes are open.
func (r *Rollout) Follow() { r.following = true }

// Next implements [Goal].
func (r *Rollout) Next(s Service) Step {
	switch {
	case r.earlier == nil:
		r.earlier = s.taskIDs()
		r.isSteered = r.NeedsHandle(s)
		r.Points = r.Points && r.isSteered
		if r.isSteered {
			return Relabel{r.firstLabels(s)}
		}
		fallthrough
	case !r.sent:
		r.sent = true
		// Where no label was needed, that went by the nodes' counts of tasks, which the next service's update would change.
		if len(s.Labels) == 0 && !r.isSteered {
			return Send{}
		}
		return Send{assigned: r.firstTasks(s), earlier: r.earlier}
	}
	if placed := r.placed(s); placed.Total() > r.Placed.Total() || r.progressedAt.IsZero() {
		r.progressedAt = s.Now
	}
	r.Placed = r.placed(s)
	isOver := r.isOver(s)
	wanted := Labels{}
	if !isOver && r.canFollow() {
		wanted = r.pointers(s, nil).labels
	}
	isDue := !maps.Equal(wanted, r.wanted) || s.Now.Sub(r.relabelledAt) >= relabelGap
	switch {
	case isDue && !maps.Equal(wanted, s.Labels):
		r.wanted, r.relabelledAt = wanted, s.Now
		return Relabel{wanted}
	case isOver || !r.following:
		return nil
	}
	return Wait{FollowGap}
}

// firstTasks returns how many tasks Swarm makes as soon as it has the new version.
func (r *Rollout) firstTasks(s Service) int {
	outdated := len(s.where(func(task Task) bool { return task.holdsSlot() && task.Outdated }))
	replaced := min(outdated, cmp.Or(r.Batch, outdated))
	return min(r.Target.Total(), replaced+max(0, r.Target.Total()-len(s.slots())))
}

func (r *Rollout) firstLabels(s Service) Labels {
	closed := r.closable(s)
	if !r.canFollow() || r.firstTasks(s) != 1 {
		return closing(closed)
	}
	if open := r.pointers(s, nil); open.chance == 1 {
		return open.labels
	}
	return r.pointers(s, closed).labels
}

func (r *Rollout) isOver(s Service) bool {
	if r.stalledFrom = cmp.Or(r.stalledFrom, s.Now); !s.has(Unschedulable) || s.has(Stopping) {
		r.stalledFrom = s.Now
	}
	isClosed := slices.Contains(slices.Collect(maps.Values(s.Labels)), Closed)
	// A node that could not be opened must not keep a task waiting.
	if s.Halted || s.Now.Sub(r.stalledFrom) > stallLimit || isClosed && s.has(Unschedulable) && r.following {
		return true
	}
	if s.has(Starting) && s.Now.Sub(r.progressedAt) > StartLimit {
		r.Drift = cmp.Or(r.Drift, "the update was left to Swarm, since a task took over "+StartLimit.String()+" to start")
		return true
	}
	return r.Placed.Total() >= r.Target.Total() || !s.has(Waiting) && !s.has(Unschedulable) && !slices.ContainsFunc(s.slots(), r.awaitsUpdate(s))
}

// awaitsUpdate returns a test for a slot whose newest task is outdated.
func (r *Rollout) awaitsUpdate(s Service) func(slot) bool {
	updated := map[int]bool{}
	for _, task := range s.Tasks {
		updated[task.Slot] = updated[task.Slot] || task.holdsSlot() && !task.Outdated
	}
	return func(one slot) bool { return !updated[one.Slot] }
}

// placed counts the tasks that are there to stay.
func (r *Rollout) placed(s Service) Counts {
	return perNode(s.where(func(task Task) bool { return task.holdsSlot() && !task.Outdated }))
}

// These bound the labellings that are weighed for one task, and the writes that one of them takes.
const (
	maxSinglePointers = 4
	maxPointedNodes   = 16
)

// labelling is a set of labels, and the chance that it leads a rollout's next task to a node that is owed one.
type labelling struct {
	labels Labels
	chance float64
}

// pointers returns the best labels for the next task. Among equals it takes those that cost the fewest writes.
func (r *Rollout) pointers(s Service, closed []string) labelling {
	placed, old := r.placed(s), Counts{}
	// An old task with a new one beside it will have stopped by then.
	for _, one := range slices.DeleteFunc(s.slots(), func(one slot) bool { return one.tasks > 1 }) {
		if one.Outdated && one.isActive() {
			old[one.Node]++
		}
	}
	owed := slices.DeleteFunc(r.Target.Nodes(), func(node string) bool { return placed[node] >= r.Target[node] })
	shortfall := func(node string) int { return r.Target[node] - placed[node] - old[node] }
	slices.SortStableFunc(owed, func(a, b string) int { return shortfall(b) - shortfall(a) })

	choices := []Labels{closing(closed)}
	if current := s.Labels; len(closed) == 0 && !slices.Contains(slices.Collect(maps.Values(current)), Closed) {
		choices = append(choices, current)
	}
	if len(owed) <= maxPointedNodes {
		apart := closing(closed)
		for _, node := range owed {
			apart[node] = strconv.Itoa(slices.Index(r.Open, node)) // the same for a node throughout
		}
		choices = append(choices, apart)
	}
	singles := owed[:min(len(owed), maxSinglePointers)]
	// Several tasks at once would all follow a single pointer.
	if r.Batch > 1 && r.Target.Total()-placed.Total() > 1 {
		singles = nil
	}
	for _, node := range singles {
		choices = append(choices, Narrowing{Deny: closed, Point: node}.Labels())
	}
	best := labelling{chance: -1}
	for _, labels := range choices {
		const rounding = 1e-9
		if chance := r.chance(labels, placed, old, owed); chance > best.chance+rounding {
			best = labelling{labels, chance}
		}
	}
	if best.chance > 1-1e-9 {
		best.chance = 1
	}
	return best
}

// chance averages over the old tasks that a stop-first update may stop next.
func (r *Rollout) chance(labels Labels, placed, old Counts, owed []string) float64 {
	have := maps.Clone(placed)
	for node, count := range old {
		have[node] += count
	}
	if r.StartFirst || old.Total() == 0 {
		return r.landsOn(owed, labels, have)
	}
	sum := 0.0
	for _, node := range old.Nodes() {
		have[node]--
		sum += float64(old[node]) * r.landsOn(owed, labels, have)
		have[node]++
	}
	return sum / float64(old.Total())
}

// landsOn returns the chance that the scheduler gives one more task to one of the nodes.
//
// It picks at random among the groups that are below an even share. Within one it takes
// the node with the fewest tasks of the service, and then with the fewest tasks of all.
func (r Rules) landsOn(nodes []string, labels Labels, have Counts) float64 {
	emptiest := map[string][]string{}
	for _, node := range r.Open {
		group := labels[node]
		if group == Closed || r.Cap > 0 && have[node] >= r.Cap {
			continue
		}
		order := -1
		if best := emptiest[group]; len(best) > 0 {
			if order = have[node] - have[best[0]]; order == 0 {
				order = r.Others[node] - r.Others[best[0]]
			}
		}
		if order < 0 {
			emptiest[group] = []string{node}
		} else if order == 0 {
			emptiest[group] = append(emptiest[group], node)
		}
	}
	inGroup := Counts{}
	for node, count := range have {
		if emptiest[labels[node]] != nil {
			inGroup[labels[node]] += count
		}
	}
	sum, groups := 0.0, 0
	for _, group := range slices.Sorted(maps.Keys(emptiest)) {
		if inGroup[group]*len(emptiest) < inGroup.Total()+1 {
			wanted := slices.DeleteFunc(slices.Clone(emptiest[group]), func(node string) bool { return !slices.Contains(nodes, node) })
			sum, groups = sum+float64(len(wanted))/float64(len(emptiest[group])), groups+1
		}
	}
	return sum / float64(max(1, groups))
}
