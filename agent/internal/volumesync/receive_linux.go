package volumesync

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/docker/go-units"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

type receiver struct {
	link
	root string
	// tree is nil between passes.
	tree   *tree
	buffer []byte
	// uncheckedBytes have been written since the free space was last looked at.
	uncheckedBytes int64
}

// Receive makes root the same as the sender's folder, and writes nowhere else. Nothing else may change root meanwhile.
// After an error, conn must be closed.
func Receive(root string, conn io.ReadWriter, mustBeEmpty bool) error {
	names, err := sortedNames(root)
	if err != nil {
		return err
	}
	if mustBeEmpty && len(names) > 0 && !slices.Equal(names, []string{"lost+found"}) {
		return ErrNotEmpty
	}
	r := &receiver{link: newLink(conn), root: root, buffer: make([]byte, windowBytes), uncheckedBytes: checkEveryBytes}
	for err = say(r.link, reply{Version: version}); err == nil; {
		var asked request
		var sum string
		switch asked, err = hear[request](r.link); {
		case err != nil:
		case asked.Listing != nil:
			err = r.receiveBatch(asked)
		case asked.Sum:
			if sum, err = Sum(root); err == nil {
				err = say(r.link, reply{Sum: sum})
			}
		default:
			if err := syncFileSystem(root); err != nil {
				return err
			}
			return say(r.link, reply{})
		}
	}
	return err
}

func syncFileSystem(root string) error {
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// wantedFile is a file of a batch whose content is needed.
type wantedFile struct {
	entry
	index int
	// haveBytes is the size of what is there already.
	haveBytes int64
}

func (r *receiver) receiveBatch(asked request) error {
	if r.tree == nil {
		r.tree = newTree(r.root, asked.Thorough)
	}
	var wanted []wantedFile
	archive := tar.NewReader(bytes.NewReader(asked.Listing))
	for index := 0; ; index++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		isWanted, haveBytes, err := r.tree.add(entry{Header: header})
		if err != nil {
			return err
		}
		if isWanted {
			wanted = append(wanted, wantedFile{entry{Header: header}, index, haveBytes})
		}
	}
	// The sender answers one file while it is being told of the next, so both must go on at once.
	asking := make(chan error, 1)
	go func() { asking <- r.askFor(wanted) }()
	receiving := make(chan error, 1)
	go func() { receiving <- r.receiveFiles(wanted) }()
	for range 2 {
		var err error
		select {
		case err = <-asking:
		case err = <-receiving:
		}
		if err != nil {
			return err
		}
	}
	err := r.tree.endBatch(asked.IsLast)
	if asked.IsLast {
		r.tree = nil
	}
	return err
}

func (r *receiver) askFor(wanted []wantedFile) error {
	for _, file := range wanted {
		err := r.Encode(reply{Want: &want{file.index}})
		if err == nil && file.haveBytes > 0 {
			err = r.sign(file)
		}
		if err = cmp.Or(err, r.Encode(reply{})); err != nil {
			return err
		}
	}
	return say(r.link, reply{})
}

func (r *receiver) sign(wanted wantedFile) error {
	file, err := open(filepath.Join(r.root, wanted.Name), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return eachWindow(file, wanted.haveBytes, r.buffer, func(offset int64, data []byte) error {
		s := &signature{Offset: offset}
		for block := range slices.Chunk(data, blockBytes) {
			s.Hashes = append(s.Hashes, xxh3.Hash128(block).Bytes())
		}
		return r.Encode(reply{Signature: s})
	})
}

func (r *receiver) receiveFiles(wanted []wantedFile) error {
	for _, file := range wanted {
		if err := r.receiveFile(file); err != nil {
			return fmt.Errorf("write %s: %w", file.Name, err)
		}
	}
	return nil
}

func (r *receiver) receiveFile(wanted wantedFile) error {
	path := filepath.Join(r.root, wanted.Name)
	file, err := open(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	for err == nil {
		var p piece
		if p, err = hear[piece](r.link); err == nil {
			err = r.checkRoom(int64(len(p.Data)))
		}
		switch {
		case err != nil:
		case p.Index != wanted.index:
			err = errors.New("the other side sends a file that was not asked for")
		case p.IsGone:
			return os.Remove(path)
		case p.IsLast:
			return cmp.Or(file.Truncate(p.Offset), file.Close(), setAttributes(r.root, wanted.entry))
		case p.HoleBytes > 0:
			err = punchHole(file, p.Offset, min(p.HoleBytes, wanted.haveBytes-p.Offset))
		default:
			_, err = file.WriteAt(p.Data, p.Offset)
		}
	}
	return err
}

func punchHole(file *os.File, offset, length int64) error {
	if length <= 0 {
		return nil
	}
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	zeros := make([]byte, min(length, windowBytes))
	for err = nil; length > 0 && err == nil; offset, length = offset+windowBytes, length-windowBytes {
		_, err = file.WriteAt(zeros[:min(length, windowBytes)], offset)
	}
	return err
}

const (
	checkEveryBytes = 4 << 20
	// A copy leaves this much free, so that it never fills the disk under the node's other services.
	spareDivisor  = 50
	maxSpareBytes = 1 << 30
)

func (r *receiver) checkRoom(bytes int64) error {
	if r.uncheckedBytes += max(bytes, blockBytes); r.uncheckedBytes < checkEveryBytes {
		return nil
	}
	r.uncheckedBytes = 0
	var disk unix.Statfs_t
	if err := unix.Statfs(r.root, &disk); err != nil {
		return err
	}
	free, spare := disk.Bavail*uint64(disk.Bsize), min(maxSpareBytes, disk.Blocks*uint64(disk.Bsize)/spareDivisor)
	if disk.Blocks > 0 && free < spare+checkEveryBytes {
		return fmt.Errorf("the disk is nearly full, with %s free", units.BytesSize(float64(free)))
	}
	return nil
}
