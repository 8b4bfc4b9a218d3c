package steering

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// replacement is the goal of a stop-first move, up to the new task's assignment.
type replacement struct {
	Move
	rules     Rules
	earlier   map[string]bool
	resize    Resize
	unsteered bool
}

func (g *replacement) GiveUp(reason string) { g.resize.GiveUp(reason) }

func (g *replacement) Next(s Service) Step {
	if g.earlier != nil {
		wasRefused := g.resize.Drift != "" && !s.Narrowed && !g.resize.finished && !g.unsteered
		if g.unsteered = true; wasRefused && g.Anywhere {
			return Replace{Narrowing{Deny: []string{g.From}}, g.earlier}
		}
		return g.resize.Next(s)
	}
	g.earlier, g.resize.Replicas = s.taskIDs(), s.Replicas
	have, occupied := s.active(), s.occupied()
	step := Replace{earlier: g.earlier}
	step.Deny, step.Cap = append(g.rules.openBut(occupied, Counts{g.To: 1, g.From: 1}), g.From), have[g.To]+1
	isRival := func(node string) bool { return node != g.To && node != g.From && have[node] <= have[g.To] }
	if slices.ContainsFunc(have.Nodes(), isRival) {
		step.Point = g.To
	}
	if occupied.Total() == 1 {
		step.Only = g.To
	}
	return step
}

// growth adds replicas until one is on the destination, and then opens the service again.
type growth struct {
	Move
	rules Rules
	// onSource counts the source's replicas before, and added holds the IDs of the new tasks.
	onSource          int
	added             []string
	failure           error
	earlier           map[string]bool
	opened, unsteered bool
}

func (g *growth) GiveUp(reason string) {
	if g.Anywhere && !g.unsteered {
		g.unsteered = true
		return
	}
	g.failure = cmp.Or(g.failure, errors.New("could not be placed: "+reason))
}

func (g *growth) Next(s Service) Step {
	if g.earlier == nil {
		g.earlier, g.onSource = s.taskIDs(), s.active()[g.From]
	}
	if g.opened || g.failure != nil {
		return nil
	}
	added := s.where(func(task Task) bool { return !g.earlier[task.ID] && !slices.Contains(g.Slots, task.Slot) })
	// While the old task runs, the user's preference sends the new one to another zone. One more then evens the zones out.
	insists := !g.rules.CanPoint() && !g.unsteered && len(added) <= maxSpares
	hasLanded := slices.ContainsFunc(added, func(task Task) bool { return task.Node == g.To || g.accepts(task.Node) && !insists })
	g.added = nil
	for _, task := range added {
		g.added = append(g.added, task.ID)
		switch {
		case task.State == Unschedulable && len(added) == 1:
			g.failure = fmt.Errorf("%w: %s", ErrNoNode, task.Err)
		case task.State == Unschedulable, !hasLanded && (!g.Anywhere && task.Node != g.From || len(added) > maxSpares):
			g.failure = ErrMisplaced
		}
	}
	switch {
	case g.failure != nil:
		return nil
	case len(s.markedSlots()) > 0:
		g.failure = errors.New("was called off, since another replica needs a node")
		return nil
	case hasLanded:
		g.opened = true
		return Open{s.Replicas}
	}
	if g.unsteered {
		return Add{Replicas: s.Replicas + 1}
	}
	target := s.active()
	target[g.To]++
	narrowing, _, _ := g.rules.nextAdd(s, target)
	return Add{narrowing, s.Replicas + 1}
}

// arrivalLimit allows for a slow pull and a slow first health check.
const arrivalLimit = 5 * time.Minute

// arrival waits until tasks have run for a while. It writes nothing.
type arrival struct {
	taskIDs []string
	settle  time.Duration
	// failure completes the sentence "the new task …".
	failure                         error
	started, runningSince, failedAt time.Time
}

func (g *arrival) GiveUp(string) {}

func (g *arrival) Next(s Service) Step {
	g.started = cmp.Or(g.started, s.Now)
	running := 0
	for _, id := range g.taskIDs {
		switch i := slices.IndexFunc(s.Tasks, func(task Task) bool { return task.ID == id }); {
		case i < 0:
			g.failure = cmp.Or(g.failure, errors.New("was removed"))
		case s.Tasks[i].State > Running:
			g.failure = cmp.Or(g.failure, errors.New("failed: "+s.Tasks[i].Err))
		case s.Tasks[i].State == Running:
			running++
		}
	}
	if running == len(g.taskIDs) {
		g.runningSince = cmp.Or(g.runningSince, s.Now)
	} else if s.Now.Sub(g.started) > arrivalLimit {
		g.failure = cmp.Or(g.failure, fmt.Errorf("was not healthy after %s", arrivalLimit))
	}
	hasSettled := !g.runningSince.IsZero() && s.Now.Sub(g.runningSince) >= g.settle
	if g.failure == nil && hasSettled {
		return nil
	}
	if g.failure != nil {
		// The caller needs to know where Swarm restarts the replica.
		g.failedAt = cmp.Or(g.failedAt, s.Now)
		if isRestarting := s.has(Waiting) || len(s.slots()) < s.Replicas; !isRestarting || s.Now.Sub(g.failedAt) > stepLimit {
			return nil
		}
	}
	return Wait{FollowGap}
}

// shrinkage removes the replicas that a move has added, or as many from its source.
type shrinkage struct {
	Move
	hasArrived bool
	resize     Resize
	// wanted is where the replicas are to be if the move has arrived.
	wanted Counts
}

func (g *shrinkage) GiveUp(reason string) { g.resize.GiveUp(reason) }

func (g *shrinkage) Next(s Service) Step {
	if !s.Steered && !g.resize.finished {
		return nil // nothing was written
	}
	if g.resize.Drift == "" {
		g.resize.Target = g.target(s)
	}
	return g.resize.Next(s)
}

// afterArrival keeps the old replicas but one on the source, and the new one on the destination, or else the last that will do.
func (m Move) afterArrival(slots []slot) Counts {
	wanted, kept := Counts{m.From: -1}, ""
	for _, one := range slots {
		if slices.Contains(m.Slots, one.Slot) {
			wanted[one.Node]++
		} else if m.accepts(one.Node) && kept != m.To {
			kept = one.Node
		}
	}
	wanted[kept]++
	return wanted
}

// target is worked out at every look, since a failover may change which replicas are there to remove.
func (g *shrinkage) target(s Service) Counts {
	slots := s.slots()
	if g.wanted == nil {
		g.wanted = g.afterArrival(slots)
	}
	// A mark picks any slot of its node, so what is spare goes by the counts.
	over, isSpare := surplus(slots, g.wanted), map[int]bool{}
	for _, one := range slices.Backward(slots) {
		isSpare[one.Slot] = over[one.Node] > 0
		over[one.Node]--
	}
	rank := func(one slot) int {
		isNew := !slices.Contains(g.Slots, one.Slot)
		switch {
		case one.Node == "":
			return 0
		case g.hasArrived && isSpare[one.Slot], !g.hasArrived && isNew && one.State != Running:
			return 1
		case one.State != Running:
			return 2
		case isNew:
			return 3
		}
		return 4
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return rank(a) - rank(b) })
	target := Counts{}
	for _, one := range slots[max(0, len(slots)-g.resize.Replicas):] {
		target[one.Node]++
	}
	maps.DeleteFunc(target, func(node string, _ int) bool { return node == "" })
	return target
}

// Recover returns the goal that ends an interrupted operation. A move is completed if
// its new task runs, and is otherwise undone. Swarm places any replica that is missing.
func Recover(j Journal, s Service) Goal {
	if j.Move == nil {
		return &Resize{Replicas: j.Replicas}
	}
	added := slices.DeleteFunc(s.slots(), func(one slot) bool { return slices.Contains(j.Move.Slots, one.Slot) })
	hasArrived := slices.ContainsFunc(added, func(one slot) bool { return j.Move.accepts(one.Node) && one.State == Running })
	return &shrinkage{Move: *j.Move, hasArrived: hasArrived, resize: Resize{Replicas: j.Replicas}}
}
