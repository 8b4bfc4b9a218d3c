package operate

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// sshLostConnection is the status of an ssh whose host went down under it.
const sshLostConnection = 255

// execute runs the operator's command for a node that has been drained.
func (m *maintenance) execute(ctx context.Context, before *observe.Cluster, entry *backend.MaintainedNode, node *placement.Node) error {
	entry.BootID = m.bootID(ctx, node)
	if err := m.advance(ctx, entry, backend.StageRunning); err != nil {
		return err
	}
	m.noticef("running the command for %s", node.Name)
	failure := m.options.Exec(ctx, *node)
	if failure == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	failure = fmt.Errorf("the command failed: %w", failure)
	exit, isExit := errors.AsType[*exec.ExitError](failure)
	mayHaveRebooted := isExit && exit.ExitCode() == sshLostConnection
	if mayHaveRebooted && !knowsBoot(entry) {
		failure = fmt.Errorf("%w, and no agent on %s can say whether it has rebooted; one that is a global service can, if the node is active at the start", failure, node.Name)
	}
	if !mayHaveRebooted || !knowsBoot(entry) {
		// A reboot by hand must not pass for the command's success.
		return errors.Join(failure, m.advance(ctx, entry, backend.StageDraining))
	}
	m.noticef("the command ended as ssh does when its host reboots; waiting to see whether %s has", node.Name)
	if hasRebooted, err := m.awaitReboot(ctx, before, entry, node, m.options.Steady); err != nil || hasRebooted {
		return err
	}
	failure = fmt.Errorf("%w, and %s has not rebooted; if its reboot begins later, raise --steady", failure, node.Name)
	return errors.Join(failure, m.drain(ctx, before, entry, node))
}

// bootID is empty if the node's agent does not say.
func (m *maintenance) bootID(ctx context.Context, node *placement.Node) string {
	answer, err := m.ask(ctx, node, wire.Order{Host: true})
	if err != nil || answer.Host == nil {
		return ""
	}
	return answer.Host.BootID
}

func knowsBoot(entry *backend.MaintainedNode) bool {
	return entry.BootID != "" || entry.BootIDBeforeDrain != "" && availabilityNamed(entry.Was) == placement.Active
}

// awaitReboot waits until the node is ready, and reports whether it has rebooted since its command began.
// An agent that is a global service can say so only on an active node, so such a node is activated.
func (m *maintenance) awaitReboot(ctx context.Context, before *observe.Cluster, entry *backend.MaintainedNode, node *placement.Node, steady time.Duration) (bool, error) {
	if err := m.awaitReady(ctx, before, entry, steady); err != nil {
		return false, err
	}
	earlier := entry.BootID
	if earlier == "" {
		earlier = entry.BootIDBeforeDrain
		if err := m.makeAvailable(ctx, "maintain "+node.Name, node.Name, placement.Active); err != nil {
			return false, err
		}
	}
	var now string
	err := m.await(ctx, 0, func(*observe.Cluster) error {
		if now = m.bootID(ctx, node); now == "" {
			return fmt.Errorf("the agent on %s does not answer", node.Name)
		}
		return nil
	})
	return err == nil && now != earlier, err
}
