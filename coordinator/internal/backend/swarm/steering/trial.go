package steering

import (
	"slices"
	"time"

	api "github.com/moby/moby/api/types/swarm"
)

// Trial finds out whether a write that changes no task would restart them all the same.
type Trial struct {
	// Exclusive is for a replica that must never run twice.
	Exclusive bool
	// Restarts says that the tasks would restart. The trial's write is then still in place, and only a rollback undoes it without harm.
	Restarts bool
	steps    int
}

// GiveUp implements [Goal].
func (*Trial) GiveUp(string) {}

// Next implements [Goal].
func (t *Trial) Next(s Service) Step {
	switch t.steps++; t.steps {
	case 1:
		return Try{Exclusive: t.Exclusive}
	case 2:
		if t.Restarts = s.hasSecondTask(); !t.Restarts {
			return Open{s.Replicas}
		}
	}
	return nil
}

// Try writes a spec under which Swarm would update one task, start-first. A rollback to it takes no replica down.
type Try struct {
	// Exclusive leaves the second task no node. It is not the rule, since that also holds up a failover.
	Exclusive bool
}

func (Try) isDone(s Service, waited time.Duration) bool {
	return s.hasSecondTask() || waited >= probeFor
}

func (s Service) hasSecondTask() bool {
	return slices.ContainsFunc(s.slots(), func(one slot) bool { return one.tasks > 1 })
}

// IsTrial reports whether a [Try] wrote spec.
func IsTrial(spec *api.ServiceSpec) bool {
	if !IsSteered(spec) {
		return false
	}
	j, err := ReadJournal(spec)
	return err == nil && j.Trial
}
