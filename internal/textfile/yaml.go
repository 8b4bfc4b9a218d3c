package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ErrEmpty marks a file with nothing but comments in it.
var ErrEmpty = errors.New("is empty")

// YAMLDocuments parses decoded text as YAML, of which JSON is a form. It
// returns the root of each document that is not empty, and at least one.
// With their aliases expanded, none has over maxValues values, so they are safe to walk.
func YAMLDocuments(name string, text []byte, maxValues int) ([]*yaml.Node, error) {
	if err := checkMarks(name, text); err != nil {
		return nil, err
	}
	g := gauge{name, maxValues, map[*yaml.Node]extent{}}
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(joinSurrogates(text)))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && len(roots) == 0:
			return nil, fmt.Errorf("%s %w; check that it is the right file", name, ErrEmpty)
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, YAMLError(name, text, err)
		case len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null":
			if _, err := g.measure(document.Content[0]); err != nil {
				return nil, err
			}
			roots = append(roots, document.Content[0])
		}
	}
}

// Matching an escaped backslash keeps the one after it from being taken for an escape.
var surrogatePair = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

// joinSurrogates rewrites the one escape that JSON has and YAML lacks.
func joinSurrogates(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	return surrogatePair.ReplaceAllFunc(text, func(escape []byte) []byte {
		var character string
		if json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &character) != nil || character == `\` {
			return escape
		}
		return []byte(character)
	})
}

// slips are things that a parser's message does not help to find, some of them invisible.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^(?:<{7}|>{7})`), "marks a merge conflict; resolve it"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), "starts with //, but comments start with #"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab; use spaces"},
	{regexp.MustCompile(`\x{A0}`), "has a no-break space; use a plain one"},
}

func findSlip(text []byte) (advice string, found bool) {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			return "line " + lineAt(text, at[0]) + " " + slip.advice, true
		}
	}
	return "", false
}

func lineAt(text []byte, offset int) string {
	return strconv.Itoa(bytes.Count(text[:offset], []byte("\n")) + 1)
}

var (
	yamlMessage   = regexp.MustCompile(`^(?:yaml: )?(?:unmarshal errors:\s+)?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// YAMLError restates an error of the YAML parser as "name:line: cause". It
// leaves out any value that the parser quotes, which may be a password.
func YAMLError(name string, text []byte, err error) error {
	match := yamlMessage.FindStringSubmatch(err.Error())
	line, cause := match[1], match[2]

	anchor := unknownAnchor.FindStringSubmatch(cause)
	slip, hasSlip := findSlip(text)
	switch {
	case anchor != nil:
		line = lineAt(text, max(0, bytes.Index(text, []byte("*"+anchor[1]))))
		cause = "an alias names no anchor above it; define the anchor, or quote a value that starts with *"
	case strings.HasPrefix(cause, "invalid map key"):
		cause = "a mapping or list stands where a key should; quote a value that starts with {{"
	case strings.HasPrefix(cause, "cannot decode"):
		cause = "a value does not fit its !! tag; remove the tag"
	case strings.Contains(cause, `"<<" already defined`):
		cause += "; merge several anchors as <<: [*first, *second]"
	case strings.Contains(cause, "already defined"):
		cause += "; keep one of the two"
	case hasSlip:
		cause += "; " + slip
	case line != "":
		cause += "; check the indentation, quotes and brackets from here on"
	}
	if line != "" {
		name += ":" + line
	}
	return fmt.Errorf("%s: not valid YAML: %s", name, cause)
}

// These keep a parse under 2 GiB and some seconds. All are far above any real file.
const (
	// maxMarks bounds the characters that can start a value, since the parser holds every value at once.
	maxMarks = 3_000_000
	maxDepth = 100
	// maxKeys is low because the parser compares every key of a mapping with every other.
	maxKeys = 20_000
)

const marks = "\n,:-?[{"

func checkMarks(name string, text []byte) error {
	count := 0
	for _, mark := range []byte(marks) {
		count += bytes.Count(text, []byte{mark})
	}
	if count > maxMarks {
		return fmt.Errorf("%s has over %d line ends, commas, colons, dashes and brackets, which is the limit; check that it is the right file", name, maxMarks)
	}
	return nil
}

// extent is the size of a value once its aliases are expanded.
type extent struct{ values, bytes, depth int }

// gauge measures a document in time linear to its text.
type gauge struct {
	name      string
	maxValues int
	// anchored lacks an anchor that is still being measured.
	anchored map[*yaml.Node]extent
}

func (g gauge) measure(node *yaml.Node) (e extent, err error) {
	fault := func(format string, limit int) (extent, error) {
		return e, fmt.Errorf("%s:%d: "+format, g.name, node.Line, limit)
	}
	if node.Kind == yaml.AliasNode {
		if known, isMeasured := g.anchored[node.Alias]; isMeasured {
			return known, nil
		}
		return e, fmt.Errorf("%s:%d: an anchor contains itself; remove this alias", g.name, node.Line)
	}
	if node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys {
		return fault("a mapping has over %d keys, which is the limit; split it", maxKeys)
	}
	e = extent{values: 1, bytes: len(node.Value)}
	for _, child := range node.Content {
		inner, err := g.measure(child)
		e = extent{e.values + inner.values, e.bytes + inner.bytes, max(e.depth, inner.depth+1)}
		switch {
		case err != nil:
			return e, err
		case e.depth > maxDepth:
			return fault("values are nested over %d deep, which is the limit; check the brackets", maxDepth)
		case e.values > g.maxValues:
			return fault("this expands to more than %d values, which is the limit; check its aliases, or split the file", g.maxValues)
		case e.bytes > MaxBytes:
			return fault("this expands to more than %d MiB, which is the limit; check its aliases", MaxBytes>>20)
		}
	}
	if node.Anchor != "" {
		g.anchored[node] = e
	}
	return e, nil
}
