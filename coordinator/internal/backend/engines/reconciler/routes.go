package reconciler

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// The routes that the commands use.
const (
	StatusPath = "/v1/engines"
	EditPath   = "/v1/engines/edit"
	LockPath   = "/v1/engines/lock"
	LogsPath   = "/v1/engines/logs"
)

// LogsRequest asks for the lines of one task.
type LogsRequest struct {
	HostID string        `json:"host_id"`
	Query  wire.LogQuery `json:"query"`
}

// Handle adds the routes that the commands use.
func (r *Reconciler) Handle(mux *http.ServeMux) {
	mux.HandleFunc("GET "+StatusPath, func(w http.ResponseWriter, _ *http.Request) { agentapi.Reply(w, r.report()) })
	mux.HandleFunc("POST "+EditPath, func(w http.ResponseWriter, req *http.Request) {
		var e Edit
		err := agentapi.Decode(w, req, 4*wire.MaxStateBytes, &e)
		if err = cmp.Or(err, wire.CheckVersion(e.Version)); err == nil {
			err = r.edit(context.WithoutCancel(req.Context()), &e)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		agentapi.Reply(w, r.report())
	})
	// The lock is held for as long as the request is open, so a command that dies frees it at once.
	mux.HandleFunc("POST "+LockPath, func(w http.ResponseWriter, req *http.Request) {
		select {
		case r.lock <- struct{}{}:
			defer r.unlock()
			w.WriteHeader(http.StatusOK)
			if http.NewResponseController(w).Flush() == nil {
				<-req.Context().Done()
			}
		case <-req.Context().Done():
		}
	})
	mux.HandleFunc("POST "+LogsPath, func(w http.ResponseWriter, req *http.Request) {
		var request LogsRequest
		result, err := &wire.Result{}, agentapi.Decode(w, req, 4<<10, &request)
		if err == nil {
			result, err = r.command(req.Context(), request.HostID, wire.Command{Logs: &request.Query})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		agentapi.Reply(w, result)
	})
}

// unlock lets the services that the holder has stopped start again, at the next step.
func (r *Reconciler) unlock() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.Stopped) > 0 {
		r.Stopped = nil
		for _, w := range r.workers {
			w.wake()
		}
	}
	<-r.lock
}

// report is encoded under the lock, so that it shares nothing.
func (r *Reconciler) report() json.RawMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	st, state := r.Status, *r.State
	st.State, st.Locked, st.Self, state.Blobs = &state, len(r.lock) > 0, r.fleet.Self, nil
	if strangers := r.fleet.Strangers; len(strangers) > 0 && st.Fault == "" {
		// Commands are refused, but failover goes on, since any host could join a Swarm.
		st.Fault = "the cluster is mixed: the engine at " + strings.Join(strangers, ", ") + " is in a Swarm and this one is not; run `docker swarm leave` there, or stop its agent"
	}
	encoded, _ := json.Marshal(st) // it is plain data
	return encoded
}
