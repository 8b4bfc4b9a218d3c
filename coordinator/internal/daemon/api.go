package daemon

import (
	"cmp"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	maxOrdersBytes = 4 << 20
	// parallelOrders spares the registry, which all the nodes pull from.
	parallelOrders = 64
)

// handleAPI adds the routes that give commands the load, and pass their orders on to other agents.
func (d *Daemon) handleAPI(mux *http.ServeMux) {
	mux.HandleFunc("GET "+agentapi.LoadPath, func(w http.ResponseWriter, _ *http.Request) {
		agentapi.Reply(w, d.history.load())
	})
	mux.HandleFunc("POST "+agentapi.CopyPath, d.serveCopy)
	mux.HandleFunc("POST "+agentapi.OrdersPath, func(w http.ResponseWriter, r *http.Request) {
		var orders wire.Orders
		err := agentapi.Decode(w, r, maxOrdersBytes, &orders)
		if err = cmp.Or(err, wire.CheckVersion(orders.Version), orders.Validate()); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// Containers are started, and volumes copied, only by what the cluster has on record.
		orders.Command, orders.Copy = nil, nil
		answers := wire.Answers{Version: wire.Version, Nodes: map[string]wire.Answer{}}
		var mu sync.Mutex
		var group errgroup.Group
		group.SetLimit(parallelOrders)
		for _, id := range orders.NodeIDs {
			group.Go(func() error {
				answer := d.agent.Send(r.Context(), id, orders.Order)
				mu.Lock()
				defer mu.Unlock()
				answers.Nodes[id] = answer
				return nil
			})
		}
		_ = group.Wait()
		agentapi.Reply(w, answers)
	})
}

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
