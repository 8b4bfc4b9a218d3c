package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/placement"
)

func sortedTasks(tasks []coordinator.Task) []coordinator.Task {
	return slices.SortedStableFunc(slices.Values(tasks), func(a, b coordinator.Task) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), a.Slot-b.Slot, cmp.Compare(a.Node, b.Node))
	})
}

// Tasks writes each task with what it really uses.
// It adds a row for each service that has yielded replicas.
func (o Output) Tasks(tasks []coordinator.Task, services []placement.Service) {
	rows := [][]cell{plain("TASK", "NODE", "STATE", "CPU", "MEMORY", "NETWORK", "DISK-IO", "IMAGE")}
	for _, task := range sortedTasks(tasks) {
		name := task.Service
		if task.Slot > 0 {
			name = fmt.Sprintf("%s.%d", task.Service, task.Slot)
		}
		use := []string{"-", "-", "-", "-"}
		if u := task.Used; u != nil {
			use = []string{
				units.FormatCPUs(u.NanoCPUs), placement.Memory.Format(u.MemoryBytes),
				placement.Network.Format(u.NetworkBitsPerSec), placement.DiskIO.Format(u.DiskIOBytesPerSec),
			}
		}
		image, _, _ := strings.Cut(task.Image, "@")
		row := slices.Concat(plain(name, cmp.Or(task.Node, "-"), task.State), plain(use...), plain(image))
		if task.Error != "" {
			row = append(row, cell{task.Error, red})
		}
		rows = append(rows, row)
	}
	for _, y := range yieldedOf(services) {
		note := fmt.Sprintf("%d of %d replicas, for %s", y.Replicas, y.Of, strings.Join(y.For, ", "))
		rows = append(rows, append(plain(y.Service, "-", "yielded", "-", "-", "-", "-", "-"), cell{note, yellow}))
	}
	o.table(rows)
}

// yieldedJSON is a service that is owed so many of its replicas.
type yieldedJSON struct {
	Service  string   `json:"service"`
	Replicas int      `json:"replicas"`
	Of       int      `json:"of"`
	For      []string `json:"for"`
}

func yieldedOf(services []placement.Service) []yieldedJSON {
	entries := []yieldedJSON{}
	for _, s := range services {
		if s.Owed() > 0 {
			entries = append(entries, yieldedJSON{s.Name, s.Owed(), s.Yielded.Of, append([]string{}, s.Yielded.For...)})
		}
	}
	return entries
}

type taskJSON struct {
	ID      string       `json:"id"`
	Service string       `json:"service"`
	Stack   string       `json:"stack"`
	Slot    int          `json:"slot"`
	Node    string       `json:"node"`
	Image   string       `json:"image"`
	State   string       `json:"state"`
	Error   string       `json:"error"`
	Used    *amountsJSON `json:"used"`
}

// TasksJSON is [Output.Tasks] as JSON.
func (o Output) TasksJSON(tasks []coordinator.Task, services []placement.Service) error {
	entries := []taskJSON{}
	for _, t := range sortedTasks(tasks) {
		entry := taskJSON{ID: t.ID, Service: t.Service, Stack: t.Stack, Slot: t.Slot, Node: t.Node, Image: t.Image, State: t.State, Error: t.Error}
		if t.Used != nil {
			entry.Used = new(amountsOf(*t.Used))
		}
		entries = append(entries, entry)
	}
	return o.json(struct {
		Version int           `json:"version"`
		Tasks   []taskJSON    `json:"tasks"`
		Yielded []yieldedJSON `json:"yielded"`
	}{jsonVersion, entries, yieldedOf(services)})
}

// Data writes where each service's local data is.
func (o Output) Data(list []coordinator.Data) {
	meaning := map[coordinator.DataState]cell{
		coordinator.DataHeld:   {"held to its node", green},
		coordinator.DataAway:   {"away: it runs on another node's copy", red},
		coordinator.DataKept:   {"kept for the next deploy", faint},
		coordinator.DataUnheld: {"unheld: Swarm may restart it elsewhere", yellow},
	}
	rows := [][]cell{plain("SERVICE", "NODE", "VOLUMES", "STATE")}
	for _, d := range list {
		row := plain(d.Service, cmp.Or(strings.Join(d.Nodes, ","), "-"), cmp.Or(strings.Join(d.Volumes, ","), "-"))
		rows = append(rows, append(row, meaning[d.State]))
		for _, old := range d.OldCopies {
			rows = append(rows, append(plain("", old.Node, old.Volume), cell{old.State + " copy; see `swarmplace data prune`", faint}))
		}
	}
	o.table(rows)
}

type dataJSON struct {
	Service   string        `json:"service"`
	Nodes     []string      `json:"nodes"`
	Volumes   []string      `json:"volumes"`
	State     string        `json:"state"`
	OldCopies []oldCopyJSON `json:"old_copies,omitempty"`
}

// DataJSON is [Output.Data] as JSON.
func (o Output) DataJSON(list []coordinator.Data) error {
	entries := []dataJSON{}
	for _, d := range list {
		entry := dataJSON{d.Service, append([]string{}, d.Nodes...), append([]string{}, d.Volumes...), string(d.State), nil}
		for _, old := range d.OldCopies {
			entry.OldCopies = append(entry.OldCopies, oldCopyJSON(old))
		}
		entries = append(entries, entry)
	}
	return o.json(struct {
		Version int        `json:"version"`
		Data    []dataJSON `json:"data"`
	}{jsonVersion, entries})
}

// Findings writes each with its remedy beneath it.
func (o Output) Findings(findings []coordinator.Finding) {
	var rows [][]cell
	for _, f := range findings {
		tint := map[coordinator.Severity]colour{coordinator.OK: green, coordinator.Warning: yellow, coordinator.Fault: red}[f.Severity]
		if rows = append(rows, []cell{{string(f.Severity), tint}, {text: f.Check}, {text: f.Message}}); f.Remedy != "" {
			rows = append(rows, plain("", "", "-> "+f.Remedy))
		}
	}
	o.table(rows)
}

// FindingsJSON is [Output.Findings] as JSON.
func (o Output) FindingsJSON(findings []coordinator.Finding) error {
	return o.json(struct {
		Version  int                   `json:"version"`
		Findings []coordinator.Finding `json:"findings"`
	}{jsonVersion, findings})
}
