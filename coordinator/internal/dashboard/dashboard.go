// Package dashboard serves a page that shows the cluster. It only reads.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

//go:embed page
var page embed.FS

// Cluster is all that the page shows, at one moment.
type Cluster struct {
	observe.Cluster
	// Statuses runs parallel to the snapshot's nodes, which are in name order.
	Statuses []placement.NodeStatus
	// Trends is keyed by node ID.
	Trends  map[string]Trend
	Options placement.Options
	// Mode is the automatic mode's.
	Mode string
}

// Trend is a node's recent load in percent, oldest first.
type Trend struct {
	CPU    []int `json:"cpu"`
	Memory []int `json:"memory"`
}

// NoSample marks a gap in a [Trend].
const NoSample = -1

// Unplaced counts each service's tasks that wait for a node.
func (c *Cluster) Unplaced() map[string]int {
	counts := map[string]int{}
	for _, task := range c.Tasks {
		if task.Node == "" {
			counts[task.Service]++
		}
	}
	return counts
}

// Routes serves the page, and the documents that it draws.
func Routes(look func(context.Context) (*Cluster, error)) *http.ServeMux {
	mux := http.NewServeMux()
	files, _ := fs.Sub(page, "page") // the name is valid
	assets := http.FileServerFS(files)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		assets.ServeHTTP(w, r)
	})
	withCluster := func(pattern string, serve func(http.ResponseWriter, *http.Request, *Cluster)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			cluster, err := look(r.Context())
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			serve(w, r, cluster)
		})
	}
	var proposer proposer
	withCluster("GET /v1/overview", func(w http.ResponseWriter, r *http.Request, cluster *Cluster) {
		agentapi.Reply(w, overviewOf(cluster, proposer.proposals(r.Context(), cluster)))
	})
	withCluster("GET /v1/explain", func(w http.ResponseWriter, r *http.Request, cluster *Cluster) {
		service := cluster.Service(r.FormValue("service"))
		if service == nil {
			http.Error(w, "there is no such service", http.StatusNotFound)
			return
		}
		plan, err := placement.Place(r.Context(), cluster.Snapshot, placement.Request{Services: []placement.Service{*service}, Explain: true}, cluster.Options)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		agentapi.Reply(w, explanationOf(cluster, service, plan.Services[0]))
	})
	return mux
}

const (
	maxProposals   = 20
	proposeTimeout = 2 * time.Second
	// proposeRest keeps an open page from costing more than a twentieth of a core.
	proposeRest = 20
)

// proposer remembers the moves that a rebalance would start with.
type proposer struct {
	mu      sync.Mutex
	moves   []autopilot.Decision
	expires time.Time
}

func (p *proposer) proposals(ctx context.Context, cluster *Cluster) []autopilot.Decision {
	p.mu.Lock()
	defer p.mu.Unlock()
	if started := time.Now(); started.After(p.expires) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), proposeTimeout)
		defer cancel()
		// A plan that is cut short still has its first moves.
		plan, _ := placement.Rebalance(ctx, cluster.Snapshot, placement.MoveRequest{MaxMoves: maxProposals}, cluster.Options)
		p.moves, p.expires = nil, started.Add(proposeRest*time.Since(started))
		for _, step := range plan.Steps {
			move := autopilot.NewDecision(started, step, autopilot.Proposed)
			if step.Gap || step.NewAddress {
				move.Detail = "clients would notice"
			}
			p.moves = append(p.moves, move)
		}
	}
	return p.moves
}
