package compose

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	composetemplate "github.com/compose-spec/compose-go/v2/template"
	"github.com/docker/cli/cli/compose/template"
	"github.com/docker/cli/cli/compose/types"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// reading is a rule for variables and env files. Stacks are read by ourReading. The others
// show what Docker, or an earlier release, has made of the same files.
type reading int

const (
	// ourReading fills variables in as Compose does, and takes an env_file as written, as Docker does.
	ourReading reading = iota
	dockerReading
	composeReading
)

var readingWarnings = map[reading]string{
	dockerReading: "`docker stack deploy` misreads this, as it does a variable within a default, a hyphen in or after a variable, " +
		"and a value of several lines; it is read as Compose reads it",
	composeReading: "Compose would drop the quotes, comment, spaces or $ that the env file has here; it is taken as written, as `docker stack deploy` takes it",
}

// substitute fills in the variables in text.
func (p *project) substitute(text string, lookup func(string) (string, bool)) (string, error) {
	if !strings.Contains(text, "$") {
		return text, nil
	}
	dockers, refusal := template.Substitute(text, lookup)
	// What Docker refuses makes it a Compose file.
	if p.reading == dockerReading || refusal != nil && !p.isCompose {
		return dockers, refusal
	}
	for _, use := range variablesInText(text, 0) {
		if _, isSet := lookup(use.name); !isSet && !use.hasDefault {
			p.unset = append(p.unset, use.name)
		}
	}
	ours, err := composetemplate.SubstituteWithOptions(text, lookup, composetemplate.WithoutLogging)
	p.hasOtherReadings = p.hasOtherReadings || refusal == nil && ours != dockers
	if missing, ok := errors.AsType[*composetemplate.MissingRequiredError](err); ok && !p.isCompose {
		return "", &template.InvalidTemplateError{Template: fmt.Sprintf("required variable %s is missing a value: %s", missing.Variable, missing.Reason)}
	} else if err != nil && !p.isCompose {
		return "", &template.InvalidTemplateError{}
	}
	return ours, err
}

// fill is substitute for use outside a loader, where nothing else keeps its log from being printed.
func (p *project) fill(text string, known variables) (filled string, err error) {
	divertLog(func() { filled, err = p.substitute(text, known.lookup) })
	return filled, err
}

// namesAnUnsetVariable reports whether a loader's warning is one that can show part of a value, taken for a variable's name.
func namesAnUnsetVariable(logged string) bool { return strings.Contains(logged, "variable is not set") }

// dockerAccepts reports whether Docker's loader takes the files, by its own reading of them.
func (p *project) dockerAccepts() bool {
	reader := *p
	reader.reading = dockerReading
	if reader.checkBeforeLoading() != nil {
		return false
	}
	_, _, err := reader.runLoader(p.contents()...)
	return err == nil
}

// readOtherwise finds the services that another reading gives, and warns where they differ.
func (s *Stack) readOtherwise(load func(*project) (*types.Config, error)) {
	for _, other := range []reading{dockerReading, composeReading} {
		if !s.project.hasOtherReadings {
			return
		}
		reader := *s.project
		reader.reading, reader.interpolated, reader.warnings, reader.inline = other, false, nil, nil
		config, err := load(&reader)
		otherwise := &Stack{Name: s.Name, project: &reader, config: config}
		if err != nil || otherwise.convertServices() != nil {
			continue // then nothing runs by that reading
		}
		for _, theirs := range otherwise.Services {
			i := slices.IndexFunc(s.Services, func(ours swarm.ServiceSpec) bool { return ours.Name == theirs.Name })
			if i < 0 {
				continue
			}
			if _, settings := servicespec.KeepValues(s.Services[i], theirs, theirs); len(settings) > 0 {
				s.misread = append(s.misread, theirs)
				s.project.warn(fmt.Sprintf("%s: %s: %s", theirs.Name, strings.Join(settings, ", "), readingWarnings[other]))
			}
		}
	}
}

// KeepMisread returns the stack with each value that a running service has from a misreading of the files, by
// Docker or by an earlier release. A database may have been set up with it. running returns nil for a new service.
func (s *Stack) KeepMisread(running func(service string) *swarm.ServiceSpec) *Stack {
	kept := *s
	kept.Services, kept.Warnings = slices.Clone(s.Services), slices.Clone(s.Warnings)
	for _, misread := range s.misread {
		i := slices.IndexFunc(s.Services, func(spec swarm.ServiceSpec) bool { return spec.Name == misread.Name })
		current := running(misread.Name)
		if i < 0 || current == nil {
			continue
		}
		var settings []string
		if kept.Services[i], settings = servicespec.KeepValues(kept.Services[i], misread, *current); len(settings) > 0 {
			kept.Warnings = append(kept.Warnings, fmt.Sprintf("%s keeps the %s that it runs with, which came from another reading of the files; "+
				"to change over, change it in whatever stores it, such as a database, and deploy with --reread", misread.Name, strings.Join(settings, ", ")))
		}
	}
	return &kept
}
