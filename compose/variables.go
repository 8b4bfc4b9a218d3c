package compose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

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
	uses := variablesInText(node.Value, node.Line)
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			uses = append(uses, variablesIn(child, seen)...)
		}
	}
	return uses
}

func variablesInText(text string, line int) (uses []variableUse) {
	for _, match := range variablePattern.FindAllStringSubmatch(text, -1) {
		if name := match[1] + match[2]; name != "" {
			fallback, hasDefault := strings.CutPrefix(strings.TrimPrefix(match[3], ":"), "-")
			uses = append(uses, variableUse{name, line, hasDefault, fallback})
		}
	}
	return uses
}

func (p *project) warnOfUnsetVariables() {
	var unread variables
	for _, path := range p.dotEnv() {
		text, _ := p.readText(path) // a file that is not used cannot be at fault
		unread, _, _ = parseDotEnv(path, text, p.environment)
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
	// The rest are in files that these include or extend.
	for _, name := range slices.Sorted(slices.Values(p.unset)) {
		if !warned[name] {
			p.warn("variable " + name + " is not set; export it, or give a default")
		}
	}
}

// useDotEnv adds the variables in .env, and says which of them the files use, since a stack file would not get them.
func (p *project) useDotEnv() error {
	given := maps.Clone(p.environment)
	if err := p.addEnvFiles(p.dotEnv()); err != nil {
		return err
	}
	var names []string
	for _, f := range p.files {
		for _, use := range variablesIn(f.root, map[*yaml.Node]bool{}) {
			if value := p.environment[use.name]; value != given[use.name] && value != use.fallback {
				names = append(names, use.name)
			}
		}
	}
	if slices.Sort(names); len(names) > 0 {
		p.warn(".env sets " + strings.Join(slices.Compact(names), ", ") + ", and is read only because this is a Compose file that Docker would refuse; " +
			"pass --env-file .env to have it read whatever keys the file has")
	}
	return nil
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
			if !isSet && !use.hasDefault && source.Kind != yaml.MappingNode && !strings.Contains(message, "variable "+use.name) {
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
		fmt.Fprintf(&out, " (empty, because not set: %s)", strings.Join(slices.Compact(unset), ", "))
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
