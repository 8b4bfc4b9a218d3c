package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// Home records that a service's named volumes are on one node.
type Home struct {
	Service string
	// Node may name one that has left the cluster.
	Node    string
	Volumes []string
}

// DataPolicy overrides what a service's mounts suggest.
type DataPolicy string

// The policies. The zero value judges by the mounts.
const (
	// DataDisposable may be left behind.
	DataDisposable DataPolicy = "disposable"
	// DataShared is the same on every node.
	DataShared DataPolicy = "shared"
)

// KeepsData reports whether a replica has data that exists only on its node, or may.
func (s *Service) KeepsData() bool {
	return s.HasLocalData() || s.Data == "" && len(s.PluginVolumes) > 0
}

// HasLocalData reports whether a replica is known to have data that exists only on its node.
func (s *Service) HasLocalData() bool { return s.Data == "" && (s.LocalData || len(s.Volumes) > 0) }

// homeVolumes returns the volumes that can tie the service to one node.
func (s *Service) homeVolumes() []string {
	if s.Data != "" || s.Mode.IsGlobal() {
		return nil
	}
	return s.Volumes
}

func sharesVolume(a, b []string) bool {
	return slices.ContainsFunc(a, func(volume string) bool { return slices.Contains(b, volume) })
}

// soleNode returns the node that all the service's replicas are on, if there is one.
func soleNode(service *Service) string {
	if service == nil || len(service.Running) == 0 ||
		slices.ContainsFunc(service.Running, func(r Replica) bool { return r.Node != service.Running[0].Node }) {
		return ""
	}
	return service.Running[0].Node
}

// findHomes decides which services are held to one node, and to which, where
// their data exists already. The others get their home from the plan.
func (p *problem) findHomes(recorded []Home) error {
	var users []*entry
	for i := range p.entries {
		if e := &p.entries[i]; len(e.service().homeVolumes()) > 0 {
			users = append(users, e)
		}
	}
	// A volume of a one-replica service is one copy, so a service that is already held to that copy stays so as it grows.
	single, whereIs := map[string]bool{}, map[string]string{}
	for _, home := range recorded {
		for _, volume := range home.Volumes {
			whereIs[volume] = home.Node
		}
	}
	for _, e := range users {
		for _, volume := range e.service().Volumes {
			single[volume] = single[volume] || e.service().Replicas <= 1
		}
	}
	for _, e := range users {
		service := e.service()
		scattered := e.running != nil && len(e.running.Running) > 0 && soleNode(e.running) == ""
		if scattered && e.wanted != nil && e.wanted.Replicas == 1 {
			e.held, e.home = true, e.running.Running[0].Node // the replica that a scale-down leaves
			e.claimVolumes(whereIs)
			continue
		}
		i := slices.IndexFunc(recorded, func(h Home) bool {
			return h.Service == service.Name && (len(h.Volumes) == 0 || sharesVolume(h.Volumes, service.Volumes))
		})
		staysHeld := i >= 0 && slices.ContainsFunc(service.Volumes, func(v string) bool { return single[v] })
		if e.held = !scattered && (service.Replicas <= 1 || staysHeld); !e.held {
			continue
		}
		if i >= 0 {
			e.home = recorded[i].Node
		}
		if here := soleNode(e.running); here != "" && sharesVolume(e.running.Volumes, service.Volumes) {
			if e.home != "" && e.home != here && e.wanted != nil {
				p.warnings = append(p.warnings, Warning{Kind: WarnAwayFromHome, Service: service.Name, Node: here, Other: e.home})
			}
			e.home = here
		}
		e.claimVolumes(whereIs)
	}
	for found := true; found; {
		found = false
		for _, e := range users {
			if e.held && e.home == "" && e.wanted != nil {
				var err error
				if e.home, err = p.locateVolumes(e.wanted, whereIs, users); err != nil && e.wanted.Replicas > 0 {
					return err
				}
				e.held = err == nil // with nothing to start, the question can wait
				found = found || e.home != ""
				e.claimVolumes(whereIs)
			}
		}
	}
	return nil
}

func (e *entry) claimVolumes(whereIs map[string]string) {
	for _, volume := range e.service().Volumes {
		if e.home != "" {
			whereIs[volume] = e.home
		}
	}
}

// locateVolumes returns the one node that has the service's data, or nothing if there is none yet.
func (p *problem) locateVolumes(service *Service, whereIs map[string]string, users []*entry) (string, error) {
	// A service that can never be on one node with this one has a copy of its own.
	isOthers := func(node string) bool {
		return !p.allows(service, node) && slices.ContainsFunc(users, func(e *entry) bool {
			return sharesVolume(e.service().Volumes, service.Volumes) && p.allows(e.service(), node) && !p.canMeet(e.service(), service)
		})
	}
	nodes := map[string]bool{}
	for _, volume := range service.Volumes {
		if node := whereIs[volume]; node != "" && !isOthers(node) {
			nodes[node] = true
		}
	}
	if len(nodes) == 0 {
		// Copies that a running service keeps on several nodes are no mystery.
		if slices.ContainsFunc(users, func(e *entry) bool {
			return e.running != nil && len(e.running.Running) > 0 && sharesVolume(e.running.Volumes, service.Volumes) && p.canMeet(e.running, service)
		}) || p.globalMounts(service.Volumes) {
			return "", nil
		}
		for _, node := range p.nodes {
			if node.hasVolume(service.Volumes) && !isOthers(node.Name) {
				nodes[node.Name] = true
			}
		}
	}
	if len(nodes) == 0 {
		return "", p.checkUnseenVolumes(service)
	}
	names := slices.Sorted(maps.Keys(nodes))
	if allowed := slices.DeleteFunc(slices.Clone(names), func(node string) bool { return !p.allows(service, node) }); len(allowed) > 0 {
		names = allowed
	}
	if len(names) > 1 {
		return "", fmt.Errorf("service %s: each of the nodes %s has a copy of %s, and nothing shows which holds the real data; settle it with `swarmplace data adopt %[1]s NODE`",
			service.Name, strings.Join(names, ", "), strings.Join(service.Volumes, " or "))
	}
	return strings.Join(names, ""), nil
}

// allows reports whether a service's constraints admit the named node, whether or not that is up.
func (p *problem) allows(service *Service, node string) bool {
	n, exists := p.nodeIndex[node]
	return exists && len(p.rules.constraintRejections(service, n)) == 0
}

func (p *problem) canMeet(a, b *Service) bool {
	return slices.ContainsFunc(p.nodes, func(node *Node) bool { return p.allows(a, node.Name) && p.allows(b, node.Name) })
}

// checkUnseenVolumes refuses to start a service empty while a node is about to say whether it has the data.
// A node without an agent may never say, so that is only worth a warning.
func (p *problem) checkUnseenVolumes(service *Service) error {
	var silent []string
	for _, node := range p.nodes {
		if node.Stale {
			silent = append(silent, node.Name)
		} else if node.VolumesUnknown {
			return fmt.Errorf("service %s: its data may be on %s, whose agent has not listed all its volumes; "+
				"try again or see that agent's log, or settle it with `swarmplace data adopt %[1]s NODE`", service.Name, node.Name)
		}
	}
	warning := Warning{Kind: WarnUnseenVolumes, Service: service.Name, Node: strings.Join(silent[:min(len(silent), maxNodesInCause)], ", ")}
	if len(silent) > 0 && !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
	return nil
}

func (p *problem) globalMounts(volumes []string) bool {
	return slices.ContainsFunc(p.entries, func(e entry) bool {
		return e.running != nil && e.running.Mode.IsGlobal() && sharesVolume(e.running.Volumes, volumes)
	})
}

// describeHomes narrows each held service to its home, keeps those that share
// a new volume together, and draws the other services to their old volumes.
func (p *problem) describeHomes() {
	var homeless []int
	for i := range p.entries {
		e, s := &p.entries[i], &p.board.Services[i]
		switch {
		case e.wanted == nil || len(e.wanted.homeVolumes()) == 0:
		case e.home != "":
			s.Eligible = s.Eligible.Intersect(board.NewNodeSet(len(p.nodes), func(n int) bool { return p.nodes[n].Name == e.home }))
		default:
			holders := board.NewNodeSet(len(p.nodes), func(n int) bool { return p.nodes[n].hasVolume(e.wanted.Volumes) })
			if len(holders.Nodes()) > 0 {
				p.rulesOf(i).Prefer = append(p.rulesOf(i).Prefer, holders)
			}
			if e.held {
				homeless = append(homeless, i)
			}
		}
	}
	for _, i := range homeless {
		for _, j := range homeless {
			a, b := p.entries[i].wanted, p.entries[j].wanted
			switch {
			case i == j || !sharesVolume(a.Volumes, b.Volumes) || !p.canMeet(a, b):
			case b.Replicas == 0: // it will need the node later
				p.board.Services[i].Eligible = p.board.Services[i].Eligible.Intersect(p.board.Services[j].Eligible)
			case b.Replicas == 1 && a.Replicas > 0:
				p.rulesOf(i).With = append(p.rulesOf(i).With, int32(j))
				p.rulesOf(j).Dependants = append(p.rulesOf(j).Dependants, int32(i))
			}
		}
	}
}

// settleHomes gives a home to each held service whose data does not exist yet.
func (p *problem) settleHomes() {
	whereIs := map[string]string{}
	var idle []int
	for i := range p.entries {
		if e, s := &p.entries[i], &p.board.Services[i]; e.held && e.wanted != nil {
			if counts := p.nodeCounts(s, nil); e.home == "" && len(counts) == 1 {
				e.home = counts[0].Node
			} else if e.home == "" && len(s.At) == 0 {
				idle = append(idle, i)
			}
			e.claimVolumes(whereIs)
		}
	}
	for _, i := range idle {
		e := &p.entries[i]
		for _, volume := range e.wanted.Volumes {
			if p.allows(e.wanted, whereIs[volume]) {
				e.home = cmp.Or(e.home, whereIs[volume])
			}
		}
		if n := p.bestNode(i, func(int) bool { return true }); e.home == "" && n != board.Nowhere {
			e.home = p.nodes[n].Name
		}
		e.claimVolumes(whereIs)
	}
}

// tyingVolume returns a volume that two held services share, if there is one.
func tyingVolume(a, b *entry) string {
	if a.held && b.held {
		return firstShared(a.service(), b.service())
	}
	return ""
}

func firstShared(a, b *Service) string {
	if i := slices.IndexFunc(a.homeVolumes(), func(volume string) bool { return slices.Contains(b.homeVolumes(), volume) }); i >= 0 {
		return a.Volumes[i]
	}
	return ""
}

// tieWarnings names each wanted service's first tie to another by a volume.
func (p *problem) tieWarnings() (warnings []Warning) {
	users := map[string][]*entry{}
	for i := range p.entries {
		e := &p.entries[i]
		if e.removed {
			continue
		}
		for _, volume := range e.service().homeVolumes() {
			k := slices.IndexFunc(users[volume], func(other *entry) bool {
				isTied := e.held && other.held && e.home == other.home
				return (isTied || e.held != other.held) && (e.wanted != nil || other.wanted != nil)
			})
			if users[volume] = append(users[volume], e); k < 0 {
				continue
			}
			first, second, kind := users[volume][k], e, WarnTied
			if !first.held || !second.held {
				if kind = WarnOwnCopies; second.held {
					first, second = second, first
				}
			}
			warnings = append(warnings, Warning{Kind: kind, Service: first.service().Name, Other: second.service().Name, Detail: volume})
		}
	}
	return warnings
}

// bestNode returns the allowed node with the highest score for one more replica of service i.
func (p *problem) bestNode(i int, allowed func(n int) bool) int {
	s, best, highest := &p.board.Services[i], board.Nowhere, 0.0
	for _, node := range s.Eligible.Nodes() {
		if n := int(node); allowed(n) && p.board.Fits(s, n) {
			if score, _ := p.strategy(p.strategyOf(&p.entries[i])).Explain(&p.board, s, n); best == board.Nowhere || score > highest {
				best, highest = n, score
			}
		}
	}
	return best
}

// dataRejections says why the data of service i keeps it off node n.
func (p *problem) dataRejections(i, n int) []Rejection {
	switch e := &p.entries[i]; {
	case e.home != "" && e.home != p.nodes[n].Name:
		return []Rejection{{Rule: RuleData, Subject: e.home}}
	case e.home == "" && len(e.vacated) > 0 && !slices.Contains(e.vacated, n) && e.wanted.KeepsData():
		return []Rejection{{Rule: RuleData, Subject: p.nodes[e.vacated[0]].Name}}
	case len(e.vacated) > 0 && !slices.Contains(e.vacated, n) && e.wanted.Movable == NeverMove:
		return []Rejection{{Rule: RuleUnmovable}}
	}
	return nil
}
