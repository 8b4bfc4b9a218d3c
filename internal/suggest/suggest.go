// Package suggest finds the name that a mistyped one was meant to be.
package suggest

import (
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
