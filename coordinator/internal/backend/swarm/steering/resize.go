package steering

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
)

// maxRetries bounds the writes that only undo or repeat another.
const maxRetries = 60

// Resize brings a service to a replica count, and leaves it with the user's spec.
type Resize struct {
	Rules
	Replicas int
	// Target is where the replicas are to be. Without it, Swarm chooses.
	Target Counts
	// Slots gives the node that a new replica must have, by slot number. With any, replicas are added one at a time.
	Slots map[int]string
	// Drift is the first known reason why they may end up elsewhere.
	Drift string

	adding, finished, repeated, lowered bool
	retries                             int
	waitingSince                        time.Time
}

// GiveUp implements [Goal].
func (r *Resize) GiveUp(reason string) { r.Target, r.Drift = nil, cmp.Or(r.Drift, reason) }

// Next implements [Goal].
func (r *Resize) Next(s Service) Step {
	if r.finished {
		return r.resetRollback(s)
	}
	if !s.Steered && s.RollbackSteered && s.Replicas == r.Replicas && len(s.markedSlots()) == 0 && r.Target == nil {
		// Only the last write is missing. It must not come before the scheduler has seen the tasks of the one before.
		r.waitingSince = cmp.Or(r.waitingSince, s.Now)
		if !(Finish{r.Replicas}).isDone(s, s.Now.Sub(r.waitingSince)) && s.Now.Sub(r.waitingSince) < stepLimit {
			return Wait{lookGap}
		}
		r.finished = true
		return r.resetRollback(s)
	}
	step := r.clearMarks(s)
	if step == nil && r.Target != nil {
		switch {
		case s.Replicas < r.Replicas:
			step = r.add(s)
		case s.Replicas > r.Replicas:
			step = r.remove(s)
		}
	}
	if step == nil {
		r.finished = true
		return Finish{r.Replicas}
	}
	return step
}

// resetRollback follows the clean spec with another, so that the rollback target is no steering spec.
func (r *Resize) resetRollback(s Service) Step {
	// The scheduler forgets a task that has no node when its service is written to. So those are made by the last write.
	unplaced := len(slices.DeleteFunc(s.slots(), func(one slot) bool { return one.Node != "" }))
	switch {
	case r.lowered:
		r.lowered = false
		return Finish{r.Replicas}
	case !s.RollbackSteered || r.repeated:
		return nil
	}
	if r.repeated = true; unplaced > 0 && len(s.slots()) == r.Replicas {
		r.lowered = true
		return Lower{r.Replicas - unplaced}
	}
	return Repeat{}
}

// IsOneWrite reports whether Swarm reaches the target with no steering.
func (r *Resize) IsOneWrite(s Service) bool {
	trial := *r
	_, isFinish := trial.Next(s).(Finish)
	return isFinish
}

// clearMarks deals with the tasks that a steering spec has left without a node. Their slots are dropped, and added
// again if need be: Swarm's updater would replace them too, but only one by one, and with the user's delay between.
func (r *Resize) clearMarks(s Service) Step {
	if !s.Steered && len(s.markedSlots()) == 0 || r.retries > maxRetries {
		return nil
	}
	// Which slots a lower count removes depends on where this task is about to go.
	if s.has(Waiting) {
		if r.waitingSince = cmp.Or(r.waitingSince, s.Now); s.Now.Sub(r.waitingSince) < stepLimit {
			return Wait{lookGap}
		}
	} else {
		r.waitingSince = time.Time{}
	}
	if stuck := s.where(func(task Task) bool { return task.State == Unschedulable }); r.adding && len(stuck) > 0 {
		r.GiveUp("Swarm would not use the planned nodes: " + stuck[0].Err)
	}
	slots, marked := s.slots(), s.markedSlots()
	if len(marked) == 0 && len(slots) <= s.Replicas {
		return nil
	}
	empty := len(slices.DeleteFunc(slices.Clone(marked), func(one slot) bool { return one.Node != "" }))
	dropped := empty
	if r.Target == nil || areRemovable(marked, slots, surplus(slots, r.Target)) {
		dropped = max(empty, min(len(marked), len(slots)-r.Replicas))
	}
	if dropped < len(marked) || dropped == empty {
		if r.retries++; r.retries == maxRetries {
			r.GiveUp("Swarm kept marking other replicas than the planned ones")
		}
	}
	return Open{min(s.Replicas, len(slots)-dropped)}
}

func (r *Resize) add(s Service) Step {
	narrowing, count, isCertain := r.nextAdd(s, r.nextTarget(s))
	if !isCertain && !r.CanPoint() {
		r.Drift = cmp.Or(r.Drift, "a service with a registry login and a spread preference can be steered only to nodes that it is not on")
	} else if !isCertain {
		r.Drift = cmp.Or(r.Drift, spread.Limit)
	}
	replicas := min(r.Replicas, s.Replicas+count)
	if count == 0 || replicas == r.Replicas && r.isNeedless(narrowing) {
		return nil
	}
	r.adding = true
	return Add{narrowing, replicas}
}

// nextTarget is the target, or if the slots matter, the part of it that the next replica makes up. That takes the lowest free slot.
func (r *Resize) nextTarget(s Service) Counts {
	if len(r.Slots) == 0 {
		return r.Target
	}
	taken, next := map[int]bool{}, 1
	for _, one := range s.slots() {
		taken[one.Slot] = true
	}
	for taken[next] {
		next++
	}
	target, spare := s.active(), maps.Clone(r.Target)
	for slot, node := range r.Slots {
		if !taken[slot] {
			spare[node]--
		}
	}
	free := slices.DeleteFunc(spare.Nodes(), func(node string) bool { return target[node] >= spare[node] })
	if node := cmp.Or(append([]string{r.Slots[next]}, free...)...); node != "" {
		target[node]++
		return target
	}
	return r.Target
}

func (r *Resize) remove(s Service) Step {
	slots := s.slots()
	excess, over := len(slots)-r.Replicas, surplus(slots, r.Target)
	switch removed := removedAsPlanned(slots, over, excess); {
	case removed >= excess || len(over.Nodes()) == 0:
		return nil
	case removed > 0:
		return Open{len(slots) - removed}
	case s.Narrowed:
		return Open{s.Replicas} // so that `docker service rollback` undoes the mark
	}
	return nextMark(s, over, excess)
}

// Probe finds out whether a change of placement would restart a service's tasks, as it does
// once the registry login has changed under them. Swarm does not show the login.
type Probe struct {
	Restarts bool
	marked   bool
}

// GiveUp implements [Goal].
func (p *Probe) GiveUp(string) { p.Restarts = true }

// Next implements [Goal]. It leaves the service open but steered, for the next goal to go on from.
func (p *Probe) Next(s Service) Step {
	switch {
	case !p.marked:
		p.marked = true
		return Mark{Slots: 1}
	case s.Narrowed:
		p.Restarts = p.Restarts || slices.ContainsFunc(s.markedSlots(), func(one slot) bool { return one.Node != "" })
		return Open{s.Replicas}
	}
	return nil
}

// Withdraw removes the newer task of a slot that has two, unless that has taken over already.
// Swarm keeps one of two at random, so the newer one's node is denied until it has gone.
type Withdraw struct{ resize *Resize }

// GiveUp implements [Goal].
func (*Withdraw) GiveUp(string) {}

// Next implements [Goal].
func (w *Withdraw) Next(s Service) Step {
	if w.resize != nil {
		return w.resize.Next(s)
	}
	w.resize = &Resize{Replicas: s.Replicas}
	held := s.where(Task.holdsSlot)
	for i, task := range held {
		if i > 0 && held[i-1].Slot == task.Slot && task.Node != "" && task.Node != held[i-1].Node {
			return Mark{Nodes: []string{task.Node}, Slots: s.occupied()[task.Node]}
		}
	}
	return Open{s.Replicas}
}

// stableSlots is the most slots that Swarm's sort keeps in order, whichever Go it was built with.
const stableSlots = 6

// surplus returns how many replicas each node has above target.
func surplus(slots []slot, target Counts) Counts {
	over := Counts{}
	for _, one := range slots {
		if one.Node != "" {
			over[one.Node]++
		}
	}
	for node := range over {
		over[node] -= target[node]
	}
	return over
}

// removedAsPlanned returns by how much, up to limit, the count can be lowered with Swarm removing only what is over.
//
// Swarm first removes the slots that have no node, or two tasks. It numbers the others within each node,
// the running ones first and then by slot, and removes the highest numbers.
func removedAsPlanned(slots []slot, over Counts, limit int) int {
	removed := 0
	var rounds [][]slot
	seen := Counts{}
	for _, isRunning := range []bool{true, false} {
		for _, one := range slots {
			switch {
			case (one.State == Running) != isRunning:
			case one.Node == "" || one.tasks > 1:
				removed++
			case seen[one.Node] == len(rounds):
				rounds = append(rounds, nil)
				fallthrough
			default:
				rounds[seen[one.Node]] = append(rounds[seen[one.Node]], one)
				seen[one.Node]++
			}
		}
	}
	taken := Counts{}
	mustStay := func(one slot) bool { return taken[one.Node] >= over[one.Node] }
	for _, round := range slices.Backward(rounds) {
		if len(slots) > stableSlots && slices.ContainsFunc(round, mustStay) {
			break
		}
		for _, one := range slices.Backward(round) {
			if mustStay(one) {
				return min(removed, limit)
			}
			taken[one.Node]++
			removed++
		}
	}
	return min(removed, limit)
}

// nextMark marks at most limit slots: those of all the nodes that are to be emptied, or else some of one node's.
func nextMark(s Service, over Counts, limit int) Mark {
	var mark Mark
	occupied := s.occupied()
	for _, node := range over.Nodes() {
		if over[node] == occupied[node] && mark.Slots+over[node] <= limit {
			mark.Nodes, mark.Slots = append(mark.Nodes, node), mark.Slots+over[node]
		}
	}
	if mark.Slots > 0 {
		return mark
	}
	node := over.Nodes()[0]
	if hasStarting(s.slots(), node) {
		limit = 1 // Swarm picks the slot at random, and the wrong one means another try
	}
	return Mark{Nodes: []string{node}, Slots: min(over[node], limit)}
}

// areRemovable reports whether the marked slots are over, and none is a healthy replica beside one that is not.
func areRemovable(marked, slots []slot, over Counts) bool {
	taken := Counts{}
	for _, one := range marked {
		if one.Node == "" {
			continue
		}
		taken[one.Node]++
		unmarked := slices.DeleteFunc(slices.Clone(slots), func(other slot) bool { return other.marked })
		if taken[one.Node] > over[one.Node] || one.State == Running && hasStarting(unmarked, one.Node) {
			return false
		}
	}
	return true
}

func hasStarting(slots []slot, node string) bool {
	return slices.ContainsFunc(slots, func(one slot) bool { return one.Node == node && one.State == Starting })
}
