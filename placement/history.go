package placement

import (
	"cmp"
	"math"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// History sums up use over days, with recent use weighing more.
type History struct {
	Mean, Deviation, Peak Resources
	// Borrowed says that the figures are those of other services with the same image.
	Borrowed bool
	// Together is the part of Deviation in which a service rises with the others.
	Together Resources
	// Daily is nil unless a service's hours differ, and do so day after day.
	Daily *Daily
}

// size is what to plan for. Memory and disk cannot be squeezed, so they get
// more in hand than the rates, whose bursts mostly do not coincide.
func (h *History) size(r Resource) int64 {
	if h == nil {
		return 0
	}
	deviations := int64(1)
	if r == Memory || r == Disk {
		deviations = board.LikelyDeviations
	}
	return max(h.Mean.Get(r), min(h.Peak.Get(r), h.Mean.Get(r)+deviations*h.Deviation.Get(r)))
}

func (h *History) validate() error {
	if h == nil {
		return nil
	}
	return cmp.Or(h.Mean.validate("mean"), h.Deviation.validate("deviation"), h.Peak.validate("peak"), h.Together.validate("together"), h.Daily.validate())
}

func (h *History) outlook() board.Outlook {
	outlook := board.Outlook{Mean: h.Mean.vector()}
	for r, deviation := range h.Deviation.vector() {
		outlook.Together[r] = min(deviation, float64(h.Together.Get(Resource(r))))
		outlook.Variance[r] = deviation*deviation - outlook.Together[r]*outlook.Together[r]
	}
	return outlook
}

// outlookOf is how one replica's use will vary. Where history is silent, or a label overrules it, that is steady.
func outlookOf(service *Service, steady *Resources) board.Outlook {
	outlook := board.Outlook{Mean: steady.vector()}
	if service.History == nil || service.History.Borrowed {
		return outlook
	}
	learned := service.History.outlook()
	for r := range Resource(resourceCount) {
		if _, isDeclared := service.Demand[r]; !isDeclared && learned.Mean[r] > 0 {
			outlook.Mean[r], outlook.Variance[r], outlook.Together[r] = learned.Mean[r], learned.Variance[r], learned.Together[r]
		}
	}
	return outlook
}

// burst returns how a new replica's use will differ from its demand, if history says.
func (e *entry) burst() *board.Outlook {
	if e.wanted == nil || e.wanted.History == nil {
		return nil
	}
	var burst board.Outlook
	learned := e.wanted.History.outlook()
	for r := range Resource(resourceCount) {
		if e.demand.Source(r) == FromHistory && learned.Deviation(int(r)) > 0 {
			burst.Mean[r], burst.Variance[r], burst.Together[r] = learned.Mean[r]-float64(e.demand.Get(r)), learned.Variance[r], learned.Together[r]
		}
	}
	return &burst
}

// describeOutlooks raises each node's load to what is likely, so that a lull does not draw work.
// It goes by the replicas that are there now, since a node's own past is void once one moves.
func (p *problem) describeOutlooks() {
	for n, node := range p.nodes {
		p.board.Nodes[n].Outlook.Mean = p.board.Nodes[n].Used
		if !node.Stale && node.Outside != nil {
			p.board.Nodes[n].Outlook = node.Outside.outlook()
		}
	}
	for i := range p.entries {
		e := &p.entries[i]
		if e.running == nil {
			continue
		}
		for _, replica := range e.running.Running {
			n := p.nodeIndex[replica.Node]
			f := p.footprint(&e.before.demand, replica)
			outlook, learned := &p.board.Nodes[n].Outlook, outlookOf(e.running, &f.expected)
			if p.nodes[n].Stale || p.nodes[n].Outside == nil {
				outlook.Add(&board.Outlook{Mean: f.expected.vector()}, -1)
			}
			outlook.Add(&learned, 1)
		}
	}
	for n := range p.board.Nodes {
		node := &p.board.Nodes[n]
		node.Now = node.Used
		for r := range node.Used {
			// The rounding keeps a node without history exactly as it was measured.
			node.Used[r] = max(node.Used[r], math.Floor(node.Outlook.Likely(r)))
		}
	}
}
