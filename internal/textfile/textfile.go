// Package textfile reads the text files that people write, whichever editor
// or system saved them, and returns UTF-8 with plain newlines.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes bounds a file. It is several times the snapshot of a thousand nodes.
const MaxBytes = 32 << 20

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Name returns what messages call the file at path.
func Name(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}

// Read returns the decoded text of the file at path, or of stdin if path is [Stdin].
func Read(path string, stdin io.Reader) ([]byte, error) {
	source := stdin
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return nil, readError(path, err)
		}
		defer file.Close()
		source = file
	}
	if source == nil {
		return nil, errors.New("standard input is not available here; name a file")
	}
	data, err := io.ReadAll(io.LimitReader(source, MaxBytes+1))
	if err != nil {
		return nil, readError(path, err)
	}
	return Decode(Name(path), data)
}

func readError(path string, err error) error {
	if path == "" {
		return errors.New("the file name is empty; name a file")
	}
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder; name a file in it", path)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", Name(path), err)
}

// Decode turns the content of the named file into UTF-8 without a byte-order
// mark, whose lines end in "\n".
func Decode(name string, data []byte) ([]byte, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB; check that it is the right file", name, MaxBytes>>20)
	}
	wasUTF8 := utf8.Valid(data)
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what cannot be decoded becomes U+FFFD
	data = bytes.TrimLeft(data, "\uFEFF")
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))

	number := 0
	for line := range bytes.Lines(data) {
		number++
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("%s:%d: this has NUL bytes, so it is probably UTF-16 without a byte-order mark, or not text; "+
				"check that it is the right file, and save it as UTF-8", name, number)
		}
		if !wasUTF8 && bytes.ContainsRune(line, utf8.RuneError) {
			return nil, fmt.Errorf("%s:%d: this is not UTF-8 text; check that it is the right file, and save it as UTF-8", name, number)
		}
	}
	return data, nil
}
