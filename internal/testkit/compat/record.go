package compat

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// recordVariable names a release's folder, into which Check then writes that release's records.
const recordVariable = "COMPAT_RECORD"

// Check is [Release.Check] for every release.
func Check(t *testing.T, record string, today []string) {
	t.Helper()
	for _, release := range Releases {
		release.Check(t, record, today)
	}
}

// Check fails for each line of the release's record that today lacks. Further lines are fine.
func (r Release) Check(t *testing.T, record string, today []string) {
	t.Helper()
	name := "records/" + record + ".txt"
	today = slices.Compact(slices.Sorted(slices.Values(today)))
	if folder := os.Getenv(recordVariable); filepath.Base(folder) == r.Name {
		write(t, filepath.Join(folder, name), today)
		return
	}
	for line := range strings.SplitSeq(strings.TrimSpace(string(r.Read(t, name))), "\n") {
		if _, found := slices.BinarySearch(today, line); !found {
			t.Errorf("gone or changed since %s: %s", r.Name, line)
		}
	}
}

// write never replaces a record, since a promise cannot be taken back.
func write(t *testing.T, path string, lines []string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.WriteString(strings.Join(lines, "\n") + "\n")
	if err = errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}
