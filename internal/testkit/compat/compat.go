// Package compat holds what earlier releases offered and stored, for the tests that today's code keeps it.
package compat

import (
	"embed"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"testing"
)

// Release is one whose promises still hold. Its files are in testdata/Name.
type Release struct{ Name, Commit string }

// V1 wrote version 1 of every format.
var V1 = Release{"v1", "af1f9e2cfd4f9f6903d9738368b7749b35edfecb"}

// Releases lists them all, oldest first.
var Releases = []Release{V1}

//go:embed testdata
var files embed.FS

func (r Release) folder() string { return path.Join("testdata", r.Name) }

// Read returns one of the release's files.
func (r Release) Read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := files.ReadFile(path.Join(r.folder(), name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Path names a fresh copy of one of the release's files or folders, which the code under test may change.
func (r Release) Path(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	own, err := fs.Sub(files, r.folder())
	if err == nil {
		err = os.CopyFS(dir, own)
	}
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}
