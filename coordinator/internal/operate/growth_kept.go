package operate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// keptRoom sets room aside on particular nodes, for the updates that are short of it.
type keptRoom struct {
	*updatesRoom
	// coming has what is kept on each node.
	coming map[string][]swarmrules.Occupant
	// isClosed holds the nodes on which all that is free is kept.
	isClosed map[string]bool
}

// keepOnEachNode keeps the room that lets a global service's update end.
func (k keptRoom) keepOnEachNode(update *runningUpdate) {
	for _, task := range update.Old {
		if task.HasSuccessor || !update.isAllowed[task.Node] {
			continue
		}
		var isKept bool
		if update.StartsFirst {
			isKept = k.keepPlace(task.Node, update.service, 0)
		} else {
			isKept = k.keepBeside(task, update)
		}
		if !isKept {
			k.isClosed[task.Node] = true
		}
	}
}

// keepAnywhere keeps the room that lets a replicated service's update end, in whatever order Swarm takes its old tasks.
func (k keptRoom) keepAnywhere(update *runningUpdate) {
	missing := update.extraTasks(func(task backend.OldTask) bool { return k.keepBeside(task, update) })
	// A place on each node in turn leaves the most for growth.
	for nodes, round := k.roomiestFirst(update.isAllowed), 0; missing > 0 && len(nodes) > 0; round++ {
		var open []string
		for _, node := range nodes {
			if missing > 0 && k.keepPlace(node, update.service, round) {
				open, missing = append(open, node), missing-1
			}
		}
		nodes = open
	}
	// The update may still end, on what several old tasks free together.
	for _, task := range update.Old {
		if missing > 0 && update.isAllowed[task.Node] {
			k.isClosed[task.Node] = true
		}
	}
}

func (k keptRoom) roomiestFirst(nodes map[string]bool) []string {
	free := map[string]placement.Reservation{}
	for node := range nodes {
		free[node] = swarmrules.Free(*k.nodes[node], k.occupants(node))
	}
	return slices.SortedFunc(maps.Keys(nodes), func(a, b string) int {
		return cmp.Or(cmp.Compare(free[b].MemoryBytes, free[a].MemoryBytes), cmp.Compare(free[b].NanoCPUs, free[a].NanoCPUs), cmp.Compare(a, b))
	})
}

// occupants returns a node's tasks, with what is kept there.
func (k keptRoom) occupants(node string) []swarmrules.Occupant {
	return slices.Concat(k.running[node], k.coming[node])
}

// keepPlace keeps room for one task on a node that has so many places kept for the service already. It reports whether there was any.
func (k keptRoom) keepPlace(node string, service *placement.Service, kept int) bool {
	if !swarmrules.WouldStart(service, *k.nodes[node], k.counts[node][service.Name]+kept, k.occupants(node)) {
		return false
	}
	k.coming[node] = append(k.coming[node], swarmrules.OccupantOf(service))
	return true
}

// keepBeside keeps what an old task's room lacks for a new one, and reports whether that room will then do.
func (k keptRoom) keepBeside(task backend.OldTask, update *runningUpdate) bool {
	if !update.isAllowed[task.Node] || update.handsOn(task) {
		return update.isAllowed[task.Node]
	}
	free, more := swarmrules.Free(*k.nodes[task.Node], k.occupants(task.Node)), update.shortfall(task)
	if !swarmrules.Take(&free, more) {
		return false
	}
	k.coming[task.Node] = append(k.coming[task.Node], swarmrules.Occupant{Reserved: more})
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
