package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator"
)

// Progress shows an operation's events: on a terminal as one line per service
// that is redrawn, and elsewhere as a new line for each change.
type Progress struct {
	out      Output
	services map[string]coordinator.Event
	// drawn is the number of lines to go back over.
	drawn int
}

// NewProgress returns a Progress that writes to out.
func NewProgress(out Output) *Progress {
	return &Progress{out: out, services: map[string]coordinator.Event{}}
}

// Show takes one event.
func (p *Progress) Show(event coordinator.Event) {
	if event.Notice == "" {
		if p.services[event.Service] == event {
			return
		}
		p.services[event.Service] = event
	}
	if p.drawn > 0 {
		fmt.Fprintf(p.out, "\x1b[%dA\x1b[J", p.drawn)
		p.drawn = 0
	}
	// Lines that have scrolled off cannot be redrawn.
	redraw := len(p.services) < p.out.height
	switch {
	case event.Notice != "":
		p.out.Line("%s", event.Notice)
	case !redraw:
		p.out.Line("%s: %s", event.Service, status(event))
	}
	if redraw {
		p.draw()
	}
}

func status(event coordinator.Event) string {
	text := fmt.Sprintf("%d/%d %s", event.Ready, event.Wanted, event.Phase)
	if event.Detail != "" {
		text += ": " + event.Detail
	}
	return text
}

var phaseColours = map[coordinator.Phase]colour{coordinator.PhaseDone: green, coordinator.PhaseFailed: red, coordinator.PhaseStuck: yellow}

func (p *Progress) draw() {
	names := slices.Sorted(maps.Keys(p.services))
	width := 0
	for _, name := range names {
		width = max(width, len(name))
	}
	var block strings.Builder
	for _, name := range names {
		event := p.services[name]
		percent := 100.0
		if event.Wanted > 0 {
			percent = 100 * float64(event.Ready) / float64(event.Wanted)
		}
		line := []rune(inert(fmt.Sprintf("%-*s  %s %s", width, name, p.out.bar(percent), status(event))))
		tint := phaseColours[event.Phase]
		block.WriteString(p.out.paint(tint, string(line[:min(len(line), p.out.width-1)])) + "\n")
	}
	fmt.Fprint(p.out, block.String())
	p.drawn = len(names)
}

// Meter shows how far a simulation has got: on a terminal as one bar that is
// redrawn, and elsewhere as a line for each quarter.
type Meter struct {
	out Output
	// shown is the last percent drawn, or the last quarter written.
	shown int
	drawn bool
}

// NewMeter returns a Meter that writes to out.
func NewMeter(out Output) *Meter { return &Meter{out: out} }

// Show takes the number of runs that have ended.
func (m *Meter) Show(done, total int) {
	percent := 100 * done / total
	line := []rune(fmt.Sprintf("simulating %s %d/%d runs", m.out.bar(float64(percent)), done, total))
	switch {
	case m.out.isTerminal() && (percent > m.shown || !m.drawn):
		fmt.Fprintf(m.out, "\r%s", string(line[:min(len(line), m.out.width-1)]))
		m.shown, m.drawn = percent, true
	case !m.out.isTerminal() && percent/25 > m.shown:
		m.out.Line("%s", string(line))
		m.shown = percent / 25
	}
}

// Clear takes the bar off a terminal.
func (m *Meter) Clear() {
	if m.drawn {
		fmt.Fprint(m.out, "\r\x1b[K")
	}
}
