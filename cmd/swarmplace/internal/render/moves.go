package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// Moves writes each move with the load before and after, and what cannot move.
func (o Output) Moves(plan placement.MovePlan) {
	for _, yield := range plan.Yields {
		o.Line("%s", yield)
	}
	rows := [][]cell{plain("SERVICE", "FROM", "TO", "WHY", "RESOURCE", "SOURCE", "DESTINATION")}
	for _, step := range plan.Steps {
		var marks []string
		if step.Gap {
			marks = append(marks, "gap: down until the new task runs")
		}
		if step.NewAddress {
			marks = append(marks, "its host port gets a new address")
		}
		row := plain(step.Service, step.From, step.To, string(step.Cause), step.Resource.String(), change(step.Source), change(step.Destination))
		rows = append(rows, append(row, cell{strings.Join(marks, "; "), yellow}))
	}
	if len(plan.Steps) > 0 {
		o.table(rows)
	} else {
		o.Line("No moves.")
	}
	for _, stuck := range plan.Stuck {
		o.Line("%s", stuck)
	}
	if len(plan.EmptyNodes) > 0 {
		o.Line("Left empty: %s", strings.Join(plan.EmptyNodes, " "))
	}
}

// Room writes what --make-room would do, if it would help.
func (o Output) Room(room *placement.MovePlan) {
	if room == nil {
		return
	}
	o.Line("With --make-room it fits, after this:")
	for _, step := range roomSteps(room) {
		o.Line("  - %s", step)
	}
}

func roomSteps(room *placement.MovePlan) (steps []string) {
	for _, yield := range room.Yields {
		steps = append(steps, yield.String())
	}
	for _, step := range room.Steps {
		steps = append(steps, moveNote(step.Move, step.Gap))
	}
	return steps
}

func moveNote(move placement.Move, hasGap bool) string {
	note := fmt.Sprintf("%s moves from %s to %s", move.Service, move.From, move.To)
	if hasGap {
		note += ", and is down until its new task runs"
	}
	return note
}

func change(load placement.LoadChange) string {
	return fmt.Sprintf("%.0f%% -> %.0f%%", load.BeforePercent, load.AfterPercent)
}

func asResult(result coordinator.MoveResult) coordinator.Result {
	return coordinator.Result{Plan: result.Plan.Plan, Room: result.Room, Elapsed: result.Elapsed, Warnings: result.Warnings}
}

// MoveWarnings is [Warnings] for a plan of moves.
func MoveWarnings(result coordinator.MoveResult) []string { return Warnings(asResult(result)) }

type stepJSON struct {
	Cause       placement.Cause `json:"cause"`
	Resource    string          `json:"resource"`
	Source      changeJSON      `json:"source"`
	Destination changeJSON      `json:"destination"`
	Gap         bool            `json:"gap"`
	NewAddress  bool            `json:"new_address"`
	Made        bool            `json:"made"`
}

type changeJSON struct {
	BeforePercent float64 `json:"before_percent"`
	AfterPercent  float64 `json:"after_percent"`
}

func changeOf(load placement.LoadChange) changeJSON {
	return changeJSON{rounded(load.BeforePercent), rounded(load.AfterPercent)}
}

type stuckJSON struct {
	Service  string             `json:"service"`
	Node     string             `json:"node"`
	Obstacle placement.Obstacle `json:"obstacle"`
}

func stuckOf(list []placement.Stuck) []stuckJSON {
	entries := []stuckJSON{}
	for _, stuck := range list {
		entries = append(entries, stuckJSON{stuck.Service, stuck.Node, stuck.Obstacle})
	}
	return entries
}

// MovesJSON writes a plan of moves, with the error that ended it if there was one.
func (o Output) MovesJSON(result coordinator.MoveResult, failure error) error {
	document := planDocument(asResult(result), failure)
	for i, step := range result.Plan.Steps {
		wasMade := i < result.Made || i < len(result.WasMade) && result.WasMade[i]
		document.Moves[i].stepJSON = &stepJSON{
			step.Cause, step.Resource.String(), changeOf(step.Source), changeOf(step.Destination), step.Gap, step.NewAddress, wasMade,
		}
	}
	document.Stuck, document.Data = stuckOf(result.Plan.Stuck), dataMovesOf(result.Data)
	for i := range document.Services {
		service := &document.Services[i]
		if k := slices.IndexFunc(result.Plan.Stuck, func(s placement.Stuck) bool { return s.Service == service.Name }); k >= 0 && service.Unplaced > 0 {
			service.Reason = result.Plan.Stuck[k].String()
		}
	}
	return o.json(document)
}

// Decisions writes the log of moves.
func (o Output) Decisions(log []coordinator.Decision) {
	if len(log) == 0 {
		o.Line("No moves have been logged.")
		return
	}
	rows := [][]cell{plain("TIME", "BY", "OUTCOME", "SERVICE", "FROM", "TO", "WHY")}
	for _, d := range log {
		by, why := "command", fmt.Sprintf("%s; %s", d.Cause, d.Reason)
		if d.Automatic {
			by = "agent"
		}
		if d.Detail != "" {
			why += "; " + strings.Join(strings.Fields(d.Detail), " ")
		}
		row := plain(d.At.Local().Format(time.DateTime), by, string(d.Outcome), cmp.Or(d.Service, "-"), cmp.Or(d.From, "-"), cmp.Or(d.To, "-"), why)
		row[2].colour = map[autopilot.Outcome]colour{autopilot.Moved: green, autopilot.Failed: red, autopilot.Unrelieved: yellow}[d.Outcome]
		rows = append(rows, row)
	}
	o.table(rows)
}

// DecisionsJSON is [Output.Decisions] as JSON.
func (o Output) DecisionsJSON(log []coordinator.Decision) error {
	return o.json(struct {
		Version   int                    `json:"version"`
		Decisions []coordinator.Decision `json:"decisions"`
	}{jsonVersion, append([]coordinator.Decision{}, log...)})
}
