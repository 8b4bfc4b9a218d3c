package operate

import (
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement"
)

// waitingTasks finds the replicas that Swarm has put off their plan, and into room that another service needs.
type waitingTasks struct {
	*reservations
	// waiting holds the tasks that have no node, and those that do not fit on the node that another operation has claimed for them.
	waiting []backend.Task
}

func newWaitingTasks(c *observe.Cluster) *waitingTasks {
	w := &waitingTasks{reservations: newReservations(c)}
	var claimed []backend.Task
	pending := map[string]int{}
	for _, task := range c.Tasks {
		switch {
		case task.Node == "" && c.Service(task.Service).Mode.IsJob(): // its tasks take turns
		case task.Node == "":
			w.waiting = append(w.waiting, task)
			pending[task.Service]++
		case task.ID == "":
			claimed = append(claimed, task)
		default:
			w.placed[task.Node][task.Service]++
		}
	}
	for _, task := range claimed {
		switch {
		case w.wouldStart(task.Service, task.Node):
			w.placed[task.Node][task.Service]++
		case pending[task.Service] > 0: // the claim is for a task that is listed already
			pending[task.Service]--
		default:
			w.waiting = append(w.waiting, task)
		}
	}
	// Swarm will find another node for a task that has one to go to.
	w.waiting = slices.DeleteFunc(w.waiting, func(task backend.Task) bool { return w.wouldStartAnywhere(task.Service) })
	return w
}

// makeRoom picks those of a service's stray replicas whose leaving lets a waiting task start, and gives each a
// planned node that has room for it. It returns the service that each helps, and changes the destinations in strays.
func (w *waitingTasks) makeRoom(strays []placement.Move, planned *placement.ServicePlan) (helped []string) {
	helped = make([]string, len(strays))
	var left []backend.Task
	for _, task := range w.waiting {
		helps := func(stray placement.Move) bool {
			isWanted := task.Node == "" || task.Node == stray.From
			return isWanted && task.Service != stray.Service && w.clear(stray.From, task.Service, strays, planned, helped)
		}
		if !slices.ContainsFunc(strays, helps) {
			left = append(left, task)
		}
	}
	w.waiting = left
	return helped
}

// clear moves as many strays off a node as a task of service needs, and reports whether there were enough that could go.
func (w *waitingTasks) clear(node, service string, strays []placement.Move, planned *placement.ServicePlan, helped []string) bool {
	leaving := map[int]string{}
	for k, stray := range strays {
		if stray.From != node || helped[k] != "" || w.wouldStart(service, node) {
			continue
		}
		if to := w.destination(stray, planned); to != "" {
			leaving[k] = to
			w.placed[node][stray.Service]--
			w.placed[to][stray.Service]++
		}
	}
	if len(leaving) > 0 && w.wouldStart(service, node) {
		for _, k := range slices.Sorted(maps.Keys(leaving)) {
			// The stray that was to go there takes this one's destination instead.
			for other := range strays {
				if strays[other].To == leaving[k] && helped[other] == "" {
					strays[other].To = strays[k].To
					break
				}
			}
			strays[k].To, helped[k] = leaving[k], service
		}
		w.placed[node][service]++
		return true
	}
	for k, to := range leaving {
		w.placed[node][strays[k].Service]++
		w.placed[to][strays[k].Service]--
	}
	return false
}

// destination returns a node that is short of the planned replicas, has room for one and can be steered to, or nothing.
func (w *waitingTasks) destination(stray placement.Move, planned *placement.ServicePlan) string {
	replicas := len(w.services[stray.Service].Running)
	for _, count := range planned.Nodes {
		have := w.placed[count.Node][stray.Service]
		canReach := spread.CanMove(w.placed[stray.From][stray.Service], have, replicas)
		if have < count.Replicas && canReach && w.wouldStart(stray.Service, count.Node) {
			return count.Node
		}
	}
	return ""
}
