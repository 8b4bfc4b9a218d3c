package operate

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// keptRoom sets room aside on particular nodes, for the updates that are short of it.
type keptRoom struct {
	*updatesRoom
	// coming has, by node, the service of each task that room is kept for.
	coming map[string][]*placement.Service
	// isClosed holds the nodes on which all that is free is kept.
	isClosed map[string]bool
}

// keepFor keeps the room that lets an update end, in whatever order Swarm takes its old tasks.
func (k keptRoom) keepFor(update runningUpdate) {
	if update.isGlobal() {
		for _, task := range update.Old {
			if update.needsRoomBeside(task) && !k.keepOn(task.Node, update.service) {
				k.isClosed[task.Node] = true
			}
		}
		return
	}
	for range update.extraTasks() {
		if slices.ContainsFunc(k.roomiestFirst(update.allowed), func(node string) bool { return k.keepOn(node, update.service) }) {
			continue
		}
		// The update may still end, on what its old tasks free together with what is free beside them.
		for _, task := range update.Old {
			k.isClosed[task.Node] = k.isClosed[task.Node] || slices.Contains(update.allowed, task.Node)
		}
		return
	}
}

// roomiestFirst orders nodes so that the room is kept where that leaves the most for growth.
func (k keptRoom) roomiestFirst(nodes []string) []string {
	free := map[string]placement.Reservation{}
	for _, node := range k.cluster.Snapshot.Nodes {
		free[node.Name] = swarmrules.Free(node, k.occupants(node.Name))
	}
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b string) int {
		return cmp.Or(cmp.Compare(free[b].MemoryBytes, free[a].MemoryBytes), cmp.Compare(free[b].NanoCPUs, free[a].NanoCPUs))
	})
}

// occupants returns a node's tasks, with those that room is kept for.
func (k keptRoom) occupants(node string) []swarmrules.Occupant {
	all := slices.Clone(k.running[node])
	for _, service := range k.coming[node] {
		all = append(all, swarmrules.OccupantOf(service))
	}
	return all
}

// keepOn keeps room for one task on a node, and reports whether there was any.
func (k keptRoom) keepOn(name string, service *placement.Service) bool {
	node, own := k.cluster.Node(name), k.counts[name][service.Name]
	for _, other := range k.coming[name] {
		if other == service {
			own++
		}
	}
	if node == nil || !swarmrules.WouldStart(service, *node, own, k.occupants(name)) {
		return false
	}
	k.coming[name] = append(k.coming[name], service)
	return true
}

// couldTake reports whether growth would take kept room, if Swarm put as much of it on a node as fits there.
func (k keptRoom) couldTake(growth []newTasks, node placement.Node) bool {
	if len(k.coming[node.Name]) == 0 && !k.isClosed[node.Name] {
		return false
	}
	withKept := k.occupants(node.Name)
	for _, more := range growth {
		// Any of the other services' replicas may go elsewhere, so they keep none of this one's out.
		alone := slices.Clone(k.running[node.Name])
		for added := range more.count {
			own := k.counts[node.Name][more.service.Name] + added
			if !swarmrules.WouldStart(more.service, node, own, alone) {
				break
			}
			if k.isClosed[node.Name] || !swarmrules.WouldStart(more.service, node, own, withKept) {
				return true
			}
			occupant := swarmrules.OccupantOf(more.service)
			alone, withKept = append(alone, occupant), append(withKept, occupant)
		}
	}
	return false
}
