package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/constraint"
)

// eligibility applies the rules that do not depend on what else is placed.
// Most services share their rules, so each distinct rule is evaluated once.
type eligibility struct {
	nodes  []*Node
	facts  []constraint.Node
	active *board.NodeSet
	// fewestSpareNetworks is that of any node.
	fewestSpareNetworks int

	byConstraint map[string]*board.NodeSet
	byRules      map[string]*board.NodeSet
	bySpread     map[string][]board.Level
	key          []byte
}

func newEligibility(nodes []*Node) *eligibility {
	e := &eligibility{
		nodes:        nodes,
		facts:        make([]constraint.Node, len(nodes)),
		byConstraint: map[string]*board.NodeSet{},
		byRules:      map[string]*board.NodeSet{},
		bySpread:     map[string][]board.Level{},
	}
	e.fewestSpareNetworks = math.MaxInt
	for n, node := range nodes {
		if node.SpareNetworks != nil {
			e.fewestSpareNetworks = min(e.fewestSpareNetworks, *node.SpareNetworks)
		}
		e.facts[n] = constraint.Node{
			ID: cmp.Or(node.ID, node.Name), Hostname: cmp.Or(node.Hostname, node.Name), Address: node.Address,
			Role: node.Role(), OS: node.Platform.OS, Architecture: node.Platform.Architecture,
			Labels: node.Labels, EngineLabels: node.EngineLabels,
		}
	}
	e.active = board.NewNodeSet(len(nodes), func(n int) bool { return nodes[n].takesTasks() })
	return e
}

// eligible returns the nodes that may take a new replica of service.
func (e *eligibility) eligible(service *Service) (*board.NodeSet, error) {
	needs := len(service.Platforms) + len(service.Plugins) + len(service.Require) + len(service.Binds)
	if e.hasFewAddresses(service) {
		needs++
	}
	if len(service.Constraints)+needs == 0 {
		return e.active, nil
	}
	if set, ok := e.byRules[string(e.rulesKey(service))]; ok {
		return set, nil
	}
	set, err := e.meeting(service.Constraints)
	if err != nil {
		return nil, fmt.Errorf("service %s: %w", service.Name, err)
	}
	if needs > 0 {
		set = set.Intersect(board.NewNodeSet(len(e.nodes), func(n int) bool {
			return set.Has(n) && len(engineRejections(service, e.nodes[n]))+len(attributeRejections(service, e.nodes[n])) == 0
		}))
	}
	e.byRules[string(e.key)] = set
	return set, nil
}

// hasFewAddresses reports whether some node may have no room for the service's networks.
func (e *eligibility) hasFewAddresses(service *Service) bool {
	return len(service.PooledNetworks) > e.fewestSpareNetworks
}

func (e *eligibility) rulesKey(service *Service) []byte {
	e.key = e.key[:0]
	add := func(kind byte, first, second string) {
		e.key = append(append(append(append(e.key, 0, kind), first...), 0), second...)
	}
	for _, text := range service.Constraints {
		add('c', text, "")
	}
	for _, platform := range service.Platforms {
		add('o', platform.OS, platform.Architecture)
	}
	for _, plugin := range service.Plugins {
		add('p', string(plugin.Kind), plugin.Name)
	}
	for _, path := range service.Binds {
		add('b', path, service.Mode.String())
	}
	if e.hasFewAddresses(service) {
		add('n', strings.Join(service.PooledNetworks, " "), service.Mode.String())
	}
	for _, attribute := range service.attributes() {
		add('a', attribute, strconv.Itoa(service.Require[attribute]))
	}
	return e.key
}

// meeting returns the active nodes that meet every constraint.
func (e *eligibility) meeting(constraints []string) (*board.NodeSet, error) {
	set := e.active
	for _, text := range constraints {
		matching, err := e.matching(text)
		if err != nil {
			return nil, err
		}
		set = set.Intersect(matching)
	}
	return set, nil
}

func (e *eligibility) matching(text string) (*board.NodeSet, error) {
	if set, ok := e.byConstraint[text]; ok {
		return set, nil
	}
	parsed, err := constraint.Parse(text)
	if err != nil {
		return nil, err
	}
	set := board.NewNodeSet(len(e.nodes), func(n int) bool {
		_, ok := parsed.Match(&e.facts[n])
		return ok
	})
	e.byConstraint[text] = set
	return set, nil
}

// rejections lists the rules that keep new replicas of service off node n.
func (e *eligibility) rejections(service *Service, n int) []Rejection {
	var rejections []Rejection
	node := e.nodes[n]
	if node.Down {
		rejections = append(rejections, Rejection{Rule: RuleDown})
	}
	if node.Availability != Active {
		rejections = append(rejections, Rejection{Rule: RuleAvailability, Found: node.Availability.String()})
	}
	rejections = append(rejections, e.constraintRejections(service, n)...)
	return append(rejections, engineRejections(service, node)...)
}

// constraintRejections lists the rules that Swarm holds running replicas to as well.
func (e *eligibility) constraintRejections(service *Service, n int) []Rejection {
	var rejections []Rejection
	for _, text := range service.Constraints {
		parsed, _ := constraint.Parse(text) // eligible has accepted it
		if found, ok := parsed.Match(&e.facts[n]); !ok {
			rejections = append(rejections, Rejection{Rule: RuleConstraint, Subject: text, Found: found})
		}
	}
	return append(rejections, attributeRejections(service, e.nodes[n])...)
}

// engineRejections lists what the node or its engine lacks to run service.
func engineRejections(service *Service, node *Node) []Rejection {
	var rejections []Rejection
	if len(service.Platforms) > 0 && !slices.ContainsFunc(service.Platforms, node.Platform.runs) {
		names := make([]string, len(service.Platforms))
		for i, platform := range service.Platforms {
			names[i] = platform.String()
		}
		rejections = append(rejections, Rejection{Rule: RulePlatform, Subject: strings.Join(names, ", "), Found: node.Platform.String()})
	}
	for _, path := range service.Binds {
		// Swarm gives a global service a task there all the same.
		if slices.Contains(node.MissingPaths, path) && !service.Mode.IsGlobal() {
			rejections = append(rejections, Rejection{Rule: RuleBind, Subject: path})
		}
	}
	if node.SpareNetworks != nil && !service.Mode.IsGlobal() {
		missing := slices.DeleteFunc(slices.Clone(service.PooledNetworks), func(name string) bool { return slices.Contains(node.Networks, name) })
		if len(missing) > max(*node.SpareNetworks, 0) {
			rejections = append(rejections, Rejection{Rule: RuleAddresses, Subject: missing[len(missing)-1]})
		}
	}
	for _, plugin := range service.Plugins {
		if !node.hasPlugin(plugin) {
			subject := fmt.Sprintf("%s plugin %s", strings.ToLower(string(plugin.Kind)), plugin.Name)
			rejections = append(rejections, Rejection{Rule: RulePlugin, Subject: subject})
		}
	}
	return rejections
}

func (p Platform) runs(image Platform) bool {
	return (image.OS == "" || image.OS == p.OS) &&
		(image.Architecture == "" || goArchitecture(image.Architecture) == goArchitecture(p.Architecture))
}

// Engines report the kernel's name for an architecture, and images carry Go's.
func goArchitecture(name string) string {
	switch name {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	}
	return name
}

func (n *Node) hasPlugin(wanted Plugin) bool {
	listsKind := false
	for _, plugin := range n.Plugins {
		if plugin.Kind == wanted.Kind {
			listsKind = true
			if plugin.Name == wanted.Name || plugin.Name == wanted.Name+":latest" {
				return true
			}
		}
	}
	// Old engines list no log drivers at all, and Swarm gives them the benefit of the doubt.
	return n.Plugins == nil || wanted.Kind == LogPlugin && !listsKind
}

// spreadLevels divides the nodes as Swarm's spread preferences do. Like Swarm,
// it passes over a preference that names no label. With byNode, each node is a group of the last level.
func (e *eligibility) spreadLevels(preferences []string, byNode bool) []board.Level {
	if len(preferences) == 0 && !byNode {
		return nil
	}
	key := strconv.FormatBool(byNode) + strings.Join(preferences, "\x00")
	levels, known := e.bySpread[key]
	if known {
		return levels
	}
	paths := make([]string, len(e.nodes))
	for _, preference := range preferences {
		if _, isLabel := new(constraint.Node).Label(preference); !isLabel {
			continue
		}
		groups := map[string]int32{}
		groupOf := make([]int32, len(e.nodes))
		for n := range e.nodes {
			value, _ := e.facts[n].Label(preference)
			paths[n] += value + "\x00"
			if _, seen := groups[paths[n]]; !seen {
				groups[paths[n]] = int32(len(groups))
			}
			groupOf[n] = groups[paths[n]]
		}
		levels = append(levels, board.Level{GroupOf: groupOf, Groups: len(groups)})
	}
	if byNode {
		groupOf := make([]int32, len(e.nodes))
		for n := range groupOf {
			groupOf[n] = int32(n)
		}
		levels = append(levels, board.Level{GroupOf: groupOf, Groups: len(groupOf)})
	}
	e.bySpread[key] = levels
	return levels
}
