// Package volumesync makes one folder the same as another, over a connection.
//
// The sender lists its entries in batches, each a tar archive without contents. The receiver
// answers with the files that differ, and a hash of each block that it has of them. The sender then
// sends the other blocks, which are written in place. So a database with a few changed pages
// costs a few pages, and a copy that was interrupted goes on from where it was.
//
// It works on Linux alone.
package volumesync

import (
	"errors"
	"sync/atomic"
)

// Progress is how far a sender has come. It may be read meanwhile.
type Progress struct {
	// Entries and Bytes count all that has been compared, and ChangedBytes what has had to be sent.
	Entries, Bytes, ChangedBytes atomic.Int64
	// Sockets counts those that were left out. A socket is of no use without the process that made it.
	Sockets atomic.Int64
	// Begun is set once the receiver has agreed to the copy.
	Begun atomic.Bool
}

// ErrNotEmpty is the error of a receiver that was to find nothing in its folder.
var ErrNotEmpty = errors.New("the volume there already holds files; --overwrite replaces them")
