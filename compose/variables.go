package compose

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

var variablePattern = regexp.MustCompile(`\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)([^}]*)\})`)

// variableUse is one $NAME or ${NAME...} in a file.
type variableUse struct {
	name       string
	line       int
	hasDefault bool
	fallback   string
}

// variablesIn lists the uses in and below node, in the order written.
func variablesIn(node *yaml.Node, seen map[*yaml.Node]bool) []variableUse {
	if node = resolve(node); seen[node] {
		return nil
	}
	seen[node] = true
	var uses []variableUse
	for _, match := range variablePattern.FindAllStringSubmatch(node.Value, -1) {
		if name := match[1] + match[2]; name != "" {
			fallback, hasDefault := strings.CutPrefix(strings.TrimPrefix(match[3], ":"), "-")
			uses = append(uses, variableUse{name, node.Line, hasDefault, fallback})
		}
	}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			uses = append(uses, variablesIn(child, seen)...)
		}
	}
	return uses
}

func (p *project) warnOfUnsetVariables() {
	var unread map[string]string
	for _, path := range p.dotEnv() {
		unread, _ = p.readEnvFile(path) // a file that is not used cannot be at fault
	}
	warned := map[string]bool{}
	for _, f := range p.files {
		for _, use := range variablesIn(f.root, map[*yaml.Node]bool{}) {
			if _, isSet := p.environment[use.name]; isSet || warned[use.name] {
				continue
			}
			at := fmt.Sprintf("%s:%d: variable %s is not set", textfile.Name(f.path), use.line, use.name)
			switch value, inDotEnv := unread[use.name]; {
			case inDotEnv && value != use.fallback:
				p.warn(at + "; .env would change it, but like Docker's, a deploy of a stack file does not read .env; pass --env-file .env")
			case !use.hasDefault:
				p.warn(at + "; export it, or give a default")
			default:
				continue
			}
			warned[use.name] = true
		}
	}
}

// Parsers quote the part of a value that they stumble on, so parts are hidden
// too. Anything shorter than this is hidden only as a whole value that stands
// alone, or it would match all over the message.
const minSecretPart = 4

// redact puts ${NAME} in message wherever it shows the value of a variable that
// the sources use. It also names those that are unset, as they are the usual cause.
func (p *project) redact(message string, sources ...*yaml.Node) string {
	names := map[string]string{}
	var unset []string
	for _, source := range sources {
		for _, use := range variablesIn(source, map[*yaml.Node]bool{}) {
			value, isSet := p.environment[use.name]
			if !isSet && !use.hasDefault && source.Kind == yaml.ScalarNode && !strings.Contains(message, "variable "+use.name) {
				unset = append(unset, use.name)
			}
			for _, form := range quotedForms(value) {
				names[form] = use.name
			}
		}
	}
	delete(names, "")
	forms := slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })

	var out strings.Builder
	for at := 0; at < len(message); {
		i := slices.IndexFunc(forms, func(form string) bool { return shows(message, at, form) })
		if i < 0 {
			out.WriteByte(message[at])
			at++
			continue
		}
		out.WriteString("${" + names[forms[i]] + "}")
		at += len(forms[i])
	}
	if slices.Sort(unset); len(unset) > 0 {
		fmt.Fprintf(&out, " (not set: %s)", strings.Join(slices.Compact(unset), ", "))
	}
	return out.String()
}

func quotedForms(value string) []string {
	quoted := strconv.Quote(value)
	forms := []string{value, quoted[1 : len(quoted)-1], strings.ToLower(value)}
	for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return !isWordRune(r) }) {
		if len(part) >= minSecretPart {
			forms = append(forms, part, strings.ToLower(part))
		}
	}
	return forms
}

func shows(message string, at int, form string) bool {
	if !strings.HasPrefix(message[at:], form) {
		return false
	}
	before, _ := utf8.DecodeLastRuneInString(message[:at])
	after, _ := utf8.DecodeRuneInString(message[at+len(form):])
	return len(form) >= minSecretPart || !isWordRune(before) && !isWordRune(after)
}

func isWordRune(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

var lineNumber = regexp.MustCompile(`^line (\d+)`)

// readEnvFile returns the variables in a file of Compose's .env syntax.
func (p *project) readEnvFile(path string) (map[string]string, error) {
	text, err := textfile.Read(path, nil)
	if err = cmp.Or(err, checkExpansion(path, text)); err != nil {
		return nil, err
	}
	var variables map[string]string
	divertLog(func() { variables, err = dotenv.ParseWithLookup(bytes.NewReader(text), p.lookup) })
	if err != nil {
		// The parser's own message quotes the line, which may hold a secret.
		if match := lineNumber.FindStringSubmatch(err.Error()); match != nil {
			path += ":" + match[1]
		}
		return nil, fmt.Errorf("%s: not a valid env file; write NAME=value on each line, close every quote, and put a value that has a $ in single quotes", path)
	}
	return variables, nil
}

// addEnvFiles adds variables that the environment does not have. A later file outranks an earlier.
func (p *project) addEnvFiles(paths []string) error {
	fromFiles := map[string]bool{}
	for _, path := range paths {
		variables, err := p.readEnvFile(path)
		if err != nil {
			return err
		}
		for name, value := range variables {
			if _, isSet := p.environment[name]; !isSet || fromFiles[name] {
				p.environment[name], fromFiles[name] = value, true
			}
		}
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
