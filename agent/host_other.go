//go:build !unix

package agent

import "io/fs"

func spaceOf(info fs.FileInfo) (diskBytes, names int64) { return info.Size(), 1 }
