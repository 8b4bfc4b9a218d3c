// Package suggest finds the name that a mistyped one was meant to be.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the known name closest to word, if one is close enough to be
// a likely slip: about one edit in three letters, whatever the case. Of equally
// close names it returns the first.
func Nearest(word string, known []string) (string, bool) {
	typed := []rune(strings.ToLower(word))
	limit := max(1, (len(typed)+1)/3)
	nearest, found := "", false
	for _, name := range known {
		candidate := []rune(strings.ToLower(name))
		if max(len(typed)-len(candidate), len(candidate)-len(typed)) > limit {
			continue
		}
		if edits := edlib.OSADamerauLevenshteinDistance(string(typed), string(candidate)); edits <= limit {
			nearest, found, limit = name, true, edits-1
		}
	}
	return nearest, found
}

// Unknown says that no thing of a kind has a name. It offers the likely one, or else a command that lists them.
func Unknown(kind, name string, known []string, lister string) string {
	nearest, ok := Nearest(name, known)
	// People often leave out a service's stack.
	if i := slices.IndexFunc(known, func(full string) bool { return strings.HasSuffix(full, "_"+name) }); i >= 0 {
		nearest, ok = known[i], true
	}
	if ok {
		return fmt.Sprintf("there is no %s named %s; did you mean %s?", kind, name, nearest)
	}
	return fmt.Sprintf("there is no %s named %s; `%s` lists them", kind, name, lister)
}
