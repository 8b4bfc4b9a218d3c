package volumesync

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// eachWindow visits the parts of a file that are not holes, up to size. Each starts on a block's boundary, and is in buffer.
func eachWindow(file *os.File, size int64, buffer []byte, visit func(offset int64, data []byte) error) error {
	for offset := int64(0); offset < size; {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		end := size
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) {
			return nil // the rest is a hole, or has been cut off
		} else if err != nil {
			return err
		}
		end = min(size, (end+blockBytes-1)/blockBytes*blockBytes)
		for offset = start / blockBytes * blockBytes; offset < end; {
			n, err := file.ReadAt(buffer[:min(int64(len(buffer)), end-offset)], offset)
			if n == 0 && err == io.EOF {
				return nil
			} else if err != nil && err != io.EOF {
				return err
			}
			if err := visit(offset, buffer[:n]); err != nil {
				return err
			}
			if offset += int64(n); n%blockBytes != 0 {
				return nil
			}
		}
	}
	return nil
}

// Sum returns a SHA-256 checksum of all that is copied of a folder, but for times, and for which zeros are holes.
// File systems differ in both.
func Sum(root string) (string, error) {
	sum, buffer, zeros := sha256.New(), make([]byte, windowBytes), make([]byte, blockBytes)
	err := walk(root, func(e entry) error {
		if e.Typeflag == typeSocket {
			return nil
		}
		fmt.Fprintf(sum, "\n%q %c %o %d %d %q %d %d %q\n", e.Name, e.Typeflag, e.Mode, e.Uid, e.Gid, e.Linkname, e.Devmajor, e.Devminor, e.PAXRecords)
		if e.Typeflag != tar.TypeReg || e.size() == 0 {
			return nil
		}
		file, err := open(filepath.Join(root, e.Name), os.O_RDONLY)
		if isGone(err) {
			return nil
		} else if err != nil {
			return err
		}
		defer file.Close()
		return eachWindow(file, e.size(), buffer, func(offset int64, data []byte) error {
			for block := range slices.Chunk(data, blockBytes) {
				if !bytes.Equal(block, zeros[:len(block)]) {
					sum.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
					sum.Write(block)
				}
				offset += blockBytes
			}
			return nil
		})
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}
