package memswarm

import (
	"fmt"
	"strings"
	"time"
)

// script is what a container does on one node.
type script struct {
	start, stop, exitAfter       time.Duration
	hangs, fails, exits, crashes bool
}

func readScript(env []string, node string) (script, error) {
	s := script{start: time.Second, stop: 200 * time.Millisecond}
	for _, variable := range env {
		var err error
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "START":
			s.start, err = time.ParseDuration(value)
		case "STOP":
			s.stop, err = time.ParseDuration(value)
		case "EXIT_AFTER", "CRASH_AFTER":
			s.exits, s.crashes = true, name == "CRASH_AFTER"
			s.exitAfter, err = time.ParseDuration(value)
		case "HANG":
			s.hangs = s.hangs || value == "1"
		case "HANG_ON":
			s.hangs = s.hangs || value == node
		case "FAIL":
			s.fails = s.fails || value == "1"
		case "FAIL_ON":
			s.fails = s.fails || value == node
		}
		if err != nil {
			return script{}, fmt.Errorf("%s: %w", variable, err)
		}
	}
	return s, nil
}
