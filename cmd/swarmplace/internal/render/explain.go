package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

// maxVerdictsShown is how many nodes are listed for a service that does not fit, unless all are asked for.
const maxVerdictsShown = 20

// Explanation writes each node's score for a service, or the rules that rule it out.
func (o Output) Explanation(service placement.ServicePlan) { o.explanation(service, true) }

func (o Output) explanation(service placement.ServicePlan, everyNode bool) {
	switch {
	case service.Stalls:
		o.Line("%s: a start-first update would hang, as no node has room for a new task while the old one runs", service.Name)
	case service.Unplaced > 0:
		o.Line("%s: no node for %s", service.Name, counted(service.Unplaced, "replica"))
	default:
		o.Line("%s: %s, scored by %s", service.Name, counted(total(service.Nodes), "replica"), service.Strategy)
	}
	o.Line("  each is expected to use: %s", service.Demand)

	verdicts := slices.Clone(service.Verdicts)
	slices.SortStableFunc(verdicts, func(a, b placement.Verdict) int {
		return cmp.Or(len(a.Rejections)-len(b.Rejections), cmp.Compare(b.Score, a.Score))
	})
	if !everyNode {
		verdicts = verdicts[:min(len(verdicts), maxVerdictsShown)]
	}
	rows := [][]cell{plain("", "NODE", "REPLICAS", "SCORE", "WHY")}
	for _, verdict := range verdicts {
		rows = append(rows, append(plain("", verdict.Node, strconv.Itoa(verdict.Replicas)), verdictCells(verdict)...))
	}
	o.table(rows)
	if hidden := len(service.Verdicts) - len(verdicts); hidden > 0 {
		o.Line("  and %s; `swarmplace plan --explain` lists all", counted(hidden, "more node"))
	}
}

func verdictCells(verdict placement.Verdict) []cell {
	why := cell{text: verdict.Why()}
	if len(verdict.Rejections) > 0 {
		return []cell{{text: "-"}, {why.text, red}}
	}
	if verdict.OverCeiling {
		why.colour = yellow
	}
	return []cell{{text: fmt.Sprintf("%.4g", verdict.Score)}, why}
}

type explanationJSON struct {
	Demand        amountsJSON       `json:"demand"`
	DemandSources map[string]string `json:"demand_sources"`
	Verdicts      []verdictJSON     `json:"verdicts"`
}

type verdictJSON struct {
	Node        string             `json:"node"`
	Replicas    int                `json:"replicas"`
	Feasible    bool               `json:"feasible"`
	Score       *float64           `json:"score"`
	Terms       map[string]float64 `json:"terms,omitempty"`
	Fullest     string             `json:"fullest"`
	LoadPercent float64            `json:"load_percent"`
	OverCeiling bool               `json:"over_ceiling"`
	Stale       bool               `json:"stale"`
	Rejections  []rejectionJSON    `json:"rejections"`
}

type rejectionJSON struct {
	Rule    string `json:"rule"`
	Subject string `json:"subject,omitempty"`
	Found   string `json:"found,omitempty"`
	Need    int64  `json:"need"`
	Have    int64  `json:"have"`
	Message string `json:"message"`
}

func explanationOf(service placement.ServicePlan) *explanationJSON {
	explanation := &explanationJSON{Demand: amountsOf(service.Demand.Resources), DemandSources: map[string]string{}}
	for _, r := range placement.AllResources() {
		explanation.DemandSources[r.String()] = service.Demand.Source(r).String()
	}
	for _, verdict := range service.Verdicts {
		entry := verdictJSON{
			Node: verdict.Node, Replicas: verdict.Replicas, Feasible: len(verdict.Rejections) == 0, Terms: map[string]float64{},
			Fullest: verdict.Fullest.String(), LoadPercent: rounded(verdict.LoadPercent),
			OverCeiling: verdict.OverCeiling, Stale: verdict.Stale, Rejections: []rejectionJSON{},
		}
		if entry.Feasible {
			entry.Score = new(rounded(verdict.Score))
		}
		for _, term := range verdict.Terms {
			entry.Terms[term.Name] = rounded(term.Value)
		}
		for _, r := range verdict.Rejections {
			entry.Rejections = append(entry.Rejections, rejectionJSON{string(r.Rule), r.Subject, r.Found, r.Need, r.Have, r.String()})
		}
		explanation.Verdicts = append(explanation.Verdicts, entry)
	}
	return explanation
}

func rounded(value float64) float64 { return math.Round(value*1e6) / 1e6 }

// ExplanationJSON is [Output.Explanation] as JSON.
func (o Output) ExplanationJSON(service placement.ServicePlan, origins []coordinator.Origin) error {
	replicas := []originJSON{}
	for _, origin := range origins {
		replicas = append(replicas, originJSON(origin))
	}
	return o.json(struct {
		Version  int    `json:"version"`
		Strategy string `json:"strategy"`
		Service  string `json:"service"`
		Unplaced int    `json:"unplaced"`
		*explanationJSON
		Replicas []originJSON `json:"replicas"`
	}{jsonVersion, string(service.Strategy), service.Name, service.Unplaced, explanationOf(service), replicas})
}
