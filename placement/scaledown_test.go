package placement_test

import (
	"maps"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

func TestAScaleDownChoosesItsReplicas(t *testing.T) {
	node := func(name, zone string, usedGiB int64) placement.Node {
		return labelled(using(machine(name, 4, 10*gib), 0, usedGiB*gib), "zone", zone)
	}
	nodes := []placement.Node{node("busy", "a", 7), node("hot", "b", 9), node("idle", "a", 1)}
	needsWeb := runningOn(sized("proxy", 1, 0, 0), "hot")
	needsWeb.With = []placement.Peer{{Service: "web"}}
	for name, test := range map[string]struct {
		running []string
		edit    func(*placement.Service)
		others  []placement.Service
		want    counts
	}{
		"the fullest node loses one":          {running: []string{"hot", "busy", "idle"}, want: counts{"busy": 1, "idle": 1}},
		"the idle node keeps both of its own": {running: []string{"hot", "busy", "idle", "idle"}, want: counts{"busy": 1, "idle": 2}},
		"not all on one node":                 {running: []string{"hot", "idle", "idle"}, want: counts{"hot": 1, "idle": 1}},
		"no zone is emptied": {
			running: []string{"busy", "idle", "hot", "hot"}, want: counts{"hot": 1, "idle": 1},
			edit: func(s *placement.Service) { s.Spread = []string{"node.labels.zone"} },
		},
		"a replica that another service needs stays": {
			running: []string{"busy", "idle", "hot"}, others: []placement.Service{needsWeb}, want: counts{"hot": 1, "idle": 1},
		},
		"numbered replicas go from the end": {
			running: []string{"hot", "busy", "idle"}, want: counts{"hot": 1, "busy": 1},
			edit: func(s *placement.Service) { s.UsesSlot = true },
		},
		"replicas with data go from the end": {
			running: []string{"hot", "busy", "idle"}, want: counts{"hot": 1, "busy": 1},
			edit: func(s *placement.Service) { s.LocalData = true },
		},
	} {
		t.Run(name, func(t *testing.T) {
			web := sized("web", len(test.running), 0, 0)
			if test.edit != nil {
				test.edit(&web)
			}
			snapshot := cluster(nodes...)
			snapshot.Services = append([]placement.Service{runningOn(web, test.running...)}, test.others...)
			web.Replicas = 0
			for _, replicas := range test.want {
				web.Replicas += replicas
			}
			plan := place(t, snapshot, web)
			if got := perNode(plan.Services...); !maps.Equal(got, test.want) || len(plan.Moves) > 0 {
				t.Errorf("got %v with the moves %v, want %v", got, plan.Moves, test.want)
			}
		})
	}
}
