// Package testkit_test checks the module as a whole.
package testkit_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/swarmplace/swarmplace/"

	dockerClient = "github.com/moby/moby/client"
	docker       = "github.com/moby/... github.com/docker/..."
	inputOutput  = "os/... net/... io/fs io/ioutil syscall log/..."

	inner    = "coordinator/internal/"
	backends = inner + "backend/*/..."
	// flow is what drives a backend.
	flow = inner + "observe " + inner + "operate " + inner + "daemon " + inner + "doctor"
)

// rule forbids direct imports outside tests. Each field but why lists patterns: a * stands for
// one element of a path, a final /... for anything below too, and a leading - makes an exception.
type rule struct{ from, to, why string }

var rules = []rule{
	{"placement/...", docker + " agent/... compose/... coordinator/... metrics", "the planner knows no cluster"},
	{"placement/... -placement/internal/constraint", inputOutput, "the planner is pure"},
	{"placement/internal/constraint", inputOutput + " -net", "it needs net only to parse addresses"},
	{inner + "diff", "coordinator/... " + dockerClient + " " + inputOutput, "the comparison is pure"},

	{inner + "backend", backends, "the interface knows no implementation"},
	{inner + "backend/swarm/...", backends + " -" + inner + "backend/swarm/...", "backends are independent"},
	{inner + "backend/engines/...", backends + " -" + inner + "backend/engines/...", "backends are independent"},
	{inner + "backend/file/...", backends + " -" + inner + "backend/file/...", "backends are independent"},
	{inner + "backend/...", flow, "a backend is driven, and drives nothing"},
	{inner + "backend/swarm/steering", "coordinator/... " + dockerClient, "steering reaches Swarm through its own interface"},
	{inner + "observe", flow, "observing writes nothing"},
	{inner + "observe " + inner + "operate", backends, "the flow is the same on every backend"},
	{inner + "... internal/...", "coordinator", "the facade is for callers"},

	{"agent/... metrics/...", "coordinator/... compose/...", "an agent only measures and obeys"},
	{"cmd/...", inner + "... internal/servicespec internal/swarmrules/...", "what Swarm does is the coordinator's to know"},
	{"... -internal/testkit/... -compose/lab/...", "internal/testkit/... compose/lab/... testing/...", "the product holds no test code"},
}

func matches(patterns, name string) (found bool) {
	for pattern := range strings.FieldsSeq(patterns) {
		pattern, isException := strings.CutPrefix(pattern, "-")
		stem, isTree := strings.CutSuffix(pattern, "/...")
		elements := strings.Split(name, "/")
		if isTree {
			elements = elements[:min(len(elements), strings.Count(stem, "/")+1)]
		}
		if isMatch, _ := path.Match(stem, path.Join(elements...)); isMatch || pattern == "..." {
			found = !isException
		}
	}
	return found
}

// readImports is keyed by package. It reads the files itself, so that those
// for other systems count, and so that a change to one spoils a cached result.
func readImports(t *testing.T) map[string][]string {
	t.Helper()
	root, imports := os.DirFS("../.."), map[string][]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if known := imports[path.Dir(name)]; !slices.Contains(known, imported) {
				imports[path.Dir(name)] = append(known, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func (r rule) forbids(from, to string) bool { return matches(r.from, from) && matches(r.to, to) }

func TestImportsGoOneWay(t *testing.T) {
	imports := readImports(t)
	for _, r := range rules {
		isInUse := false
		for from := range imports {
			isInUse = isInUse || matches(r.from, from)
			for _, to := range imports[from] {
				if r.forbids(from, to) {
					t.Errorf("%s imports %s, but %s", from, to, r.why)
				}
			}
		}
		if !isInUse {
			t.Errorf("no package matches %q; if it has moved, move its rule", r.from)
		}
	}
}

func TestTheRulesCatchWhatTheyShould(t *testing.T) {
	for from, to := range map[string]string{
		"placement":                          "net/http",
		"placement/internal/pack":            "github.com/moby/moby/api/types/swarm",
		"placement/internal/constraint":      "os",
		inner + "diff":                       inner + "images",
		inner + "backend":                    inner + "backend/file",
		inner + "backend/swarm/lease":        inner + "backend/engines/reconciler",
		inner + "backend/engines":            inner + "backend/swarm",
		inner + "backend/engines/reconciler": inner + "observe",
		inner + "backend/file":               inner + "backend/swarm/store",
		inner + "backend/swarm/steering":     inner + "backend/swarm",
		inner + "observe":                    inner + "operate",
		inner + "operate":                    inner + "backend/swarm",
		"internal/advice":                    "coordinator",
		"metrics":                            "compose",
		"cmd/swarmplace":                     "internal/swarmrules/spread",
		"sim":                                "internal/testkit/pipe",
	} {
		if !slices.ContainsFunc(rules, func(r rule) bool { return r.forbids(from, to) }) {
			t.Errorf("%s may import %s", from, to)
		}
	}
}
