package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

// maxNodesShown keeps a global service's row readable on a large cluster.
const maxNodesShown = 12

// Plan writes what a plan does, and why any replica is unplaced.
func (o Output) Plan(result coordinator.Result, explain bool) {
	plan := result.Plan
	rows := [][]cell{plain("SERVICE", "ACTION", "REPLICAS", "NODES")}
	for _, service := range plan.Services {
		placed := total(service.Nodes)
		row := plain(service.Name, string(service.Action), strconv.Itoa(placed), nodeList(service.Nodes))
		row[1].colour = map[placement.Action]colour{placement.Create: green, placement.Update: yellow, placement.Relocate: yellow, placement.GiveWay: yellow, placement.Remove: red, placement.None: faint}[service.Action]
		if service.Unplaced > 0 {
			row[2] = cell{fmt.Sprintf("%d of %d", placed, placed+service.Unplaced), red}
		}
		rows = append(rows, row)
	}
	o.table(rows)
	if notes := notesOn(result); len(notes) > 0 {
		o.Line("")
		for _, note := range notes {
			o.Line("%s", note)
		}
	}
	for _, service := range plan.Services {
		if service.Verdicts != nil {
			o.Line("")
			o.explanation(service, explain)
		}
	}
	if len(plan.EmptyNodes) > 0 {
		o.Line("")
		o.Line("Left empty: %s", strings.Join(plan.EmptyNodes, " "))
	}
	if plan.Diagnosis != nil {
		o.Line("")
		o.diagnosis(plan.Diagnosis)
	}
	o.Room(result.Room)
}

// notesOn spells out what the table's actions come to.
func notesOn(result coordinator.Result) []string {
	var notes []string
	for _, service := range result.Plan.Services {
		if review := result.Review.Services[service.Name]; len(review.Changed) > 0 {
			var effects []string
			if review.Stops > 0 {
				effects = append(effects, "stops "+counted(review.Stops, "replica"))
			}
			if review.Restarts > 0 {
				effects = append(effects, "restarts "+counted(review.Restarts, "replica"))
			}
			effect := cmp.Or(strings.Join(effects, " and "), "restarts nothing")
			notes = append(notes, fmt.Sprintf("%s changes %s, and %s", service.Name, strings.Join(review.Changed, ", "), effect))
		}
		if service.Home != "" && service.Action != placement.None {
			notes = append(notes, fmt.Sprintf("%s is held to %s, the home of its data: if that node is lost it waits, and does not start empty elsewhere", service.Name, service.Home))
		}
	}
	sharing := map[string][]string{}
	for _, service := range result.Plan.Services {
		if service.Network != "" {
			sharing[service.Network] = append(sharing[service.Network], service.Name)
		}
	}
	for _, network := range slices.Sorted(maps.Keys(sharing)) {
		notes = append(notes, fmt.Sprintf("Kept on one host, since the network %s does not span hosts: %s (the label swarmplace.network: independent lifts that)",
			network, strings.Join(sharing[network], ", ")))
	}
	for _, yield := range result.Plan.Yields {
		notes = append(notes, yield.String())
	}
	for _, move := range result.Plan.Moves {
		notes = append(notes, moveNote(move, false))
	}
	if len(result.Review.Resources) > 0 {
		notes = append(notes, "Also: "+strings.Join(result.Review.Resources, ", "))
	}
	return notes
}

func (o Output) diagnosis(d *placement.Diagnosis) {
	if d.Certain {
		o.Line("It cannot fit, in any arrangement that leaves the running replicas where they are.")
	} else {
		o.Line("No fit was found, though one may exist; a longer --budget searches further.")
	}
	if len(d.Conflict) > 1 {
		o.Line("These conflict, and would fit without any one of them: %s", strings.Join(d.Conflict, ", "))
	}
	if len(d.Remedies) > 0 {
		o.Line("Any one of these would make it fit:")
	}
	for _, remedy := range d.Remedies {
		o.Line("  - %s", remedy)
	}
}

func total(counts []placement.NodeCount) int {
	sum := 0
	for _, count := range counts {
		sum += count.Replicas
	}
	return sum
}

func nodeList(counts []placement.NodeCount) string {
	if len(counts) == 0 {
		return "-"
	}
	var parts []string
	for _, count := range counts[:min(len(counts), maxNodesShown)] {
		parts = append(parts, fmt.Sprintf("%s=%d", count.Node, count.Replicas))
	}
	if more := len(counts) - len(parts); more > 0 {
		parts = append(parts, "and "+counted(more, "more node"))
	}
	return strings.Join(parts, " ")
}

// Warnings returns all that there is to warn of before a plan is applied.
func Warnings(result coordinator.Result) []string {
	warnings := slices.Clone(result.Warnings)
	for _, warning := range result.Plan.Warnings {
		warnings = append(warnings, warning.String())
	}
	return warnings
}

// Drifts returns a warning for each service that did not end up as planned.
func Drifts(result coordinator.Result) []string {
	var warnings []string
	for _, service := range result.Plan.Services {
		if outcome := driftOf(result, service.Name); outcome != nil {
			warnings = append(warnings, fmt.Sprintf("%s runs on %s, and not on %s as planned: %s",
				service.Name, nodeList(outcome.Nodes), nodeList(service.Nodes), outcome.Drift))
		}
	}
	return warnings
}

func driftOf(result coordinator.Result, service string) *coordinator.Outcome {
	if i := slices.IndexFunc(result.Outcomes, func(o coordinator.Outcome) bool { return o.Drift != "" && o.Service == service }); i >= 0 {
		return &result.Outcomes[i]
	}
	return nil
}

type planJSON struct {
	Version    int            `json:"version"`
	Strategy   string         `json:"strategy"`
	Services   []serviceJSON  `json:"services"`
	Moves      []moveJSON     `json:"moves"`
	Yields     []yieldJSON    `json:"yields"`
	MakeRoom   *roomJSON      `json:"make_room,omitempty"`
	Warnings   []string       `json:"warnings"`
	ElapsedMS  float64        `json:"elapsed_ms"`
	EmptyNodes []string       `json:"empty_nodes,omitempty"`
	Diagnosis  *diagnosisJSON `json:"diagnosis,omitempty"`
	Stuck      []stuckJSON    `json:"stuck,omitempty"`
	Data       []dataMoveJSON `json:"data,omitempty"`
	Error      string         `json:"error,omitempty"`
}

type serviceJSON struct {
	Name     string         `json:"name"`
	Action   string         `json:"action"`
	Strategy string         `json:"strategy,omitempty"`
	Nodes    map[string]int `json:"nodes"`
	Planned  map[string]int `json:"planned,omitempty"`
	Unplaced int            `json:"unplaced"`
	Reason   string         `json:"reason"`
	Home     string         `json:"home,omitempty"`
	Network  string         `json:"network,omitempty"`
	Changed  []string       `json:"changed,omitempty"`
	Restarts int            `json:"restarts,omitempty"`
	Stops    int            `json:"stops,omitempty"`
	*explanationJSON
}

type diagnosisJSON struct {
	Certain  bool     `json:"certain"`
	Conflict []string `json:"conflict"`
	Remedies []string `json:"remedies"`
}

// roomJSON is what --make-room would do.
type roomJSON struct {
	Moves  []moveJSON  `json:"moves"`
	Yields []yieldJSON `json:"yields"`
}

type yieldJSON struct {
	Service string `json:"service"`
	Node    string `json:"node"`
	For     string `json:"for"`
}

func yieldsOf(yields []placement.Yield) []yieldJSON {
	entries := []yieldJSON{}
	for _, yield := range yields {
		entries = append(entries, yieldJSON(yield))
	}
	return entries
}

func movesOf(moves []placement.Move) []moveJSON {
	entries := []moveJSON{}
	for _, move := range moves {
		entries = append(entries, moveJSON{Service: move.Service, From: move.From, To: move.To})
	}
	return entries
}

type moveJSON struct {
	Service string `json:"service"`
	From    string `json:"from"`
	To      string `json:"to"`
	*stepJSON
}

// PlanJSON writes a plan, with the error that ended its deploy if there was one.
func (o Output) PlanJSON(result coordinator.Result, failure error) error {
	return o.json(planDocument(result, failure))
}

func planDocument(result coordinator.Result, failure error) planJSON {
	document := planJSON{
		Version: jsonVersion, Strategy: string(result.Plan.Strategy), Services: []serviceJSON{},
		Moves: movesOf(result.Plan.Moves), Yields: yieldsOf(result.Plan.Yields),
		Warnings:  append(append([]string{}, Warnings(result)...), Drifts(result)...),
		ElapsedMS: float64(result.Elapsed.Microseconds()) / 1000,
	}
	document.EmptyNodes = result.Plan.EmptyNodes
	if d := result.Plan.Diagnosis; d != nil {
		document.Diagnosis = &diagnosisJSON{Certain: d.Certain, Conflict: append([]string{}, d.Conflict...), Remedies: []string{}}
		for _, remedy := range d.Remedies {
			document.Diagnosis.Remedies = append(document.Diagnosis.Remedies, remedy.String())
		}
	}
	if room := result.Room; room != nil {
		document.MakeRoom = &roomJSON{movesOf(room.Moves), yieldsOf(room.Yields)}
		if document.Diagnosis != nil {
			document.Diagnosis.Remedies = slices.Insert(document.Diagnosis.Remedies, 0, "pass --make-room: "+strings.Join(roomSteps(room), "; "))
		}
	}
	if failure != nil {
		document.Error = failure.Error()
	}
	for _, service := range result.Plan.Services {
		review := result.Review.Services[service.Name]
		entry := serviceJSON{
			Name: service.Name, Action: string(service.Action), Nodes: nodeMap(service.Nodes),
			Unplaced: service.Unplaced, Reason: service.Reason(), Home: service.Home, Network: service.Network,
			Changed: review.Changed, Restarts: review.Restarts, Stops: review.Stops,
		}
		if service.Strategy != result.Plan.Strategy {
			entry.Strategy = string(service.Strategy)
		}
		if outcome := driftOf(result, service.Name); outcome != nil {
			entry.Planned, entry.Nodes = entry.Nodes, nodeMap(outcome.Nodes)
		}
		if service.Verdicts != nil {
			entry.explanationJSON = explanationOf(service)
		}
		document.Services = append(document.Services, entry)
	}
	return document
}

func nodeMap(counts []placement.NodeCount) map[string]int {
	nodes := make(map[string]int, len(counts))
	for _, count := range counts {
		nodes[count.Node] = count.Replicas
	}
	return nodes
}
