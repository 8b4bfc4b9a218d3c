package daemon

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/internal/autopilot"
)

var counters = map[string]struct {
	help     string
	outcomes []string
}{
	"plans": {"Deploys, rollbacks and scalings run through this agent, by how they ended.", []string{"done", "refused", "failed"}},
	"moves": {"Moves of one replica made through this agent, by how they ended.", []string{string(autopilot.Moved), string(autopilot.Failed)}},
}

// handleCounts adds the route by which commands say how their operations ended.
func handleCounts(mux *http.ServeMux, registry *prometheus.Registry) {
	vectors := map[string]*prometheus.CounterVec{}
	for name, counter := range counters {
		vectors[name] = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "swarmplace_" + name + "_total", Help: counter.help}, []string{"outcome"})
		registry.MustRegister(vectors[name])
		for _, outcome := range counter.outcomes {
			vectors[name].WithLabelValues(outcome) // a series must exist for its first increase to show
		}
	}
	mux.HandleFunc("POST "+agentapi.CountPath, func(w http.ResponseWriter, r *http.Request) {
		var count agentapi.Count
		if err := agentapi.Decode(w, r, 1<<10, &count); err != nil || !slices.Contains(counters[count.Counter].outcomes, count.Outcome) {
			http.Error(w, "there is no such counter or outcome", http.StatusBadRequest)
			return
		}
		vectors[count.Counter].WithLabelValues(count.Outcome).Inc()
		agentapi.Reply(w, struct{}{})
	})
}
