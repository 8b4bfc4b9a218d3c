package clusterfile

import (
	"bytes"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

func TestCompatClusterFiles(t *testing.T) {
	for _, release := range compat.Releases {
		var lines []string
		for _, name := range []string{"snapshot.yml", "snapshot.json", "short.yml"} {
			snapshot, err := Read(release.Path(t, "cluster/"+name))
			if err != nil {
				t.Fatal(err)
			}
			lines = append(lines, compat.Values(t, name, snapshot)...)
		}
		release.Check(t, "cluster", lines)
	}
}

func TestCompatSnapshotJSON(t *testing.T) {
	for _, release := range compat.Releases {
		snapshot, err := Read(release.Path(t, "cluster/snapshot.json"))
		if err != nil {
			t.Fatal(err)
		}
		var printed bytes.Buffer
		if err := Write(&printed, snapshot, JSON); err != nil {
			t.Fatal(err)
		}
		release.Check(t, "snapshot", compat.Fields(t, "snapshot", printed.Bytes()))
	}
}
