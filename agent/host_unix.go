//go:build unix

package agent

import (
	"io/fs"
	"syscall"
)

// diskBytes leaves out a file's holes, and counts its last block whole.
func diskBytes(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
