package textfile

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

var savedForms = map[string]string{
	"plain":     "a: é\n",
	"mark":      "\uFEFFa: é\n",
	"CRLF":      "a: é\r\n",
	"CR":        "a: é\r",
	"UTF-16 LE": "\xFF\xFEa\x00:\x00 \x00\xE9\x00\r\x00\n\x00",
	"UTF-16 BE": "\xFE\xFF\x00a\x00:\x00 \x00\xE9\x00\n",
}

func TestEverySavedFormReadsAlike(t *testing.T) {
	for name, content := range savedForms {
		if got, err := Read(Stdin, strings.NewReader(content)); string(got) != "a: é\n" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	for want, content := range map[string]string{
		"standard input:2: this is not UTF-8":       "a: b\nc: caf\xE9\n",
		"or not text":                               "PK\x03\x04\x00\x00",
		"probably UTF-16 without a byte-order mark": "a\x00:\x00 \x00b\x00\n\x00",
		"standard input:1: this is not UTF-8":       "\xFF\xFEa\x00b",
		"larger than 32 MiB":                        strings.Repeat("a", MaxBytes+1),
	} {
		if _, err := Read(Stdin, strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	folder := t.TempDir()
	if _, err := Read(folder, nil); err == nil || !strings.Contains(err.Error(), "is a folder") {
		t.Errorf("folder: got %v", err)
	}
	if _, err := Read(filepath.Join(folder, "gone.yml"), nil); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "gone.yml") {
		t.Errorf("missing file: got %v", err)
	}
}

func TestYAMLErrors(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\na: 1\n```\n": "line 1 is a Markdown fence",
		"a:\u00A01\nb: 2\n":    "line 1 has a no-break space",
		"# nothing\n":          "f.yml is empty",
		"a:\n\tb: 1\n":         "line 2 is indented with a tab",
		"a: 1\nb: *hunter2\n":  "f.yml:2: not valid YAML: an alias names no anchor",
		"a: 1\nb: c: d\n":      "f.yml:2: not valid YAML: mapping values are not allowed",
	} {
		_, err := YAMLDocuments("f.yml", []byte(text), 100)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestJSONEscapes(t *testing.T) {
	roots, err := YAMLDocuments("f.json", []byte(`"\ud83d\ude00 \\ud83d\\ude00 \u00e9"`), 100)
	if want := `😀 \ud83d\ude00 é`; err != nil || roots[0].Value != want {
		t.Errorf("got %+v, %v; want %s", roots, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	for _, content := range savedForms {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Decode("f", data)
		if err != nil {
			return
		}
		again, err := Decode("f", text)
		if err != nil || !bytes.Equal(again, text) || !utf8.Valid(text) {
			t.Errorf("%q decodes to %q, and that to %q, %v", data, text, again, err)
		}
	})
}
