package render

import (
	"fmt"

	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/placement"
)

func sourceOfTraffic(pair placement.TrafficStatus) string {
	if pair.Declared {
		return "label"
	}
	return "measured"
}

func localShare(pairs []placement.TrafficStatus) (bitsPerSec int64, percent float64) {
	for _, pair := range pairs {
		bitsPerSec, percent = bitsPerSec+pair.BitsPerSec, percent+pair.LocalPercent*float64(pair.BitsPerSec)
	}
	return bitsPerSec, percent / float64(max(1, bitsPerSec))
}

// Traffic writes the pairs of services that talk. now has their latest rates.
func (o Output) Traffic(pairs []placement.TrafficStatus, now map[[2]string]int64) {
	if len(pairs) == 0 {
		o.Line("No traffic between services is known.")
		return
	}
	rows := [][]cell{plain("SERVICE", "PEER", "NOW", "USUAL", "SOURCE", "ON ONE NODE")}
	for _, pair := range pairs {
		latest := "-"
		if rate, isMeasured := now[[2]string{pair.A, pair.B}]; isMeasured {
			latest = units.FormatBitRate(rate)
		}
		rows = append(rows, plain(pair.A, pair.B, latest, units.FormatBitRate(pair.BitsPerSec), sourceOfTraffic(pair), fmt.Sprintf("%.0f%%", pair.LocalPercent)))
	}
	o.table(rows)
	total, percent := localShare(pairs)
	o.Line("")
	o.Line("%.0f%% of %s stays on one node.", percent, units.FormatBitRate(total))
}

// TrafficJSON is [Output.Traffic] as JSON.
func (o Output) TrafficJSON(pairs []placement.TrafficStatus, now map[[2]string]int64) error {
	type pairJSON struct {
		A             string  `json:"a"`
		B             string  `json:"b"`
		NowBitsPerSec int64   `json:"now_bits_per_sec"`
		BitsPerSec    int64   `json:"bits_per_sec"`
		Source        string  `json:"source"`
		LocalPercent  float64 `json:"local_percent"`
	}
	entries := []pairJSON{}
	for _, pair := range pairs {
		entries = append(entries, pairJSON{pair.A, pair.B, now[[2]string{pair.A, pair.B}], pair.BitsPerSec, sourceOfTraffic(pair), rounded(pair.LocalPercent)})
	}
	_, percent := localShare(pairs)
	return o.json(struct {
		Version      int        `json:"version"`
		Pairs        []pairJSON `json:"pairs"`
		LocalPercent float64    `json:"local_percent"`
	}{jsonVersion, entries, rounded(percent)})
}
