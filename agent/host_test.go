package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
)

func TestAPathIsOnTheNetworkIfItsOwnMountIs(t *testing.T) {
	mounts := []*mountinfo.Info{
		{Mountpoint: "/", FSType: "ext4"}, {Mountpoint: "/mnt/nfs", FSType: "autofs"}, {Mountpoint: "/mnt/nfs", FSType: "nfs4"},
		{Mountpoint: "/mnt/nfs/cache", FSType: "xfs"}, {Mountpoint: "/gluster", FSType: "fuse.glusterfs"},
	}
	for path, want := range map[string]bool{
		"/mnt/nfs": true, "/mnt/nfs/pages": true, "/gluster/a": true, "/mnt/nfs2": false, "/mnt": false, "/mnt/nfs/cache/a": false,
	} {
		if got := isOnNetwork(path, mounts); got != want {
			t.Errorf("%s: got %t", path, got)
		}
	}
}

func TestAVolumeIsMeasuredByItsFiles(t *testing.T) {
	root, changed := t.TempDir(), time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	for _, err := range []error{
		os.Mkdir(filepath.Join(root, "base"), 0o700), os.WriteFile(filepath.Join(root, "base", "table"), make([]byte, 300), 0o600),
		os.WriteFile(filepath.Join(root, "log"), make([]byte, 20), 0o600), os.Symlink("/usr", filepath.Join(root, "link")),
		os.Chtimes(filepath.Join(root, "base", "table"), changed, changed),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got := measureFolder(t.Context(), root); got.Bytes != 320 || !got.ChangedAt.Equal(changed) || got.Partial || got.Entries != 5 || got.DiskBytes < 320 {
		t.Errorf("got %+v", got)
	}
	linked := t.TempDir()
	if err := errors.Join(os.WriteFile(linked+"/a", make([]byte, 1<<20), 0o600), os.Link(linked+"/a", linked+"/b")); err != nil {
		t.Fatal(err)
	}
	if got := measureFolder(t.Context(), linked); got.Bytes != 1<<20 || got.DiskBytes >= 2<<20 {
		t.Errorf("a file with two names gives %+v", got)
	}
	if got := measureFolder(t.Context(), filepath.Join(root, "gone")); !got.Partial {
		t.Errorf("a folder that cannot be read gives %+v", got)
	}
}
