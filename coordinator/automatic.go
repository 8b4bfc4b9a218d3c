package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

// RebalanceMode says what the leader's agent does about a cluster that is out of balance.
type RebalanceMode string

// The modes.
const (
	RebalanceOff RebalanceMode = "off"
	// RebalanceReport logs the moves that [RebalanceOn] would make.
	RebalanceReport RebalanceMode = "report"
	RebalanceOn     RebalanceMode = "on"
)

// RebalancePolicy is the operator's limits on automatic moves.
type RebalancePolicy = autopilot.Policy

const (
	// A cause is looked at several times while it must last, but a look lists every task.
	looksPerSustain                 = 4
	shortestLookGap, longestLookGap = time.Second, 30 * time.Second
	// restFactor keeps the looks at a very large cluster to a small share of a core.
	restFactor = 20
	// automaticSettle is what a command allows by default.
	automaticSettle = 5 * time.Second
	// automaticPullTimeout keeps a registry that hangs from stopping the loop.
	automaticPullTimeout = 10 * time.Minute
)

// rebalanceForever runs on Swarm's leader alone, so that one log is kept. The lock covers a change of leader.
func rebalanceForever(ctx context.Context, config ServeConfig) {
	pilot := &autopilot.Pilot{Policy: config.Policy}
	gap := min(max(config.Policy.Sustain/looksPerSustain, shortestLookGap), longestLookGap)
	var next time.Time
	repeat(ctx, config, gap, "rebalance", func(c *Coordinator) error {
		if !config.Agent.Link().IsLeader() {
			pilot = &autopilot.Pilot{Policy: config.Policy} // nothing was watched meanwhile
			return nil
		}
		started := time.Now()
		if started.Before(next) {
			return nil
		}
		defer func() { next = started.Add(min(restFactor*time.Since(started), config.Policy.Sustain/2)) }()
		return c.pilotOnce(ctx, pilot, config.Rebalance)
	})
}

func (c *Coordinator) pilotOnce(ctx context.Context, pilot *autopilot.Pilot, mode RebalanceMode) error {
	var (
		cluster Cluster
		log     []Decision
		verdict autopilot.Verdict
	)
	decide := func(state backend.View) (err error) {
		if cluster, err = c.forMoves(ctx, state); err != nil || cluster.inventory.DecisionsError != nil {
			return cmp.Or(err, cluster.inventory.DecisionsError)
		}
		log = cluster.inventory.Decisions
		verdict, err = pilot.Decide(ctx, time.Now(), cluster.Snapshot, log, func(service string) bool { return cluster.inventory.Barred[service] != "" })
		return err
	}
	state, err := c.backend.Observe(ctx)
	if err == nil {
		err = decide(state)
	}
	if err != nil || cluster.inventory.Busy {
		return err
	}
	if err := c.logNews(ctx, log, unmade(verdict, mode)); err != nil || mode != RebalanceOn || verdict.Hold != "" || len(verdict.Steps) == 0 {
		return err
	}
	for _, step := range verdict.Steps {
		pullCtx, cancel := context.WithTimeout(ctx, automaticPullTimeout)
		err := c.pullFirst(pullCtx, cluster.pulls([]placement.Step{step}))
		if cancel(); err != nil {
			// On record as a failure, it keeps one bad image from holding up every other move.
			failed := autopilot.NewDecision(time.Now(), step, autopilot.Failed)
			failed.Automatic, failed.Detail = true, err.Error()
			return c.logNews(ctx, log, []Decision{failed})
		}
	}
	return c.locked(ctx, "automatic rebalance", backend.Scope{}, func(lock backend.Lock) error {
		if err := decide(lock); err != nil || verdict.Hold != "" {
			return err
		}
		defer pilot.Acted(verdict.Steps)
		_, err := c.makeMoves(ctx, lock, &cluster, verdict.Steps, MoveOptions{Settle: automaticSettle}, true)
		return err
	})
}

// unmade returns the decisions of a verdict that lead to no move.
func unmade(verdict autopilot.Verdict, mode RebalanceMode) (decisions []Decision) {
	for _, warning := range verdict.Unrelieved {
		decisions = append(decisions, Decision{Outcome: autopilot.Unrelieved, From: warning.Node, Cause: placement.CauseOverload, Reason: warning.String()})
	}
	for _, step := range verdict.Steps {
		switch decision := autopilot.NewDecision(time.Time{}, step, autopilot.Proposed); {
		case mode != RebalanceOn:
			decisions = append(decisions, decision)
		case verdict.Hold != "":
			decision.Outcome, decision.Detail = autopilot.Held, verdict.Hold
			decisions = append(decisions, decision)
		}
	}
	for i := range decisions {
		decisions[i].At, decisions[i].Automatic = time.Now(), true
	}
	return decisions
}

func (c *Coordinator) logNews(ctx context.Context, log, decisions []Decision) error {
	if decisions = slices.DeleteFunc(decisions, func(d Decision) bool { return !d.IsNews(log) }); len(decisions) == 0 {
		return nil
	}
	for _, d := range decisions {
		c.notify(Event{Notice: strings.Join(strings.Fields(fmt.Sprintln(d.Outcome, d.Service, d.Cause, d.Reason, d.Detail)), " ")})
	}
	return c.backend.Record(ctx, decisions...)
}
