package backend

import (
	"fmt"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// KeepYield leaves a service that is deployed again without the replicas that it has given up, and for which there may
// still be no room. wanted gets the lower count and the record. An autoscaled service keeps its count too. running is nil for a new service.
func KeepYield(wanted, running *placement.Service) (warning string) {
	// A version that is rolled back to may date from an earlier yield.
	wanted.Replicas, wanted.Yielded = wanted.Replicas+wanted.Owed(), nil
	if autoscale.IsLabelled(wanted) && autoscale.WhyNever(wanted) == "" && wanted.Replicas > 0 {
		wanted.Replicas = autoscale.Clamp(wanted, wanted.Replicas)
	}
	if running == nil {
		return ""
	}
	// A count of zero, on either side, is a person's wish to stop it or start it.
	if count := running.Replicas + running.Owed(); autoscale.IsLabelled(wanted) && count > 0 && wanted.Replicas > 0 {
		wanted.Replicas = autoscale.Clamp(wanted, count)
	}
	owed := min(running.Owed(), wanted.Spare(), wanted.Replicas-running.Replicas)
	if owed <= 0 {
		return ""
	}
	wanted.Yielded = &placement.Yielded{Replicas: wanted.Replicas - owed, Of: wanted.Replicas, For: running.Yielded.For}
	wanted.Replicas -= owed
	return fmt.Sprintf("%s keeps %d of its %d replicas, having yielded the rest; a manager's agent gives them back when there is room, and so does `swarmplace scale %[1]s=%[3]d`",
		wanted.Name, wanted.Replicas, wanted.Yielded.Of)
}

// KeepYieldIn is [KeepYield] for specs. A scaling is left alone, since it says what the count is to be.
func (r Request) KeepYieldIn(wanted, running *swarm.ServiceSpec) (warning string) {
	if r.Scale != nil || wanted.Mode.Replicated == nil {
		return ""
	}
	var before *placement.Service
	if running != nil {
		before = new(modelOf(running))
	}
	after := modelOf(wanted)
	written := after.Replicas
	if warning = KeepYield(&after, before); warning != "" || after.Replicas != written || wanted.Labels[labels.Yielded] != "" {
		setCount(wanted, after.Replicas, after.Yielded)
	}
	return warning
}

func modelOf(spec *swarm.ServiceSpec) placement.Service {
	model, _ := servicespec.Model(*spec, nil) // a bad label is reported where the whole model is needed
	return model
}

// setCount sets a count together with the record of what it lacks, which is nil if that is nothing.
func setCount(spec *swarm.ServiceSpec, replicas int, yielded *placement.Yielded) {
	spec.Mode.Replicated = &swarm.ReplicatedService{Replicas: new(uint64(replicas))}
	all := labels.Of(placement.Service{Yielded: yielded})
	for key, value := range spec.Labels {
		if key != labels.Yielded {
			all[key] = value
		}
	}
	spec.Labels = all
}
