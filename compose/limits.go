package compose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/paths"
	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/textfile"
)

// The loaders multiply these out, and have no limits of their own.
const (
	maxValues = 500_000
	maxPorts  = 100_000
	maxFiles  = 10_000
)

var portRange = regexp.MustCompile(`(\d+)-(\d+)`)

// bounds checks what a file's size does not show: its ranges of ports, and the files that Compose's loader will open.
type bounds struct {
	project *project
	ports   int
	// checked has an entry for each stack file, with each folder and set of variables that it is read with.
	checked map[string]bool
}

// checkLimits is for when the variables are known.
func (p *project) checkLimits(known variables) error {
	b := &bounds{project: p, checked: map[string]bool{}}
	for _, f := range p.files {
		if err := b.check(textfile.Name(f.path), p.workingDir, f.root, known); err != nil {
			return err
		}
	}
	return nil
}

func (b *bounds) check(name, folder string, root *yaml.Node, known variables) error {
	text := func(node *yaml.Node) string {
		filled := node.Value
		divertLog(func() { filled, _ = template.Substitute(filled, known.lookup) }) // the loader reports a bad variable
		return paths.ExpandUser(filled)
	}
	var faults []error
	note := func(node *yaml.Node, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("%s:%d: %w", name, node.Line, err))
		}
	}
	for _, service := range valuesOf(childOf(root, "services")) {
		for _, source := range withMerged(service) {
			for _, port := range itemsOf(childOf(source, "ports")) {
				if b.ports += portsIn(text(port)); b.ports > maxPorts {
					return fmt.Errorf("%s:%d: the stack publishes over %d ports, which is the limit; narrow the ranges", name, port.Line, maxPorts)
				}
			}
		}
	}
	if !b.project.isCompose {
		return nil
	}
	for _, service := range withMerged(valuesOf(childOf(root, "services"))...) {
		for _, file := range itemsOf(inherited(childOf(service, "extends"), "file")) {
			path := within(folder, text(file))
			note(file, b.checkStack(path, filepath.Dir(path), known))
		}
	}
	for _, include := range itemsOf(childOf(root, "include")) {
		files, own := itemsOf(cmp.Or(inherited(include, "path"), include)), maps.Clone(known)
		if len(files) == 0 {
			continue
		}
		base := filepath.Dir(within(folder, text(files[0])))
		for _, given := range itemsOf(inherited(include, "project_directory")) {
			base = within(folder, text(given))
		}
		for _, file := range itemsOf(cmp.Or(inherited(include, "env_file"), &yaml.Node{Value: filepath.Join(base, ".env")})) {
			note(include, b.addVariables(within(folder, text(file)), own))
		}
		maps.Copy(own, known)
		for _, file := range files {
			note(file, b.checkStack(within(folder, text(file)), base, own))
		}
	}
	return cmp.Or(faults...)
}

// isReadable is false for a file that is missing, which the loader reports.
// The loader reads without a limit, so it may have only what can be measured first.
func isReadable(path string) (bool, error) {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || path == os.DevNull {
		return false, nil //nolint:nilerr // The loader says what is wrong.
	}
	if !info.Mode().IsRegular() {
		return false, fmt.Errorf("%s is a device or a pipe, so it may be larger than %d MiB, which is the limit; name a file", path, textfile.MaxBytes>>20)
	}
	return true, nil
}

// addVariables checks a file of variables, and adds them to known.
func (b *bounds) addVariables(path string, known variables) error {
	if ok, err := isReadable(path); !ok {
		return err
	}
	parsed, err := b.project.readDotEnv(path, known)
	maps.Copy(known, parsed)
	return err
}

// checkStack checks a file that is included or extended, whose own paths start from folder.
func (b *bounds) checkStack(path, folder string, known variables) error {
	key := path + "\x00" + folder + servicespec.Digest(known)
	if ok, err := isReadable(path); !ok || b.checked[key] {
		return err
	}
	if b.checked[key] = true; len(b.checked) > maxFiles {
		return fmt.Errorf("the stack includes or extends over %d files, which is the limit", maxFiles)
	}
	text, err := b.project.readText(path)
	if err != nil {
		return err
	}
	documents, err := textfile.YAMLDocuments(path, text, maxValues)
	if errors.Is(err, textfile.ErrEmpty) {
		return nil
	}
	for _, root := range documents {
		err = errors.Join(err, b.check(path, folder, root, known))
	}
	return err
}

// inherited looks for a key in a mapping, and in those that it merges in.
func inherited(mapping *yaml.Node, key string) (value *yaml.Node) {
	if mapping != nil && isMapping(mapping) {
		_, value = lookupKey(resolve(mapping), key)
	}
	return value
}

// itemsOf takes a lone value for a list of one.
func itemsOf(node *yaml.Node) (items []*yaml.Node) {
	switch {
	case node == nil:
	case resolve(node).Kind != yaml.SequenceNode:
		items = append(items, resolve(node))
	default:
		for _, item := range resolve(node).Content {
			items = append(items, resolve(item))
		}
	}
	return items
}

func portsIn(mapping string) int {
	count := 1
	for _, match := range portRange.FindAllStringSubmatch(mapping, -1) {
		// The loader refuses what is no port.
		first, _ := strconv.ParseUint(match[1], 10, 16)
		last, _ := strconv.ParseUint(match[2], 10, 16)
		count = max(count, int(last)-int(first)+1)
	}
	return count
}

var (
	assignment   = regexp.MustCompile(`^\s*(?:export\s+)?([\w.-]+)\s*[=:]`)
	envReference = regexp.MustCompile(`\$\{?(\w+)`)
)

// checkExpansion refuses an env file whose variables multiply each other out of bounds.
func checkExpansion(path string, text []byte, known variables) error {
	sizes, variable, total := map[string]int{}, "", 0
	for line := range strings.Lines(string(text)) {
		size := len(line)
		for _, match := range envReference.FindAllStringSubmatch(line, -1) {
			size += max(sizes[match[1]], len(known[match[1]]))
		}
		if match := assignment.FindStringSubmatch(line); match != nil {
			variable, sizes[match[1]] = match[1], 0
		}
		sizes[variable] += size
		if total += size; total > textfile.MaxBytes {
			return fmt.Errorf("%s: %s expands to more than %d MiB, which is the limit; check the variables in it", path, variable, textfile.MaxBytes>>20)
		}
	}
	return nil
}
