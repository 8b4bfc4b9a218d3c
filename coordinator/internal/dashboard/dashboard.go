// Package dashboard serves a page that shows the cluster. It only reads.
package dashboard

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/wire"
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
	Trends map[string]Trend
	// Day returns a service's last one.
	Day     func(service string) history.Day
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
	withCluster("GET /v1/timeline", func(w http.ResponseWriter, r *http.Request, cluster *Cluster) {
		agentapi.Reply(w, timelineOf(cluster, r.FormValue("filter")))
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

// maxPastMoves is how much of the log the page shows.
const maxPastMoves = 50

type overview struct {
	Version  int                  `json:"version"`
	Backend  string               `json:"backend"`
	Strategy placement.Strategy   `json:"strategy"`
	Mode     string               `json:"rebalance"`
	Nodes    []node               `json:"nodes"`
	Unplaced map[string]int       `json:"unplaced"`
	Proposed []autopilot.Decision `json:"proposed"`
	Past     []autopilot.Decision `json:"past"`
	Warnings []string             `json:"warnings"`
}

type node struct {
	Name           string            `json:"name"`
	Role           string            `json:"role"`
	State          string            `json:"state"`
	Class          string            `json:"class"`
	Labels         map[string]string `json:"labels,omitempty"`
	CeilingPercent float64           `json:"ceiling_percent"`
	Loads          []load            `json:"loads"`
	// Tasks counts them by service.
	Tasks map[string]int `json:"tasks"`
	Trend Trend          `json:"trend"`
}

type load struct {
	Resource string `json:"resource"`
	// Percent is null where the capacity or the use is unknown.
	Percent *float64 `json:"percent"`
	Text    string   `json:"text"`
}

func overviewOf(cluster *Cluster, proposed []autopilot.Decision) overview {
	o := overview{
		Version: wire.Version, Backend: "swarm", Strategy: cmp.Or(cluster.Snapshot.Strategy, placement.Auto), Mode: cluster.Mode, Nodes: []node{},
		Unplaced: cluster.Unplaced(), Proposed: append([]autopilot.Decision{}, proposed...), Warnings: append([]string{}, cluster.Warnings...),
		Past: append([]autopilot.Decision{}, cluster.Inventory().Decisions[max(0, len(cluster.Inventory().Decisions)-maxPastMoves):]...),
	}
	if slices.Reverse(o.Past); cluster.Snapshot.Plain {
		o.Backend = "engines"
	}
	tasks := map[string]map[string]int{}
	for _, status := range cluster.Statuses {
		tasks[status.Node] = map[string]int{}
	}
	for _, task := range cluster.Tasks {
		if task.Node != "" {
			tasks[task.Node][task.Service]++
		}
	}
	for n, status := range cluster.Statuses {
		model := &cluster.Snapshot.Nodes[n]
		entry := node{
			Name: model.Name, Role: model.Role(), State: stateOf(model), Class: status.Class.String(), Labels: model.Labels,
			CeilingPercent: status.CeilingPercent, Tasks: tasks[model.Name], Trend: cluster.Trends[model.ID],
		}
		for _, r := range placement.AllResources() {
			l, used := load{Resource: r.String(), Text: "no fresh sample"}, model.Used.Get(r)
			if capacity := model.Capacity.Get(r); capacity > 0 && !model.Stale {
				l.Percent, l.Text = new(math.Round(100*float64(used)/float64(capacity))), r.Format(used)+" of "+r.Format(capacity)
			} else if !model.Stale {
				l.Text = r.Format(used)
			}
			entry.Loads = append(entry.Loads, l)
		}
		o.Nodes = append(o.Nodes, entry)
	}
	return o
}

func stateOf(node *placement.Node) string {
	switch {
	case node.Down:
		return "down"
	case node.Availability != placement.Active:
		return node.Availability.String()
	case node.Stale:
		return "stale"
	}
	return "ready"
}

type explanation struct {
	Version  int                `json:"version"`
	Service  string             `json:"service"`
	Strategy placement.Strategy `json:"strategy"`
	// Facts are sentences about its size and its rules.
	Facts    []string  `json:"facts"`
	Verdicts []verdict `json:"verdicts"`
}

type verdict struct {
	Node     string   `json:"node"`
	Replicas int      `json:"replicas"`
	Score    *float64 `json:"score"`
	Why      string   `json:"why"`
}

// explanationOf shows swarmplace's own labels alone, since others can hold passwords.
func explanationOf(cluster *Cluster, service *placement.Service, plan placement.ServicePlan) explanation {
	e := explanation{Version: wire.Version, Service: service.Name, Strategy: plan.Strategy, Verdicts: []verdict{}}
	fact := func(format string, words ...string) {
		if text := strings.Join(words, ", "); text != "" {
			e.Facts = append(e.Facts, fmt.Sprintf(format, text))
		}
	}
	fact("Each replica is expected to use %s.", plan.Demand.String())
	fact("It is held to %s, the home of its data.", plan.Home)
	fact("It is kept on one host with the others on the network %s.", plan.Network)
	fact("Constraints: %s", service.Constraints...)
	hints := labels.Of(*service)
	for _, key := range slices.Sorted(maps.Keys(hints)) {
		fact("Label %s", key+": "+hints[key])
	}
	events, _ := cluster.Events() // the timeline says what is wrong with them
	for _, origin := range cluster.Origins(service.Name, events) {
		if line := "On " + origin.Node + ": " + origin.Why; !slices.Contains(e.Facts, line) {
			e.Facts = append(e.Facts, line)
		}
	}
	for _, task := range cluster.Tasks {
		if line := "A task is " + task.State + ": " + task.Error; task.Service == service.Name && task.Error != "" && !slices.Contains(e.Facts, line) {
			e.Facts = append(e.Facts, line)
		}
	}
	slices.SortStableFunc(plan.Verdicts, func(a, b placement.Verdict) int {
		return cmp.Or(b.Replicas-a.Replicas, len(a.Rejections)-len(b.Rejections), cmp.Compare(b.Score, a.Score))
	})
	for _, v := range plan.Verdicts {
		entry := verdict{Node: v.Node, Replicas: v.Replicas, Why: v.Why()}
		if len(v.Rejections) == 0 {
			entry.Score = &v.Score
		}
		e.Verdicts = append(e.Verdicts, entry)
	}
	return e
}
