package main

import (
	"bytes"
	"errors"
	"testing"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/advice"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/placement"
)

// Packages clusterfile and report check the JSON of snapshot and simulate.
func TestCompatJSON(t *testing.T) {
	var lines []string
	var printed bytes.Buffer
	out := render.NewOutput(&printed)
	for _, level := range compat.Levels {
		add := func(command string, err error) {
			if err != nil {
				t.Fatalf("%s: %v", command, err)
			}
			lines = append(lines, compat.Fields(t, command+" ("+string(level)+")", printed.Bytes())...)
			printed.Reset()
		}
		var failure error
		result, moves := compat.Filled[coordinator.Result](level), compat.Filled[coordinator.MoveResult](level)
		service := compat.Filled[placement.ServicePlan](level)
		if level == compat.Full {
			// These bring out error, a service's own strategy, and the score of a node that is not ruled out.
			failure, service.Strategy = errors.New("x"), placement.Auto
			service.Verdicts = append(service.Verdicts, placement.Verdict{})
			result.Plan.Services[0] = service
		}
		add("plan", out.PlanJSON(result, failure))
		add("rebalance", out.MovesJSON(moves, failure))
		add("explain", out.ExplanationJSON(service, nil))
		add("nodes", out.NodesJSON(compat.Filled[coordinator.Cluster](level), compat.Filled[[]placement.NodeStatus](level)))
		add("ps", out.TasksJSON(compat.Filled[[]coordinator.Task](level), nil))
		add("decisions", out.DecisionsJSON(compat.Filled[[]coordinator.Decision](level)))
		add("advise", out.AdviceJSON(compat.Filled[advice.Advice](level)))
		add("doctor", out.FindingsJSON(compat.Filled[[]coordinator.Finding](level)))
		add("data ls", out.DataJSON(compat.Filled[[]coordinator.Data](level)))
	}
	compat.Check(t, "json", lines)
}
