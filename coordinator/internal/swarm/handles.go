package swarm

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	api "github.com/moby/moby/api/types/swarm"
)

// A steered service carries two handles, which do nothing until a node has the
// matching label, its sign. The gate is a constraint that keeps tasks off nodes
// labelled with the service's token. The pointer is a spread preference.
const (
	gateLabelPrefix    = "swarmplace.gate."
	pointerLabelPrefix = "swarmplace.point."
	nodeLabels         = "node.labels."
	notEqual           = " != "
)

func newToken() string { return strings.ToLower(rand.Text()[:10]) }

// tokenOf returns the token in a spec's gate, or nothing if it has no gate.
func tokenOf(spec *api.ServiceSpec) string {
	if spec.TaskTemplate.Placement != nil {
		for _, constraint := range spec.TaskTemplate.Placement.Constraints {
			if token, ok := strings.CutPrefix(constraint, nodeLabels+gateLabelPrefix+spec.Name+notEqual); ok {
				return token
			}
		}
	}
	return ""
}

// asWritten returns spec as its author wrote it, without our handles or our permanent constraints.
func asWritten(spec api.ServiceSpec) api.ServiceSpec {
	spec = withoutHandles(spec)
	placement := spec.TaskTemplate.Placement
	placement.Constraints = slices.DeleteFunc(placement.Constraints, isLevelConstraint)
	return spec
}

// withoutHandles returns spec without gate or pointer, and with a Placement of its own to modify.
func withoutHandles(spec api.ServiceSpec) api.ServiceSpec {
	// A missing Placement crashes some managers (moby/swarmkit#2947), so there always is one.
	var placement api.Placement
	if spec.TaskTemplate.Placement != nil {
		placement = *spec.TaskTemplate.Placement
	}
	placement.Constraints = slices.DeleteFunc(slices.Clone(placement.Constraints), func(constraint string) bool {
		return strings.HasPrefix(constraint, nodeLabels+gateLabelPrefix)
	})
	placement.Preferences = slices.DeleteFunc(slices.Clone(placement.Preferences), func(p api.PlacementPreference) bool {
		return p.Spread != nil && strings.HasPrefix(p.Spread.SpreadDescriptor, nodeLabels+pointerLabelPrefix)
	})
	spec.TaskTemplate.Placement = &placement
	return spec
}

// withHandles returns spec with a gate that has the given token. With no token it has no handles.
func withHandles(spec api.ServiceSpec, token string) api.ServiceSpec {
	spec = withoutHandles(spec)
	if token != "" {
		placement := spec.TaskTemplate.Placement
		placement.Constraints = append(placement.Constraints, nodeLabels+gateLabelPrefix+spec.Name+notEqual+token)
		// A pointer above another preference can hang Swarm's scheduler (moby/swarmkit#3200).
		if len(placement.Preferences) == 0 {
			pointer := &api.SpreadOver{SpreadDescriptor: nodeLabels + pointerLabelPrefix + spec.Name}
			placement.Preferences = []api.PlacementPreference{{Spread: pointer}}
		}
	}
	return spec
}

func isSign(label, _ string) bool {
	return strings.HasPrefix(label, gateLabelPrefix) || strings.HasPrefix(label, pointerLabelPrefix)
}

func withoutSigns(labels map[string]string) map[string]string {
	labels = maps.Clone(labels)
	maps.DeleteFunc(labels, isSign)
	return labels
}

func hasSigns(node api.Node) bool {
	return len(withoutSigns(node.Spec.Labels)) != len(node.Spec.Labels)
}
