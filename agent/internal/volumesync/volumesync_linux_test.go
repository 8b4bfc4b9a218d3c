package volumesync

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// cutAfter fails once so many bytes have been written.
type cutAfter struct {
	net.Conn
	bytes int
}

func (c *cutAfter) Write(data []byte) (int, error) {
	if c.bytes -= len(data); c.bytes < 0 {
		return 0, errors.New("the link is cut")
	}
	return c.Conn.Write(data)
}

func copyFolder(from, to string, verify bool, limitBytes int) (*Progress, error) {
	ours, theirs := net.Pipe()
	received := make(chan error)
	go func() { received <- errors.Join(Receive(to, theirs, false), theirs.Close()) }()
	progress := &Progress{}
	_, err := Send(from, &cutAfter{ours, limitBytes}, verify, progress)
	return progress, errors.Join(err, ours.Close(), <-received)
}

const noLimit = 1 << 30

// survey describes a folder without the package's own code.
func survey(t *testing.T, root string) map[string]string {
	t.Helper()
	found, firstNames := map[string]string{}, map[uint64]string{}
	must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		must(t, err)
		info, err := d.Info()
		must(t, err)
		name, stat := strings.TrimPrefix(path, root), info.Sys().(*syscall.Stat_t)
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		line := fmt.Sprintln(info.Mode(), stat.Uid, stat.Gid, stat.Rdev, info.ModTime().UnixNano(), firstNames[stat.Ino], target)
		for _, attribute := range []string{"user.a", "user.empty"} {
			value := make([]byte, 64)
			n, _ := unix.Lgetxattr(path, attribute, value)
			line += fmt.Sprintf("%d %q ", n, value[:max(0, n)])
		}
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			must(t, err)
			line += fmt.Sprintf("%x", sha256.Sum256(content))
		}
		found[name] = line
		return nil
	}))
	return found
}

func wantSame(t *testing.T, from, to string) {
	t.Helper()
	if diff := cmp.Diff(survey(t, from), survey(t, to)); diff != "" {
		t.Fatal(diff)
	}
}

func noise(bytes int) []byte {
	data := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte{byte(bytes)}).Read(data) // it never fails
	return data
}

func writeAt(path string, data []byte, offset int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Close())
}

func TestEveryKindOfFileIsKept(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	t.Chdir(from)
	const odd = "dir/not \xff UTF-8\n"
	must(t,
		os.Mkdir("dir", 0o750), os.WriteFile(odd, []byte("x"), 0o640), os.WriteFile("empty", nil, 0o600),
		os.Link(odd, "twin"), os.Symlink("/etc/passwd", "out"), unix.Mkfifo("fifo", 0o620),
		writeAt("sparse", []byte("a"), 40<<20), os.Truncate("sparse", 64<<20), os.WriteFile("zeros", make([]byte, 1<<20), 0o600),
		unix.Setxattr("dir", "user.a", []byte("\x00\n="), 0), unix.Setxattr("empty", "user.empty", nil, 0),
		os.Chtimes("empty", time.Unix(5, 6), time.Unix(-7, 8)), os.Chmod(".", 0o710),
	)
	if os.Geteuid() == 0 {
		must(t, os.Lchown("out", 70, 71), os.Chown("zeros", 3_000_000, 9), unix.Mknod("null", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))))
	}
	must(t, unix.Chmod("zeros", 0o6755))
	_, err := copyFolder(from, to, true, noLimit)
	must(t, err)
	var empty, sparse, zeros unix.Stat_t
	must(t, unix.Stat(to+"/empty", &empty), unix.Stat(to+"/sparse", &sparse), unix.Stat(to+"/zeros", &zeros))
	if empty.Atim.Sec != 5 || sparse.Blocks > 1024 || zeros.Blocks < 2048 {
		t.Errorf("the time of access is %d, the sparse file has %d sectors and the one of zeros %d", empty.Atim.Sec, sparse.Blocks, zeros.Blocks)
	}
	wantSame(t, from, to)
}

func TestRandomChangesAreFollowed(t *testing.T) {
	for seed := range uint64(12) {
		from, to, random := t.TempDir(), t.TempDir(), rand.New(rand.NewPCG(seed, 1))
		pick := func() string {
			return filepath.Join(from, []string{"", "", "a", "b", "a/b"}[random.IntN(5)], []string{"a", "a.b", "b", "c"}[random.IntN(4)])
		}
		for range 10 {
			for range 12 {
				// Many of these fail, as one on a file that is not there does.
				_ = []func(string) error{
					func(path string) error {
						return writeAt(path, noise(random.IntN(20000)), random.Int64N(1<<random.IntN(22)))
					},
					func(path string) error { return os.Truncate(path, random.Int64N(1<<random.IntN(22))) },
					func(path string) error { return os.Mkdir(path, 0o755) },
					func(path string) error { return os.Link(pick(), path) },
					func(path string) error { return os.Rename(pick(), path) },
					func(path string) error { return os.Symlink("../a", path) },
					func(path string) error { return unix.Lsetxattr(path, "user.a", noise(random.IntN(9)), 0) },
					func(path string) error { return unix.Lremovexattr(path, "user.a") },
					os.RemoveAll,
				}[random.IntN(9)](pick())
			}
			_, _ = copyFolder(from, to, false, random.IntN(20000)) // it is mostly cut short
			_, err := copyFolder(from, to, true, noLimit)
			must(t, err)
			wantSame(t, from, to)
		}
	}
}

func TestOnlyWhatDiffersIsSent(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	file := filepath.Join(from, "table")
	must(t, os.WriteFile(file, noise(8<<20), 0o600))
	for i := range 2*batchEntries + 1 {
		must(t, os.WriteFile(filepath.Join(from, fmt.Sprint("z", i)), nil, 0o600))
	}
	wantSent := func(verify bool, least, most int64) {
		t.Helper()
		progress, err := copyFolder(from, to, verify, noLimit)
		if must(t, err); progress.ChangedBytes.Load() < least || progress.ChangedBytes.Load() > most || progress.Bytes.Load() != 8<<20 {
			t.Errorf("%d bytes of %d were sent", progress.ChangedBytes.Load(), progress.Bytes.Load())
		}
		wantSame(t, from, to)
	}
	if _, err := copyFolder(from, to, false, 6<<20); err == nil {
		t.Fatal("the link was not cut")
	}
	wantSent(false, 2<<20, 4<<20)
	wantSent(false, 0, 0)
	must(t, writeAt(file, []byte("changed"), 5<<20+100))
	wantSent(false, blockBytes, blockBytes)

	// Only the checksum shows this one.
	info, err := os.Stat(file)
	must(t, err, writeAt(file, []byte("mapped"), 100), os.Chtimes(file, time.Time{}, info.ModTime()))
	wantSent(true, blockBytes, blockBytes)
}

func TestLinksAtTheDestinationAreNotFollowed(t *testing.T) {
	from, to, outside := t.TempDir(), t.TempDir(), t.TempDir()
	must(t,
		os.WriteFile(outside+"/file", []byte("theirs"), 0o600), os.Symlink(outside, to+"/dir"), os.Symlink(outside+"/file", to+"/file"),
		os.Symlink(outside, to+"/extra"), os.Mkdir(from+"/dir", 0o777), os.WriteFile(from+"/dir/file", []byte("ours"), 0o666),
		os.WriteFile(from+"/file", []byte("ours"), 0o666), os.Symlink(outside+"/file", from+"/link"),
	)
	before := survey(t, outside)
	_, err := copyFolder(from, to, true, noLimit)
	must(t, err)
	wantSame(t, from, to)
	if diff := cmp.Diff(before, survey(t, outside)); diff != "" {
		t.Error(diff)
	}
}

func TestAListingCannotLeadOutside(t *testing.T) {
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/file", nil, 0o600))
	before := survey(t, outside)
	dir := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o700} }
	link := tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: outside}
	for name, headers := range map[string][]tar.Header{
		"through a link":       {link, dir("a/b")},
		"upwards":              {dir("../" + filepath.Base(outside) + "/b")},
		"the parent":           {dir("..")},
		"absolute":             {dir(outside + "/b")},
		"a folder made a link": {dir("a"), link},
		"the top made a link":  {{Name: ".", Typeflag: tar.TypeSymlink, Linkname: outside}},
		"a hard link":          {link, {Name: "b", Typeflag: tar.TypeLink, Linkname: "a/file"}},
	} {
		var listing bytes.Buffer
		archive := tar.NewWriter(&listing)
		for _, header := range append([]tar.Header{dir(".")}, headers...) {
			header.Uid, header.Gid = os.Getuid(), os.Getgid()
			header.Format, header.AccessTime = tar.FormatPAX, time.Now()
			must(t, archive.WriteHeader(&header))
		}
		must(t, archive.Close())
		r := receiver{link: newLink(&bytes.Buffer{}), root: t.TempDir()}
		err := r.receiveBatch(request{Listing: listing.Bytes(), IsLast: true})
		if err == nil || !strings.Contains(err.Error(), "out of its place") && !strings.Contains(err.Error(), "escapes") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if diff := cmp.Diff(before, survey(t, outside)); diff != "" {
		t.Error(diff)
	}
}

func TestAFolderWithFilesIsNotTakenForEmpty(t *testing.T) {
	root := t.TempDir()
	must(t, os.WriteFile(root+"/file", nil, 0o600))
	if err := Receive(root, &bytes.Buffer{}, true); !errors.Is(err, ErrNotEmpty) {
		t.Error(err)
	}
}
