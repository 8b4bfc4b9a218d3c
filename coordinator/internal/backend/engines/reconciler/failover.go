package reconciler

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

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

// logFailovers records one event for each host that has been left.
func (st *Status) logFailovers(moves []placement.Move) {
	changes := map[string][]eventlog.Change{}
	for _, move := range moves {
		change := eventlog.Change{Service: move.Service, Stack: st.State.Services[move.Service].Stack(), Action: "failed over", From: move.From, To: move.To}
		changes[move.From] = append(changes[move.From], change)
	}
	for _, from := range slices.Sorted(maps.Keys(changes)) {
		cause := from + " went down"
		if h := st.State.Hosts[st.HostID(from)]; h == nil {
			cause = "a host has room for it now"
		} else if h.Drained {
			cause = from + " was drained"
		}
		st.State.Events.Add(eventlog.Event{
			At: time.Now(), Kind: eventlog.Failover, Author: eventlog.Author{By: eventlog.ByAgent}, Outcome: eventlog.Done, Cause: cause, Changes: changes[from],
		})
	}
}
