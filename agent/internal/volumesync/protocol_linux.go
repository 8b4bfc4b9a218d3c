package volumesync

import (
	"encoding/gob"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
)

// version is that of all that the two sides say to each other.
const version = 1

const (
	blockBytes = 4 << 10
	// windowBytes is how much of a file is in memory at once.
	windowBytes = 1 << 20
	// A batch is about 1.5 KiB for each entry, and costs one round trip.
	batchEntries  = 1024
	maxBatchBytes = 4 << 20
)

// request is what the sender says when it has the turn. With neither Listing nor Sum, it ends the copy.
type request struct {
	// Listing has the next entries, in the order of a walk. IsLast says that the walk has ended.
	Listing []byte
	IsLast  bool
	// Thorough has every file compared block by block, whatever its size and time.
	Thorough bool
	// Sum asks for the checksum of the whole folder.
	Sum bool
}

// reply is what the receiver says. A listing is answered by the wanted files, each followed by its signatures, and then an empty reply.
type reply struct {
	Version   int
	Want      *want
	Signature *signature
	Sum       string
}

// want asks for the content of the entry at Index in the batch. Its signatures end with an empty reply.
type want struct{ Index int }

// signature has a hash for each block of one window.
type signature struct {
	Offset int64
	Hashes [][16]byte
}

func (s *signature) end() int64 { return s.Offset + int64(len(s.Hashes))*blockBytes }

// piece is part of a wanted file. The last has IsLast, with the file's size as its Offset.
type piece struct {
	Index  int
	Offset int64
	// Data is to be written at Offset, or HoleBytes to be freed there.
	Data      []byte
	HoleBytes int64
	IsLast    bool
	// IsGone says that the file was removed before it could be read.
	IsGone bool
}

// link carries messages, compressed.
type link struct {
	*gob.Encoder
	*gob.Decoder
	packer *s2.Writer
}

func newLink(conn io.ReadWriter) link {
	packer := s2.NewWriter(conn, s2.WriterConcurrency(1), s2.WriterBlockSize(256<<10))
	return link{gob.NewEncoder(packer), gob.NewDecoder(s2.NewReader(conn)), packer}
}

// say sends a message that the other side is waiting for.
func say[Message request | reply](l link, m Message) error {
	if err := l.Encode(m); err != nil {
		return err
	}
	return l.packer.Flush()
}

func hear[Message request | reply | piece](l link) (m Message, err error) {
	if err := l.Decode(&m); err != nil {
		return m, fmt.Errorf("the other side has stopped: %w", err)
	}
	return m, nil
}
