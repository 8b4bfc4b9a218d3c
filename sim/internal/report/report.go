// Package report holds the result of a comparison, and writes it as text, JSON or HTML.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Report is one experiment's results.
type Report struct {
	Title string `json:"title"`
	// Notes state the set-up.
	Notes  []string `json:"notes"`
	Seed   uint64   `json:"seed"`
	Seeds  int      `json:"seeds"`
	Tables []Table  `json:"tables"`
}

// Table is one scenario: a row for each contender, and a column for each measure.
type Table struct {
	Name     string    `json:"name"`
	Measures []Measure `json:"measures"`
	Rows     []Row     `json:"rows"`
	// Plot describes each row's Curve, where rows have one.
	Plot *Plot `json:"plot,omitempty"`
}

// Measure is a figure that runs report.
type Measure struct {
	Key      string `json:"key"`
	Meaning  string `json:"meaning"`
	Heading  string `json:"-"`
	Decimals int    `json:"-"`
}

// Format rounds a value of the measure for people.
func (m Measure) Format(value float64) string {
	return strconv.FormatFloat(value, 'f', m.Decimals, 64)
}

// Row is one contender's results.
type Row struct {
	Name string `json:"name"`
	// ModelOf names the system that the row imitates, if any.
	ModelOf string `json:"model_of,omitempty"`
	// Values is keyed by measure.
	Values map[string]Summary `json:"values"`
	// Curve is the mean over the seeds at each of the plot's X.
	Curve []float64 `json:"curve,omitempty"`
}

// Summary is a measure over all seeds.
type Summary struct {
	Mean float64 `json:"mean"`
	Min  float64 `json:"min"`
	Max  float64 `json:"max"`
}

// Plot gives the axes of a line chart.
type Plot struct {
	XLabel string    `json:"x_label"`
	YLabel string    `json:"y_label"`
	X      []float64 `json:"x"`
}

// jsonVersion does not change when a field is added.
const jsonVersion = 1

// WriteJSON writes every figure unrounded.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Version int `json:"version"`
		*Report
	}{jsonVersion, r})
}

// WriteText writes the means, and what they mean.
func (r *Report) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "%s\n%s\n", r.Title, r.Runs())
	for _, table := range r.Tables {
		fmt.Fprintf(out, "\n%s\nSTRATEGY", table.Name)
		for _, measure := range table.Measures {
			fmt.Fprint(out, "\t", strings.ToUpper(measure.Heading))
		}
		for _, row := range table.Rows {
			fmt.Fprint(out, "\n", row.Label())
			for _, measure := range table.Measures {
				fmt.Fprint(out, "\t", measure.Format(row.Values[measure.Key].Mean))
			}
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintln(out)
	for _, measure := range r.Measures() {
		fmt.Fprintf(out, "%s\t%s\n", strings.ToUpper(measure.Heading), measure.Meaning)
	}
	fmt.Fprintln(out)
	if models := r.Models(); models != "" {
		fmt.Fprintln(out, models)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(out, note)
	}
	return out.Flush()
}

// Label is the row's name, starred if it is a model.
func (r Row) Label() string {
	if r.ModelOf != "" {
		return r.Name + "*"
	}
	return r.Name
}

// Runs says which seeds the figures come from.
func (r *Report) Runs() string {
	if r.Seeds == 1 {
		return fmt.Sprintf("One run, with seed %d.", r.Seed)
	}
	return fmt.Sprintf("Means over %d seeds, from seed %d.", r.Seeds, r.Seed)
}

// Measures lists those of all tables, once each.
func (r *Report) Measures() []Measure {
	var measures []Measure
	for _, table := range r.Tables {
		for _, measure := range table.Measures {
			if !slices.Contains(measures, measure) {
				measures = append(measures, measure)
			}
		}
	}
	return measures
}

// Models is the footnote to the starred rows, or empty if there are none.
func (r *Report) Models() string {
	var systems []string
	for _, row := range r.Tables[0].Rows {
		if row.ModelOf != "" {
			systems = append(systems, row.ModelOf)
		}
	}
	if len(systems) == 0 {
		return ""
	}
	return "* A model of the scoring rule, not the system itself: " + strings.Join(systems, ", ") + "."
}
