package memswarm

import (
	"fmt"
	"net/http"
	"regexp"
	"time"
)

// Skew is how far the cluster's clocks are ahead of a client's. Workers stamp a task's status, and the manager all else.
type Skew struct{ Manager, Workers time.Duration }

// SetSkew shifts the times in the API's answers from now on.
func (s *Swarm) SetSkew(skew Skew) { s.skew.Store(&skew) }

func (s *Swarm) withEdits(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if skew := s.skew.Load(); skew != nil {
			w = skewedWriter{w, *skew}
		}
		if wording := s.wording.Load(); wording != nil {
			w = rewordedWriter{w, wording}
		}
		routes.ServeHTTP(w, r)
	})
}

// skewedWriter relies on getting each document in one piece.
type skewedWriter struct {
	http.ResponseWriter
	Skew
}

var timeField = regexp.MustCompile(`(At|Time|Timestamp)":"(\d{4}-[^"]+)`)

func (w skewedWriter) Write(document []byte) (int, error) {
	_, err := w.ResponseWriter.Write(timeField.ReplaceAllFunc(document, func(field []byte) []byte {
		parts := timeField.FindSubmatch(field)
		at, err := time.Parse(time.RFC3339Nano, string(parts[2]))
		if err != nil || at.IsZero() {
			return field
		}
		shift := w.Manager
		if string(parts[1]) == "Timestamp" {
			shift = w.Workers
		}
		return fmt.Appendf(nil, `%s":"%s`, parts[1], at.Add(shift).Format(time.RFC3339Nano))
	}))
	return len(document), err
}
