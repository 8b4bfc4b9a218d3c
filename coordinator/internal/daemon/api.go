package daemon

import (
	"cmp"
	"net/http"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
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
	mux.HandleFunc("POST "+agentapi.OrdersPath, func(w http.ResponseWriter, r *http.Request) {
		var orders wire.Orders
		err := agentapi.Decode(w, r, maxOrdersBytes, &orders)
		if err = cmp.Or(err, wire.CheckVersion(orders.Version), orders.Validate()); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		orders.Command = nil // containers are started by the coordinator alone, from its record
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
