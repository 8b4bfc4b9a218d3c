package labels

import (
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/placement"
)

// A release's labels.txt has every service label, and every word that one takes.
func TestCompatServiceLabels(t *testing.T) {
	for _, release := range compat.Releases {
		var lines []string
		for label := range strings.FieldsSeq(string(release.Read(t, "labels.txt"))) {
			key, value, _ := strings.Cut(label, "=")
			var service placement.Service
			if err := Apply(&service, map[string]string{key: value}); err != nil {
				t.Error(err)
			}
			lines = append(lines, compat.Values(t, label, service)...)
		}
		release.Check(t, "labels", lines)
	}
}
