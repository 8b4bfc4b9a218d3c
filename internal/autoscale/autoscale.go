// Package autoscale works out the replica counts that load calls for. It has no clock and no I/O.
package autoscale

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/swarmplace/swarmplace/placement"
)

// tolerance is how far the use per replica may be off its aim, as a share of it, before anything changes.
const tolerance = 0.1

// mostReplicas bounds a service that has no maximum of its own.
const mostReplicas = 1000

// Verdict is what one service's load calls for.
type Verdict struct {
	Service string
	// From is its count, and To the one that it should have.
	From, To int
	// Needed is the count that its use alone calls for, whatever its minimum and maximum. It is zero if that is unknown.
	Needed int
	Reason string
	// isComplete says that every replica has been measured.
	isComplete bool
}

// IsLabelled reports whether a service has asked to be scaled by load.
func IsLabelled(s *placement.Service) bool {
	return len(s.ScaleBy) > 0 && s.MinReplicas != nil && s.Mode == placement.Replicated
}

// WhyNever says why a service that has an aim is not scaled at all, if it is not.
func WhyNever(s *placement.Service) string {
	switch {
	case len(s.ScaleBy) == 0:
	case s.Mode != placement.Replicated || s.OneShot:
		return "it is a global service or a job"
	case s.MinReplicas == nil:
		return "it has no label swarmplace.replicas.min"
	case s.KeepsData():
		return "it has local data; if that may be lost, or is the same on every node, say so with the label swarmplace.data"
	}
	return ""
}

// Clamp returns the count nearest to this one that a labelled service may be given.
func Clamp(s *placement.Service, count int) int {
	most := max(mostReplicas, s.Replicas)
	if s.MaxReplicas != nil {
		most = *s.MaxReplicas
	}
	return max(1, *s.MinReplicas, min(count, most))
}

// ExpectAim has the planner expect of each replica the CPU and traffic that it is scaled to, since more replicas share the same work.
func ExpectAim(s *placement.Service) {
	if !IsLabelled(s) {
		return
	}
	demand := maps.Clone(s.ScaleBy)
	delete(demand, placement.Memory)
	maps.Copy(demand, s.Demand)
	s.Demand = demand
}

// Judge has a verdict for each service that has an aim.
func Judge(snapshot placement.Snapshot) (verdicts []Verdict) {
	isSilent := map[string]bool{}
	for _, node := range snapshot.Nodes {
		isSilent[node.Name] = node.Stale || node.Down
	}
	for i := range snapshot.Services {
		if service := &snapshot.Services[i]; len(service.ScaleBy) > 0 {
			verdicts = append(verdicts, judge(service, isSilent))
		}
	}
	return verdicts
}

func judge(s *placement.Service, isSilent map[string]bool) Verdict {
	v := Verdict{Service: s.Name, From: s.Replicas, To: s.Replicas, Reason: WhyNever(s)}
	measured := slices.DeleteFunc(slices.Clone(s.Running), func(replica placement.Replica) bool {
		return replica.Starting || replica.Unmeasured || isSilent[replica.Node] || replica.Used == placement.Resources{}
	})
	switch {
	case v.Reason != "":
	case s.Replicas == 0:
		v.Reason = "it has been scaled to zero"
	case s.Pending:
		v.Reason = "it has a replica that waits for a node"
	case s.Updating:
		v.Reason = "it is being updated"
	case len(measured) == 0 && slices.ContainsFunc(s.Running, func(r placement.Replica) bool { return r.Starting && !isSilent[r.Node] }):
		v.Reason = "its replicas are still starting, and count once they have run for a minute"
	case len(measured) == 0:
		v.Reason = "none of its replicas has a fresh sample"
	}
	if v.Reason != "" {
		return v
	}
	v.isComplete = len(measured) >= s.Replicas
	v.Needed, v.Reason = need(s, measured)
	switch v.To = Clamp(s, v.Needed); {
	case v.To < v.From && !v.isComplete:
		v.To, v.Reason = v.From, fmt.Sprintf("%d of its replicas are starting, or have no fresh sample", s.Replicas-len(measured))
	case v.To < v.Needed:
		v.Reason += fmt.Sprintf("; that calls for %d replicas, and its maximum is %d", v.Needed, v.To)
	case v.To > v.Needed:
		v.Reason += fmt.Sprintf("; its minimum is %d", v.To)
	}
	return v
}

// need returns the largest count that any resource calls for, and that resource's figures.
func need(s *placement.Service, measured []placement.Replica) (needed int, reason string) {
	for _, r := range slices.Sorted(maps.Keys(s.ScaleBy)) {
		total := int64(0)
		for _, replica := range measured {
			total += replica.Used.Get(r)
		}
		exact := float64(total) / float64(s.ScaleBy[r])
		count := int(min(math.Ceil(exact), math.MaxInt32))
		if math.Abs(exact-float64(s.Replicas)) <= tolerance*float64(s.Replicas)+1e-9 {
			count = s.Replicas
		}
		if count > needed || reason == "" {
			needed, reason = count, fmt.Sprintf("%s: it uses %s in all, and aims at %s a replica", r, r.Format(total), r.Format(s.ScaleBy[r]))
		}
	}
	return max(1, needed), reason
}
