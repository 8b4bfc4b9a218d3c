package swarm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// home is where a service's named volumes are. It outlives the service.
type home struct {
	NodeID string `json:"node_id"`
	// Hostname is for naming a node that has left.
	Hostname string   `json:"hostname"`
	Volumes  []string `json:"volumes,omitempty"`
}

// homes is keyed by service name.
type homes map[string]home

var homesRecord = store.Document[homes]{Name: "swarmplace-homes", Version: 1}

// holdConstraint keeps Swarm's own failover from starting a service away from its data.
func holdConstraint(nodeID string) string { return "node.id" + equal + nodeID }

// withoutHold returns spec without handles, and without the constraint that holds it to its recorded home.
func (s *State) withoutHold(spec api.ServiceSpec) api.ServiceSpec {
	spec = steering.WithoutHandles(spec)
	if recorded, held := s.homes[spec.Name]; held {
		rules := spec.TaskTemplate.Placement
		rules.Constraints = withoutLast(rules.Constraints, holdConstraint(recorded.NodeID))
	}
	return spec
}

// withoutLast removes a hold. Only the last is ours, for the user may have written the same.
func withoutLast(constraints []string, hold string) []string {
	for i, constraint := range slices.Backward(constraints) {
		if constraint == hold {
			return slices.Delete(constraints, i, i+1)
		}
	}
	return constraints
}

func (s *State) homeName(h home) string {
	return cmp.Or(s.nodeNames[h.NodeID], h.Hostname+" (no longer in the Swarm)")
}

func (s *State) modelHomes() []placement.Home {
	var list []placement.Home
	for _, service := range slices.Sorted(maps.Keys(s.homes)) {
		list = append(list, placement.Home{Service: service, Node: s.homeName(s.homes[service]), Volumes: s.homes[service].Volumes})
	}
	// A service that is between runs, or whose node is dead, has its data where it last ran.
	for i := range s.services {
		service := &s.services[i]
		tasks := s.tasks[service.ID]
		if _, recorded := s.homes[service.Spec.Name]; recorded || servicespec.IsGlobal(&service.Spec) || servicespec.Replicas(&service.Spec) > 1 || tasks.Any(swarmrules.IsRunning) {
			continue
		}
		ran := tasks.Where(func(task *api.Task) bool {
			return s.nodeNames[task.NodeID] != "" && task.Status.ContainerStatus != nil && task.Status.ContainerStatus.ContainerID != ""
		})
		model, _ := servicespec.Model(service.Spec, nil) // its labels are not needed
		if len(ran) > 0 && len(model.Volumes) > 0 {
			last := slices.MaxFunc(ran, func(a, b *api.Task) int { return a.CreatedAt.Compare(b.CreatedAt) })
			list = append(list, placement.Home{Service: service.Spec.Name, Node: s.nodeNames[last.NodeID], Volumes: model.Volumes})
		}
	}
	return list
}

// homeAt returns the record for the node that a plan calls name.
func (s *State) homeAt(name string, volumes []string) home {
	for _, recorded := range s.homes {
		if s.homeName(recorded) == name {
			return home{NodeID: recorded.NodeID, Hostname: recorded.Hostname, Volumes: volumes}
		}
	}
	return home{NodeID: s.nodeIDs[name], Hostname: name, Volumes: volumes}
}

// editHomes brings the record up to date with the deployment. A service that
// has outgrown its hold loses it, but one that is merely gone does not.
func (d *Deployment) editHomes(recorded *homes) {
	*recorded = merged(*recorded, nil)
	for _, c := range d.changes {
		switch {
		case c.home != nil:
			(*recorded)[c.spec.Name] = *c.home
		case len(c.model.Volumes) > 0:
			delete(*recorded, c.spec.Name)
		}
	}
}

func (d *Deployment) homesChange() bool {
	edited := d.state.homes
	d.editHomes(&edited)
	return !maps.EqualFunc(edited, d.state.homes, func(a, b home) bool { return a.NodeID == b.NodeID && slices.Equal(a.Volumes, b.Volumes) })
}

// Adopt implements [backend.Lock].
func (l *Lock) Adopt(ctx context.Context, group map[string][]string, node string) error {
	b, state := l.backend, l.State
	if state.homesError != nil {
		return state.homesError
	}
	// The services go first: until the record changes, a second try can still tell the old hold from the user's constraints.
	for _, name := range slices.Sorted(maps.Keys(group)) {
		if state.service(name) == nil {
			continue
		}
		err := b.updateService(ctx, name, func(current *api.Service, raw rawSpec) error {
			spec := state.withoutHold(current.Spec)
			rules, hold := spec.TaskTemplate.Placement, holdConstraint(state.nodeIDs[node])
			rules.Constraints = append(slices.DeleteFunc(rules.Constraints, func(c string) bool { return c == hold }), hold)
			if !differ(&spec, new(steering.WithoutHandles(current.Spec))) {
				return errSkip
			}
			return raw.set(spec.TaskTemplate.Placement, "TaskTemplate", "Placement")
		})
		if err != nil {
			return fmt.Errorf("hold %s to %s: %w", name, node, err)
		}
	}
	return l.recordHomes(ctx, group, node)
}

func (l *Lock) recordHomes(ctx context.Context, group map[string][]string, node string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return homesRecord.Update(ctx, l.backend.docker, func(recorded *homes) {
		*recorded = merged(*recorded, nil)
		for name, volumes := range group {
			(*recorded)[name] = home{NodeID: l.nodeIDs[node], Hostname: node, Volumes: volumes}
		}
	})
}

// isHeld reports whether a running service has the constraint that holds it to its home.
func (s *State) isHeld(service string) bool {
	current, recorded := s.service(service), s.homes[service]
	return current != nil && slices.Contains(steering.WithoutHandles(current.Spec).TaskTemplate.Placement.Constraints, holdConstraint(recorded.NodeID))
}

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
	return slices.DeleteFunc(slices.Clone(nodes), func(node api.Node) bool { return maps.Equal(r.labelsFor(node), node.Spec.Labels) })
}

func (r requirements) labelsFor(node api.Node) map[string]string {
	labels := merged(node.Spec.Labels, nil)
	r.derive(labels)
	return labels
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
