package history

import (
	"fmt"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

func TestCompatHistory(t *testing.T) {
	for _, release := range compat.Releases {
		book, err := Load(release.Path(t, "state/"+FileName))
		if err != nil {
			t.Fatal(err)
		}
		lines := compat.Values(t, "summary", book.Summary())
		// The summary leaves out how much the past weighs, and what was seen last.
		for kind, entries := range book.tables() {
			for name, e := range *entries {
				lines = append(lines, fmt.Sprintf("%s %s: round %d, seconds %.0f, outside %.0f", kind, name, e.Round, e.Seconds, e.Outside.Seconds))
			}
		}
		release.Check(t, "history", lines)
	}
}
