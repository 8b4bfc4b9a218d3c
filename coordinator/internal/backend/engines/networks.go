package engines

import (
	"errors"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

// checkAddresses refuses a plan whose networks are too many for a host. The planner has checked only each service's own.
func (t *target) checkAddresses(d diff.Diff, plan placement.Plan) (err error) {
	added := map[string][]string{}
	for _, c := range d.Changes {
		for _, count := range diff.PlanOf(plan, c.Model.Name).Nodes {
			added[count.Node] = append(added[count.Node], c.Model.PooledNetworks...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(added)) {
		survey := t.Up[t.HostID(name)]
		if survey == nil || survey.SpareNetworks == nil {
			continue
		}
		needed := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(added[name]))), func(network string) bool {
			return slices.Contains(survey.Networks, network)
		})
		if len(needed) > *survey.SpareNetworks {
			err = errors.Join(err, badinput.Errorf("%s has addresses for %d more networks, and would need %d; "+
				"run `docker network prune` there, or widen default-address-pools in its daemon.json", name, *survey.SpareNetworks, len(needed)))
		}
	}
	return err
}
