package swarm

import (
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// afterwards is the cluster as it will be once the claimed changes have ended as planned, and the tasks that are being replaced have stopped.
type afterwards struct {
	*State
	claims []claim
}

// Afterwards implements [backend.View].
func (s *State) Afterwards() (backend.View, []string) { return afterwards{s, nil}.withHolders() }

// Afterwards implements [backend.View].
func (l *Lock) Afterwards() (backend.View, []string) {
	return afterwards{l.State, l.others}.withHolders()
}

func (a afterwards) withHolders() (_ backend.View, holders []string) {
	now, later := withClaims(a.State.Inventory(), a.claims, addClaimed), a.Inventory()
	extra := map[string]int{}
	for _, task := range now.Tasks {
		if task.Node != "" {
			extra[task.Service]++
		}
	}
	for _, task := range later.Tasks {
		if task.Node != "" {
			extra[task.Service]--
		}
	}
	for i := range now.Services {
		service, then := &now.Services[i], later.Services[i].Reserved
		shrinks := service.Reserved.NanoCPUs > then.NanoCPUs || service.Reserved.MemoryBytes > then.MemoryBytes
		if shrinks || extra[service.Name] > 0 && swarmrules.SetsRoomAside(service) {
			holders = append(holders, service.Name)
		}
	}
	return a, holders
}

func (a afterwards) Inventory() backend.Inventory {
	inventory, replaced := a.State.Inventory(), a.beingReplaced()
	inventory.Tasks = slices.DeleteFunc(inventory.Tasks, func(task backend.Task) bool { return replaced[task.ID] })
	return withClaims(inventory, a.claims, addAsPlanned)
}

// beingReplaced returns the IDs of the tasks beside which a newer one is starting. One that takes too long may never end,
// and nor does one that Swarm keeps restarting after its update has paused or ended.
func (s *State) beingReplaced() map[string]bool {
	replaced := map[string]bool{}
	for i := range s.services {
		if _, startsFirst := swarmrules.Rolling(&s.services[i]); !startsFirst {
			continue
		}
		tasks := s.tasks[s.services[i].ID]
		newest := map[swarmrules.Replica]*api.Task{}
		for _, task := range tasks.Live().Latest() {
			newest[swarmrules.ReplicaOf(task)] = task
		}
		for _, task := range tasks.Live() {
			next := newest[swarmrules.ReplicaOf(task)]
			if next != task && next.NodeID != "" && s.backend.age(next.CreatedAt) < steering.StartLimit {
				replaced[task.ID] = true
			}
		}
	}
	return replaced
}

// addAsPlanned leaves a service with the replicas that its plan ends with.
func addAsPlanned(inventory *backend.Inventory, claimed claimedService) {
	kept := map[string]int{}
	inventory.Tasks = slices.DeleteFunc(inventory.Tasks, func(task backend.Task) bool {
		if task.Service != claimed.Spec.Name {
			return false
		}
		kept[task.Node]++
		return kept[task.Node] > claimed.Nodes[task.Node]
	})
	claimed.StartFirst = nil
	addClaimed(inventory, claimed)
}
