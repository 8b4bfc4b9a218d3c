package reconciler

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// readyTimeout allows for a slow first health check.
const readyTimeout = 5 * time.Minute

// updater takes services a step at a time towards what is wanted. It edits the state, and does nothing else.
type updater struct {
	*Status
	now time.Time
	// replacedAt is when each service last had a task take over.
	replacedAt map[string]time.Time
}

// updateConfig is the one that governs what the service is doing now.
func (s *Service) updateConfig() swarm.UpdateConfig {
	config := s.Current.Spec.UpdateConfig
	if s.Rollout == rollingBack {
		config = cmp.Or(s.Current.Spec.RollbackConfig, config)
	}
	return *cmp.Or(config, &swarm.UpdateConfig{Parallelism: 1})
}

func (u updater) advance(s *Service) {
	active := 0
	for _, slot := range s.Slots {
		u.observe(s, slot)
		if slot.Next != nil {
			u.checkNext(s, slot)
		}
		if slot.Next != nil {
			active++
		}
	}
	config := s.updateConfig()
	isHeldBack := s.Rollout == Paused || s.Rollout == deploying && u.awaited(s) != ""
	for _, slot := range s.Slots {
		mayReplace := (config.Parallelism == 0 || uint64(active) < config.Parallelism) &&
			u.now.Sub(u.replacedAt[s.Current.Spec.Name]) >= config.Delay
		switch {
		case s.IsSettled(slot) || slot.Next != nil || !u.takesTasks(slot.HostID):
		case slot.Task != nil && u.Up[slot.Task.HostID] == nil:
			// A failover waits for nothing, and so does not risk a version that is unproven.
			lost := slot.Task
			if slot.Task = s.newTask(slot); !s.isProven() {
				slot.Task.Revision = lost.Revision
			}
		case isHeldBack:
		case slot.Task == nil:
			slot.Task = s.newTask(slot)
		case mayReplace:
			slot.Next = s.newTask(slot)
			active++
		}
		if t := slot.Task; t != nil {
			t.setStopped(u.State.Hosts[t.HostID].Drained || slot.Next != nil && !s.startsFirst(slot))
		}
	}
	isUntried := s.Rollout == deploying && len(s.Slots) > 0 && !slices.ContainsFunc(s.Slots, s.IsSettled)
	if !isUntried && !slices.ContainsFunc(s.Slots, func(slot *Slot) bool { return !s.IsSettled(slot) && u.takesTasks(slot.HostID) }) {
		s.Rollout = map[Rollout]Rollout{rollingBack: rolledBack, rolledBack: rolledBack, Paused: Paused}[s.Rollout]
	}
}

func (s *Service) newTask(slot *Slot) *Task {
	return &Task{ID: strings.ToLower(rand.Text()[:25]), HostID: slot.HostID, Revision: s.Current.Revision}
}

// startsFirst reports whether a slot's next task runs beside its present one.
func (s *Service) startsFirst(slot *Slot) bool {
	isAsked := servicespec.StartsFirst(new(s.updateConfig()))
	if slot.Next.HostID != slot.Task.HostID {
		return isAsked || slot.Next.Revision == slot.Task.Revision && len(s.Slots) > 1
	}
	model, _ := s.model()
	return isAsked && len(model.HostPorts) == 0
}

// observe records what must not be forgotten when a host is lost.
func (u updater) observe(s *Service, slot *Slot) {
	for _, t := range slot.Tasks() {
		c := u.conditionOf(t)
		s.ImageVolume = s.ImageVolume || c.ImageVolume
		switch {
		case c.State == container.StateRunning || c.State == container.StateRestarting:
			t.Resuming = false
		case c.State == container.StateExited && !t.Stopped && !t.Resuming && !t.Ended && !servicespec.RestartsAlways(&s.versionOf(t).Spec):
			t.Ended, t.ExitCode = true, c.ExitCode
		}
	}
}

// checkNext lets a slot's next task take over once it has proved itself. Until then
// the present one is kept, if only stopped, so that a failure costs nothing.
func (u updater) checkNext(s *Service, slot *Slot) {
	next, config := slot.Next, s.updateConfig()
	isMove := next.Revision == slot.Task.Revision
	settle := cmp.Or(config.Monitor, swarmrules.DefaultMonitor)
	if isMove {
		settle = slot.Settle
	}
	c, failure := u.conditionOf(next), ""
	switch {
	case next.HostID != slot.HostID || next.Revision != s.Current.Revision:
		slot.Next = nil
		return
	case c.phase == unknown && next.HostID == slot.Task.HostID:
		slot.Next = nil // it is tried again when the host is back
		return
	case c.phase == failed || c.phase == unknown || u.Failures[next.ID] != nil:
		failure = c.reason
	case c.Restarts > 0:
		failure = "it exited soon after it started"
	case c.isReady(settle) || u.Up[slot.Task.HostID] == nil && !s.waitsForItsHost():
		slot.Task, slot.Next, slot.Failed, u.replacedAt[s.Current.Spec.Name] = next, nil, nil, u.now
		return
	case c.phase != running && c.Age > readyTimeout:
		failure = fmt.Sprintf("it was not healthy after %s", readyTimeout)
	default:
		return
	}
	if slot.Next, failure = nil, cmp.Or(failure, "it could not be started"); !isMove && config.FailureAction == swarm.UpdateFailureActionContinue {
		slot.Task = next
		return
	}
	slot.Failed, next.Stopped = next, true
	if isMove {
		slot.HostID, slot.MoveError = slot.Task.HostID, failure
	} else {
		u.fail(s, failure)
	}
}

// fail ends a service's rollout, and those that wait for it, which must not take its old version for the new.
func (u updater) fail(s *Service, failure string) {
	switch {
	case s.Rollout == rollingBack:
		s.Rollout, s.Failure = Paused, s.Failure+"; and its rollback failed too: "+failure
	case s.updateConfig().FailureAction == swarm.UpdateFailureActionPause || len(s.Earlier) == 0:
		s.Rollout, s.Failure = Paused, failure
	default:
		u.rollBack(s, failure)
	}
	name := s.Current.Spec.Name
	for _, other := range u.State.Services {
		if other.Rollout == deploying && slices.ContainsFunc(other.Current.DependsOn, func(d compose.Dependency) bool { return d.Service == name }) {
			u.fail(other, "it depends on "+name+", whose update failed")
		}
	}
}

func (u updater) rollBack(s *Service, failure string) {
	// The others on its network go where the plan said, so it must too.
	isTied := u.isTied(s)
	s.Current, s.Earlier[0] = s.Earlier[0], s.Current
	s.Rollout, s.Failure = rollingBack, failure
	s.setReplicas(len(s.Slots))
	for _, slot := range s.Slots {
		if slot.Next = nil; slot.Task != nil && slot.Task.Revision == s.Current.Revision && !isTied {
			slot.HostID = slot.Task.HostID
		}
	}
}

func (st *Status) isTied(s *Service) bool {
	ties := func(s *Service) []string {
		if model, _ := s.model(); !model.Independent && !model.Mode.IsGlobal() {
			return model.LocalNetworks
		}
		return nil
	}
	own := ties(s)
	for _, other := range st.State.Services {
		if other != s && slices.ContainsFunc(ties(other), func(network string) bool { return slices.Contains(own, network) }) {
			return true
		}
	}
	return false
}

// followHosts gives each global service a replica on every host that qualifies.
func (st *Status) followHosts() {
	var nodes []placement.Node
	for _, node := range st.nodes() {
		nodes = append(nodes, servicespec.Node(&node, node.ID))
	}
	for _, s := range st.State.Services {
		if s.Current.Spec.Mode.Global == nil {
			continue
		}
		model, _ := s.model()
		eligible, err := placement.Eligible(nodes, &model)
		if err != nil {
			continue
		}
		s.Slots = slices.DeleteFunc(s.Slots, func(slot *Slot) bool {
			return st.State.Hosts[slot.HostID] == nil || st.takesTasks(slot.HostID) && !slices.Contains(eligible, slot.HostID)
		})
		for _, id := range eligible {
			if !slices.ContainsFunc(s.Slots, func(slot *Slot) bool { return slot.HostID == id }) {
				s.Slots = append(s.Slots, &Slot{HostID: id})
			}
		}
	}
}

// unassigned returns, by service, the replicas that have no host, or may leave one that is lost or drained.
func (st *Status) unassigned(isLost func(hostID string) bool) map[string][]*Slot {
	found := map[string][]*Slot{}
	for name, s := range st.State.Services {
		for _, slot := range s.Slots {
			h := st.State.Hosts[slot.HostID]
			if h == nil || (h.Drained || isLost(slot.HostID)) && (slot.Task == nil || !slot.Task.Ended) && !s.waitsForItsHost() {
				found[name] = append(found[name], slot)
			}
		}
	}
	return found
}

// reassign finds hosts for what it can of unassigned, and returns the moves. Rules
// between services give way if they must, as they do in Swarm's own failover.
func (st *Status) reassign(ctx context.Context, unassigned map[string][]*Slot, snapshot placement.Snapshot) (moves []placement.Move, err error) {
	plan, err := planAgain(ctx, unassigned, snapshot, placement.Options{})
	if err != nil || slices.ContainsFunc(plan.Services, func(s placement.ServicePlan) bool { return s.Unplaced > 0 }) {
		snapshot.Services = slices.Clone(snapshot.Services)
		for i := range snapshot.Services {
			s := &snapshot.Services[i]
			s.With, s.Apart = softened(s.With), softened(s.Apart)
		}
		plan, err = planAgain(ctx, unassigned, snapshot, placement.Options{Overcommit: true})
	}
	names := st.HostNames()
	for _, planned := range plan.Services {
		gains := map[string]int{}
		for _, count := range planned.Nodes {
			gains[count.Node] = count.Replicas
		}
		for _, slot := range st.State.Services[planned.Name].Slots {
			if st.takesTasks(slot.HostID) && st.conditionOf(slot.Task).phase != complete {
				gains[names[slot.HostID]]--
			}
		}
		slots := unassigned[planned.Name]
		for _, node := range slices.Sorted(maps.Keys(gains)) {
			for ; gains[node] > 0 && len(slots) > 0; gains[node], slots = gains[node]-1, slots[1:] {
				moves = append(moves, placement.Move{Service: planned.Name, From: names[slots[0].HostID], To: node})
				slots[0].HostID = st.HostID(node)
			}
		}
	}
	return moves, err
}

func planAgain(ctx context.Context, unassigned map[string][]*Slot, snapshot placement.Snapshot, options placement.Options) (placement.Plan, error) {
	var request placement.Request
	for _, s := range snapshot.Services {
		if unassigned[s.Name] != nil {
			s.Change = placement.Amended
			request.Services = append(request.Services, s)
		}
	}
	return placement.Place(ctx, snapshot, request, options)
}

func softened(peers []placement.Peer) []placement.Peer {
	peers = slices.Clone(peers)
	for i := range peers {
		peers[i].Soft = true
	}
	return peers
}
