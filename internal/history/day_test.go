package history

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

func watched(book *Book, at time.Time, span time.Duration, replicas int, memoryMiB int64) {
	container := wire.ContainerLoad{Container: wire.Container{Service: "web"}, Running: time.Hour, Used: metrics.Usage{MemoryBytes: memoryMiB << 20}}
	nodes := []wire.NodeLoad{{NodeID: "a", Containers: slices.Repeat([]wire.ContainerLoad{container}, replicas)}}
	book.Record(nodes, span)
	book.RecordDay(at, nodes)
}

func TestADayIsSavedSharedAndForgotten(t *testing.T) {
	var old, promoted Book
	now := time.Unix(1e9, 0)
	watched(&old, now.Add(-2*DayStep), time.Hour, 2, 100)
	path := filepath.Join(t.TempDir(), FileName)
	if err := old.Save(path); err != nil {
		t.Fatal(err)
	}
	loaded, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	watched(&promoted, now, time.Second, 3, 10)
	if err := promoted.Merge(loaded.Export()); err != nil {
		t.Fatal(err)
	}
	day := promoted.Day("web", now)
	if !slices.Equal(day.Replicas[dayPoints-3:], []int32{2, 0, 3}) || !slices.Equal(day.MemoryMiB[dayPoints-3:], []float32{200, 0, 30}) {
		t.Errorf("the day ends with %v and %v", day.Replicas[dayPoints-3:], day.MemoryMiB[dayPoints-3:])
	}
	if got := promoted.Summary().Services["web"].Mean.MemoryBytes; got != 100<<20 {
		t.Errorf("the mean is %d, and not that of the longer watch", got)
	}
	if promoted.Merge([]byte("damaged")) == nil {
		t.Error("a damaged history was taken")
	}
	if promoted.RecordDay(now.Add(24*time.Hour), nil); len(promoted.days) > 0 {
		t.Error("a service that has gone keeps its day")
	}
}
