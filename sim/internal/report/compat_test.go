package report

import (
	"bytes"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

func TestCompatJSON(t *testing.T) {
	var lines []string
	for _, level := range compat.Levels {
		var printed bytes.Buffer
		report := compat.Filled[Report](level)
		if err := report.WriteJSON(&printed); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, compat.Fields(t, "simulate ("+string(level)+")", printed.Bytes())...)
	}
	compat.Check(t, "simulate", lines)
}
