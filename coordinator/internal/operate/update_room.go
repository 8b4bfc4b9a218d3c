package operate

import (
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// starvedBy names the start-first updates of other operations that a plan would leave no room for their extra task.
// wanted has the versions that the plan deploys, and drained may name a node that it closes.
func starvedBy(c *observe.Cluster, plan placement.Plan, wanted []placement.Service, drained string) []string {
	updates := c.Inventory().StartFirstUpdates
	if len(updates) == 0 {
		return nil
	}
	room := newPlannedRoom(c, plan, wanted, drained)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(updates)), func(name string) bool { return !room.starves(name, updates[name]) })
}

// plannedRoom is what is reserved before a plan and after it.
type plannedRoom struct {
	before, after *reservations
	// tasks counts each service's tasks that have a node now.
	tasks map[string]int
	// losesRoom holds the nodes that the plan reserves more of, or closes.
	losesRoom map[string]bool
}

func newPlannedRoom(c *observe.Cluster, plan placement.Plan, wanted []placement.Service, drained string) *plannedRoom {
	r := &plannedRoom{newReservations(c), newReservations(c), map[string]int{}, map[string]bool{}}
	for _, task := range c.Tasks {
		if task.Node != "" {
			r.before.placed[task.Node][task.Service]++
			r.after.placed[task.Node][task.Service]++
			r.tasks[task.Service]++
		}
	}
	for i := range wanted {
		r.after.services[wanted[i].Name] = &wanted[i]
	}
	if drained != "" {
		r.losesRoom[drained] = true
		delete(r.after.nodes, drained)
	}
	for _, planned := range changedOf(plan.Services) {
		for _, counts := range r.after.placed {
			delete(counts, planned.Name)
		}
		old, service := r.before.services[planned.Name], r.after.services[planned.Name]
		for _, count := range planned.Nodes {
			r.after.placed[count.Node][planned.Name] = count.Replicas
			grows := old == nil || count.Replicas > r.before.placed[count.Node][planned.Name] ||
				service.Reserved.NanoCPUs > old.Reserved.NanoCPUs || service.Reserved.MemoryBytes > old.Reserved.MemoryBytes
			if grows && swarmrules.SetsRoomAside(service) {
				r.losesRoom[count.Node] = true
			}
		}
	}
	return r
}

// starves reports whether the plan takes the last room for the extra task of a replicated service's update.
// Room on any one node lets that end, in whatever order Swarm takes its old tasks.
func (r *plannedRoom) starves(name string, replicas int) bool {
	if r.tasks[name] > replicas || !swarmrules.SetsRoomAside(r.after.services[name]) || r.after.wouldStartAnywhere(name) {
		return false
	}
	// The update's own nodes count too, since it may depend on what is free beside its smaller old tasks.
	for node := range r.losesRoom {
		if r.before.wouldStart(name, node) || r.before.placed[node][name] > 0 {
			return true
		}
	}
	return false
}
