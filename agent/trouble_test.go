package agent

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestANewCauseOfATroubleIsLogged(t *testing.T) {
	var log strings.Builder
	health := trouble{log: slog.New(slog.NewTextHandler(&log, nil)), failing: "waiting"}
	for _, cause := range []int{1, 1, 2, 1, 2, 3, 4, 5, 6} {
		health.note(t.Context(), fmt.Errorf("cause-%d", cause))
	}
	if got := log.String(); strings.Count(got, "\n") != 4 || !strings.Contains(got, "cause-2") {
		t.Errorf("it logged:\n%s", got)
	}
}
