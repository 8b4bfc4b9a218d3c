// Package trace reads or generates days of CPU load.
package trace

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

// Samples is the length of a day, at one sample every five minutes.
const Samples = 288

// Day is one workload's CPU use, as a fraction of what it asked for.
type Day [Samples]float64

// Read loads a CSV file with the columns day, vm and t0 to t287, the last in percent.
func Read(path string) ([]Day, error) {
	text, err := textfile.Read(path, strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	days, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; a trace has the header day,vm,t0,...,t287 and a row of CPU percentages for each VM", path, err)
	}
	return days, nil
}

func parse(text []byte) ([]Day, error) {
	const namingColumns = 2
	reader := csv.NewReader(bytes.NewReader(text))
	header, err := reader.Read()
	if err != nil || len(header) != namingColumns+Samples || header[namingColumns] != "t0" {
		return nil, errors.New("the header is missing or wrong")
	}
	var days []Day
	for {
		record, err := reader.Read()
		switch {
		case errors.Is(err, io.EOF) && len(days) == 0:
			return nil, errors.New("there are no rows")
		case errors.Is(err, io.EOF):
			return days, nil
		case err != nil:
			return nil, err
		}
		var day Day
		for t, field := range record[namingColumns:] {
			percent, err := strconv.ParseFloat(field, 64)
			if err != nil || !(percent >= 0 && percent <= 100) {
				line, _ := reader.FieldPos(namingColumns + t)
				return nil, fmt.Errorf("line %d: t%d is %q, not a number from 0 to 100", line, t, field)
			}
			day[t] = percent / 100
		}
		days = append(days, day)
	}
}

// Generate makes a light, noisy day: a level of 2-22%, with noise that fades over about half an hour.
func Generate(random *rand.Rand) *Day {
	var day Day
	level, noise := 0.02+0.2*random.Float64(), 0.0
	for t := range day {
		noise = 0.8*noise + 0.3*random.NormFloat64()
		day[t] = min(1, max(0, level*(1+noise)))
	}
	return &day
}

// Job is one workload's use over a day. Only the proportions between jobs matter.
type Job struct {
	// Date and Name are empty unless the trace has days.
	Date, Name  string
	CPU, Memory Day
}

// Dates lists the days of some jobs, in the order of the trace.
func Dates(jobs []Job) (dates []string) {
	for _, job := range jobs {
		if !slices.Contains(dates, job.Date) {
			dates = append(dates, job.Date)
		}
	}
	return dates
}

// Series is one workload's use over one day or several.
type Series struct{ CPU, Memory []float64 }

// SideBySide takes each job's day as a workload of its own.
func SideBySide(jobs []Job) (all []Series) {
	for j := range jobs {
		all = append(all, Series{jobs[j].CPU[:], jobs[j].Memory[:]})
	}
	return all
}

// InSequence joins the days of each job. It uses nothing on a day that it lacks.
func InSequence(jobs []Job) (all []Series) {
	dates, index := Dates(jobs), map[string]int{}
	for j := range jobs {
		job := &jobs[j]
		if _, isKnown := index[job.Name]; !isKnown {
			index[job.Name] = len(all)
			all = append(all, Series{make([]float64, len(dates)*Samples), make([]float64, len(dates)*Samples)})
		}
		series, first := all[index[job.Name]], slices.Index(dates, job.Date)*Samples
		copy(series.CPU[first:], job.CPU[:])
		copy(series.Memory[first:], job.Memory[:])
	}
	return all
}

const usageFormats = "a usage trace has the header day,job,resource,t0,...,t287 with a cpu and a mem row for each job, or has the columns vm, second, cpu_usage_mhz and mem_usage_mib"

// ReadUsage loads a CSV file in the layout of the Google 2011 or the Bitbrains trace.
func ReadUsage(path string) ([]Job, error) {
	text, err := textfile.Read(path, strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	rows, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	var jobs []Job
	switch {
	case err != nil:
	case len(rows) < 2:
		err = errors.New("there are no rows")
	case len(rows[0]) == 3+Samples && rows[0][2] == "resource":
		jobs, err = readWide(rows[1:])
	default:
		jobs, err = readLong(rows[0], rows[1:])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", path, err, usageFormats)
	}
	return jobs, nil
}

// maxUse keeps a sum of jobs within the planner's range.
const maxUse = 1e12

func parseUse(field string, row int) (float64, error) {
	use, err := strconv.ParseFloat(strings.TrimSpace(field), 64)
	if err != nil || !(use >= 0 && use <= maxUse) {
		return 0, fmt.Errorf("row %d: %q is not a number from 0 to %g", row+1, field, maxUse)
	}
	return use, nil
}

// jobSet numbers jobs in the order that they are first named.
type jobSet struct {
	jobs  []Job
	index map[string]int
}

func (s *jobSet) number(name string) int {
	if s.index == nil {
		s.index = map[string]int{}
	}
	if _, known := s.index[name]; !known {
		s.index[name], s.jobs = len(s.jobs), append(s.jobs, Job{})
	}
	return s.index[name]
}

func readWide(rows [][]string) (_ []Job, err error) {
	var set jobSet
	for i, row := range rows {
		j := set.number(row[0] + "," + row[1])
		set.jobs[j].Date, set.jobs[j].Name = row[0], row[1]
		day := map[string]*Day{"cpu": &set.jobs[j].CPU, "mem": &set.jobs[j].Memory}[row[2]]
		if day == nil {
			return nil, fmt.Errorf("row %d: the resource is %q", i+1, row[2])
		}
		for t, field := range row[3:] {
			if day[t], err = parseUse(field, i); err != nil {
				return nil, err
			}
		}
	}
	return set.jobs, nil
}

// readLong lets each sample stand until the next, so a job's rows must be in order of time.
func readLong(header []string, rows [][]string) (_ []Job, err error) {
	var columns [4]int
	for i, name := range []string{"vm", "second", "cpu_usage_mhz", "mem_usage_mib"} {
		if columns[i] = slices.Index(header, name); columns[i] < 0 {
			return nil, fmt.Errorf("there is no column %s", name)
		}
	}
	const secondsPerSample = 24 * 60 * 60 / Samples
	var set jobSet
	var latest []float64
	for i, row := range rows {
		var values [3]float64
		for k, column := range columns[1:] {
			if values[k], err = parseUse(row[column], i); err != nil {
				return nil, err
			}
		}
		j := set.number(row[columns[0]])
		if j == len(latest) {
			latest = append(latest, 0)
		}
		if values[0] < latest[j] || values[0] >= Samples*secondsPerSample {
			return nil, fmt.Errorf("row %d: second %v is out of order, or beyond one day", i+1, values[0])
		}
		latest[j] = values[0]
		for t := int(values[0] / secondsPerSample); t < Samples; t++ {
			set.jobs[j].CPU[t], set.jobs[j].Memory[t] = values[1], values[2]
		}
	}
	return set.jobs, nil
}

// GenerateUsage makes jobs with noisy CPU and steady memory.
func GenerateUsage(random *rand.Rand, count int) []Job {
	jobs := make([]Job, count)
	for i := range jobs {
		jobs[i].CPU = *Generate(random)
		memory := 0.02 + 0.2*random.Float64()
		for t := range Samples {
			jobs[i].Memory[t] = memory
		}
	}
	return jobs
}
