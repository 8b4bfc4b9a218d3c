package dashboard

import (
	"testing"

	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/placement"
)

func TestCompatDocuments(t *testing.T) {
	var lines []string
	for _, level := range compat.Levels {
		cluster, plan := compat.Filled[Cluster](level), compat.Filled[placement.ServicePlan](level)
		cluster.Inventory().Decisions = compat.Filled[[]autopilot.Decision](level)
		if level == compat.Full {
			// These bring out a load's percent, and the score of a node that is not ruled out.
			cluster.Snapshot.Nodes[0].Stale = false
			plan.Verdicts = append(plan.Verdicts, placement.Verdict{})
		}
		overview := compat.Marshal(t, overviewOf(&cluster, compat.Filled[[]autopilot.Decision](level)))
		explanation := compat.Marshal(t, explanationOf(&cluster, &placement.Service{}, plan))
		lines = append(lines, compat.Fields(t, "/v1/overview ("+string(level)+")", overview)...)
		lines = append(lines, compat.Fields(t, "/v1/explain ("+string(level)+")", explanation)...)
	}
	compat.Check(t, "dashboard", lines)
}
