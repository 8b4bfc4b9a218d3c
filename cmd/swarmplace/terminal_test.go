//go:build linux

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/simswarm"
)

func TestNamesAndLabelsCannotCommandATerminal(t *testing.T) {
	const name = "web\x1b[2J\a\u202e"
	engines := simswarm.Start(t, 2)
	engines.Run(name, 2, map[string]string{"swarmplace.data": name})
	for _, args := range [][]string{{"ps"}, {"explain", name}, {"advise"}, {"drain", "node-0001"}, {"snapshot"}} {
		var output strings.Builder
		run(t.Context(), append(args, "--host", engines.Host, "--socket", filepath.Join(t.TempDir(), "none"), "--config", "/dev/null"), nil, &output, &output)
		if shown := output.String(); !strings.Contains(shown, "[2J") || strings.ContainsAny(shown, "\x1b\a\u202e") {
			t.Errorf("%q showed %q", args, shown)
		}
	}
}

func TestNothingIsShownAsNothing(t *testing.T) {
	var text strings.Builder
	out := render.NewOutput(&text)
	out.Decisions(nil)
	out.DataMoves([]coordinator.DataMove{{Volumes: []coordinator.MovedVolume{
		{Name: "unused", Bytes: 4096, Entries: 1}, {Name: "one", Bytes: 8192, Entries: 2},
	}}})
	for _, want := range []string{"No moves have been logged.\n", "- unused, empty\n", "- one, 8 KiB in 1 file\n"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in:\n%s", want, text.String())
		}
	}
}
