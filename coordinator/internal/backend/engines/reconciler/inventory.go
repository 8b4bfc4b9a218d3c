package reconciler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Inventory implements [backend.View].
func (st *Status) Inventory() backend.Inventory {
	inventory := backend.Inventory{
		Snapshot: placement.Snapshot{Plain: true, Strategy: st.State.Strategy},
		Busy:     st.Locked, Decisions: st.State.Decisions, Warnings: slices.Clone(st.Warnings),
		ContainerLabels: map[string]map[string]string{}, StackOf: map[string]string{}, Held: map[string]bool{},
	}
	names := st.HostNames()
	for _, node := range st.nodes() {
		inventory.Nodes = append(inventory.Nodes, servicespec.Node(&node, names[node.ID]))
	}
	for _, name := range slices.Sorted(maps.Keys(st.State.Homes)) {
		h := st.State.Homes[name]
		inventory.Homes = append(inventory.Homes, placement.Home{Service: name, Node: names[h.HostID], Volumes: h.Volumes})
	}
	for _, name := range slices.Sorted(maps.Keys(st.State.Services)) {
		s := st.State.Services[name]
		model, err := s.model()
		if err != nil {
			inventory.Warnings = append(inventory.Warnings, fmt.Sprintf("ignored in the running service %s: %v", name, err))
		}
		if stack := s.Stack(); stack != "" && !slices.Contains(inventory.Stacks, stack) {
			inventory.Stacks = append(inventory.Stacks, stack)
		}
		inventory.StackOf[name], inventory.Held[name] = s.Stack(), true
		inventory.ContainerLabels[name] = s.Current.Spec.TaskTemplate.ContainerSpec.Labels
		for _, slot := range s.Slots {
			c := st.conditionOf(slot.Task)
			entry := backend.Task{Service: name, Stack: s.Stack(), Slot: slot.Number, Image: model.Image, State: string(c.phase), Error: c.reason}
			if slot.Task != nil {
				entry.ID, entry.Image = slot.Task.ID, servicespec.Image(&s.versionOf(slot.Task).Spec.TaskTemplate)
			}
			switch {
			case c.phase == complete:
				model.Finished++
				continue
			case st.takesTasks(slot.HostID):
				entry.Node = names[slot.HostID]
			case slot.HostID == "":
				entry.Error = "no host has room for it"
			default:
				entry.Error = "waiting for " + names[slot.HostID] + ", which is down or drained"
			}
			model.Updating = model.Updating || !s.IsSettled(slot) && entry.Node != ""
			inventory.Tasks = append(inventory.Tasks, entry)
		}
		st.ExcuseStranded(&model, s)
		inventory.Services = append(inventory.Services, model)
	}
	return inventory
}

// stranded returns the replicas that must wait for a host which is away.
func (st *Status) stranded(s *Service) []*Slot {
	away := slices.DeleteFunc(slices.Clone(s.Slots), func(slot *Slot) bool { return slot.HostID == "" || st.takesTasks(slot.HostID) })
	if len(away) == 0 || !s.waitsForItsHost() {
		return nil
	}
	return away
}

// ExcuseStranded keeps the planner from finding a second place for such replicas. It returns the host of one, if any.
func (st *Status) ExcuseStranded(model *placement.Service, s *Service) (hostID string) {
	stranded := st.stranded(s)
	switch {
	case len(stranded) == 0:
		return ""
	case model.Mode.IsGlobal():
	case !slices.ContainsFunc(s.Slots, func(slot *Slot) bool { return slot.HostID != stranded[0].HostID }):
		// As a service that is stuck, it also keeps those on its network from starting without it.
		model.Constraints = append(model.Constraints, "node.id == "+stranded[0].HostID)
	default:
		model.Replicas = max(0, model.Replicas-len(stranded))
	}
	return stranded[0].HostID
}

// CountsOf returns where a service's replicas are, in name order.
func (st *Status) CountsOf(s *Service) (counts []placement.NodeCount) {
	names, replicas := st.HostNames(), map[string]int{}
	for _, slot := range s.Slots {
		if slot.Task != nil && st.takesTasks(slot.Task.HostID) {
			replicas[names[slot.Task.HostID]]++
		}
	}
	for name, count := range replicas {
		counts = append(counts, placement.NodeCount{Node: name, Replicas: count})
	}
	slices.SortFunc(counts, func(a, b placement.NodeCount) int { return cmp.Compare(a.Node, b.Node) })
	return counts
}
