package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// The filter finds those beyond these bounds.
const maxEventsShown, maxServicesShown = 200, 30

type timeline struct {
	Version int `json:"version"`
	// The services' points cover From to Until in equal steps.
	From     time.Time    `json:"from"`
	Until    time.Time    `json:"until"`
	Events   []shownEvent `json:"events"`
	Services []serviceDay `json:"services"`
	// Traffic has the loudest pairs.
	Traffic []shownPair `json:"traffic"`
	// More counts the services that are left out.
	More  int    `json:"more"`
	Error string `json:"error,omitempty"`
}

type shownEvent struct {
	eventlog.Event
	Who  string `json:"who"`
	What string `json:"what"`
}

type shownPair struct {
	A            string  `json:"a"`
	B            string  `json:"b"`
	Rate         string  `json:"rate"`
	LocalPercent float64 `json:"local_percent"`
}

type serviceDay struct {
	Name      string    `json:"name"`
	Replicas  []int32   `json:"replicas"`
	CPUs      []float32 `json:"cpus"`
	MemoryMiB []float32 `json:"memory_mib"`
}

// timelineOf has the newest events first, and the services that changed last.
func timelineOf(cluster *Cluster, filter string) timeline {
	until := time.Now().Truncate(history.DayStep).Add(history.DayStep)
	t := timeline{Version: wire.Version, From: until.Add(-24 * time.Hour), Until: until, Events: []shownEvent{}, Services: []serviceDay{}, Traffic: []shownPair{}}
	matches := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(filter)) }
	events, err := cluster.Events()
	if err != nil {
		t.Error = err.Error()
	}
	changedAt := map[string]time.Time{}
	for _, e := range slices.Backward(events) {
		if shown := (shownEvent{e, e.Who(), e.What()}); len(t.Events) < maxEventsShown && matches(shown.What+" "+shown.Who) {
			t.Events = append(t.Events, shown)
		}
		for _, change := range e.Changes {
			changedAt[change.Service] = cmp.Or(changedAt[change.Service], e.At)
		}
	}
	pairs, _ := placement.SurveyTraffic(cluster.Snapshot) // the overview says what is wrong with it
	for _, pair := range pairs {
		if len(t.Traffic) < maxServicesShown && matches(pair.A+" "+pair.B) {
			t.Traffic = append(t.Traffic, shownPair{pair.A, pair.B, units.FormatBitRate(pair.BitsPerSec), pair.LocalPercent})
		}
	}
	var names []string
	for _, service := range cluster.Snapshot.Services {
		if matches(service.Name) {
			names = append(names, service.Name)
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return changedAt[b].Compare(changedAt[a]) })
	t.More = max(0, len(names)-maxServicesShown)
	for _, name := range slices.Sorted(slices.Values(names[:len(names)-t.More])) {
		day := cluster.Day(name)
		t.Services = append(t.Services, serviceDay{name, day.Replicas, day.CPUs, day.MemoryMiB})
	}
	return t
}
