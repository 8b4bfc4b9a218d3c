package operate

import (
	"fmt"

	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/placement"
)

// labelWarnings names the labels that are valid, but are unlikely to do what was meant.
func labelWarnings(s *placement.Service) (warnings []string) {
	if reason := autoscale.WhyNever(s); reason != "" {
		warnings = append(warnings, s.Name+" is not scaled by load: "+reason)
	} else if autoscale.IsLabelled(s) && s.MaxReplicas == nil {
		warnings = append(warnings, s.Name+" may grow to 1,000 replicas; give it the label swarmplace.replicas.max")
	}
	if s.Importance() < 0 && s.MinReplicas == nil {
		warnings = append(warnings, s.Name+" never yields, though its priority is low; give it the label swarmplace.replicas.min")
	}
	// No container is this small, so the unit must have been left out.
	const tinyBytes = 1 << 20
	for _, bytes := range []int64{s.Demand[placement.Memory], s.ScaleBy[placement.Memory]} {
		if bytes > 0 && bytes < tinyBytes {
			warnings = append(warnings, fmt.Sprintf("a label of %s gives its memory as %d bytes; add a unit, as in 64M", s.Name, bytes))
		}
	}
	return warnings
}
