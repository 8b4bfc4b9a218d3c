package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Traffic is what two services send each other, in both directions and by all their replicas.
type Traffic struct {
	A, B       string
	BitsPerSec int64
	// Watched is how long a time a measured figure is the mean of.
	Watched time.Duration
	// Declared says that the figure is from [Service.Traffic].
	Declared bool
}

func (t Traffic) validate() error {
	switch {
	case t.A == "" || t.B == "" || t.A == t.B:
		return fmt.Errorf("the traffic between %q and %q needs the names of two different services", t.A, t.B)
	case !inRange(t.BitsPerSec):
		return outOfRange("the traffic between "+t.A+" and "+t.B, t.BitsPerSec)
	}
	return nil
}

// TrafficStatus is a pair of services as the planner sees it.
type TrafficStatus struct {
	Traffic
	// LocalPercent is the share that stays on one node, if connections are dealt to the replicas in turn.
	LocalPercent float64
}

// SurveyTraffic returns the pairs of running services that talk, the loudest first.
func SurveyTraffic(snapshot Snapshot) ([]TrafficStatus, error) {
	p, err := newProblem(snapshot, Request{}, Options{})
	if err != nil {
		return nil, err
	}
	var statuses []TrafficStatus
	for _, pair := range p.pairs(snapshot.Traffic) {
		a, b, together := &p.board.Services[pair.a], &p.board.Services[pair.b], 0
		for _, n := range a.At[:a.Pinned] {
			together += b.On(int(n))
		}
		statuses = append(statuses, TrafficStatus{pair.Traffic, 100 * float64(together) / float64(max(1, a.Pinned*b.Pinned))})
	}
	slices.SortStableFunc(statuses, func(a, b TrafficStatus) int { return cmp.Compare(b.BitsPerSec, a.BitsPerSec) })
	return statuses, nil
}

// pair is traffic, with the places of its services. a is the lower.
type pair struct {
	Traffic
	a, b int
}

// pairs joins what is measured with what is declared, which overrides it. If both services declare a figure, the larger counts.
func (p *problem) pairs(measured []Traffic) []pair {
	known := map[[2]int]pair{}
	add := func(i, j int, t Traffic) {
		key := [2]int{min(i, j), max(i, j)}
		t.A, t.B = p.nameOf(int32(key[0])), p.nameOf(int32(key[1]))
		if old := known[key]; i != j && (!old.Declared || t.BitsPerSec > old.BitsPerSec) {
			known[key] = pair{t, key[0], key[1]}
		}
	}
	for _, t := range measured {
		i, hasA := p.find("", t.A)
		if j, hasB := p.find("", t.B); hasA && hasB {
			add(i, j, t)
		}
	}
	for i := range p.entries {
		service := p.entries[i].service()
		if len(service.Traffic) == 0 {
			continue
		}
		for _, peer := range slices.Sorted(maps.Keys(service.Traffic)) {
			if j, found := p.find(service.Name, peer); found {
				add(i, j, Traffic{BitsPerSec: service.Traffic[peer], Declared: true})
			} else {
				p.noteUnknown(&p.entries[i], Peer{Service: peer})
			}
		}
	}
	return slices.SortedFunc(maps.Values(known), func(x, y pair) int { return cmp.Or(x.a-y.a, x.b-y.b) })
}

const (
	// trickleBitsPerSec is the measured traffic that is not worth a less even cluster.
	trickleBitsPerSec = 1e6
	// lastingTraffic is how long traffic must have been measured before a replica moves for it.
	lastingTraffic = time.Hour
	// A move for traffic must keep this much more off the network, and this share of all that the replica sends and receives.
	largeBitsPerSec, largeShare = 10e6, 0.2
)

// describeTraffic needs the services' seats.
func (p *problem) describeTraffic(measured []Traffic) {
	for _, pair := range p.pairs(measured) {
		a, b := &p.board.Services[pair.a], &p.board.Services[pair.b]
		if len(a.At) == 0 || len(b.At) == 0 || pair.BitsPerSec == 0 || !pair.Declared && pair.BitsPerSec < trickleBitsPerSec {
			continue
		}
		perPair, isLasting := float64(pair.BitsPerSec)/float64(len(a.At)*len(b.At)), pair.Declared || pair.Watched >= lastingTraffic
		a.Talks = append(a.Talks, board.Talk{Peer: b.Index, PerPair: perPair, IsLasting: isLasting})
		b.Talks = append(b.Talks, board.Talk{Peer: a.Index, PerPair: perPair, IsLasting: isLasting})
	}
}

// spared is how many bits a second more stay off the network after a move. Traffic that may not last counts only against it.
func (m *mover) spared(group []*occupant, to int) (bitsPerSec float64) {
	for _, o := range group {
		for _, talk := range o.seat.Talks {
			if slices.ContainsFunc(group, func(other *occupant) bool { return other.seat.Index == talk.Peer }) {
				continue
			}
			if change := m.board.LocalWith(talk, to) - m.board.LocalWith(talk, o.node()); talk.IsLasting || change < 0 {
				bitsPerSec += change
			}
		}
	}
	return bitsPerSec
}

// gather moves replicas to the nodes of the services that they talk to, where the gain is large and no client would notice.
func (m *mover) gather() {
	isTalker := func(group []*occupant) bool {
		return len(group) == 1 && len(group[0].seat.Talks) > 0 && group[0].isSeamless() && m.strategyOf(&m.entries[group[0].seat.Index]) == Auto
	}
	for _, n := range m.sources() {
		for _, o := range slices.Clone(m.on[n]) {
			if groups := m.groups(o); len(groups) > 0 && isTalker(groups[0]) && !m.effort.isOutOfSingleTries() {
				if c := m.nearestPeers(o); c != nil {
					m.commit(c, CauseTraffic, m.largestIn(c.group))
				}
			}
		}
	}
}

// nearestPeers returns the move of o that spares the most traffic, if that is much.
func (m *mover) nearestPeers(o *occupant) (best *candidate) {
	var nodes []int32
	own := 0.0
	for _, talk := range o.seat.Talks {
		peer := &m.board.Services[talk.Peer]
		nodes, own = append(nodes, peer.At...), own+talk.PerPair*float64(len(peer.At))
	}
	slices.Sort(nodes)
	most := max(largeBitsPerSec, largeShare*own) - 1
	for _, to := range slices.Compact(nodes) {
		if to == board.Nowhere || o.seat.On(int(to)) >= o.seat.Half() {
			continue
		}
		if gain := m.spared(o.alone[:], int(to)); gain > most {
			w := wish{cause: CauseTraffic, maxExcess: board.Tolerance - m.hysteresis(), to: []int32{to}, accepts: (*candidate).isHarmless}
			if c := m.destination(o.alone[:], w); c != nil {
				best, most = c, gain
			}
		}
	}
	return best
}

// keepsPeers reports whether a move is harmless, and sends no more traffic over the network.
func (m *mover) keepsPeers(c *candidate) bool {
	return c.isHarmless() && m.spared(c.group, c.to) > -1
}
