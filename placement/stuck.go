package placement

import (
	"cmp"
	"slices"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
)

// stuckOn lists the services on node n that cannot leave it. With orNoRoom, those that merely found no node count too.
func (m *mover) stuckOn(n int, orNoRoom bool) []Stuck {
	var stuck []Stuck
	for _, o := range m.on[n] {
		isListed := slices.ContainsFunc(stuck, func(s Stuck) bool { return s.Service == o.service.Name })
		if o.obstacle == obstacleGlobal || o.obstacle == "" && !orNoRoom || isListed {
			continue
		}
		entry := Stuck{Service: o.service.Name, Node: m.nodes[n].Name, Obstacle: cmp.Or(o.obstacle, ObstacleNoRoom)}
		if o.obstacle == "" {
			entry.Reason = m.whyNoNode(o, anyNode)
		}
		stuck = append(stuck, entry)
	}
	slices.SortFunc(stuck, func(a, b Stuck) int { return cmp.Compare(a.Service, b.Service) })
	return stuck
}

const anyNode = -1

// whyNoNode says why a replica that found no node cannot go to the one given, or to [anyNode].
func (m *mover) whyNoNode(o *occupant, only int) string {
	reason := m.whyNotAlone(o, only)
	if reason == "" && o.seat.IsLinked() {
		return "no other node can take it together with the services that it must be with"
	}
	return reason
}

// whyNotAlone names the rule that keeps a replica off each node that comes into question. It is empty if some node would take it.
func (m *mover) whyNotAlone(o *occupant, only int) string {
	var allowed, excluded ServicePlan
	for n, node := range m.nodes {
		if n == o.node() || only != anyNode && n != only {
			continue
		}
		verdict := Verdict{Node: node.Name, Rejections: m.rejections(int(o.seat.Index), n)}
		if _, fits := m.excessWith(new(burdenOf(o.alone[:], 1)), n); len(verdict.Rejections) == 0 {
			switch {
			case !m.canTake(n):
				verdict.Rejections = []Rejection{{Rule: "it has no fresh sample"}}
			case !fits:
				verdict.Rejections = []Rejection{{Rule: "it would run out of memory or disk"}}
			case !m.unsteered && !isSteerable(o.seat, o.node(), n):
				verdict.Rejections = []Rejection{{Rule: spread.Limit}}
			default:
				return ""
			}
		}
		if o.seat.Eligible.Has(n) {
			allowed.Verdicts = append(allowed.Verdicts, verdict)
		} else {
			excluded.Verdicts = append(excluded.Verdicts, verdict)
		}
	}
	switch {
	case len(allowed.Verdicts) > 0:
		return allowed.causes()
	case len(excluded.Verdicts) > 0:
		return excluded.causes()
	}
	return "there is no other node"
}

// whyUnrelieved names the replica that takes most of resource r on node n, and says why it stays.
func (m *mover) whyUnrelieved(n, r int) (service, reason string) {
	gain := func(o *occupant) float64 { return m.gain([]*occupant{o}, r) }
	if len(m.on[n]) == 0 || !m.hasBudget(1) {
		return "", ""
	}
	o := slices.MaxFunc(m.on[n], func(a, b *occupant) int { return cmp.Compare(gain(a), gain(b)) })
	switch {
	case gain(o) < m.minGain()/smallGainDivisor:
		return "", "its replicas use too little of that to help"
	case o.obstacle != "":
		reason = obstaclePhrases[o.obstacle]
	case o.moved:
		return "", ""
	default:
		reason = m.whyNotAlone(o, anyNode)
	}
	if reason != "" {
		return o.service.Name, o.service.Name + " cannot move: " + reason
	}
	// The caller may have kept it from moving, which is for the caller to say.
	defer func(allow func(Move, Cause) bool) { m.request.Allow = allow }(m.request.Allow)
	if m.request.Allow = nil; m.destination([]*occupant{o}, wish{cause: CauseOverload, maxExcess: m.emptierThan(n, r)}) != nil {
		return "", ""
	}
	return o.service.Name, "no other node would be better off with " + o.service.Name + ", which uses most of it"
}
