package observe

import (
	"errors"
	"fmt"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/eventlog"
)

// EventLog returns the stored log, with what no agent has added to it yet.
func (c *Cluster) EventLog() (eventlog.Log, error) {
	if c.inventory.Events == nil {
		return eventlog.Log{}, nil
	}
	log, err := c.inventory.Events()
	if err == nil && !c.inventory.Busy {
		log.CatchUp(c.inventory.Sightings())
	}
	return log, err
}

// Events returns all that is known to have changed, oldest first.
func (c *Cluster) Events() ([]eventlog.Event, error) {
	log, err := c.EventLog()
	return eventlog.WithDecisions(log.Events, c.inventory.Decisions), errors.Join(err, c.inventory.DecisionsError)
}

// Origin says why one replica is where it is.
type Origin struct {
	Slot int
	Node string
	// Since is when its task was created, or zero if that is unknown.
	Since time.Time
	// Kind is that of the event which put it there. Without an event it is "restart" or "unknown".
	Kind eventlog.Kind
	Why  string
}

// Origins has an entry for each of a service's replicas that has a node. events is from [Cluster.Events].
func (c *Cluster) Origins(service string, events []eventlog.Event) (origins []Origin) {
	for _, task := range c.Tasks {
		if task.Service == service && task.Node != "" {
			origins = append(origins, originOf(task, events))
		}
	}
	return origins
}

func originOf(task backend.Task, events []eventlog.Event) Origin {
	origin := Origin{Slot: task.Slot, Node: task.Node, Since: task.CreatedAt}
	switch e, isLogged := eventlog.Origin(events, task.Service, task.Node, task.CreatedAt); {
	case task.RestartOf.After(e.At):
		origin.Kind, origin.Why = "restart", "Swarm put it there, after the task before it had failed or ended"
	case isLogged:
		origin.Kind, origin.Why = e.Kind, fmt.Sprintf("%s by %s: %s", e.Kind, e.Who(), e.What())
	default:
		origin.Kind, origin.Why = "unknown", "it is older than the events on record"
	}
	return origin
}
