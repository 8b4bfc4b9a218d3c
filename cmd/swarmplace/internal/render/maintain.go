package render

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
)

// Maintenance writes the nodes in their order, with what each drain does.
func (o Output) Maintenance(result coordinator.MaintainResult) {
	if !result.BegunAt.IsZero() {
		o.Line("Going on with the run that began at %s; --restart starts afresh.", result.BegunAt.Local().Format(time.DateTime))
	}
	rows := [][]cell{plain("NODE", "ROLE", "STAGE", "MOVES", "DOWN MEANWHILE")}
	for _, step := range result.Steps {
		row := plain(step.Node, step.Role, string(step.Stage), strconv.Itoa(len(step.Drain.Plan.Steps)))
		rows = append(rows, append(row, cell{strings.Join(step.Down, " "), yellow}))
	}
	o.table(rows)
	for _, step := range result.Steps {
		o.DataMoves(step.Drain.Data)
		for _, yield := range step.Drain.Plan.Yields {
			o.Line("%s: %s", step.Node, yield)
		}
		for _, move := range step.Drain.Plan.Steps {
			if move.Gap && !takesData(step.Drain, move.Service) {
				o.Line("%s: %s", step.Node, moveNote(move.Move, true))
			}
		}
		for _, obstacle := range step.Obstacles {
			o.Line("%s cannot be taken: %s", step.Node, obstacle)
		}
		if len(step.Obstacles) > 0 {
			o.Warnings(step.Drain.Warnings)
			o.Room(step.Drain.Room)
		}
	}
}

func takesData(result coordinator.MoveResult, service string) bool {
	return slices.ContainsFunc(result.Data, func(move coordinator.DataMove) bool { return slices.Contains(move.Services, service) })
}

// MaintenanceJSON is [Output.Maintenance] as JSON, with the error that ended the run if there was one.
func (o Output) MaintenanceJSON(result coordinator.MaintainResult, failure error) error {
	type stepJSON struct {
		Node      string         `json:"node"`
		Role      string         `json:"role"`
		Stage     string         `json:"stage"`
		Moves     []moveJSON     `json:"moves"`
		Yields    []yieldJSON    `json:"yields"`
		Data      []dataMoveJSON `json:"data,omitempty"`
		Down      []string       `json:"down"`
		Obstacles []string       `json:"obstacles"`
	}
	document := struct {
		Version  int        `json:"version"`
		BegunAt  time.Time  `json:"begun_at,omitzero"`
		Steps    []stepJSON `json:"steps"`
		Warnings []string   `json:"warnings"`
		Error    string     `json:"error,omitempty"`
	}{Version: jsonVersion, BegunAt: result.BegunAt, Warnings: append([]string{}, result.Warnings...)}
	for _, step := range result.Steps {
		document.Steps = append(document.Steps, stepJSON{
			step.Node, step.Role, string(step.Stage), movesOf(step.Drain.Plan.Moves), yieldsOf(step.Drain.Plan.Yields),
			dataMovesOf(step.Drain.Data), append([]string{}, step.Down...), append([]string{}, step.Obstacles...),
		})
	}
	if failure != nil {
		document.Error = failure.Error()
	}
	return o.json(document)
}
