package operate

import (
	"maps"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// updatesRoom is the room that rolling updates still need, whichever tool began them. Replicas that nobody has
// asked for just now must leave it, or they would hang an update that would have ended without swarmplace.
// Its zero value has no updates.
type updatesRoom struct {
	cluster *observe.Cluster
	updates []*runningUpdate
	nodes   map[string]*placement.Node
	// running has each node's tasks, and counts has their number by node and service.
	running map[string][]swarmrules.Occupant
	counts  map[string]map[string]int
}

func newUpdatesRoom(c *observe.Cluster) *updatesRoom {
	r := &updatesRoom{cluster: c, running: map[string][]swarmrules.Occupant{}}
	// The planner takes an old task at its service's new size.
	oldSizes := map[string]placement.Reservation{}
	for _, update := range c.Inventory().RollingUpdates {
		for _, task := range update.Old {
			oldSizes[task.ID] = task.Reserved
		}
		if swarmrules.SetsRoomAside(c.Service(update.Service)) {
			r.updates = append(r.updates, newRunningUpdate(c, update))
		}
	}
	if len(r.updates) == 0 {
		return r
	}
	empty := newReservations(c)
	r.nodes, r.counts = empty.nodes, empty.placed
	for _, task := range c.Tasks {
		if task.Node == "" {
			continue
		}
		occupant := swarmrules.OccupantOf(empty.services[task.Service])
		if size, isOld := oldSizes[task.ID]; isOld {
			occupant.Reserved = size
		}
		r.running[task.Node] = append(r.running[task.Node], occupant)
		r.counts[task.Node][task.Service]++
	}
	return r
}

func (r *updatesRoom) names() (names []string) {
	for _, update := range r.updates {
		names = append(names, update.service.Name)
	}
	return names
}

// allows reports whether services can be scaled to these counts and let each update end, wherever Swarm puts their
// new replicas. Where the plan puts them is not enough, since Swarm cannot be steered to every plan.
func (r *updatesRoom) allows(counts map[string]uint64) bool {
	if len(r.updates) == 0 {
		return true
	}
	growth := r.growth(counts, nil)
	return r.fitsNow(growth) && r.isLeftBy(growth)
}

// allowsWithRoom is allows for counts that fit only after other services have moved or yielded. A move adds a task too.
func (r *updatesRoom) allowsWithRoom(counts map[string]uint64, moves []placement.Move) bool {
	return len(r.updates) == 0 || r.isLeftBy(r.growth(counts, moves))
}

func (r *updatesRoom) growth(counts map[string]uint64, moves []placement.Move) (growth []newTasks) {
	added := map[string]int{}
	for name, count := range counts {
		added[name] = max(0, int(count)-r.cluster.Service(name).Replicas)
	}
	for _, move := range moves {
		added[move.Service]++
	}
	for _, name := range slices.Sorted(maps.Keys(added)) {
		if service := r.cluster.Service(name); added[name] > 0 && swarmrules.SetsRoomAside(service) {
			growth = append(growth, newTasks{service, added[name]})
		}
	}
	return growth
}

func (r *updatesRoom) isLeftBy(growth []newTasks) bool {
	kept := keptRoom{r, map[string][]swarmrules.Occupant{}, map[string]bool{}}
	for _, update := range r.updates {
		switch {
		case update.isGlobal():
			kept.keepOnEachNode(update)
		case !r.hasPlenty(update, growth):
			kept.keepAnywhere(update)
		}
	}
	return !slices.ContainsFunc(r.cluster.Snapshot.Nodes, func(node placement.Node) bool { return kept.couldTake(growth, node) })
}

// newTasks is so many more tasks of a service.
type newTasks struct {
	service *placement.Service
	count   int
}

// fitsNow is false for growth that the planner accepts only because it takes old tasks for smaller than they are.
// Such replicas would wait, and then race the update for the room that it frees.
func (r *updatesRoom) fitsNow(growth []newTasks) bool {
	left := slices.Clone(growth)
	for _, node := range r.cluster.Snapshot.Nodes {
		occupants := slices.Clone(r.running[node.Name])
		for i := range left {
			more := &left[i]
			for own := r.counts[node.Name][more.service.Name]; more.count > 0 && swarmrules.WouldStart(more.service, node, own, occupants); own++ {
				occupants, more.count = append(occupants, swarmrules.OccupantOf(more.service)), more.count-1
			}
		}
	}
	return !slices.ContainsFunc(left, func(more newTasks) bool { return more.count > 0 })
}

// hasPlenty reports whether the cluster has more places for an update's new tasks than the growth and all updates can take.
func (r *updatesRoom) hasPlenty(update *runningUpdate, growth []newTasks) bool {
	service, places := update.service, int64(0)
	for _, node := range r.cluster.Snapshot.Nodes {
		if update.isAllowed[node.Name] && swarmrules.WouldStart(service, node, r.counts[node.Name][service.Name], r.running[node.Name]) {
			places += placesIn(swarmrules.Free(node, r.running[node.Name]), service)
		}
	}
	takers := slices.Clone(growth)
	for _, each := range r.updates {
		takers = append(takers, newTasks{each.service, each.extra})
	}
	for _, taker := range takers {
		places -= int64(taker.count) * placesTaken(taker.service.Reserved, service.Reserved)
	}
	return places >= 0
}

// placesIn counts the tasks that are sure to fit on a node where one does.
func placesIn(free placement.Reservation, service *placement.Service) int64 {
	size := service.Reserved
	if service.MaxPerNode > 0 || len(service.HostPorts)+len(size.Generic) > 0 {
		return 1
	}
	places := int64(math.MaxInt32)
	if size.NanoCPUs > 0 {
		places = min(places, free.NanoCPUs/size.NanoCPUs)
	}
	if size.MemoryBytes > 0 {
		places = min(places, free.MemoryBytes/size.MemoryBytes)
	}
	return places
}

// placesTaken is the most places of one size that a task of another can take.
func placesTaken(task, place placement.Reservation) int64 {
	taken := int64(1)
	if place.NanoCPUs > 0 {
		taken = max(taken, (task.NanoCPUs+place.NanoCPUs-1)/place.NanoCPUs)
	}
	if place.MemoryBytes > 0 {
		taken = max(taken, (task.MemoryBytes+place.MemoryBytes-1)/place.MemoryBytes)
	}
	return taken
}
