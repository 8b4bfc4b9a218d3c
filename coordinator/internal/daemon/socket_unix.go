//go:build unix

package daemon

import (
	"os"
	"syscall"
)

// shareGroup gives path the group of the file like. Without the right to, it stays the owner's alone.
func shareGroup(path, like string) {
	if info, err := os.Stat(like); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			_ = os.Chown(path, -1, int(stat.Gid))
		}
	}
}
