// The race detector makes type-checking several times slower, so `make test-compat` runs this without it.
//go:build !race

package compat

import (
	"bytes"
	"go/types"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const (
	module = "github.com/swarmplace/swarmplace"
	root   = "../../.."
	// unpromised is how the coordinator reaches the agent on its own host.
	unpromised = "(*" + module + "/agent.Agent).Link"
)

// subject finds the name that one of apidiff's messages is about, as in "(*Hours).Set: removed".
var subject = regexp.MustCompile(`\w+`)

func TestCompatGoNames(t *testing.T) {
	for _, release := range Releases {
		t.Run(release.Name, func(t *testing.T) {
			before, today := load(t, checkOut(t, release)), load(t, root)
			promised := promises{}
			for path, pkg := range before {
				if !isInternal(path) {
					promised.addPackage(pkg)
				}
			}
			for pkg := range promised.packages() {
				if today[pkg.Path()] == nil {
					t.Errorf("%s: removed", pkg.Path())
					continue
				}
				for _, message := range breaks(pkg, today[pkg.Path()]) {
					if promised.covers(pkg, message) {
						t.Errorf("%s: %s", pkg.Path(), message)
					}
				}
			}
		})
	}
}

var typeChange = regexp.MustCompile(`changed from (.*) to (.*)`)

// breaks returns apidiff's incompatible changes. It takes a type that has moved behind an alias for
// another type, and looks no further. No program can tell, so such a type is compared where it is now.
func breaks(before, today *types.Package) (messages []string) {
	moved := map[*types.Package][]string{today: nil}
	var qualifiers []string
	for _, name := range before.Scope().Names() {
		switch was, is := before.Scope().Lookup(name), today.Scope().Lookup(name); was := was.(type) {
		case *types.Const:
			if is, ok := is.(*types.Const); ok && was.Exported() && was.Val().ExactString() != is.Val().ExactString() {
				messages = append(messages, name+": its value has changed")
			}
		case *types.TypeName:
			if is == nil || was.IsAlias() {
				continue
			}
			if named, ok := types.Unalias(is.Type()).(*types.Named); ok && named.Obj().Pkg() != today {
				moved[named.Obj().Pkg()] = append(moved[named.Obj().Pkg()], name)
				qualifiers = append(qualifiers, named.String(), name)
			}
		}
	}
	unqualified := strings.NewReplacer(qualifiers...)
	for pkg, names := range moved {
		for _, change := range apidiff.Changes(before, pkg).Changes {
			sides := typeChange.FindStringSubmatch(unqualified.Replace(change.Message))
			isAMove := sides != nil && sides[1] == sides[2] && len(names) == 0 && len(moved) > 1
			if !change.Compatible && !isAMove && (pkg == today || slices.Contains(names, subject.FindString(change.Message))) {
				messages = append(messages, change.Message)
			}
		}
	}
	return messages
}

// checkOut returns a folder with the release's source.
func checkOut(t *testing.T, release Release) string {
	var complaint bytes.Buffer
	git := exec.CommandContext(t.Context(), "git", "-C", root, "archive", release.Commit)
	git.Stderr = &complaint
	archive, err := git.Output()
	if err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" {
			stop = t.Fatalf
		}
		stop("this check needs a git clone that has commit %s: %v: %s", release.Commit, err, &complaint)
	}
	dir := t.TempDir()
	tar := exec.CommandContext(t.Context(), "tar", "-x", "-C", dir)
	tar.Stdin = bytes.NewReader(archive)
	if output, err := tar.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return dir
}

// load returns, by path, the module's public packages and those of its own that they import.
func load(t *testing.T, dir string) map[string]*types.Package {
	list := func(mode packages.LoadMode, patterns ...string) []*packages.Package {
		found, err := packages.Load(&packages.Config{Context: t.Context(), Dir: dir, Mode: packages.NeedName | mode}, patterns...)
		if err != nil || packages.PrintErrors(found) > 0 {
			t.Fatalf("cannot load the packages in %s: %v", dir, err)
		}
		return found
	}
	var public []string
	for _, pkg := range list(packages.NeedFiles, "./...") {
		if pkg.Name != "main" && len(pkg.GoFiles) > 0 && !isInternal(pkg.PkgPath) {
			public = append(public, pkg.PkgPath)
		}
	}
	own := map[string]*types.Package{}
	for pkg := range packages.Postorder(list(packages.NeedTypes|packages.NeedImports|packages.NeedDeps, public...)) {
		if isOwn(pkg.Types) {
			own[pkg.PkgPath] = pkg.Types
		}
	}
	return own
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func isOwn(pkg *types.Package) bool { return pkg != nil && strings.HasPrefix(pkg.Path(), module+"/") }

// covers reports whether one of apidiff's messages about pkg concerns a promise.
func (p promises) covers(pkg *types.Package, message string) bool {
	if pkg.Name() == "agent" && strings.HasPrefix(message, "(*Agent).Link:") {
		return false
	}
	object := pkg.Scope().Lookup(subject.FindString(message))
	return object == nil || p[object]
}
