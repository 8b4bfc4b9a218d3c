package autoscale_test

import (
	"slices"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/placement"
)

const core = 1e9

// using has a replica for each figure, in cores, and aims at one.
func using(cores ...float64) placement.Snapshot {
	service := placement.Service{Name: "web", Replicas: len(cores), MinReplicas: new(0), MaxReplicas: new(20), ScaleBy: placement.Sizes{placement.CPU: core}}
	for _, used := range cores {
		service.Running = append(service.Running, placement.Replica{Node: "a", Used: placement.Resources{NanoCPUs: int64(used * core), MemoryBytes: 100}})
	}
	return placement.Snapshot{Nodes: []placement.Node{{Name: "a"}, {Name: "silent", Stale: true}}, Services: []placement.Service{service}}
}

func TestTheWantedCount(t *testing.T) {
	type service = placement.Service
	for name, test := range map[string]struct {
		cores []float64
		edit  func(*service)
		want  int
	}{
		"total use over the aim, rounded up": {[]float64{2, 2.1}, nil, 5},
		"a tenth over the aim":               {[]float64{1.1, 1.1}, nil, 2},
		"just beyond that":                   {[]float64{1.11, 1.11}, nil, 3},
		"an idle service keeps one":          {[]float64{0, 0, 0}, nil, 1},
		"the maximum":                        {[]float64{30}, nil, 20},
		"the minimum":                        {[]float64{1}, func(s *service) { s.MinReplicas = new(3) }, 3},
		"the largest of several aims":        {[]float64{1, 1}, func(s *service) { s.ScaleBy[placement.Memory] = 50 }, 4},
		"a replica that starts is busy":      {[]float64{1, 9}, func(s *service) { s.Running[1].Starting = true }, 2},
		"growth beside one that starts":      {[]float64{3, 9}, func(s *service) { s.Running[1].Starting = true }, 3},
		"a stale sample":                     {[]float64{0, 0}, func(s *service) { s.Running[1].Node = "silent" }, 2},
		"a missing sample":                   {[]float64{0, 0}, func(s *service) { s.Running[1].Used = placement.Resources{} }, 2},
		"a resource that cannot be measured": {[]float64{0, 0}, func(s *service) { s.Running[1].Unmeasured = true }, 2},
		"a replica that does not run":        {[]float64{0, 0}, func(s *service) { s.Replicas = 3 }, 3},
		"an update":                          {[]float64{9}, func(s *service) { s.Updating = true }, 1},
		"no minimum":                         {[]float64{9}, func(s *service) { s.MinReplicas = nil }, 1},
		"local data":                         {[]float64{9}, func(s *service) { s.Volumes = []string{"data"} }, 1},
		"a service that someone has stopped": {nil, func(s *service) { s.MinReplicas = new(2) }, 0},
	} {
		snapshot := using(test.cores...)
		if test.edit != nil {
			test.edit(&snapshot.Services[0])
		}
		if got := autoscale.Judge(snapshot)[0]; got.To != test.want || got.Reason == "" {
			t.Errorf("%s: got %+v, want %d", name, got, test.want)
		}
	}
}

func TestTheAgentsPatience(t *testing.T) {
	scaler := autoscale.Scaler{ShrinkAfter: 10 * time.Minute}
	for _, look := range []struct {
		minute int
		cores  []float64
		want   int
	}{
		{0, []float64{0, 0, 0}, 3}, // what it needed before is unknown
		{1, []float64{6, 6, 6}, 7},
		{5, []float64{2, 0, 0, 0, 0, 0, 0}, 7},
		{10, []float64{0, 0, 0, 0, 0, 0, 0}, 7},
		{11, []float64{0, 0, 0, 0, 0, 0, 0}, 2},
		{15, []float64{0, 0}, 1},
	} {
		if got := scaler.Decide(time.Unix(int64(60*look.minute), 0), using(look.cores...))[0]; got.To != look.want {
			t.Errorf("minute %d: got %+v, want %d", look.minute, got, look.want)
		}
	}
}

func TestGrowthAheadOfADailyPeak(t *testing.T) {
	daily := &placement.Daily{}
	for hour := range daily.Use {
		daily.Use[hour].NanoCPUs, daily.Replicas[hour] = core, 2
	}
	daily.Replicas[9] = 5
	scaler, replicas := autoscale.Scaler{ShrinkAfter: autoscale.DefaultShrinkAfter}, 2
	// It is a holiday, on which the peak does not come.
	for _, step := range []struct{ minute, want int }{{40, 2}, {45, 5}, {59, 5}, {65, 5}, {70, 2}} {
		snapshot := using(slices.Repeat([]float64{2 / float64(replicas)}, replicas)...)
		snapshot.Services[0].History = &placement.History{Daily: daily}
		if replicas = scaler.Decide(time.Date(2026, 1, 1, 8, step.minute, 0, 0, time.UTC), snapshot)[0].To; replicas != step.want {
			t.Errorf("%d minutes after eight it has %d replicas, and not %d", step.minute, replicas, step.want)
		}
	}
}

func TestNoGrowthAheadOfASlightRiseOrOnAQuietDay(t *testing.T) {
	for _, test := range []struct{ usual, coming float64 }{{3, 3.1}, {10, 15}} {
		daily := &placement.Daily{}
		daily.Use[8].NanoCPUs, daily.Use[9].NanoCPUs, daily.Replicas[8], daily.Replicas[9] = core, core, test.usual, test.coming
		snapshot := using(1, 1)
		snapshot.Services[0].History = &placement.History{Daily: daily}
		if v := new(autoscale.Scaler).Decide(time.Date(2026, 1, 1, 8, 50, 0, 0, time.UTC), snapshot)[0]; v.To != 2 {
			t.Errorf("%v: %+v", test, v)
		}
	}
}
