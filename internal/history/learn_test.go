package history

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// watchDays has office and shop busy by day, backup by night, and noisy at random.
func watchDays(book *Book, days int) {
	const step = 10 * time.Minute
	random := rand.New(rand.NewPCG(1, 19))
	for at := time.Unix(0, 0).UTC().AddDate(50, 0, 0); at.YearDay() <= days; at = at.Add(step) {
		day := 0.0
		if at.Hour() >= 9 && at.Hour() < 17 {
			day = 1
		}
		node := wire.NodeLoad{NodeID: "a", Traffic: &wire.Traffic{Pairs: []wire.Pair{{A: "office", B: "shop", BitsPerSec: 5e6}}}}
		for name, cores := range []float64{1 + 3*day, 1 + 3*day, 2 - day, 2 * random.Float64()} {
			container := wire.Container{Service: []string{"office", "shop", "backup", "noisy"}[name]}
			node.Containers = append(node.Containers, wire.ContainerLoad{Container: container, Running: time.Hour, Used: metrics.Usage{NanoCPUs: int64(cores * 1e9)}})
		}
		nodes := []wire.NodeLoad{node}
		book.Record(nodes, step)
		book.RecordHour(at, nodes)
		book.RecordTraffic(nodes, step)
	}
}

func TestUsualDaysAndWhatRisesTogether(t *testing.T) {
	var young, book Book
	if watchDays(&young, 1); young.Summary().Services["office"].Daily != nil {
		t.Error("one day is taken for a rhythm")
	}
	watchDays(&book, 4)
	learned := book.Summary().Services
	if daily := learned["office"].Daily; daily == nil || (daily.Use[8].NanoCPUs+1e4)/1e6 != 1000 || (daily.Use[9].NanoCPUs+1e4)/1e6 != 4000 || daily.Replicas[9] != 1 {
		t.Errorf("the office's day is %+v", daily)
	}
	if learned["noisy"].Daily != nil {
		t.Error("noise is taken for a rhythm")
	}
	for name, want := range map[string]float64{"office": 0.9, "backup": 0, "noisy": 0} {
		if share := float64(learned[name].Together.NanoCPUs) / float64(learned[name].Deviation.NanoCPUs); math.Abs(share-want) > 0.15 {
			t.Errorf("%.2f of the deviation of %s is with the others", share, name)
		}
	}

	path := filepath.Join(t.TempDir(), FileName)
	var peer Book
	if err := book.Save(path); err != nil {
		t.Fatal(err)
	}
	loaded, err := Load(path)
	if err != nil || peer.Merge(book.Export()) != nil {
		t.Fatal(err)
	}
	for _, other := range []*Book{loaded, &peer} {
		if diff := cmp.Diff(book.Summary(), other.Summary(), cmpopts.IgnoreFields(wire.History{}, "Nodes")); diff != "" {
			t.Error(diff)
		}
	}
}

func TestTrafficFadesOnlyWhileItIsWatched(t *testing.T) {
	var book Book
	both := []wire.ContainerLoad{{Container: wire.Container{Service: "a"}}, {Container: wire.Container{Service: "b"}}}
	loud := wire.NodeLoad{Containers: both, Traffic: &wire.Traffic{Pairs: []wire.Pair{{A: "a", B: "b", BitsPerSec: 3e6}}}}
	stale := loud
	stale.Age = time.Hour
	for i, step := range []struct {
		nodes []wire.NodeLoad
		want  int64
	}{
		{[]wire.NodeLoad{loud, loud, stale}, 6},
		{[]wire.NodeLoad{{Containers: both}}, 6},
		{[]wire.NodeLoad{{Containers: both[:1], Traffic: &wire.Traffic{}}}, 6},
		{[]wire.NodeLoad{{Containers: both, Traffic: &wire.Traffic{}}}, 2},
	} {
		book.RecordTraffic(step.nodes, trafficHalfLife)
		if pairs := book.Summary().Traffic; len(pairs) != 1 || (pairs[0].BitsPerSec+1)/1e6 != step.want {
			t.Errorf("step %d: %v", i, pairs)
		}
	}
	for i := range 3 * maxDetailed {
		loud.Traffic.Pairs[0].B = "b" + time.Duration(i).String()
		book.RecordTraffic([]wire.NodeLoad{loud}, time.Second)
	}
	if len(book.pairs) > maxDetailed {
		t.Errorf("it holds %d pairs", len(book.pairs))
	}
}
