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
	inventory.StartFirstUpdates = map[string]int{}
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

func addClaimed(inventory *backend.Inventory, claimed claimedService) {
	wanted, _ := servicespec.Model(asWritten(claimed.Spec), nil) // its own deploy reports a bad label
	i := slices.IndexFunc(inventory.Services, func(s placement.Service) bool { return s.Name == wanted.Name })
	if i < 0 {
		i, inventory.Services = len(inventory.Services), append(inventory.Services, wanted)
	}
	model := &inventory.Services[i]
	model.Reserved, model.Demand, model.HostPorts, model.Updating = wanted.Reserved, wanted.Demand, wanted.HostPorts, true
	model.Pending = false
	if old := claimed.StartFirst; old != nil {
		inventory.StartFirstUpdates[wanted.Name] = wanted.Replicas
		// An old task that is the larger keeps its room until a new one has started beside it.
		model.Reserved.NanoCPUs, model.Reserved.MemoryBytes = max(model.Reserved.NanoCPUs, old.NanoCPUs), max(model.Reserved.MemoryBytes, old.MemoryBytes)
	}
	have := map[string]int{}
	for _, task := range inventory.Tasks {
		if task.Service == wanted.Name {
			have[task.Node]++
		}
	}
	for _, node := range inventory.Nodes {
		planned := backend.Task{Service: wanted.Name, Stack: wanted.Stack, Node: node.Name, Image: wanted.Image, State: string(api.TaskStateNew)}
		inventory.Tasks = append(inventory.Tasks, slices.Repeat([]backend.Task{planned}, max(0, claimed.Nodes[node.Name]-have[node.Name]))...)
	}
}
