package compose

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

// path leads into a stack file. A step into a list is an index, an item's
// text, or the KEY of an item written KEY=VALUE.
type path []string

func (p path) to(steps ...string) path { return slices.Concat(p, steps) }

// location is as far as a path could be followed in a file.
type location struct {
	file  *file
	node  *yaml.Node
	line  int
	steps int
	// text spells the steps taken, such as "services.web.ports[0]".
	text string
}

func (l location) String() string {
	name := textfile.Name(l.file.path)
	if l.steps == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d: %s", name, l.line, l.text)
}

func (f *file) locate(p path) location {
	at := location{file: f, node: f.root}
	for _, step := range p {
		next, ok := at.child(step)
		if !ok {
			break
		}
		at = next
	}
	return at
}

func (l location) child(step string) (location, bool) {
	switch l.node.Kind {
	case yaml.MappingNode:
		if key, value := lookupKey(l.node, step); key != nil {
			return location{l.file, resolve(value), key.Line, l.steps + 1, strings.TrimPrefix(l.text+"."+step, ".")}, true
		}
	case yaml.SequenceNode:
		for i, item := range l.node.Content {
			if text := resolve(item).Value; step == strconv.Itoa(i) || step == text || strings.HasPrefix(text, step+"=") {
				return location{l.file, resolve(item), item.Line, l.steps + 1, fmt.Sprintf("%s[%d]", l.text, i)}, true
			}
		}
	}
	return location{}, false
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// lookupKey looks in a mapping, and then in those that it merges in.
func lookupKey(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch value := resolve(pair[1]); {
		case pair[0].ShortTag() != "!!merge":
			if pair[0].Value == name {
				return pair[0], pair[1]
			}
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, other := range merged {
		if other = resolve(other); other.Kind == yaml.MappingNode {
			if key, value := lookupKey(other, name); key != nil {
				return key, value
			}
		}
	}
	return nil, nil
}

// locate picks the file that has most of the path; of several, the last, since it overrides.
func (p *project) locate(at path) location {
	best := p.files[0].locate(at)
	for _, f := range p.files[1:] {
		if found := f.locate(at); found.steps > 0 && found.steps >= best.steps {
			best = found
		}
	}
	return best
}

// fault is the error for a place in the merged files.
func (p *project) fault(at path, cause string) error {
	var sources []*yaml.Node
	best := p.locate(at)
	for _, f := range p.files {
		if found := f.locate(at); found.steps > 0 && found.steps == best.steps {
			sources = append(sources, found.node)
		}
	}
	place := best.String()
	if best.steps < min(2, len(at)) {
		place = textfile.Name(p.files[0].path) + ": " + strings.Join(at, ".") // it is in an included file
	}
	return errors.New(place + ": " + p.redact(cause, sources...))
}

func (p *project) faultf(at path, format string, args ...any) error {
	return p.fault(at, fmt.Sprintf(format, args...))
}

func (p *project) warnAt(at path, text string) { p.warn(p.fault(at, text).Error()) }
