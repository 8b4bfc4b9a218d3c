package autopilot

import (
	"fmt"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// hotNode has node a at so many percent, of which the service x is 8, and an idle node b.
func hotNode(percent int64) placement.Snapshot {
	size := placement.Resources{NanoCPUs: 100e9, MemoryBytes: 1 << 40}
	return placement.Snapshot{
		Nodes:    []placement.Node{{Name: "a", Capacity: size, Used: placement.Resources{NanoCPUs: percent * 1e9}}, {Name: "b", Capacity: size}},
		Services: []placement.Service{{Name: "x", Replicas: 1, StartFirst: true, Running: []placement.Replica{{Node: "a", Used: placement.Resources{NanoCPUs: 8e9}}}}},
	}
}

func TestDecide(t *testing.T) {
	past := func(age time.Duration, outcome Outcome, service, from, to string) Decision {
		return Decision{At: noon.Add(-age), Automatic: true, Outcome: outcome, Service: service, From: from, To: to}
	}
	for name, test := range map[string]struct {
		// loads are five minutes apart, and the last is at noon.
		loads []int64
		log   []Decision
		quiet string
		want  string
	}{
		"three samples over":              {loads: []int64{87, 87, 87}, want: "1 moves"},
		"two are not enough":              {loads: []int64{87, 87}, want: "0 moves"},
		"a dip starts it again":           {loads: []int64{87, 87, 70, 87, 87}, want: "0 moves"},
		"just over the ceiling":           {loads: []int64{84, 84, 84}, want: "0 moves"},
		"beyond help":                     {loads: []int64{99, 99, 99}, want: "0 moves, a stays at 99% cpu, over the ceiling"},
		"cooling down":                    {loads: []int64{87, 87, 87}, log: []Decision{past(30*time.Minute, Moved, "x", "c", "a")}, want: "0 moves, a stays at 87% cpu, over the ceiling, x is held: it is cooling down after its last move"},
		"cooled down":                     {loads: []int64{87, 87, 87}, log: []Decision{past(2*time.Hour, Moved, "x", "c", "a")}, want: "1 moves"},
		"no way back":                     {loads: []int64{87, 87, 87}, log: []Decision{past(20*time.Hour, Moved, "x", "b", "a")}, want: "0 moves, a stays at 87% cpu, over the ceiling, x is held: it left that node within the last 24 hours"},
		"it failed there":                 {loads: []int64{87, 87, 87}, log: []Decision{past(20*time.Hour, Failed, "x", "a", "b")}, want: "0 moves, a stays at 87% cpu, over the ceiling, x is held: its move to that node failed within the last 24 hours"},
		"a drain starts no cool-down":     {loads: []int64{40, 40, 40}, log: []Decision{{At: noon.Add(-time.Minute), Outcome: Moved, Service: "x", From: "b", To: "a", Cause: placement.CauseDrain}}, want: "1 moves"},
		"an empty node alone is no cause": {loads: []int64{40, 40, 40}, want: "0 moves"},
		"a proposal bars nothing":         {loads: []int64{87, 87, 87}, log: []Decision{past(time.Minute, Proposed, "x", "a", "b")}, want: "1 moves"},
		"the budget is spent":             {loads: []int64{87, 87, 87}, log: []Decision{past(time.Minute, Moved, "y", "c", "d")}, want: "1 moves, the moves for this hour have been spent"},
		"quiet hours over midnight":       {loads: []int64{87, 87, 87}, quiet: "22:00-12:01", want: "1 moves, it is in the quiet hours, 22:00-12:01"},
		"after the quiet hours":           {loads: []int64{87, 87, 87}, quiet: "08:00-12:00", want: "1 moves"},
	} {
		rebalancer := Rebalancer{Policy: DefaultPolicy()}
		rebalancer.Policy.MovesPerHour = 1
		err := rebalancer.Policy.Quiet.Set(test.quiet)
		var verdict Verdict
		for i := 0; i < len(test.loads) && err == nil; i++ {
			now := noon.Add(time.Duration(i+1-len(test.loads)) * 5 * time.Minute)
			verdict, err = rebalancer.Decide(t.Context(), now, hotNode(test.loads[i]), test.log, nil)
		}
		got := fmt.Sprint(len(verdict.Steps), " moves")
		if verdict.Hold != "" {
			got += ", " + verdict.Hold
		}
		for _, warning := range verdict.Unrelieved {
			got += ", " + warning.String()
		}
		for _, held := range verdict.Held {
			got += fmt.Sprintf(", %s is held: %s", held.Service, held.Detail)
		}
		if err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestAChainWaitsForALastingOverload(t *testing.T) {
	snapshot := placement.Snapshot{}
	// Only a swap brings a under its ceiling.
	for node, percents := range map[string][]int64{"a": {94, 30}, "b": {58, 14}} {
		size, used := placement.Resources{NanoCPUs: 100e9, MemoryBytes: 1 << 40}, placement.Resources{NanoCPUs: percents[0] * 1e9}
		snapshot.Nodes = append(snapshot.Nodes, placement.Node{Name: node, Capacity: size, Used: used})
		replica := placement.Replica{Node: node, Used: placement.Resources{NanoCPUs: percents[1] * 1e9}}
		snapshot.Services = append(snapshot.Services, placement.Service{Name: "on-" + node, Replicas: 1, StartFirst: true, Running: []placement.Replica{replica}})
	}
	rebalancer := Rebalancer{Policy: DefaultPolicy()}
	for waited := time.Duration(0); waited <= 3*time.Hour; waited += 5 * time.Minute {
		verdict, err := rebalancer.Decide(t.Context(), noon.Add(waited), snapshot, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		if verdict.IsDue() {
			if len(verdict.Steps) != 2 || waited != 130*time.Minute {
				t.Errorf("after %s: %+v", waited, verdict.Steps)
			}
			return
		}
	}
	t.Error("no chain was made")
}

func TestTalkDoesNotPushMovesOutOfTheLog(t *testing.T) {
	log := Append(nil, Decision{Outcome: Moved})
	for range 2 * maxDecisions {
		log = Append(log, Decision{At: noon, Outcome: Proposed})
	}
	if len(log) != maxDecisions+1 || log[0].Outcome != Moved {
		t.Errorf("the log has %d entries, from %+v", len(log), log[0])
	}
	if again := (Decision{At: noon.Add(time.Hour), Outcome: Proposed}); again.IsNews(log) {
		t.Error("the same proposal is news an hour later")
	}
}

func FuzzHours(f *testing.F) {
	for _, seed := range []string{"", "22:00-06:00", "8:00 - 9:30", "24:00-1:00", "1:00-1:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second Hours
		if first.Set(text) == nil && (second.Set(first.String()) != nil || first != second) {
			t.Errorf("%q came back as %v", text, second)
		}
	})
}
