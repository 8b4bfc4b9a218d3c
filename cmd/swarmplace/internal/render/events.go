package render

import (
	"strconv"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/eventlog"
)

// Events writes a line for each event, and one more for each further change of it.
func (o Output) Events(events []coordinator.LoggedEvent) {
	if len(events) == 0 {
		o.Line("No events.")
		return
	}
	rows := [][]cell{plain("TIME", "EVENT", "BY", "WHAT")}
	for _, e := range events {
		first := e
		first.Changes = e.Changes[:min(1, len(e.Changes))]
		row := plain(e.At.Local().Format(time.DateTime), string(e.Kind), e.Who(), first.What())
		if e.Outcome != eventlog.Done {
			row[1] = cell{string(e.Kind) + ", " + string(e.Outcome), yellow}
		}
		rows = append(rows, row)
		for _, change := range e.Changes[len(first.Changes):] {
			rows = append(rows, plain("", "", "", change.String()))
		}
	}
	o.table(rows)
}

// EventsJSON is [Output.Events] as JSON.
func (o Output) EventsJSON(events []coordinator.LoggedEvent) error {
	return o.json(struct {
		Version int                       `json:"version"`
		Events  []coordinator.LoggedEvent `json:"events"`
	}{jsonVersion, append([]coordinator.LoggedEvent{}, events...)})
}

// Origins writes why each replica is where it is.
func (o Output) Origins(origins []coordinator.Origin) {
	if len(origins) == 0 {
		return
	}
	rows := [][]cell{plain("", "REPLICA", "NODE", "SINCE", "PUT THERE BY")}
	for _, origin := range origins {
		row := plain("", "-", origin.Node, "-", origin.Why)
		if origin.Slot > 0 {
			row[1].text = strconv.Itoa(origin.Slot)
		}
		if !origin.Since.IsZero() {
			row[3].text = origin.Since.Local().Format(time.DateTime)
		}
		rows = append(rows, row)
	}
	o.Line("")
	o.table(rows)
}

type originJSON struct {
	Slot  int           `json:"slot"`
	Node  string        `json:"node"`
	Since time.Time     `json:"since,omitzero"`
	Kind  eventlog.Kind `json:"event"`
	Why   string        `json:"why"`
}
