package compose

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/docker/cli/pkg/kvfile"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

// variables holds values by name.
type variables map[string]string

func (v variables) lookup(name string) (string, bool) {
	value, ok := v[name]
	return value, ok
}

// readText reads a file only once, since it may be a pipe.
func (p *project) readText(path string) (text []byte, err error) {
	if text, isRead := p.texts[path]; isRead {
		return text, nil
	}
	if text, err = textfile.Read(path, nil); err == nil {
		p.texts[path] = text
	}
	return text, err
}

var lineNumber = regexp.MustCompile(`^line (\d+)`)

// parseDotEnv reads Compose's .env syntax. isCut says that a $ named a variable that is not set.
func parseDotEnv(path string, text []byte, known variables) (parsed variables, isCut bool, err error) {
	if err := checkExpansion(path, text, known); err != nil {
		return nil, false, err
	}
	logged := divertLog(func() { parsed, err = dotenv.ParseWithLookup(bytes.NewReader(text), known.lookup) })
	if err != nil {
		// The parser's own message quotes the line, which may hold a secret.
		if match := lineNumber.FindStringSubmatch(err.Error()); match != nil {
			path += ":" + match[1]
		}
		return nil, false, fmt.Errorf("%s: not a valid env file; write NAME=value on each line, close every quote, and put a value that has a $ in single quotes", path)
	}
	return parsed, len(logged) > 0, nil
}

// readDotEnv returns the variables in a file of Compose's .env syntax.
func (p *project) readDotEnv(path string, known variables) (variables, error) {
	text, err := p.readText(path)
	if err != nil {
		return nil, err
	}
	parsed, isCut, err := parseDotEnv(path, text, known)
	if isCut {
		p.warn(path + ": a value has a $ that names no variable, and loses that part; put the value in single quotes")
	}
	return parsed, err
}

// addEnvFiles adds variables that the environment does not have. A later file outranks an earlier.
func (p *project) addEnvFiles(paths []string) error {
	given := maps.Clone(p.environment)
	for _, path := range paths {
		parsed, err := p.readDotEnv(path, p.environment)
		if err != nil {
			return err
		}
		maps.Copy(p.environment, parsed)
		maps.Copy(p.environment, given)
	}
	return nil
}

// dotEnv returns the .env beside the first file, unless there is none or other env files were named.
func (p *project) dotEnv() []string {
	path := filepath.Join(p.workingDir, ".env")
	if info, err := os.Stat(path); err != nil || info.IsDir() || len(p.options.EnvFiles) > 0 {
		return nil
	}
	return []string{path}
}

var errNotDockersEnvFile = errors.New("invalid env file")

// parseAsWritten reads Docker's syntax, in which all after the = is the value.
func parseAsWritten(text []byte, lookup func(string) (string, bool)) (variables, error) {
	lines, err := kvfile.ParseFromReader(bytes.NewReader(text), lookup)
	if err != nil {
		return nil, errNotDockersEnvFile // its own message quotes the line
	}
	parsed := variables{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, "=")
		parsed[name] = value
	}
	return parsed, nil
}

// severalLines matches a quoted value that spans lines, unless its last line is an assignment itself.
var severalLines = regexp.MustCompile(`(?m)^[\w.-]+=("[^"]*\n[^"=\n]*=*"|'[^']*\n[^'=\n]*=*')[ \t]*$`)

// readServiceEnvFile takes a file as written, unless only Compose's syntax makes sense of it.
// known holds what a $ in that syntax can name.
func (p *project) readServiceEnvFile(path string, known variables) (variables, error) {
	text, err := p.readText(path)
	if err != nil {
		return nil, err
	}
	dockers, refusal := parseAsWritten(text, os.LookupEnv)
	if p.reading == dockerReading || refusal != nil && !p.isCompose {
		return dockers, refusal
	}
	composes, _, _ := parseDotEnv(path, text, known) // then Compose has no reading of it
	ours, refusal := parseAsWritten(severalLines.ReplaceAll(text, nil), func(name string) (string, bool) {
		if value, isSet := p.environment[name]; isSet {
			return value, true
		}
		return os.LookupEnv(name)
	})
	if p.reading == composeReading || refusal != nil {
		return p.readDotEnv(path, known)
	}
	for _, entry := range severalLines.FindAll(text, -1) {
		name, quoted, _ := strings.Cut(strings.TrimSpace(string(entry)), "=")
		ours[name] = quoted[1 : len(quoted)-1]
	}
	p.hasOtherReadings = p.hasOtherReadings || !maps.Equal(ours, dockers) || !maps.Equal(ours, composes)
	return ours, nil
}

// inlineEnvFiles returns a file's content with each service's env files moved into its environment,
// so that no loader reads them by its own rule. It adds their names to named, by service.
func (p *project) inlineEnvFiles(content object, named map[string][]string) (_ object, err error) {
	services, _ := content["services"].(object)
	services, size := maps.Clone(services), 0
	for _, name := range slices.Sorted(maps.Keys(services)) {
		service, _ := services[name].(object)
		paths, isValid := textsOf(service["env_file"])
		if !isValid {
			continue // the loader says what is wrong
		}
		fromFiles, known := variables{}, variables{}
		own, _ := service["environment"].(object)
		for key, value := range own {
			known[key], _ = value.(string)
		}
		for _, path := range paths {
			if !p.interpolated {
				if path, err = p.fill(path, p.environment); err != nil {
					return content, nil //nolint:nilerr // The loader stops at the same variable, and says where it is.
				}
			}
			maps.Copy(known, fromFiles)
			maps.Copy(known, p.environment)
			parsed, err := p.readServiceEnvFile(within(p.workingDir, path), known)
			if err != nil {
				return nil, err
			}
			if size += len(p.texts[within(p.workingDir, path)]); size > textfile.MaxBytes {
				return nil, fmt.Errorf("the services' env files come to more than %d MiB, which is the limit", textfile.MaxBytes>>20)
			}
			maps.Copy(fromFiles, parsed)
			named[name] = append(named[name], path)
		}
		p.warnOfOutranked(name, own, fromFiles)
		service = maps.Clone(service)
		delete(service, "env_file")
		service["environment"] = p.withDefaults(service["environment"], fromFiles)
		services[name] = service
	}
	if content = maps.Clone(content); services != nil {
		content["services"] = services
	}
	return content, nil
}

// warnOfOutranked covers a difference between the loaders: under Docker's, a later file's env_file outranks an earlier file's environment.
func (p *project) warnOfOutranked(service string, own object, fromFiles variables) {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		setsIt, hasEnvFile := p.locate(path{"services", service, "environment", name}), p.locate(path{"services", service, "env_file"})
		isLater := slices.Index(p.files, hasEnvFile.file) > slices.Index(p.files, setsIt.file) && hasEnvFile.steps == 3
		if value, has := fromFiles[name]; has && p.interpolated && isLater && value != own[name] {
			p.warn(fmt.Sprintf("%s: environment %s outranks the env_file of a later file, as in Compose; in a stack file it would not", setsIt, name))
		}
	}
}

// withDefaults adds variables to a service's environment, which is a list or a mapping, where that does not set them.
func (p *project) withDefaults(environment any, defaults variables) any {
	escape := strings.NewReplacer("$", "$$").Replace
	if p.interpolated {
		escape = strings.Clone
	}
	// The schema refuses an entry that is in a list twice.
	listed, _ := textsOf(environment)
	for _, entry := range listed {
		if !p.interpolated {
			entry, _ = p.fill(entry, p.environment) // the loader reports a bad variable
		}
		name, _, _ := strings.Cut(entry, "=")
		delete(defaults, name)
	}
	entries, all := []any{}, object{}
	for name, value := range defaults {
		entries, all[name] = append(entries, escape(name+"="+value)), escape(value)
	}
	switch own := environment.(type) {
	case nil:
		return entries
	case []any:
		return append(entries, own...)
	case object:
		maps.Copy(all, own)
		return all
	}
	return environment
}

// textsOf takes a lone string for a list of one.
func textsOf(value any) (texts []string, ok bool) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		text, isText := item.(string)
		if !isText {
			return nil, false
		}
		texts = append(texts, text)
	}
	return texts, true
}

func within(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}
