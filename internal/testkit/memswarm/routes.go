package memswarm

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/moby/swarmkit/v2/manager/state/store"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A call takes effect halfway through its time, so its answer can be stale when it arrives.
const (
	readTime  = 2 * time.Millisecond
	writeTime = 5 * time.Millisecond
)

func (c *Connection) routes() http.Handler {
	s, mux := c.swarm, http.NewServeMux()
	handle := func(method, path string, handler http.HandlerFunc) { mux.Handle(method+" /{version}"+path, handler) }

	mux.HandleFunc("GET /_ping", ping)
	handle("GET", "/info", s.serveInfo)
	handle("GET", "/distribution/{image...}", read(c, s.inspectImage))

	handle("GET", "/nodes", read(c, s.listNodes))
	handle("GET", "/nodes/{id}", read(c, s.inspectNode))
	handle("POST", "/nodes/{id}/update", c.write("node", http.StatusOK, s.updateNode))
	handle("DELETE", "/nodes/{id}", c.write("node", http.StatusOK, s.removeNode))

	handle("GET", "/services", read(c, s.listServices))
	handle("GET", "/services/{id}", read(c, s.inspectService))
	handle("GET", "/services/{id}/logs", s.serveLogs)
	handle("POST", "/services/create", c.write("service", http.StatusCreated, s.createService))
	handle("POST", "/services/{id}/update", c.write("service", http.StatusOK, s.updateService))
	handle("DELETE", "/services/{id}", c.write("service", http.StatusOK, s.removeService))

	handle("GET", "/tasks", read(c, s.listTasks))
	handle("GET", "/tasks/{id}", read(c, s.inspectTask))

	handle("GET", "/configs", read(c, s.listConfigs))
	handle("GET", "/configs/{id}", read(c, s.inspectConfig))
	handle("POST", "/configs/create", c.write("config", http.StatusCreated, s.createConfig))
	handle("POST", "/configs/{id}/update", c.write("config", http.StatusOK, s.updateConfig))
	handle("DELETE", "/configs/{id}", c.write("config", http.StatusNoContent, s.removeConfig))

	handle("GET", "/secrets", read(c, s.listSecrets))
	handle("GET", "/secrets/{id}", read(c, s.inspectSecret))
	handle("POST", "/secrets/create", c.write("secret", http.StatusCreated, s.createSecret))
	handle("POST", "/secrets/{id}/update", c.write("secret", http.StatusOK, s.updateSecret))
	handle("DELETE", "/secrets/{id}", c.write("secret", http.StatusNoContent, s.removeSecret))

	handle("GET", "/networks", read(c, s.listNetworks))
	handle("GET", "/networks/{id}", read(c, s.inspectNetwork))
	handle("POST", "/networks/create", c.write("network", http.StatusCreated, s.createNetwork))
	handle("DELETE", "/networks/{id}", c.write("network", http.StatusNoContent, s.removeNetwork))

	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, refusal{http.StatusNotImplemented, "memswarm does not serve " + r.Method + " " + r.URL.Path})
	})
	return mux
}

var errNoLeader = status.Error(codes.Unknown, "The swarm does not have a leader.")

// call runs handle unless the connection is cut or the Swarm has no leader.
func call[T any](c *Connection, r *http.Request, handle func(*http.Request) (T, error)) (result T, err error) {
	switch {
	case c.listener.IsClosed():
		return result, errCut
	case !c.swarm.hasLeader.Load():
		return result, errNoLeader
	}
	return handle(r)
}

func read[T any](c *Connection, get func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(readTime / 2)
		result, err := call(c, r, get)
		time.Sleep(readTime / 2)
		if err != nil {
			refuse(w, err)
			return
		}
		answer(w, http.StatusOK, result)
	}
}

// change applies a write and returns the ID of what it wrote.
type change func(*http.Request) (id string, err error)

func (c *Connection) write(kind string, code int, apply change) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(writeTime / 2)
		id, err := c.writeInTurn(r, kind, apply)
		time.Sleep(writeTime / 2)
		if err != nil {
			refuse(w, err)
			return
		}
		answer(w, code, struct{ ID string }{id})
	}
}

// writeInTurn lets one write through at a time, so a cut after write n leaves exactly n applied.
func (c *Connection) writeInTurn(r *http.Request, kind string, apply change) (string, error) {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	id, err := call(c, r, apply)
	if err == nil {
		c.reportWrite(kind, id, c.swarm.configName(id))
	}
	return id, err
}

func answer[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the caller may be gone, and a 204 takes no body
}

func (s *Swarm) configName(id string) (name string) {
	s.store.View(func(tx store.ReadTx) {
		if config := store.GetConfig(tx, id); config != nil {
			name = config.Spec.Annotations.Name
		}
	})
	return name
}
