package swarm

import (
	"cmp"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Inventory implements [backend.View]. It counts the room that other operations have claimed as taken.
func (l *Lock) Inventory() backend.Inventory {
	return withClaims(l.State.Inventory(), l.others, addClaimed)
}

// withClaims lets add change an inventory for each claimed service.
func withClaims(inventory backend.Inventory, claims []claim, add func(*backend.Inventory, claimedService)) backend.Inventory {
	for _, other := range claims {
		for i := range inventory.Nodes {
			if node := &inventory.Nodes[i]; node.Name == other.Node && node.Availability == placement.Active {
				node.Availability = placement.Pause
			}
		}
		for _, name := range slices.Sorted(maps.Keys(other.Services)) {
			add(&inventory, other.Services[name])
		}
	}
	slices.SortStableFunc(inventory.Services, func(a, b placement.Service) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(inventory.Tasks, func(a, b backend.Task) int { return cmp.Compare(a.Service, b.Service) })
	return inventory
}

// modelOf returns the inventory's entry for a claimed service, which it adds if need be, and the version that is wanted.
func modelOf(inventory *backend.Inventory, claimed claimedService) (model *placement.Service, wanted placement.Service) {
	wanted, _ = servicespec.Model(asWritten(claimed.Spec), nil) // its own deploy reports a bad label
	i := slices.IndexFunc(inventory.Services, func(s placement.Service) bool { return s.Name == wanted.Name })
	if i < 0 {
		i, inventory.Services = len(inventory.Services), append(inventory.Services, wanted)
	}
	return &inventory.Services[i], wanted
}

func tasksPerNode(inventory *backend.Inventory, service string) map[string]int {
	counts := map[string]int{}
	for _, task := range inventory.Tasks {
		if task.Service == service && task.Node != "" {
			counts[task.Node]++
		}
	}
	return counts
}

func addClaimed(inventory *backend.Inventory, claimed claimedService) {
	model, wanted := modelOf(inventory, claimed)
	model.Reserved, model.Demand, model.HostPorts, model.Updating = wanted.Reserved, wanted.Demand, wanted.HostPorts, true
	model.Pending = false
	// An old task that is the larger keeps its room until a new one has started beside it.
	if len(claimed.Spare) > 0 {
		model.Reserved.NanoCPUs = max(model.Reserved.NanoCPUs, claimed.OldNanoCPUs)
		model.Reserved.MemoryBytes = max(model.Reserved.MemoryBytes, claimed.OldMemoryBytes)
	}
	have := tasksPerNode(inventory, wanted.Name)
	for _, node := range inventory.Nodes {
		missing := claimed.Nodes[node.Name] - have[node.Name]
		if slices.Contains(claimed.Spare, node.Name) {
			missing++
		}
		planned := backend.Task{Service: wanted.Name, Stack: wanted.Stack, Node: node.Name, Image: wanted.Image, State: string(api.TaskStateNew)}
		inventory.Tasks = append(inventory.Tasks, slices.Repeat([]backend.Task{planned}, max(0, missing))...)
	}
}

// setsRoomAside reports whether Swarm counts a replica of service against its node.
func setsRoomAside(service *placement.Service) bool {
	return service.Reserved.NanoCPUs+service.Reserved.MemoryBytes > 0 || len(service.Reserved.Generic)+len(service.HostPorts) > 0
}
