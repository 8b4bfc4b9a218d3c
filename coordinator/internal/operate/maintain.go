package operate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// Maintain drains one node after another, runs the operator's command, waits for the node, and refills it.
// It records each stage in the cluster, so the same call goes on from where one has stopped.
func (e *Executor) Maintain(ctx context.Context, options MaintainOptions) (MaintainResult, error) {
	if options.All == (len(options.Nodes) > 0) {
		return MaintainResult{}, badinput.Errorf("either name the nodes or pass --all")
	}
	if options.Moves.Apply && options.Exec == nil {
		return MaintainResult{}, badinput.Errorf("give the command that patches one node with --exec")
	}
	options.Moves.Planned = nil
	cluster, err := e.ObserveMounts(ctx)
	if err != nil {
		return MaintainResult{}, err
	}
	m := &maintenance{Executor: e, options: options}
	if m.record, err = chooseNodes(&cluster, options); err != nil {
		return MaintainResult{}, err
	}
	result, err := e.planMaintenance(ctx, cluster, m.record, options)
	if err != nil {
		return MaintainResult{}, err
	}
	if options.Planned != nil {
		options.Planned(result)
	}
	if !options.Moves.Apply || !result.Fits() {
		return result, nil
	}
	m.record.Runner, m.record.BegunAt = rand.Text(), cmp.Or(m.record.BegunAt, e.Now())
	if err := e.Backend.RecordMaintenance(ctx, m.record); err != nil {
		return result, err
	}
	for i := range m.record.Nodes {
		entry, step := &m.record.Nodes[i], &result.Steps[i]
		err := m.take(ctx, entry, step.Node)
		if step.Stage = entry.Stage; err != nil {
			return result, fmt.Errorf("stopped at %s: %s\n%s\nrun the same command again to go on from there", step.Node, err.Error(), whereLeft(step))
		}
	}
	return result, e.Backend.RecordMaintenance(ctx, backend.Maintenance{})
}

func whereLeft(step *MaintainStep) string {
	if step.Stage == backend.StageWaiting {
		return "nothing was done to " + step.Node
	}
	return "if " + step.Node + " is still drained, `swarmplace activate " + step.Node + "` puts it back in service"
}

// maintenance is one command's part of a run.
type maintenance struct {
	*Executor
	options MaintainOptions
	record  backend.Maintenance
}

func (m *maintenance) take(ctx context.Context, entry *backend.MaintainedNode, name string) error {
	if entry.Stage == backend.StageDone {
		return nil
	}
	before, err := m.ObserveMounts(ctx)
	if err != nil {
		return err
	}
	node := before.Node(name)
	if node == nil {
		return noSuchNode(name, before.Snapshot.Nodes)
	}
	// The host may have been this command's own, which then had no chance to record the reboot.
	if entry.Stage == backend.StageRunning && knowsBoot(entry) {
		hasRebooted, err := m.awaitReboot(ctx, &before, entry, node, 0)
		if err != nil {
			return err
		}
		if hasRebooted {
			m.noticef("%s has rebooted since its command began, so that is not run again", name)
			entry.Stage = backend.StageReturning
		}
	}
	if entry.Stage != backend.StageReturning {
		if err := m.drain(ctx, &before, entry, node); err != nil {
			return err
		}
		if err := m.execute(ctx, &before, entry, node); err != nil {
			return err
		}
	}
	if err := m.advance(ctx, entry, backend.StageReturning); err != nil {
		return err
	}
	m.noticef("waiting for %s to be ready", name)
	if err := m.awaitReady(ctx, &before, entry, m.options.Steady); err != nil {
		return err
	}
	if err := m.bringBack(ctx, &before, entry, node); err != nil {
		return err
	}
	m.noticef("%s is done", name)
	return m.advance(ctx, entry, backend.StageDone)
}

var errTakenOver = errors.New("another `swarmplace maintain` has taken over")

// advance records a stage. It waits for a cluster that does not answer, as the operator's command may have restarted its manager.
func (m *maintenance) advance(ctx context.Context, entry *backend.MaintainedNode, to backend.Stage) (err error) {
	entry.Stage = to
	isTakenOver := false
	err = m.await(ctx, 0, func(cluster *observe.Cluster) error {
		if isTakenOver = cluster.Inventory().Maintenance.Runner != m.record.Runner; isTakenOver {
			return nil
		}
		return m.Backend.RecordMaintenance(ctx, m.record)
	})
	if isTakenOver {
		return errTakenOver
	}
	return err
}

// maintainGap paces the looks at a node that is away.
const maintainGap = time.Second

// await returns once check has passed for so long. Its error has the last complaint.
func (m *maintenance) await(ctx context.Context, steady time.Duration, check func(*observe.Cluster) error) error {
	started, complaint := m.Now(), errors.New("it has not stayed ready")
	for since := (time.Time{}); ; {
		cluster, err := m.Observe(ctx)
		if err == nil {
			err = check(&cluster)
		}
		if err != nil {
			since, complaint = time.Time{}, err
		} else if since = cmp.Or(since, m.Now()); m.Now().Sub(since) >= steady {
			return nil
		}
		if limit := m.options.NodeTimeout; limit > 0 && m.Now().Sub(started) > limit+steady {
			return fmt.Errorf("after %s (see --node-timeout), %w", limit, complaint)
		}
		if err := backend.Pause(ctx, maintainGap); err != nil {
			return err
		}
	}
}

func (m *maintenance) drain(ctx context.Context, before *observe.Cluster, entry *backend.MaintainedNode, node *placement.Node) error {
	if _, obstacle := checkQuorum(before, node); obstacle != "" {
		return errors.New(obstacle)
	}
	if entry.Stage == backend.StageWaiting {
		entry.Was = node.Availability.String()
	}
	// An earlier command's figure would take a reboot by hand for this command's.
	if entry.BootIDBeforeDrain = ""; node.Availability == placement.Active {
		entry.BootIDBeforeDrain = m.bootID(ctx, node)
	}
	if err := m.advance(ctx, entry, backend.StageDraining); err != nil {
		return err
	}
	m.noticef("draining %s", node.Name)
	options := m.options.Moves
	options.Drain = node.Name
	options.mayStay = func(stuck placement.Stuck) bool { return staysBehind(before, stuck, m.options.Moves.WithData) }
	drained, err := m.RebalanceOrDrain(ctx, options)
	if err != nil {
		return err
	}
	if !options.isDue(drained.Plan) {
		return errors.New(drained.Plan.Stuck[slices.IndexFunc(drained.Plan.Stuck, func(s placement.Stuck) bool { return !options.mayStay(s) })].String())
	}
	// What stays behind gets its time to stop cleanly. On plain engines its task has no node by now.
	err = m.await(ctx, 0, func(cluster *observe.Cluster) error {
		for _, task := range cluster.Tasks {
			if task.Node == node.Name || task.Node == "" && task.State == taskRunning {
				return fmt.Errorf("%s has not stopped", task.Service)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	var services []string
	for _, task := range before.Tasks {
		if task.Node == node.Name {
			services = append(services, task.Service)
		}
	}
	return m.locked(ctx, "maintain "+node.Name, backend.Scope{Node: node.Name}, func(lock backend.Lock) error {
		if err := lock.Reserve(ctx, nil, node.Name); err != nil {
			return err
		}
		return lock.Refresh(ctx, services)
	})
}

const taskRunning = "running"

// awaitReady also waits for the other nodes that were up, since a manager's restart leaves them unknown for a while.
func (m *maintenance) awaitReady(ctx context.Context, before *observe.Cluster, entry *backend.MaintainedNode, steady time.Duration) error {
	return m.await(ctx, steady, func(cluster *observe.Cluster) error {
		for _, earlier := range before.Snapshot.Nodes {
			wasUp := !earlier.Down && !slices.Contains(before.Inventory().Unreachable, earlier.Name)
			node := cluster.Node(earlier.Name)
			if (wasUp || earlier.ID == entry.ID) && (node == nil || node.Down || slices.Contains(cluster.Inventory().Unreachable, node.Name)) {
				return fmt.Errorf("%s is not ready", earlier.Name)
			}
			if earlier.ID != entry.ID || entry.BootID == "" {
				continue
			}
			// Swarm takes a quarter of a minute to miss a node, and its agent knows at once.
			if answer, err := m.ask(ctx, node, wire.Order{Host: true}); err != nil {
				return err
			} else if answer.Host != nil && !answer.Host.IsUp {
				return fmt.Errorf("the engine on %s does not answer, or a shutdown is scheduled there", node.Name)
			}
		}
		return nil
	})
}
