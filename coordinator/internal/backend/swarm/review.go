package swarm

import (
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// review says what applying the accepted plan does. It names fields, and never gives their values.
func (d *Deployment) review(plan placement.Plan) backend.Review {
	review := backend.Review{Services: map[string]backend.ServiceReview{}}
	for _, write := range d.resourceWrites() {
		review.Resources = append(review.Resources, write.what)
	}
	moved := map[string]int{}
	for _, move := range plan.Moves {
		moved[move.Service]++
	}
	for _, c := range d.changes {
		if c.current == nil || !c.isDue(plan) {
			continue
		}
		entry := backend.ServiceReview{Restarts: moved[c.spec.Name]}
		entry.Changed = servicespec.Changed(c.differs, &c.current.Spec, &c.spec)
		if c.login.changed {
			entry.Changed = append(entry.Changed, "registry login")
		}
		if c.kind == placement.Replaced || c.restartsAll {
			entry.Restarts = min(len(d.state.tasks[c.serviceID].Live().Latest()), d.target(plan, c).Total())
		}
		review.Services[c.spec.Name] = entry
	}
	return review
}

func (d *Deployment) pulls(plan placement.Plan) []backend.Pull {
	var pulls []backend.Pull
	for _, c := range d.changes {
		if c.current == nil || !d.state.tasks[c.serviceID].Any(swarmrules.IsLive) {
			continue
		}
		pull := backend.Pull{Image: servicespec.Image(&c.spec.TaskTemplate), Login: c.login.token}
		have := d.state.tasks[c.serviceID].Live().PerNode()
		isNew := pull.Image != servicespec.Image(&c.current.Spec.TaskTemplate)
		movesAny := slices.ContainsFunc(plan.Moves, func(move placement.Move) bool { return move.Service == c.spec.Name })
		for _, node := range d.target(plan, c).Nodes() {
			if isNew || movesAny && have[node] == 0 {
				pull.NodeIDs = append(pull.NodeIDs, node)
			}
		}
		if len(pull.NodeIDs) > 0 {
			pulls = append(pulls, pull)
		}
	}
	return pulls
}
