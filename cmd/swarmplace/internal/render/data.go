package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/units"
)

// DataMoves writes what each move of data copies, and how long it stops its services.
func (o Output) DataMoves(moves []coordinator.DataMove) {
	for _, move := range moves {
		stop := "is stopped while the last changes are copied and checked"
		if move.ExpectedStop > 0 {
			stop = fmt.Sprintf("is stopped for about %s, besides its own time to stop and start", move.ExpectedStop)
		}
		o.Line("%s takes its data from %s to %s, and %s:", strings.Join(move.Services, " with "), move.From, move.To, stop)
		for _, volume := range move.Volumes {
			o.Line("  - %s", volumeNote(volume))
		}
	}
}

// filesIn leaves out the volume's own folder.
func filesIn(volume coordinator.MovedVolume) int64 { return max(0, volume.Entries-1) }

func volumeNote(volume coordinator.MovedVolume) string {
	note := volume.Name
	switch {
	case filesIn(volume) > 0:
		atLeast := map[bool]string{true: "over "}[volume.IsLarger]
		note += fmt.Sprintf(", %s%s in %s", atLeast, units.FormatBytes(volume.Bytes), counted(int(filesIn(volume)), "file"))
	case volume.Entries > 0 && !volume.IsLarger:
		note += ", empty"
	}
	switch {
	case volume.Replaces:
		note += "; it REPLACES the volume of that name there"
	case volume.Resumes:
		note += "; an earlier try has copied some of it"
	}
	return note
}

type dataMoveJSON struct {
	Services            []string     `json:"services"`
	From                string       `json:"from"`
	To                  string       `json:"to"`
	Volumes             []volumeJSON `json:"volumes"`
	ExpectedStopSeconds float64      `json:"expected_stop_seconds,omitempty"`
	StopSeconds         float64      `json:"stop_seconds,omitempty"`
	Made                bool         `json:"made"`
}

type volumeJSON struct {
	Name     string `json:"name"`
	Bytes    int64  `json:"bytes"`
	Entries  int64  `json:"files"`
	IsLarger bool   `json:"larger"`
	Replaces bool   `json:"replaces"`
	Resumes  bool   `json:"resumes"`
}

func dataMovesOf(moves []coordinator.DataMove) (list []dataMoveJSON) {
	for _, move := range moves {
		entry := dataMoveJSON{move.Services, move.From, move.To, nil, move.ExpectedStop.Seconds(), rounded(move.Stop.Seconds()), move.Made}
		for _, volume := range move.Volumes {
			volume.Entries = filesIn(volume)
			entry.Volumes = append(entry.Volumes, volumeJSON(volume))
		}
		list = append(list, entry)
	}
	return list
}

type oldCopyJSON struct {
	Service string    `json:"service"`
	Volume  string    `json:"volume"`
	Node    string    `json:"node"`
	State   string    `json:"state"`
	Since   time.Time `json:"since"`
}

// Pruned writes the old copies, and what becomes of each.
func (o Output) Pruned(list []coordinator.PrunedCopy) {
	if len(list) == 0 {
		o.Line("No old copies.")
		return
	}
	rows := [][]cell{plain("VOLUME", "NODE", "SERVICE", "SIZE", "STATE", "SINCE")}
	for _, c := range list {
		note := cell{}
		switch {
		case c.Stays != "":
			note = cell{"stays: " + c.Stays, yellow}
		case c.Removed:
			note = cell{"removed", green}
		}
		if c.Device != "" && c.Stays == "" {
			note.text = strings.TrimPrefix(note.text+"; its files stay in "+c.Device, "; ")
		}
		size := cmp.Or(map[bool]string{true: "-"}[c.Bytes == 0], units.FormatBytes(c.Bytes))
		rows = append(rows, append(plain(c.Volume, c.Node, c.Service, size, c.State, c.Since.Local().Format(time.DateTime)), note))
	}
	o.table(rows)
}

// PrunedJSON is [Output.Pruned] as JSON.
func (o Output) PrunedJSON(list []coordinator.PrunedCopy) error {
	type entry struct {
		oldCopyJSON
		Bytes   int64  `json:"bytes"`
		Device  string `json:"device,omitempty"`
		Stays   string `json:"stays,omitempty"`
		Removed bool   `json:"removed"`
	}
	entries := []entry{}
	for _, c := range list {
		entries = append(entries, entry{oldCopyJSON(c.OldCopy), c.Bytes, c.Device, c.Stays, c.Removed})
	}
	return o.json(struct {
		Version int     `json:"version"`
		Copies  []entry `json:"copies"`
	}{jsonVersion, entries})
}
