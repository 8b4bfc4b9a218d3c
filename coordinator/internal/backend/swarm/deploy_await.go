package swarm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
	"github.com/swarmplace/swarmplace/placement"
)

// awaitInterval is fine enough for progress to look live, at little cost to the manager.
const awaitInterval = 250 * time.Millisecond

// Await implements [backend.Deployment].
func (d *Deployment) Await(ctx context.Context, services []string) ([]backend.Outcome, error) {
	defer func() { d.hasAwaited = true }()
	var monitors []*monitor
	var ids []string
	for _, c := range d.changes {
		if c.monitor == nil {
			c.monitor = d.newMonitor(c)
		}
		if slices.Contains(services, c.spec.Name) {
			monitors, ids = append(monitors, c.monitor), append(ids, c.id())
		}
	}
	w := watcher{docker: d.backend.docker}
	for interval := time.Duration(0); ; interval = awaitInterval {
		v, err := w.look(ctx, interval, ids)
		if err != nil {
			return nil, failures(monitors, err)
		}
		d.backend.explainExits(ctx, v)
		// A task may crash only because another service is not up yet.
		othersStarting := slices.ContainsFunc(monitors, (*monitor).startingWell)
		finished := true
		for _, m := range monitors {
			if service := v.services[m.id()]; !m.isFinal() && d.backend.isHung(service, v.tasks[m.id()]) {
				if err := d.backend.resume(ctx, service); err != nil {
					m.set(backend.Failed, err.Error())
				}
			}
			m.observe(v.services[m.id()], v.tasks[m.id()], othersStarting)
			d.backend.notify(m.shown())
			finished = finished && m.isFinal()
		}
		if finished {
			return d.outcomes(monitors, v), failures(monitors, nil)
		}
	}
}

// shown is the event for the operator, to whom a service is not done until its moves have been made.
func (m *monitor) shown() backend.Event {
	event := m.event
	if event.Phase == backend.Done && len(m.laterMoves) > 0 && !m.deployment.hasAwaited {
		event.Phase, event.Detail = backend.Placing, "its moves follow"
	}
	return event
}

func failures(monitors []*monitor, cause error) error {
	last := make([]backend.Event, len(monitors))
	for i, m := range monitors {
		last[i] = m.event
		if !m.isFinal() {
			last[i].Detail = cmp.Or(m.lastError, m.event.Detail)
		}
	}
	return backend.Failures(last, cause, "docker service ps --no-trunc")
}

func (d *Deployment) outcomes(monitors []*monitor, v view) []backend.Outcome {
	var outcomes []backend.Outcome
	for _, m := range monitors {
		actual := v.tasks[m.id()].Where(m.occupies).Latest().PerNode()
		outcome := backend.Outcome{Service: m.spec.Name}
		for id, count := range actual {
			outcome.Nodes = append(outcome.Nodes, placement.NodeCount{Node: cmp.Or(d.state.nodeNames[id], id), Replicas: count})
		}
		slices.SortFunc(outcome.Nodes, func(a, b placement.NodeCount) int { return cmp.Compare(a.Node, b.Node) })
		if (m.isSent() || len(m.laterMoves) > 0) && m.event.Phase == backend.Done && !servicespec.IsJob(&m.spec) && !m.scaledByOthers && !maps.Equal(actual, m.atEnd) {
			outcome.Drift = cmp.Or(m.drift, m.likelyDrift(outcome.Nodes))
		}
		// Stopping it takes an update, which would cost the service its rollback target.
		if running := v.tasks[m.id()].Where(swarmrules.IsRunning); m.event.Phase == backend.Done && !d.hasAwaited && len(running) > len(running.Latest()) {
			d.backend.noticef("%s runs more tasks than it has replicas, as Swarm can leave it when a start-first update is rolled back or loses a node; `docker service update %[1]s` stops the extra", m.spec.Name)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func (m *monitor) likelyDrift(actual []placement.NodeCount) string {
	for _, count := range actual {
		if m.deployment.state.nodeIDs[count.Node] == "" {
			return "a node joined meanwhile"
		}
	}
	switch {
	case servicespec.IsGlobal(&m.spec):
		return "a paused node keeps its task, at the version before, until it is active again"
	case m.lastError != "":
		return "Swarm chose the node for a task that it restarted after this error: " + m.lastError
	case m.method == byRolling:
		return "in a rolling update Swarm can be steered only so far without risk to running tasks; `swarmplace rebalance` shows whether a move is worth it"
	case m.method == byShrinking:
		return "Swarm chose which replicas to remove"
	}
	return spread.Limit
}
