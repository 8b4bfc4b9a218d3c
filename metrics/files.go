package metrics

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// files reads the kernel's small text files into one reused buffer. A sample
// reads five per container, and os.ReadFile would triple the system calls.
type files struct{ buffer []byte }

// read returns a file's content, which is valid until the next call.
func (f *files) read(path string) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer syscall.Close(fd) //nolint:errcheck // Nothing was written.
	f.buffer = f.buffer[:0]
	for {
		f.buffer = slices.Grow(f.buffer, 4096)
		n, err := syscall.Read(fd, f.buffer[len(f.buffer):cap(f.buffer)])
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return bytes.TrimSpace(f.buffer), nil
		default:
			f.buffer = f.buffer[:len(f.buffer)+n]
		}
	}
}

// text returns a file's content, or nothing if it cannot be read.
func (f *files) text(path string) string {
	data, _ := f.read(path)
	return string(data)
}

// number reads a file that holds one integer.
func (f *files) number(path string) (int64, error) {
	data, err := f.read(path)
	if err != nil {
		return 0, err
	}
	return parseNumber(path, data)
}

// sum adds the values of the given keys in a file of "key value" lines.
func (f *files) sum(path string, keys ...string) (int64, error) {
	data, err := f.read(path)
	if err != nil {
		return 0, err
	}
	var total int64
	found := 0
	for line := range bytes.Lines(data) {
		key, value, _ := bytes.Cut(line, []byte(" "))
		if !slices.Contains(keys, string(key)) {
			continue
		}
		n, err := parseNumber(path, bytes.TrimSpace(value))
		if err != nil {
			return 0, err
		}
		total += n
		found++
	}
	if found != len(keys) {
		return 0, fmt.Errorf("%s does not give all of %v", path, keys)
	}
	return total, nil
}

func parseNumber(path string, text []byte) (int64, error) {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return n, nil
}

// link is a network interface that carries the node's traffic.
type link struct {
	name string
	// bitsPerSec is zero if the driver gives no speed.
	bitsPerSec int64
}

func (l link) lacksSpeed() bool { return l.bitsPerSec == 0 }

// findLinks picks the links to measure, so that no packet is counted twice:
// the physical ones that are up; failing that, those with a default route;
// failing that, those that lead out of this network namespace.
func findLinks(f *files, netDir, routeFile string) ([]link, error) {
	entries, err := os.ReadDir(netDir)
	if err != nil {
		return nil, err
	}
	routed := map[string]bool{}
	for line := range strings.Lines(f.text(routeFile)) {
		if fields := strings.Fields(line); len(fields) > 7 && fields[1] == "00000000" && fields[7] == "00000000" {
			routed[fields[0]] = true
		}
	}
	var physical, defaults, outward []link
	for _, entry := range entries {
		dir := path.Join(netDir, entry.Name())
		var tier *[]link
		switch {
		case exists(dir + "/device"):
			// A cloud's accelerated NIC is enslaved to a synthetic one that counts for both.
			if !exists(dir + "/master/device") {
				tier = &physical
			}
		case routed[entry.Name()]:
			tier = &defaults
		case !exists(dir+"/master") && f.text(dir+"/iflink") != f.text(dir+"/ifindex"):
			tier = &outward
		}
		if tier == nil {
			continue
		}
		// Drivers that do not track their carrier say "unknown".
		if state := f.text(dir + "/operstate"); state == "up" || state == "unknown" {
			megabits, _ := f.number(dir + "/speed") // Unreadable, or -1, on most virtual NICs.
			*tier = append(*tier, link{entry.Name(), max(megabits, 0) * 1e6})
		}
	}
	for _, links := range [][]link{physical, defaults, outward} {
		if len(links) > 0 {
			return links, nil
		}
	}
	return nil, errors.New("no physical or default-route link is up")
}

// traffic is a reading of an interface's counters.
type traffic struct{ receivedBytes, sentBytes int64 }

// readTraffic sums the wanted interfaces in a /proc/PID/net/dev file, and
// counts them.
func readTraffic(f *files, name string, wanted func(iface []byte) bool) (total traffic, found int, err error) {
	data, err := f.read(name)
	if err != nil {
		return traffic{}, 0, err
	}
	for line := range bytes.Lines(data) {
		iface, rest, ok := bytes.Cut(line, []byte(":"))
		if !ok || !wanted(bytes.TrimSpace(iface)) {
			continue
		}
		fields := bytes.Fields(rest)
		if len(fields) < 9 {
			return traffic{}, 0, fmt.Errorf("%s has a line of only %d counters", name, len(fields))
		}
		received, receivedErr := parseNumber(name, fields[0])
		sent, sentErr := parseNumber(name, fields[8])
		if err := errors.Join(receivedErr, sentErr); err != nil {
			return traffic{}, 0, err
		}
		total.receivedBytes += received
		total.sentBytes += sent
		found++
	}
	return total, found, nil
}

// diskSet maps "major:minor" to the name of each whole physical disk.
type diskSet map[string]string

// findDisks leaves out loop, RAID and mapped devices, whose requests end up on
// a physical disk, and the hidden paths of a multipath NVMe namespace.
func findDisks(f *files, blockDir string) (diskSet, error) {
	entries, err := os.ReadDir(blockDir)
	if err != nil {
		return nil, err
	}
	disks := diskSet{}
	for _, entry := range entries {
		if dir := path.Join(blockDir, entry.Name()); exists(dir+"/device") && f.text(dir+"/hidden") != "1" {
			disks[f.text(dir+"/dev")] = entry.Name()
		}
	}
	if len(disks) == 0 {
		return nil, fmt.Errorf("%s lists no physical disk", blockDir)
	}
	return disks, nil
}
