package e2e

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const (
	shellImage = "registry:5000/workload:shell"
	volumeRoot = "/var/lib/docker/volumes/s_data/_data"
)

// pushImage makes an image of the files that a script leaves in its folder, on this machine.
func (c cluster) pushImage(name, script string) {
	c.tb.Helper()
	const withShell = `mkdir bin; cp "$(command -v busybox)" bin; for p in $(busybox --list); do [ -e bin/$p ] || ln -s busybox bin/$p; done; `
	need(c.tb, "busybox")
	build := exec.CommandContext(c.tb.Context(), "sh", "-ec", withShell+script+"\nchmod 755 .; tar -c .")
	build.Dir, build.Stderr = c.tb.TempDir(), c.tb.Output()
	archive, err := build.StdoutPipe()
	must(c.tb, errors.Join(err, build.Start()))
	messages, err := c.Manager.Engine.ImageImport(c.tb.Context(), client.ImageImportSource{Source: archive, SourceName: "-"}, name, client.ImageImportOptions{})
	must(c.tb, err)
	_, err = io.Copy(io.Discard, messages)
	must(c.tb, errors.Join(err, messages.Close(), build.Wait()))
	c.run(0, "docker push "+name)
}

// writerStack adds a row ten times a second, and a last one as it stops.
const writerStack = `
version: "3.8"
services:
  db:
    image: ` + shellImage + `
    command: [sh, -c, "trap 'echo stopped $$HOSTNAME >>/data/rows; exit' TERM; while :; do echo $$HOSTNAME $$((n += 1)) >>/data/rows; sleep 0.1; done"]
    volumes: [data:/data]
    networks: [host]
  web: {image: V1, command: [--listen=], networks: [host], deploy: {placement: {constraints: [node.hostname == manager]}}}
volumes: {data: {labels: {tier: gold}}}
networks: {host: {external: true}}
`

// deployWriter starts it on big.
func (c cluster) deployWriter() {
	c.tb.Helper()
	c.pushImage(shellImage, ":")
	c.run(0, "swarmplace data adopt s_db big --force")
	c.deploy("s", writerStack)
	c.wantRunning("s_db", counts{"big": 1})
}

// fill adds to the volume on big, through its engine.
func (c cluster) fill(write func(*tar.Writer) error) {
	c.tb.Helper()
	const node = "big"
	c.on(node, "docker create --name filler -v s_data:/data "+lab.WorkloadV1)
	defer c.on(node, "docker rm filler")
	source, sink := io.Pipe()
	defer source.Close()
	go func() {
		archive := tar.NewWriter(sink)
		sink.CloseWithError(errors.Join(write(archive), archive.Close()))
	}()
	_, err := c.Node(node).Engine.CopyToContainer(c.tb.Context(), "filler", client.CopyToContainerOptions{DestinationPath: "/data", Content: source})
	must(c.tb, err)
}

func addNoise(archive *tar.Writer, name string, size int64) error {
	err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o640, Uid: 999, Gid: 998, Size: size, ModTime: time.Unix(1e9, 0)})
	if err == nil {
		_, err = io.CopyN(archive, rand.Reader, size)
	}
	return err
}

// listing describes a folder of the volume as the node's engine reads it, which owes nothing to the code that copies.
func (c cluster) listing(node, folder string) (lines []string) {
	c.tb.Helper()
	c.on(node, "docker create --name reader -v s_data:/data "+lab.WorkloadV1)
	defer c.on(node, "docker rm reader")
	read, err := c.Node(node).Engine.CopyFromContainer(c.tb.Context(), "reader", client.CopyFromContainerOptions{SourcePath: "/data/" + folder})
	must(c.tb, err)
	defer read.Content.Close()
	for archive := tar.NewReader(read.Content); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return lines
		}
		sum := sha256.New()
		_, readErr := io.Copy(sum, archive)
		must(c.tb, errors.Join(err, readErr))
		lines = append(lines, fmt.Sprintf("%s %c %o %d:%d %d %q %q %x", h.Name, h.Typeflag, h.Mode, h.Uid, h.Gid, h.ModTime.Unix(), h.Linkname, h.PAXRecords, sum.Sum(nil)))
	}
}

func (c cluster) wantSameFiles(from, to, folder string, count int) {
	c.tb.Helper()
	want := c.listing(from, folder)
	if diff := cmp.Diff(want, c.listing(to, folder)); diff != "" || len(want) != count {
		c.tb.Errorf("of %d files (-%s +%s):\n%.2000s", len(want), from, to, diff)
	}
}

// wantNoRowLost checks that the writer has gone on from the last row that it wrote on from.
func (c cluster) wantNoRowLost(from, to string) {
	c.tb.Helper()
	c.waitOn("s_db", counts{to: 1})
	old := c.on(from, "cat "+volumeRoot+"/rows")
	c.wait("the writer to go on", func(context.Context) error {
		added, isWhole := strings.CutPrefix(c.on(to, "cat "+volumeRoot+"/rows"), old)
		if lines := strings.Split(strings.TrimSpace(old), "\n"); !isWhole || !strings.HasPrefix(lines[len(lines)-1], "stopped") {
			c.tb.Fatalf("the rows on %s do not begin with the %d on %s, which end with %q", to, len(lines), from, lines[len(lines)-1])
		}
		return equal(added == "", false)
	})
}

// wantOneWriter looks at every engine for as long as do takes.
func (c cluster) wantOneWriter(do func()) {
	c.tb.Helper()
	ctx, stop := context.WithCancel(c.tb.Context())
	ended := make(chan struct{})
	defer func() { stop(); <-ended }()
	go func() {
		defer close(ended)
		for looks := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-looks {
			if running, err := c.Containers(ctx, "s_db"); err == nil && len(running) > 1 {
				c.tb.Errorf("it has run on two nodes at once: %v", running)
				return
			}
		}
	}()
	do()
}

func addOddFiles(archive *tar.Writer) error {
	// This lets a program bind to low ports.
	const capability = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	err := errors.Join(
		archive.WriteHeader(&tar.Header{Name: "odd/", Typeflag: tar.TypeDir, Mode: 0o3770, Uid: 999, Gid: 998}),
		addNoise(archive, "odd/noise", 3*lab.MiB),
	)
	for _, header := range []tar.Header{
		{Name: "odd/hard", Typeflag: tar.TypeLink, Linkname: "odd/noise", Mode: 0o640, Uid: 999, Gid: 998},
		{Name: "odd/out", Typeflag: tar.TypeSymlink, Linkname: "/etc/passwd", Uid: 7},
		{Name: "odd/pipe", Typeflag: tar.TypeFifo, Mode: 0o600, Uid: 7},
		{Name: "odd/setuid", Mode: 0o6755, Uid: 7, Gid: 8},
		{Name: "odd/capable", Mode: 0o755, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": capability}},
	} {
		header.ModTime = time.Unix(1e9, 0)
		err = errors.Join(err, archive.WriteHeader(&header))
	}
	return err
}

func TestAServiceMovesWithItsData(t *testing.T) {
	for _, kind := range []struct {
		name  string
		fresh func(testing.TB) cluster
	}{{"Swarm", freshCluster}, {"engines", freshEngines}} {
		t.Run(kind.name, func(t *testing.T) {
			c := kind.fresh(t)
			c.deployWriter()
			c.fill(addOddFiles)
			web := c.taskIDs("s_web")
			c.wantNoWrites(func() { c.run(0, "swarmplace data move s_db small-1", "s_data, 3", "--apply") })
			c.wantOneWriter(func() { c.run(0, "swarmplace data move s_db small-1 --apply --settle 0s", "the copy is verified") })
			c.wantNoRowLost("big", "small-1")
			c.wantSameFiles("big", "small-1", "odd", 7)
			must(t, equal(c.on("small-1", "docker volume inspect -f '{{.Labels.tier}}' s_data"), "gold\n"))
			wantActions(t, c.plan("plan s.yml"), "none", "none")

			c.wantNoWrites(func() { c.run(2, "swarmplace data move s_db big --apply", "--overwrite") })
			c.run(0, "swarmplace data ls; swarmplace data prune --apply", "stale", "removed")
			must(t, equal(c.on("big", "docker volume ls -q"), ""))
			must(t, equal(c.survivors(web), 1))
		})
	}
}

func TestManySmallFilesMoveInLittleMemory(t *testing.T) {
	long(t)
	const files, perFolder = 200_000, 20_000
	c := freshCluster(t)
	c.deployWriter()
	c.fill(func(archive *tar.Writer) (err error) {
		for i := 0; i < files && err == nil; i++ {
			err = addNoise(archive, fmt.Sprintf("many/%d/%d", i/perFolder, i), 200)
		}
		return err
	})
	// The containers that copy are counted with their agent.
	const watch = `sh -c 'while :; do sum=0; for kib in $(ps -o rss= -C swarmplace,swarmplace-copy); do sum=$((sum + kib)); done; echo $sum; sleep 0.2; done'`
	watchers := map[string]*lab.Process{"big": c.startIn(c.Node("big"), watch), "small-1": c.startIn(c.Node("small-1"), watch)}
	t.Log(c.run(0, "swarmplace data move s_db small-1 --apply --settle 0s"))
	for node, watcher := range watchers {
		must(t, watcher.Kill(t.Context()))
		seen, err := watcher.Wait(t.Context())
		must(t, err)
		mostKiB := 0
		for field := range strings.FieldsSeq(seen.Stdout) {
			kibibytes, err := strconv.Atoi(field)
			must(t, err)
			mostKiB = max(mostKiB, kibibytes)
		}
		if t.Logf("%s: at most %d MiB", node, mostKiB>>10); mostKiB == 0 || mostKiB >= 100<<10 {
			t.Error("that is not under 100 MiB")
		}
	}
	c.wantNoRowLost("big", "small-1")
	c.wantSameFiles("big", "small-1", "many", files+files/perFolder+1)
}
