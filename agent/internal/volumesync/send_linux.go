package volumesync

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"
)

type sender struct {
	link
	root     string
	progress *Progress
	buffer   []byte
}

// Send makes the receiver's folder the same as root, which may change meanwhile.
// With verify it must not: the two are then compared by [Sum], which is returned.
func Send(root string, conn io.ReadWriter, verify bool, progress *Progress) (sum string, err error) {
	s := &sender{link: newLink(conn), root: root, progress: progress, buffer: make([]byte, windowBytes)}
	greeting, err := hear[reply](s.link)
	if err != nil {
		return "", err
	}
	if greeting.Version != version {
		return "", fmt.Errorf("the two agents copy in formats %d and %d; upgrade the older", version, greeting.Version)
	}
	progress.Begun.Store(true)
	if err = s.pass(false); err == nil && verify {
		// A write through a memory map can leave a file's time as it was.
		if sum, err = s.compare(); errors.Is(err, errDiffers) {
			if err = s.pass(true); err == nil {
				sum, err = s.compare()
			}
		}
	}
	if err == nil {
		_, err = s.ask(request{})
	}
	return sum, err
}

func (s *sender) ask(r request) (reply, error) {
	if err := say(s.link, r); err != nil {
		return reply{}, err
	}
	return hear[reply](s.link)
}

var errDiffers = errors.New("the copy's checksum differs from the volume's; see whether something on either host writes to it")

func (s *sender) compare() (string, error) {
	if err := say(s.link, request{Sum: true}); err != nil {
		return "", err
	}
	sum, err := Sum(s.root)
	if err != nil {
		return "", err
	}
	theirs, err := hear[reply](s.link)
	if err == nil && theirs.Sum != sum {
		err = errDiffers
	}
	return sum, err
}

func (s *sender) pass(thorough bool) error {
	s.progress.Entries.Store(0)
	s.progress.Bytes.Store(0)
	s.progress.Sockets.Store(0)
	var listing bytes.Buffer
	var batch []entry
	archive := tar.NewWriter(&listing)
	flush := func(isLast bool) error {
		if err := archive.Close(); err != nil {
			return err
		}
		err := s.sendBatch(request{Listing: listing.Bytes(), IsLast: isLast, Thorough: thorough}, batch)
		listing.Reset()
		batch, archive = batch[:0], tar.NewWriter(&listing)
		return err
	}
	err := walk(s.root, func(e entry) error {
		if e.Typeflag == typeSocket {
			s.progress.Sockets.Add(1)
			return nil
		}
		if err := archive.WriteHeader(e.Header); err != nil {
			return fmt.Errorf("list %s: %w", e.Name, err)
		}
		if batch = append(batch, e); len(batch) < batchEntries && listing.Len() < maxBatchBytes {
			return nil
		}
		return flush(false)
	})
	if err != nil {
		return err
	}
	return flush(true)
}

func (s *sender) sendBatch(r request, batch []entry) error {
	counted := 0
	countUpTo := func(index int) {
		for ; counted < index; counted++ {
			s.progress.Entries.Add(1)
			s.progress.Bytes.Add(batch[counted].size())
		}
	}
	next, err := s.ask(r)
	for ; err == nil && next.Want != nil; next, err = hear[reply](s.link) {
		index := next.Want.Index
		if index < counted || index >= len(batch) {
			return errors.New("the other side asks for a file that was not listed")
		}
		countUpTo(index)
		before := s.progress.Bytes.Load()
		if err := s.sendFile(index, batch[index].Name, before); err != nil {
			return fmt.Errorf("send %s: %w", batch[index].Name, err)
		}
		s.progress.Bytes.Store(before)
		countUpTo(index + 1)
	}
	countUpTo(len(batch))
	return err
}

func (s *sender) sendFile(index int, name string, bytesBefore int64) error {
	theirs := signatures{link: s.link}
	last := piece{Index: index, IsLast: true}
	file, err := open(filepath.Join(s.root, name), os.O_RDONLY)
	var info os.FileInfo
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	switch {
	case isGone(err) || err == nil && !info.Mode().IsRegular():
		last.IsGone = true
	case err != nil:
		return err
	default:
		last.Offset = info.Size()
		end := int64(0)
		holeUpTo := func(offset int64) error {
			if theirs.skipTo(offset); offset <= end || !theirs.hasAny {
				return theirs.err
			}
			return s.Encode(piece{Index: index, Offset: end, HoleBytes: offset - end})
		}
		err := eachWindow(file, last.Offset, s.buffer, func(offset int64, data []byte) error {
			if err := holeUpTo(offset); err != nil {
				return err
			}
			end = offset + int64(len(data))
			s.progress.Bytes.Store(bytesBefore + end)
			return s.sendChanged(piece{Index: index, Offset: offset, Data: data}, &theirs)
		})
		if err == nil {
			err = holeUpTo(last.Offset)
		}
		if err != nil {
			return err
		}
	}
	if theirs.skipTo(math.MaxInt64); theirs.err != nil {
		return theirs.err
	}
	return s.Encode(last)
}

// sendChanged sends each run of a window's blocks that the receiver does not have.
func (s *sender) sendChanged(window piece, theirs *signatures) error {
	start := 0
	sendUpTo := func(end int) error {
		if end <= start {
			return nil
		}
		s.progress.ChangedBytes.Add(int64(end - start))
		return s.Encode(piece{Index: window.Index, Offset: window.Offset + int64(start), Data: window.Data[start:end]})
	}
	for at := 0; at < len(window.Data); at += blockBytes {
		if theirs.has(window.Offset+int64(at), window.Data[at:min(len(window.Data), at+blockBytes)]) {
			if err := sendUpTo(at); err != nil {
				return err
			}
			start = at + blockBytes
		}
	}
	return sendUpTo(len(window.Data))
}

// signatures reads those of one file, as far as they are needed.
type signatures struct {
	link
	current          *signature
	hasAny, hasEnded bool
	err              error
}

func (s *signatures) skipTo(offset int64) {
	for !s.hasEnded && (s.current == nil || s.current.end() <= offset) {
		var next reply
		next, s.err = hear[reply](s.link)
		s.current, s.hasEnded = next.Signature, s.err != nil || next.Signature == nil
		s.hasAny = s.hasAny || !s.hasEnded
	}
}

func (s *signatures) has(offset int64, block []byte) bool {
	s.skipTo(offset)
	return !s.hasEnded && s.current.Offset <= offset && s.current.Hashes[(offset-s.current.Offset)/blockBytes] == xxh3.Hash128(block).Bytes()
}
