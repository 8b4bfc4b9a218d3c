package engines

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	statusPath = "/v1/engines"
	editPath   = "/v1/engines/edit"
	lockPath   = "/v1/engines/lock"
	logsPath   = "/v1/engines/logs"
)

type logsRequest struct {
	HostID string        `json:"host_id"`
	Query  wire.LogQuery `json:"query"`
}

// Handle adds the routes that the commands use.
func (d *Daemon) Handle(mux *http.ServeMux) {
	mux.HandleFunc("GET "+statusPath, func(w http.ResponseWriter, _ *http.Request) { agentapi.Reply(w, d.report()) })
	mux.HandleFunc("POST "+editPath, func(w http.ResponseWriter, r *http.Request) {
		var e edit
		err := agentapi.Decode(w, r, 4*wire.MaxStateBytes, &e)
		if err = cmp.Or(err, wire.CheckVersion(e.Version)); err == nil {
			err = d.edit(context.WithoutCancel(r.Context()), &e)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		agentapi.Reply(w, d.report())
	})
	// The lock is held for as long as the request is open, so a command that dies frees it at once.
	mux.HandleFunc("POST "+lockPath, func(w http.ResponseWriter, r *http.Request) {
		select {
		case d.lock <- struct{}{}:
			defer func() { <-d.lock }()
			w.WriteHeader(http.StatusOK)
			if http.NewResponseController(w).Flush() == nil {
				<-r.Context().Done()
			}
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("POST "+logsPath, func(w http.ResponseWriter, r *http.Request) {
		var request logsRequest
		result, err := &wire.Result{}, agentapi.Decode(w, r, 4<<10, &request)
		if err == nil {
			result, err = d.command(r.Context(), request.HostID, wire.Command{Logs: &request.Query})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		agentapi.Reply(w, result)
	})
}

// report is encoded under the lock, so that it shares nothing.
func (d *Daemon) report() json.RawMessage {
	d.mu.Lock()
	defer d.mu.Unlock()
	st, state := d.status, *d.State
	st.State, st.Locked, state.Blobs = &state, len(d.lock) > 0, nil
	if strangers := d.fleet.Strangers; len(strangers) > 0 && st.Fault == "" {
		// Commands are refused, but failover goes on, since any host could join a Swarm.
		st.Fault = "the cluster is mixed: the engine at " + strings.Join(strangers, ", ") + " is in a Swarm and this one is not; run `docker swarm leave` there, or stop its agent"
	}
	encoded, _ := json.Marshal(st) // it is plain data
	return encoded
}
