package swarm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/placement"
)

// A required level must hold when Swarm fails a task over by itself, but Swarm
// has no "at least". So the nodes that qualify get a derived label,
// swarmplace.meets.ATTRIBUTE.LEVEL, and the service a constraint that asks for it.
const (
	meetsLabelPrefix = "swarmplace.meets."
	meetsValue       = "true"
	nodeLabels       = "node.labels."
	equal            = " == "
)

func levelConstraints(require map[string]int) []string {
	var constraints []string
	for _, attribute := range slices.Sorted(maps.Keys(require)) {
		if level := require[attribute]; level > 0 {
			constraints = append(constraints, fmt.Sprintf("%s%s%s.%d%s%s", nodeLabels, meetsLabelPrefix, attribute, level, equal, meetsValue))
		}
	}
	return constraints
}

func isLevelConstraint(constraint string) bool {
	return strings.HasPrefix(constraint, nodeLabels+meetsLabelPrefix)
}

func isDerived(label, _ string) bool { return strings.HasPrefix(label, meetsLabelPrefix) }

// requirement is an attribute and its lowest acceptable level.
type requirement struct {
	attribute string
	level     int
}

// requirements is keyed by derived label.
type requirements map[string]requirement

func (r requirements) add(spec *api.ServiceSpec) {
	if spec == nil || spec.TaskTemplate.Placement == nil {
		return
	}
	for _, constraint := range spec.TaskTemplate.Placement.Constraints {
		if !isLevelConstraint(constraint) {
			continue
		}
		label, _, _ := strings.Cut(strings.TrimPrefix(constraint, nodeLabels), equal)
		name := strings.TrimPrefix(label, meetsLabelPrefix)
		if dot := strings.LastIndex(name, "."); dot > 0 {
			if level, err := strconv.Atoi(name[dot+1:]); err == nil {
				r[label] = requirement{name[:dot], level}
			}
		}
	}
}

// requirementsOf includes those of each rollback target, which Swarm may return to by itself.
func requirementsOf(services []api.Service) requirements {
	r := requirements{}
	for i := range services {
		r.add(&services[i].Spec)
		r.add(services[i].PreviousSpec)
	}
	return r
}

// derive gives a node's labels exactly the derived ones that they earn.
func (r requirements) derive(labels map[string]string) {
	maps.DeleteFunc(labels, isDerived)
	node := placement.Node{Labels: labels}
	for label, wanted := range r {
		if node.Level(wanted.attribute) >= wanted.level {
			labels[label] = meetsValue
		}
	}
}

// outdated returns the nodes whose derived labels are wrong.
func (r requirements) outdated(nodes []api.Node) []api.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node api.Node) bool {
		labels := map[string]string{}
		maps.Copy(labels, node.Spec.Labels)
		r.derive(labels)
		return maps.Equal(labels, node.Spec.Labels)
	})
}

// lacksLevelLabel reports whether a node is without a derived label that spec asks for.
func (s *State) lacksLevelLabel(nodeID string, spec *api.ServiceSpec) bool {
	needed, node := requirements{}, find(s.nodes, func(node *api.Node) bool { return node.ID == nodeID })
	needed.add(spec)
	return slices.ContainsFunc(slices.Collect(maps.Keys(needed)), func(label string) bool { return node.Spec.Labels[label] == "" })
}

// with adds the requirements of the services that other operations are deploying.
func (r requirements) with(claims []claim) requirements {
	for _, other := range claims {
		for _, service := range other.Services {
			r.add(&service.Spec)
		}
	}
	return r
}

// deriveLabels returns, by node ID, why it had to leave some nodes alone. The caller has the turn.
func (l *Lock) deriveLabels(ctx context.Context, r requirements, nodes []api.Node) (refused map[string]string, err error) {
	var ids []string
	for _, node := range r.with(l.others).outdated(nodes) {
		ids = append(ids, node.ID)
	}
	return l.backend.relabel(ctx, ids, func(_ string, labels map[string]string) { r.derive(labels) })
}

func (d *Deployment) requirements() requirements {
	r := requirementsOf(d.state.services)
	for _, c := range d.changes {
		r.add(&c.spec)
	}
	return r
}
