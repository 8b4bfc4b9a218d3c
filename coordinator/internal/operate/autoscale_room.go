package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// fitting finds how much of some growth there is room for.
type fitting struct {
	cluster     *observe.Cluster
	updatesRoom *updatesRoom
	options     Options
	// counts has those that change, and are known to fit together.
	counts map[string]uint64
}

// fit takes the services that shrink, and then those that grow, the most important first.
func (f *fitting) fit(ctx context.Context, verdicts []autoscale.Verdict) (p plannedScaling, err error) {
	rank := func(v autoscale.Verdict) int64 {
		if v.To < v.From {
			return math.MaxInt64
		}
		return int64(f.cluster.Service(v.Service).Importance())
	}
	slices.SortStableFunc(verdicts, func(a, b autoscale.Verdict) int { return cmp.Compare(rank(b), rank(a)) })
	p.refusals = map[string]placement.ServicePlan{}
	for _, v := range verdicts {
		s := Scaling{Service: v.Service, From: v.From, Wanted: v.To, To: v.To, Reason: v.Reason}
		isTooMany := func(added int) bool {
			refused, fits, failure := f.try(ctx, v.Service, v.From+added+1)
			if err = cmp.Or(err, failure); !fits {
				p.refusals[v.Service] = refused
			}
			return !fits
		}
		if v.To > v.From && isTooMany(v.To-v.From-1) {
			s.To = v.From + sort.Search(v.To-v.From-1, isTooMany)
			s.Shortfall = f.shortfall(ctx, s, p.refusals[v.Service])
		}
		if p.scalings = append(p.scalings, s); s.To != s.From {
			f.counts[s.Service] = uint64(s.To)
		} else {
			p.others = append(p.others, placement.ServicePlan{Name: s.Service, Action: placement.None, Nodes: nodesAfter(f.cluster.Service(s.Service), nil)})
		}
	}
	slices.SortFunc(p.scalings, func(a, b Scaling) int { return cmp.Compare(a.Service, b.Service) })
	return p, cmp.Or(context.Cause(ctx), badinput.Mark(err))
}

// try plans one more count beside those that are settled.
func (f *fitting) try(ctx context.Context, service string, count int) (_ placement.ServicePlan, fits bool, err error) {
	counts := maps.Clone(f.counts)
	counts[service] = uint64(count)
	var request placement.Request
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		wanted := *f.cluster.Service(name)
		wanted.Replicas, wanted.Running, wanted.Yielded = int(counts[name]), nil, nil
		autoscale.ExpectAim(&wanted)
		request.Services = append(request.Services, wanted)
	}
	plan, err := placement.Place(ctx, f.cluster.Snapshot, request, f.options.Placement)
	if err != nil {
		return placement.ServicePlan{}, false, err
	}
	if !plan.Fits() && f.options.MakeRoom {
		room, err := placement.MakeRoom(ctx, f.cluster.Snapshot, request, f.options.boundsOfRoom(f.cluster, counts), f.options.Placement)
		return *diff.PlanOf(plan, service), room.Found && f.updatesRoom.allowsWithRoom(counts, room.Moves), err
	}
	planned := diff.PlanOf(plan, service)
	isOfUse := count-f.cluster.Service(service).Replicas <= f.spareReplicas(service, planned.Demand)
	return *planned, plan.Fits() && isOfUse && f.updatesRoom.allows(counts), nil
}

// waitsForUpdates reports whether a service could have one more replica, but for the room that updates need.
func (f *fitting) waitsForUpdates(ctx context.Context, s Scaling) bool {
	if len(f.updatesRoom.updates) == 0 {
		return false
	}
	unhindered := *f
	unhindered.updatesRoom = &updatesRoom{}
	_, fits, _ := unhindered.try(ctx, s.Service, s.To+1) // the same request has been planned already
	return fits
}

// spareReplicas counts those for which the nodes have CPU and bandwidth left. The planner would place more, but they would help nobody.
func (f *fitting) spareReplicas(name string, demand placement.Demand) (count int) {
	service := f.cluster.Service(name)
	eligible, _ := placement.Eligible(f.cluster.Snapshot.Nodes, service) // the planner has accepted the service
	for _, name := range eligible {
		node, most := f.cluster.Node(name), int64(math.MaxInt16)
		for _, r := range []placement.Resource{placement.CPU, placement.Network} {
			if capacity := node.Capacity.Get(r); service.ScaleBy[r] > 0 && capacity > 0 && demand.Get(r) > 0 {
				most = min(most, max(0, capacity-node.Used.Get(r))/demand.Get(r))
			}
		}
		count += int(most)
	}
	return count
}

// shortfall names the updates that the rest waits for, or gives the size of a node that would hold it under its ceiling.
func (f *fitting) shortfall(ctx context.Context, s Scaling, refused placement.ServicePlan) string {
	if f.waitsForUpdates(ctx, s) {
		return fmt.Sprintf("%s needs %d replicas, and gets %d; the rest has to wait, since the update of %s needs the room",
			s.Service, s.Wanted, s.To, strings.Join(f.updatesRoom.names(), " and "))
	}
	const defaultCeilingPercent = 80
	reserved, lacking := f.cluster.Service(s.Service).Reserved, s.Wanted-s.To
	size := func(r placement.Resource, reserved, unit int64) int64 {
		needed := max(float64(reserved), 100*float64(refused.Demand.Get(r))/cmp.Or(f.options.Placement.CeilingPercent, defaultCeilingPercent))
		return max(1, int64(math.Ceil(needed*float64(lacking)/float64(unit))))
	}
	text := fmt.Sprintf("the cluster is full: %s needs %d replicas, and there is room for %d; another node with %d CPU and %d GiB of memory would hold the rest",
		s.Service, s.Wanted, s.To, size(placement.CPU, reserved.NanoCPUs, 1e9), size(placement.Memory, reserved.MemoryBytes, 1<<30))
	if len(f.cluster.Service(s.Service).Constraints) > 0 {
		text += ", if it meets the constraints"
	}
	return text
}
