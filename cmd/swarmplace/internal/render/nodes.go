package render

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	barWidth = 10
	// nearCeilingPercent is how close to the ceiling a bar turns yellow.
	nearCeilingPercent = 15
	// noticeablePercent is how far the expected load must be above the measured for a note to explain it.
	noticeablePercent = 5
)

func nodesByName(cluster coordinator.Cluster) map[string]*placement.Node {
	nodes := map[string]*placement.Node{}
	for i := range cluster.Snapshot.Nodes {
		nodes[cluster.Snapshot.Nodes[i].Name] = &cluster.Snapshot.Nodes[i]
	}
	return nodes
}

// Nodes writes each node's load as bars, with its class and headroom.
func (o Output) Nodes(cluster coordinator.Cluster, statuses []placement.NodeStatus) {
	nodes := nodesByName(cluster)
	// A resource that no node has a size for gets no column.
	resources := slices.DeleteFunc(placement.AllResources(), func(r placement.Resource) bool {
		return !slices.ContainsFunc(cluster.Snapshot.Nodes, func(n placement.Node) bool { return n.Capacity.Get(r) > 0 })
	})
	header := plain("NODE", "ROLE", "STATE", "SIZE")
	for _, r := range resources {
		header = append(header, cell{text: strings.ToUpper(r.String())})
	}
	rows := [][]cell{append(header, plain("TASKS", "CLASS", "HEADROOM", "RESERVED")...)}
	estimated := false
	var notes []string
	for _, status := range statuses {
		node := nodes[status.Node]
		estimated = estimated || node.Stale && !node.Down
		size := fmt.Sprintf("%s CPU %.3g GiB", units.FormatCPUs(node.Capacity.NanoCPUs), float64(node.Capacity.MemoryBytes)/(1<<30))
		row := []cell{{text: node.Name}, {text: node.Role()}, stateCell(node), {text: size}}
		for _, r := range resources {
			row = append(row, o.loadCell(node, status, r))
		}
		row = append(row, cell{text: strconv.Itoa(status.Tasks)})
		if node.Down {
			rows = append(rows, append(row, plain("-", "-", "-")...))
			continue
		}
		headroom := cell{text: fmt.Sprintf("%.0f%% %s", status.HeadroomPercent, status.Fullest)}
		if status.HeadroomPercent < 0 {
			headroom.colour = red
		}
		rows = append(rows, append(row, cell{text: status.Class.String()}, headroom, reservedCell(node, status)))
		for _, r := range node.Stalled {
			notes = append(notes, fmt.Sprintf("the tasks on %s are stalling for %s, so it counts as having no room", node.Name, r))
		}
		if r := status.Fullest; !node.Stale && percentOf(status.Expected.Get(r)-node.Used.Get(r), node.Capacity.Get(r)) >= noticeablePercent {
			notes = append(notes, fmt.Sprintf("%s uses %.0f%% %s now, and is expected to reach %.0f%%, by its past peaks and the replicas that are starting",
				node.Name, percentOf(node.Used.Get(r), node.Capacity.Get(r)), r, status.CeilingPercent-status.HeadroomPercent))
		}
	}
	o.table(rows)
	o.Line("")
	o.Line("CLASS is the resource that a node has the most to spare of, compared with the other nodes.")
	o.Line("HEADROOM is how far the expected load of its fullest resource is under its ceiling.")
	for _, note := range notes {
		o.Line("%s", note)
	}
	if estimated {
		o.Line("~ estimated from reservations and declared sizes, for lack of a fresh sample")
	}
}

func percentOf(part, whole int64) float64 { return 100 * float64(part) / float64(max(1, whole)) }

func reservedCell(node *placement.Node, status placement.NodeStatus) cell {
	cpus, memory := percentOf(status.Reserved.NanoCPUs, node.Reservable.NanoCPUs), percentOf(status.Reserved.MemoryBytes, node.Reservable.MemoryBytes)
	return cell{text: fmt.Sprintf("%.0f%% cpu %.0f%% memory", cpus, memory)}
}

func stateCell(node *placement.Node) cell {
	switch {
	case node.Down:
		return cell{"down", red}
	case node.Availability != placement.Active:
		return cell{node.Availability.String(), yellow}
	}
	return cell{text: "ready"}
}

func (o Output) loadCell(node *placement.Node, status placement.NodeStatus, r placement.Resource) cell {
	capacity := node.Capacity.Get(r)
	if capacity == 0 || node.Down || node.Stale && r > placement.Memory {
		return cell{"-", faint}
	}
	used, mark := node.Used, ""
	if node.Stale {
		used, mark = status.Expected, "~"
	}
	percent := 100 * float64(used.Get(r)) / float64(capacity)
	c := cell{fmt.Sprintf("%4s", fmt.Sprintf("%s%.0f%%", mark, percent)), green}
	switch {
	case percent > status.CeilingPercent:
		c.colour = red
	case percent > status.CeilingPercent-nearCeilingPercent:
		c.colour = yellow
	}
	// Bars for the other resources would not fit a line.
	if r <= placement.Memory {
		c.text = o.bar(percent) + " " + c.text
	}
	return c
}

func (o Output) bar(percent float64) string {
	filled := int(math.Round(min(percent, 100) / 100 * barWidth))
	if o.isTerminal() {
		return strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled)
	}
	return "[" + strings.Repeat("#", filled) + strings.Repeat(".", barWidth-filled) + "]"
}

type amountsJSON struct {
	CPUs              float64 `json:"cpus"`
	MemoryBytes       int64   `json:"memory_bytes"`
	NetworkBitsPerSec int64   `json:"network_bits_per_sec"`
	DiskBytes         int64   `json:"disk_bytes"`
	DiskIOBytesPerSec int64   `json:"disk_io_bytes_per_sec"`
}

func amountsOf(r placement.Resources) amountsJSON {
	return amountsJSON{float64(r.NanoCPUs) / 1e9, r.MemoryBytes, r.NetworkBitsPerSec, r.DiskBytes, r.DiskIOBytesPerSec}
}

type nodeJSON struct {
	Name            string       `json:"name"`
	Role            string       `json:"role"`
	State           string       `json:"state"`
	Availability    string       `json:"availability"`
	Stale           bool         `json:"stale"`
	SampleAgeMS     *int64       `json:"sample_age_ms"`
	Class           string       `json:"class"`
	Tasks           int          `json:"tasks"`
	Capacity        amountsJSON  `json:"capacity"`
	Used            amountsJSON  `json:"used"`
	Expected        amountsJSON  `json:"expected"`
	Reserved        amountsJSON  `json:"reserved"`
	Reservable      amountsJSON  `json:"reservable"`
	CeilingPercent  float64      `json:"ceiling_percent"`
	Fullest         string       `json:"fullest"`
	HeadroomPercent float64      `json:"headroom_percent"`
	History         *historyJSON `json:"history,omitempty"`
	Stalled         []string     `json:"stalled,omitempty"`
}

type historyJSON struct {
	Mean      amountsJSON `json:"mean"`
	Deviation amountsJSON `json:"deviation"`
	Peak      amountsJSON `json:"peak"`
}

// NodesJSON is [Output.Nodes] as JSON.
func (o Output) NodesJSON(cluster coordinator.Cluster, statuses []placement.NodeStatus) error {
	nodes, entries := nodesByName(cluster), []nodeJSON{}
	for _, status := range statuses {
		node := nodes[status.Node]
		entry := nodeJSON{
			Name: node.Name, Role: node.Role(), State: "ready", Availability: node.Availability.String(), Stale: node.Stale,
			Class: status.Class.String(), Tasks: status.Tasks,
			Capacity: amountsOf(node.Capacity), Used: amountsOf(node.Used), Expected: amountsOf(status.Expected),
			Fullest: status.Fullest.String(), HeadroomPercent: rounded(status.HeadroomPercent), CeilingPercent: status.CeilingPercent,
			Reserved:   amountsOf(status.Reserved),
			Reservable: amountsOf(placement.Resources{NanoCPUs: node.Reservable.NanoCPUs, MemoryBytes: node.Reservable.MemoryBytes}),
		}
		if node.Down {
			entry.State = "down"
		}
		for _, r := range node.Stalled {
			entry.Stalled = append(entry.Stalled, r.String())
		}
		if h := cluster.NodeHistory[node.Name]; h != nil {
			entry.History = &historyJSON{amountsOf(h.Mean), amountsOf(h.Deviation), amountsOf(h.Peak)}
		}
		if age, ok := cluster.SampleAge[node.Name]; ok {
			entry.SampleAgeMS = new(age.Milliseconds())
		}
		entries = append(entries, entry)
	}
	return o.json(struct {
		Version int        `json:"version"`
		Nodes   []nodeJSON `json:"nodes"`
	}{jsonVersion, entries})
}
