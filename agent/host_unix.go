//go:build unix

package agent

import (
	"io/fs"
	"syscall"
)

// spaceOf leaves out a file's holes, and counts its last block whole. A file with several names has a share under each.
func spaceOf(info fs.FileInfo) (diskBytes, names int64) {
	stat := info.Sys().(*syscall.Stat_t)
	if names = 1; !info.IsDir() {
		names = max(1, int64(stat.Nlink))
	}
	return stat.Blocks * 512 / names, names
}
