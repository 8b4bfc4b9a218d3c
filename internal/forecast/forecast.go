// Package forecast says what a cluster will be like at a coming hour, going by its services' usual days. It has no clock and no I/O.
package forecast

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// resources are those that a usual day has.
var resources = []placement.Resource{placement.CPU, placement.Memory, placement.Network}

func dailyOf(s *placement.Service) *placement.Daily {
	if s.History == nil || s.History.Borrowed {
		return nil
	}
	return s.History.Daily
}

func hasUsualDays(snapshot placement.Snapshot) bool {
	return slices.ContainsFunc(snapshot.Services, func(s placement.Service) bool { return dailyOf(&s) != nil && len(s.Running) > 0 })
}

// Higher raises each replica that has a usual day to its use at that time, and lowers none. What fits then fits both now and at that time.
func Higher(snapshot placement.Snapshot, at time.Time) placement.Snapshot {
	return shift(snapshot, at, 0)
}

// shift returns the cluster with each replica that has a usual day at its use for that time. All else stays as it is now.
func shift(snapshot placement.Snapshot, at time.Time, leastChange int64) placement.Snapshot {
	before := snapshot.Nodes
	snapshot.Nodes, snapshot.Services = slices.Clone(snapshot.Nodes), slices.Clone(snapshot.Services)
	index := make(map[string]int, len(snapshot.Nodes))
	for n := range snapshot.Nodes {
		node := &snapshot.Nodes[n]
		index[node.Name], node.Sustained = n, new(*cmp.Or(node.Sustained, &node.Used))
	}
	for i := range snapshot.Services {
		service := &snapshot.Services[i]
		if dailyOf(service) == nil {
			continue
		}
		service.Running = slices.Clone(service.Running)
		for k := range service.Running {
			replica := &service.Running[k]
			node, was := &snapshot.Nodes[index[replica.Node]], &before[index[replica.Node]]
			for _, r := range resources {
				if _, isDeclared := service.Demand[r]; isDeclared || node.Stale || replica.Starting {
					continue
				}
				expected, now := expectedUse(service, r, at), replica.Used.Get(r)
				// Only the part of its use that has lasted is in the node's sustained load.
				lasting := float64(now) * min(1, float64(cmp.Or(was.Sustained, &was.Used).Get(r))/float64(max(1, was.Used.Get(r))))
				add := func(used *placement.Resources, change int64) {
					used.Set(r, max(0, used.Get(r)+max(leastChange, change)))
				}
				add(node.Sustained, expected-int64(lasting))
				add(&node.Used, expected-now)
				add(&replica.Used, expected-now)
			}
		}
	}
	return snapshot
}

// expectedUse is of one replica. If there are more of them than usual, they share the usual work.
func expectedUse(s *placement.Service, r placement.Resource, at time.Time) int64 {
	use := dailyOf(s).Use[at.UTC().Hour()].Get(r)
	if total := Total(s, r, at); r != placement.Memory && total > 0 {
		return min(use, int64(total/float64(len(s.Running))))
	}
	return use
}

// Peak is a node that is under its ceiling now, and will be over it.
type Peak struct {
	Node string
	// From is the first such hour. Resource and Percent are of the worst.
	From     time.Time
	Resource placement.Resource
	Percent  float64
}

// Peaks looks at the given number of hours after this one.
func Peaks(snapshot placement.Snapshot, options placement.Options, now time.Time, hours int) (peaks []Peak, err error) {
	if !hasUsualDays(snapshot) {
		return nil, nil
	}
	statuses, err := placement.Survey(snapshot, options)
	ceilings := map[string]float64{}
	for _, status := range statuses {
		ceilings[status.Node] = status.CeilingPercent
	}
	found := make([]Peak, len(snapshot.Nodes))
	for hour := 1; hour <= hours; hour++ {
		at := now.UTC().Truncate(time.Hour).Add(time.Duration(hour) * time.Hour).In(now.Location())
		for n, node := range shift(snapshot, at, math.MinInt64).Nodes {
			for _, r := range resources {
				percent, ceiling := percentOf(&node, r), ceilings[node.Name]
				if percent > max(ceiling, found[n].Percent) && percentOf(&snapshot.Nodes[n], r) <= ceiling && !node.Stale && !node.Down {
					found[n] = Peak{node.Name, cmp.Or(found[n].From, at), r, percent}
				}
			}
		}
	}
	return slices.DeleteFunc(found, func(p Peak) bool { return p.Node == "" }), err
}

func percentOf(node *placement.Node, r placement.Resource) float64 {
	if node.Capacity.Get(r) == 0 {
		return 0
	}
	return 100 * float64(min(node.Used.Get(r), cmp.Or(node.Sustained, &node.Used).Get(r))) / float64(node.Capacity.Get(r))
}

// Total returns what all of a service's replicas usually use of r at a time, or zero if that is unknown.
func Total(s *placement.Service, r placement.Resource, at time.Time) float64 {
	daily, hour := dailyOf(s), at.UTC().Hour()
	if daily == nil {
		return 0
	}
	return float64(daily.Use[hour].Get(r)) * daily.Replicas[hour]
}
