package swarm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// stopPatience outlasts the time that a task gets to stop.
const stopPatience = swarmrules.DefaultStopGrace + 2*time.Second

// awaitRoom waits for the tasks that this deployment has stopped to free the reservations and ports that c is about to need.
func (d *Deployment) awaitRoom(ctx context.Context, c *applied, earlier []*applied) error {
	takesRoom := func(spec *api.ServiceSpec) bool {
		model, _ := servicespec.Model(*spec, nil) // its labels are not needed
		return model.Reserved.NanoCPUs+model.Reserved.MemoryBytes > 0 || len(model.Reserved.Generic)+len(model.HostPorts) > 0
	}
	leaving := slices.Clone(d.pruned)
	for _, other := range earlier {
		if other.current != nil && (other.method == byShrinking || other.method == byRolling && other.differs.Under("TaskTemplate.Resources")) {
			leaving = append(leaving, other.current)
		}
	}
	leaving = slices.DeleteFunc(leaving, func(service *api.Service) bool { return !takesRoom(&service.Spec) })
	if c.method != byGrowing || len(leaving) == 0 || !takesRoom(&c.spec) {
		return nil
	}
	isInTheWay := func(task api.Task) bool {
		isStopped := task.DesiredState == api.TaskStateRemove || task.DesiredState == api.TaskStateShutdown
		return isStopped && !swarmrules.HasEnded(&task) && c.afterWrite[task.NodeID] > 0 &&
			slices.ContainsFunc(leaving, func(service *api.Service) bool { return service.ID == task.ServiceID })
	}
	for started := time.Now(); time.Since(started) < stopPatience; {
		if err := pause(ctx, awaitInterval); err != nil {
			return err
		}
		if tasks, err := d.backend.listTasks(ctx); err != nil || !slices.ContainsFunc(tasks, isInTheWay) {
			return err
		}
	}
	return nil
}

// awaitRoomFor returns the state once a move's destination has room. The task that an earlier move took away may still be stopping there.
func (b *Backend) awaitRoomFor(ctx context.Context, move placement.Move) (*State, error) {
	for started := time.Now(); ; {
		state, err := b.observe(ctx)
		if err != nil {
			return nil, err
		}
		service, to := state.service(move.Service), state.nodeIDs[move.To]
		if service == nil || !state.isReady(to) {
			return state, nil // the move says so
		}
		switch {
		case state.hasRoom(service, to, func(task *api.Task) bool { return !swarmrules.HasEnded(task) }):
			return state, nil
		case !state.hasRoom(service, to, isStaying) || time.Since(started) > swarmrules.StopLimit:
			return nil, fmt.Errorf("%w: that node no longer has room for it, or takes no tasks", backend.ErrNotBegun)
		}
		if err := pause(ctx, awaitInterval); err != nil {
			return nil, err
		}
	}
}

func isStaying(task *api.Task) bool {
	return swarmrules.IsLive(task) && task.DesiredState != api.TaskStateRemove
}

// hasRoom reports whether Swarm would put one more task of a service on a node, beside the tasks that counts picks.
func (s *State) hasRoom(service *api.Service, nodeID string, counts func(*api.Task) bool) bool {
	model, _ := servicespec.Model(asWritten(service.Spec), s.networkDrivers()) // the inventory has reported any bad label
	node := servicespec.Node(find(s.nodes, func(node *api.Node) bool { return node.ID == nodeID }), nodeID)
	isFull := model.MaxPerNode > 0 && s.tasks[service.ID].Live().PerNode()[nodeID] >= model.MaxPerNode
	if allowed, _ := placement.Eligible([]placement.Node{node}, &model); len(allowed) == 0 || isFull {
		return false
	}
	left := node.Reservable
	for _, task := range slices.Concat(append(slices.Collect(maps.Values(s.tasks)), s.removed)...) {
		if task.NodeID != nodeID || !counts(task) {
			continue
		}
		if task.Spec.Resources != nil {
			swarmrules.Take(&left, servicespec.Reservation(task.Spec.Resources.Reservations))
		}
		if owner := find(s.services, func(other *api.Service) bool { return other.ID == task.ServiceID }); owner != nil && len(model.HostPorts) > 0 {
			theirs, _ := servicespec.Model(owner.Spec, nil) // its labels are not needed
			if slices.ContainsFunc(theirs.HostPorts, func(port placement.HostPort) bool { return slices.Contains(model.HostPorts, port) }) {
				return false
			}
		}
	}
	reserved := model.Reserved
	return reserved.NanoCPUs+reserved.MemoryBytes == 0 && len(reserved.Generic) == 0 || swarmrules.Take(&left, reserved)
}
