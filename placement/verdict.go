package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// verdicts judges every node for one replica of service i. A node that holds
// one already is judged for that replica, unless the question is why one more
// found no room.
func (p *problem) verdicts(i int, forOneMore bool) []Verdict {
	s := &p.board.Services[i]
	verdicts := make([]Verdict, len(p.nodes))
	for n := range p.nodes {
		here := s.On(n)
		if here == 0 || forOneMore && (p.entries[i].stalls || !p.entries[i].service().Mode.IsGlobal()) {
			verdicts[n] = p.verdict(i, n, p.rejections(i, n))
		} else {
			p.board.Charge(s, n, -1)
			verdicts[n] = p.verdict(i, n, nil)
			p.board.Charge(s, n, 1)
		}
		verdicts[n].Replicas = here
	}
	return verdicts
}

func (p *problem) verdict(i, n int, rejections []Rejection) Verdict {
	s, node := &p.board.Services[i], &p.board.Nodes[n]
	fullest, load := node.Fullest(&s.Demand)
	verdict := Verdict{
		Node: p.nodes[n].Name, Rejections: rejections, Stale: p.nodes[n].Stale,
		Fullest: Resource(fullest), LoadPercent: 100 * load, OverCeiling: node.OverCeiling(&s.Demand),
	}
	if len(rejections) > 0 {
		return verdict
	}
	score, terms := p.strategy(p.strategyOf(&p.entries[i])).Explain(&p.board, s, n)
	verdict.Score = score
	for _, term := range terms {
		verdict.Terms = append(verdict.Terms, Term(term))
	}
	return verdict
}

// rejections lists every rule that keeps one more replica of service i off node n.
func (p *problem) rejections(i, n int) []Rejection {
	s := &p.board.Services[i]
	rejections := p.rules.rejections(p.entries[i].service(), n)
	rejections = slices.Concat(p.dataRejections(i, n), rejections, p.ruleRejections(i, n))
	for _, need := range s.Needs {
		if have := p.board.Nodes[n].Stock[need.Stock]; need.Amount > have {
			rejection := p.stocks.shortfall(need, have)
			if kinds := p.nodes[n].Reservable.Generic; rejection.Rule == RuleGeneric && kinds[rejection.Subject] == 0 {
				rejection.Found = strings.Join(slices.Sorted(maps.Keys(kinds)), " and ")
			}
			rejections = append(rejections, rejection)
		}
	}
	if here := s.On(n); s.MaxPerNode > 0 && here >= s.MaxPerNode {
		rejections = append(rejections, Rejection{Rule: RuleMaxPerNode, Need: int64(here + 1), Have: int64(s.MaxPerNode)})
	}
	return rejections
}

// Why gives the rules that rule the node out, or else the figures behind its score.
func (v Verdict) Why() string {
	var parts []string
	for _, rejection := range v.Rejections {
		parts = append(parts, rejection.String())
	}
	if len(parts) > 0 {
		return strings.Join(parts, "; ")
	}
	for _, term := range v.Terms {
		if name, isPercent := strings.CutSuffix(term.Name, "%"); isPercent {
			parts = append(parts, fmt.Sprintf("%s %.0f%%", name, term.Value))
		} else {
			parts = append(parts, fmt.Sprintf("%s %.4g", term.Name, term.Value))
		}
	}
	why := strings.Join(parts, ", ")
	if v.OverCeiling {
		why += fmt.Sprintf("; %s over the ceiling", v.Fullest)
	}
	if v.Stale {
		why += "; estimated, with no fresh sample"
	}
	return why
}
