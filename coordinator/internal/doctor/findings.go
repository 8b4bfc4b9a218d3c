// Package doctor has every check of a host and of a cluster. Each fault comes with its remedy.
package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Finding is the result of one check.
type Finding struct {
	// Check is such as "keys" or "gates".
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy,omitempty"`
}

// Severity says how much a finding matters.
type Severity string

// The severities. Placement works less well with a warning, and is unsafe or impossible with a fault.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Fault   Severity = "fault"
)

const (
	probeTimeout   = 2 * time.Second
	parallelProbes = 64
	// maxNamed keeps a finding about a thousand nodes to one line.
	maxNamed = 8
)

// findings gathers the subjects of like findings into one.
type findings []Finding

func (f *findings) add(check string, severity Severity, message, remedy string) {
	*f = append(*f, Finding{check, severity, message, remedy})
}

// about adds a finding if there are subjects. Its message has one verb, for them.
func (f *findings) about(check string, severity Severity, subjects []string, message, remedy string) {
	if len(subjects) > maxNamed {
		subjects = append(subjects[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(subjects)-maxNamed))
	}
	if len(subjects) > 0 {
		f.add(check, severity, fmt.Sprintf(message, strings.Join(subjects, ", ")), remedy)
	}
}

func (f *findings) otherwise(check, message string) {
	if !slices.ContainsFunc(*f, func(finding Finding) bool { return finding.Check == check }) {
		f.add(check, OK, message, "")
	}
}
