package steering

import (
	"crypto/rand"
	"slices"
	"strings"

	api "github.com/moby/moby/api/types/swarm"
)

// The handle is how a service reads its node label: a constraint that closes the nodes
// labelled with its token, and a preference that spreads over the other values.
// At rest no node has the label, and the handle does nothing.
const (
	// LabelPrefix is followed by the service's name.
	LabelPrefix = "swarmplace.steer."
	// StandingLabelPrefix is followed by the node's own ID. A [Narrowing] points at a node through this label.
	StandingLabelPrefix = "swarmplace.node."

	// Format 1 had a gate and a pointer, with a label each.
	OldGatePrefix    = "swarmplace.gate."
	OldPointerPrefix = "swarmplace.point."

	nodeLabels = "node.labels."
	notEqual   = " != "
)

// NewToken returns a value for a handle that no node's label has.
func NewToken() string { return strings.ToLower(rand.Text()[:10]) }

// ServiceOfLabel returns the service that a node label steers, if it is one that does.
func ServiceOfLabel(label string) (service string, ok bool) {
	for _, prefix := range []string{LabelPrefix, OldGatePrefix, OldPointerPrefix} {
		if service, ok = strings.CutPrefix(label, prefix); ok {
			return service, true
		}
	}
	return "", false
}

// Token returns the value of label that closes a node under placement. It is empty if there is none.
func Token(placement *api.Placement, label string) string {
	if placement != nil {
		for _, constraint := range placement.Constraints {
			if token, ok := strings.CutPrefix(constraint, nodeLabels+label+notEqual); ok {
				return token
			}
		}
	}
	return ""
}

// WithoutHandles returns spec without a handle of any format, and with a Placement of its own to modify.
func WithoutHandles(spec api.ServiceSpec) api.ServiceSpec {
	readsOurLabel := func(text string) bool {
		label, isLabel := strings.CutPrefix(text, nodeLabels)
		_, isOurs := ServiceOfLabel(label)
		return isLabel && isOurs
	}
	placement := ownPlacement(&spec)
	placement.Constraints = slices.DeleteFunc(placement.Constraints, readsOurLabel)
	placement.Preferences = slices.DeleteFunc(placement.Preferences, func(p api.PlacementPreference) bool {
		return p.Spread != nil && readsOurLabel(p.Spread.SpreadDescriptor)
	})
	return spec
}

// WithHandle returns spec with a handle that has the given token.
func WithHandle(spec api.ServiceSpec, token string) api.ServiceSpec {
	spec = WithoutHandles(spec)
	placement, label := spec.TaskTemplate.Placement, nodeLabels+LabelPrefix+spec.Name
	placement.Constraints = append(placement.Constraints, label+notEqual+token)
	// Beside a preference of the user's, a second can hang the scheduler (moby/swarmkit#3200).
	if len(placement.Preferences) == 0 {
		placement.Preferences = spreadOver(label)
	}
	return spec
}

func spreadOver(descriptor string) []api.PlacementPreference {
	return []api.PlacementPreference{{Spread: &api.SpreadOver{SpreadDescriptor: descriptor}}}
}

// ownPlacement gives spec a copy of its Placement. There always is one, since a missing one crashes some managers (moby/swarmkit#2947).
func ownPlacement(spec *api.ServiceSpec) *api.Placement {
	var placement api.Placement
	if spec.TaskTemplate.Placement != nil {
		placement = *spec.TaskTemplate.Placement
	}
	placement.Constraints, placement.Preferences = slices.Clone(placement.Constraints), slices.Clone(placement.Preferences)
	spec.TaskTemplate.Placement = &placement
	return &placement
}
