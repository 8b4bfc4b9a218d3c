package steering

import (
	"crypto/rand"
	"slices"
	"strings"

	api "github.com/moby/moby/api/types/swarm"
)

// The handle is how a service reads its two node labels: a constraint closes the nodes that have
// its token in one, and a preference spreads over the values of the other.
// At rest no node has either label, and the handle does nothing.
const (
	// These two are followed by the service's name.
	ClosedPrefix  = "swarmplace.steer."
	PointerPrefix = "swarmplace.pointer."
	// StandingLabelPrefix is followed by the node's own ID. A [Narrowing] points at a node through this label.
	StandingLabelPrefix = "swarmplace.node."

	// Format 1 had other names.
	OldGatePrefix    = "swarmplace.gate."
	OldPointerPrefix = "swarmplace.point."

	nodeLabels = "node.labels."
	notEqual   = " != "
)

// NewToken returns a value for a handle that no node's label has.
func NewToken() string { return strings.ToLower(rand.Text()[:10]) }

// ServiceOfLabel returns the service that a node label steers, if it is one that does.
func ServiceOfLabel(label string) (service string, ok bool) {
	for _, prefix := range []string{ClosedPrefix, PointerPrefix, OldGatePrefix, OldPointerPrefix} {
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

// WithHandle returns spec with a handle that has the given token. Its preference comes before the user's, if the scheduler can bear that.
func (r Rules) WithHandle(spec api.ServiceSpec, token string) api.ServiceSpec {
	spec = WithoutHandles(spec)
	placement := spec.TaskTemplate.Placement
	placement.Constraints = append(placement.Constraints, nodeLabels+ClosedPrefix+spec.Name+notEqual+token)
	if len(placement.Preferences) == 0 || r.NestsSafely {
		placement.Preferences = append(spreadOver(nodeLabels+PointerPrefix+spec.Name), placement.Preferences...)
	}
	return spec
}

// ThroughHandle returns the rules for steering spec with node labels alone.
func (r Rules) ThroughHandle(spec api.ServiceSpec) Rules {
	r.ByLabel, r.hasPointer = true, len(ownPlacement(&spec).Preferences) > r.Spreads
	return r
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
