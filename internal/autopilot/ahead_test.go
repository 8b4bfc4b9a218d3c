package autopilot

import (
	"fmt"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/forecast"
	"github.com/swarmplace/swarmplace/placement"
)

func TestAMoveAheadOfAPeak(t *testing.T) {
	for name, test := range map[string]struct {
		peakHour, peakCores int
		stopsFirst          bool
		want                string
	}{
		"in the next hour":     {13, 70, false, "[x for forecast] [a from 13:00 at 92]"},
		"later":                {15, 70, false, "[] [a from 15:00 at 92]"},
		"under the ceiling":    {13, 50, false, "[] []"},
		"just over it":         {13, 60, false, "[] [a from 13:00 at 82]"},
		"clients would notice": {13, 70, true, "[] [a from 13:00 at 92]"},
	} {
		snapshot, daily := hotNode(30), &placement.Daily{}
		for hour := range daily.Use {
			daily.Use[hour].NanoCPUs = 8e9
		}
		daily.Use[test.peakHour].NanoCPUs = int64(test.peakCores) * 1e9
		snapshot.Services[0].History, snapshot.Services[0].StartFirst = &placement.History{Mean: daily.Use[0], Daily: daily}, !test.stopsFirst
		rebalancer := Rebalancer{Policy: DefaultPolicy()}
		var moves, warned []string
		for minute := 0; minute <= 10; minute += 5 {
			verdict, err := rebalancer.Decide(t.Context(), noon.Add(time.Duration(minute)*time.Minute), snapshot, nil, nil)
			if err != nil {
				t.Fatal(err)
			}
			for _, step := range verdict.Steps {
				moves = append(moves, fmt.Sprint(step.Service, " for ", step.Cause))
			}
		}
		peaks, err := forecast.Peaks(snapshot, placement.Options{}, noon, 23)
		for _, peak := range peaks {
			warned = append(warned, fmt.Sprintf("%s from %s at %.0f", peak.Node, peak.From.Format("15:04"), peak.Percent))
		}
		if got := fmt.Sprint(moves, warned); got != test.want || err != nil || snapshot.Nodes[0].Used.NanoCPUs != 30e9 {
			t.Errorf("%s: %s, %v", name, got, err)
		}
	}
}

func TestAForecastMindsTheCountAndABurst(t *testing.T) {
	daily := &placement.Daily{}
	daily.Use[13].NanoCPUs, daily.Replicas[13] = 90e9, 1
	snapshot := hotNode(8)
	x := &snapshot.Services[0]
	x.History, snapshot.Nodes[0].Sustained = &placement.History{Daily: daily}, &placement.Resources{NanoCPUs: 2e9}
	if peaks, err := forecast.Peaks(snapshot, placement.Options{}, noon, 1); err != nil || len(peaks) != 1 || peaks[0].Percent != 90 {
		t.Errorf("in a burst: %v, %v", peaks, err)
	}
	x.Replicas, x.Running = 2, append(x.Running, placement.Replica{Node: "b"})
	if peaks, err := forecast.Peaks(snapshot, placement.Options{}, noon, 1); err != nil || len(peaks) != 0 {
		t.Errorf("with twice the usual replicas: %v, %v", peaks, err)
	}
}
