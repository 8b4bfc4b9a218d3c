package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Peer names another service in a rule. A name is looked for in the service's
// own stack first, so "db" in shop_web means shop_db if there is one.
type Peer struct {
	Service string
	// Soft makes the rule a preference.
	Soft bool
}

// find returns the place of the service that owner means by name.
func (p *problem) find(owner, name string) (int, bool) {
	search := func(name string) (int, bool) {
		return slices.BinarySearchFunc(p.entries, name, func(e entry, name string) int { return strings.Compare(e.service().Name, name) })
	}
	// A stack's name may itself hold underscores.
	for end := strings.LastIndex(owner, "_"); end > 0; end = strings.LastIndex(owner[:end], "_") {
		if i, found := search(owner[:end+1] + name); found {
			return i, true
		}
	}
	return search(name)
}

func (p *problem) rulesOf(i int) *board.Rules {
	s := &p.board.Services[i]
	if s.Rules == nil {
		s.Rules = &board.Rules{}
	}
	return s.Rules
}

// describeRules puts each rule on the board, on both of the services that it binds.
func (p *problem) describeRules() error {
	for i := range p.entries {
		service := p.entries[i].service()
		for _, text := range service.Prefer {
			preferred, err := p.rules.matching(text)
			if err != nil {
				return fmt.Errorf("service %s: %w", service.Name, err)
			}
			p.rulesOf(i).Prefer = append(p.rulesOf(i).Prefer, preferred)
		}
		for _, peer := range service.With {
			if err := p.describeWith(i, peer); err != nil {
				return err
			}
		}
		for _, peer := range service.Apart {
			p.describeApart(i, peer)
		}
	}
	p.describeHomes()
	p.describeNetworks()
	for i := range p.board.Services {
		if r := p.board.Services[i].Rules; r != nil {
			for _, list := range []*[]int32{&r.With, &r.Dependants, &r.Apart, &r.SoftWith, &r.SoftDependants, &r.SoftApart} {
				slices.Sort(*list)
				*list = slices.Compact(*list)
			}
		}
	}
	return p.checkContradictions()
}

func (p *problem) describeWith(i int, peer Peer) error {
	e := &p.entries[i]
	j, found := p.find(e.service().Name, peer.Service)
	switch {
	case !found && !peer.Soft && e.deployed():
		return fmt.Errorf("service %s must be with %s, but there is no such service; deploy that first, or make the rule a preference with ~", e.wanted.Name, peer.Service)
	case !found:
		p.noteUnknown(e, peer)
	case j == i:
	case peer.Soft:
		p.rulesOf(i).SoftWith = append(p.rulesOf(i).SoftWith, int32(j))
		p.rulesOf(j).SoftDependants = append(p.rulesOf(j).SoftDependants, int32(i))
	default:
		p.rulesOf(i).With = append(p.rulesOf(i).With, int32(j))
		p.rulesOf(j).Dependants = append(p.rulesOf(j).Dependants, int32(i))
	}
	return nil
}

func (p *problem) describeApart(i int, peer Peer) {
	j, found := p.find(p.entries[i].service().Name, peer.Service)
	switch {
	case !found:
		p.noteUnknown(&p.entries[i], peer)
	case peer.Soft:
		p.rulesOf(i).SoftApart = append(p.rulesOf(i).SoftApart, int32(j))
		p.rulesOf(j).SoftApart = append(p.rulesOf(j).SoftApart, int32(i))
	default:
		p.rulesOf(i).Apart = append(p.rulesOf(i).Apart, int32(j))
		p.rulesOf(j).Apart = append(p.rulesOf(j).Apart, int32(i))
	}
}

func (p *problem) noteUnknown(e *entry, peer Peer) {
	if e.wanted != nil {
		p.warnings = append(p.warnings, Warning{Kind: WarnUnknownPeer, Service: e.wanted.Name, Other: peer.Service})
	}
}

// checkContradictions refuses a service whose with rules bring together two that must be apart.
func (p *problem) checkContradictions() error {
	for i := range p.entries {
		if rules := p.board.Services[i].Rules; rules == nil || len(rules.With) == 0 {
			continue
		}
		together, deployed := []int32{int32(i)}, false
		for k := 0; k < len(together); k++ {
			deployed = deployed || p.entries[together[k]].deployed()
			for _, j := range p.board.Services[together[k]].Rules.With {
				if !slices.Contains(together, j) {
					together = append(together, j)
				}
			}
		}
		for k, a := range together {
			for _, b := range together[k+1:] {
				if deployed && slices.Contains(p.board.Services[a].Rules.Apart, b) {
					return fmt.Errorf("the rules contradict each other: %s must be with %s, but %s must be apart from %s; drop one rule, or make it a preference with ~",
						p.nameOf(int32(i)), p.namesOf(together[1:]), p.nameOf(a), p.nameOf(b))
				}
			}
		}
	}
	return nil
}

func (p *problem) nameOf(i int32) string { return p.entries[i].service().Name }

func (p *problem) namesOf(services []int32) string {
	names := make([]string, len(services))
	for k, i := range services {
		names[k] = p.nameOf(i)
	}
	return strings.Join(names, " and ")
}

// evictRuleBreakers releases the replicas of changed services that stand against a hard rule.
func (p *problem) evictRuleBreakers(staying [][]Replica) {
	on := func(i int32, node string) int {
		count := 0
		for _, replica := range staying[i] {
			if replica.Node == node {
				count++
			}
		}
		return count
	}
	for evicted := true; evicted; {
		evicted = false
		// A service that has the rule in its own labels gives way before one that is only named in it.
		for _, declaring := range []bool{true, false} {
			for i := range p.entries {
				e, rules := &p.entries[i], p.board.Services[i].Rules
				if rules == nil || e.wanted == nil || e.wanted.Mode.IsGlobal() || declaring != (len(e.wanted.Apart)+len(e.wanted.With) > 0) {
					continue
				}
				for k := len(staying[i]) - 1; k >= 0; k-- {
					node := staying[i][k].Node
					hasRival := slices.ContainsFunc(rules.Apart, func(j int32) bool {
						if e.wanted.Change == Unchanged {
							return false
						}
						// Only a new version can be steered to take some of its replicas off a node.
						return int(j) != i && on(j, node) > 0 || int(j) == i && on(j, node) > 1 && e.wanted.Change == Replaced
					})
					lacksAnchor := slices.ContainsFunc(rules.With, func(j int32) bool {
						anchor := &p.entries[j]
						if left := slices.Contains(anchor.vacated, p.nodeIndex[node]); left || e.wanted.Change == Unchanged {
							return left && on(j, node) == 0
						}
						canCome := anchor.deployed() && (anchor.wanted.Mode.IsGlobal() || anchor.missing(len(staying[j])) > 0)
						return on(j, node) == 0 && (!canCome || !p.board.Services[j].Eligible.Has(p.nodeIndex[node]))
					})
					if hasRival || lacksAnchor {
						p.evict(i, staying[i][k])
						staying[i], evicted = slices.Delete(staying[i], k, k+1), true
					}
				}
			}
		}
	}
}

// ruleRejections lists the rules between services that keep one more replica of service i off node n.
func (p *problem) ruleRejections(i, n int) []Rejection {
	var rejections []Rejection
	s := &p.board.Services[i]
	if rival := p.board.Rival(s, n); rival != nil {
		rejections = append(rejections, Rejection{Rule: RuleApart, Subject: p.nameOf(rival.Index)})
	}
	if s.Rules == nil {
		return nil
	}
	for _, a := range s.Rules.With {
		switch e := &p.entries[i]; {
		case p.board.Services[a].On(n) > 0:
		case e.network != "" && e.anchor == a:
			rejections = append(rejections, Rejection{Rule: RuleNetwork, Subject: e.network, Found: p.nameOf(a)})
		default:
			rejections = append(rejections, Rejection{Rule: RuleWith, Subject: p.nameOf(a), Found: tyingVolume(e, &p.entries[a])})
		}
	}
	if s.WouldSplit(n) {
		rejections = append(rejections, Rejection{Rule: RuleNetwork, Subject: p.entries[i].network, Found: "its other replicas"})
	}
	if tethered := p.entries[i].tethered; len(tethered) > 0 && !slices.Contains(p.entries[i].vacated, n) {
		rejections = append(rejections, Rejection{Rule: RuleWith, Subject: p.namesOf(tethered)})
	}
	if len(s.At) > s.Seated() && p.board.IsOwedElsewhere(s, n) {
		rejections = append(rejections, Rejection{Rule: RuleWith, Subject: p.namesOf(s.Rules.Dependants)})
	}
	return rejections
}

// ruleWarnings names the rules that the plan leaves broken, where they bind a service of concern.
func (p *problem) ruleWarnings(isOfConcern func(*entry) bool) []Warning {
	var warnings []Warning
	for i := range p.entries {
		s, service := &p.board.Services[i], p.entries[i].service()
		if s.Rules == nil {
			continue
		}
		for _, count := range p.nodeCounts(s, nil) {
			n := p.nodeIndex[count.Node]
			warn := func(kind WarningKind, others []int32, broken func(other *board.Service) bool) {
				for _, j := range others {
					if (isOfConcern(&p.entries[i]) || isOfConcern(&p.entries[j])) && broken(&p.board.Services[j]) {
						warnings = append(warnings, Warning{Kind: kind, Service: service.Name, Other: p.nameOf(j), Node: count.Node})
					}
				}
			}
			warn(WarnNotWith, slices.Concat(s.Rules.With, s.Rules.SoftWith), func(other *board.Service) bool { return other.On(n) == 0 })
			warn(WarnNotApart, slices.Concat(s.Rules.Apart, s.Rules.SoftApart), func(other *board.Service) bool {
				return other.Index > s.Index && other.On(n) > 0 || other == s && count.Replicas > 1
			})
			for k, preferred := range s.Rules.Prefer[:len(service.Prefer)] {
				if p.entries[i].deployed() && !preferred.Has(n) {
					warnings = append(warnings, Warning{Kind: WarnNotPreferred, Service: service.Name, Other: service.Prefer[k], Node: count.Node})
				}
			}
		}
	}
	return warnings
}
