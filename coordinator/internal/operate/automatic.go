package operate

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	// automaticSettle is what a command allows by default.
	automaticSettle = 5 * time.Second
	// automaticPullTimeout keeps a registry that hangs from stopping the automatic mode.
	automaticPullTimeout = 10 * time.Minute
)

// Automatic is one look of the automatic mode. It logs the moves that are due and, if mayMove is set, makes them.
func (e *Executor) Automatic(ctx context.Context, rebalancer *autopilot.Rebalancer, mayMove bool) error {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return err
	}
	cluster, verdict, err := e.judge(ctx, view, rebalancer)
	if err != nil || cluster.Inventory().Busy {
		return err
	}
	err = e.logNews(ctx, &cluster, unmade(verdict, mayMove)...)
	if err != nil || !mayMove || !verdict.IsDue() {
		return err
	}
	for _, move := range decisionsFor(verdict.Steps) {
		pullCtx, cancel := context.WithTimeout(ctx, automaticPullTimeout)
		err := e.pullFirst(pullCtx, pullsFor(&cluster, move))
		cancel()
		if err != nil {
			// On record as a failure, it keeps one bad image from holding up every other move.
			move.Outcome, move.Detail = autopilot.Failed, err.Error()
			return e.logNews(ctx, &cluster, move)
		}
	}
	op := operation[[]placement.Step]{name: "automatic rebalance", announce: rebalancer.Acted}
	op.plan = func(ctx context.Context, view backend.View) (p planned[[]placement.Step], err error) {
		cluster, verdict, err := e.judge(ctx, view, rebalancer)
		if err != nil || !verdict.IsDue() {
			return p, err
		}
		moves := decisionsFor(verdict.Steps)
		for i := range moves {
			moves[i].Automatic = true
		}
		p.result = verdict.Steps
		p.steps = afterYields(verdict.Plan, &moveReplicas{cluster: &cluster, moves: moves, settle: automaticSettle, parallel: DefaultParallel}, true)
		return p, nil
	}
	_, err = run(ctx, e, op)
	return err
}

func (e *Executor) judge(ctx context.Context, view backend.View, rebalancer *autopilot.Rebalancer) (observe.Cluster, autopilot.Verdict, error) {
	cluster, err := e.ForMoves(ctx, view)
	inventory := cluster.Inventory()
	if err = cmp.Or(err, inventory.DecisionsError); err != nil {
		return cluster, autopilot.Verdict{}, err
	}
	veto := func(service string, cause placement.Cause) string { return whyStays(&cluster, service, cause) }
	verdict, err := rebalancer.Decide(ctx, e.Now(), cluster.Snapshot, inventory.Decisions, veto)
	return cluster, verdict, err
}

// unmade returns the decisions of a verdict that lead to no move.
func unmade(verdict autopilot.Verdict, mayMove bool) (decisions []autopilot.Decision) {
	for _, warning := range verdict.Unrelieved {
		decisions = append(decisions, autopilot.Decision{
			Outcome: autopilot.Unrelieved, From: warning.Node, Cause: placement.CauseOverload, Reason: warning.String(),
		})
	}
	due := decisionsFor(verdict.Steps)
	for _, yield := range verdict.Yields {
		due = append(due, autopilot.NewYield(yield, autopilot.Proposed))
	}
	decisions = append(decisions, verdict.Held...)
	for _, decision := range due {
		if mayMove {
			decision.Outcome, decision.Detail = autopilot.Held, verdict.Hold
		}
		if !mayMove || verdict.Hold != "" {
			decisions = append(decisions, decision)
		}
	}
	return decisions
}

// logNews logs the decisions that the log has not had lately.
func (e *Executor) logNews(ctx context.Context, cluster *observe.Cluster, decisions ...autopilot.Decision) error {
	var news []autopilot.Decision
	for _, d := range decisions {
		d.At, d.Automatic = e.Now(), true
		if d.IsNews(cluster.Inventory().Decisions) {
			news = append(news, d)
			e.noticef("%s", strings.Join(strings.Fields(fmt.Sprintln(d.Outcome, d.Service, d.Cause, d.Reason, d.Detail)), " "))
		}
	}
	if len(news) == 0 {
		return nil
	}
	return e.Backend.Record(ctx, news...)
}
