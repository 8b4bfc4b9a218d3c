package lab

import (
	"context"
	"fmt"
	"strings"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// Stop cuts the node off like a power failure. Swarm notices after some 15 seconds; see WaitState.
func (n *Node) Stop(ctx context.Context) error {
	now := 0
	_, err := n.lab.machine.engine.ContainerStop(ctx, n.Container, client.ContainerStopOptions{Timeout: &now})
	return err
}

// StopRegistry stops the registry until the next reset.
func (l *Lab) StopRegistry(ctx context.Context) error {
	return (&Node{Container: registryContainer, lab: l}).Stop(ctx)
}

// Boot starts a stopped node, waits until it is back in the Swarm, and starts its agent.
func (n *Node) Boot(ctx context.Context) error {
	wasOff, err := n.powerOn(ctx)
	if err != nil {
		return err
	}
	if !wasOff {
		return fmt.Errorf("%s is running; stop it first", n.Name)
	}
	if n.lab.IsSwarm() {
		err = n.waitRejoined(ctx)
	}
	if err != nil || n.lab.options.NoAgents {
		return err
	}
	return n.StartAgent(ctx)
}

// waitRejoined asks both sides, as the manager may never have noticed a short absence.
func (n *Node) waitRejoined(ctx context.Context) error {
	if err := n.enrol(ctx, func() error { return fmt.Errorf("%s has left the Swarm; run make lab-down", n.Name) }); err != nil {
		return err
	}
	return n.WaitState(ctx, swarm.NodeStateReady)
}

// powerOn starts the node if need be, and waits for its engine.
func (n *Node) powerOn(ctx context.Context) (wasOff bool, err error) {
	running, err := n.running(ctx)
	if err != nil {
		return false, err
	}
	if !running {
		if _, err := n.lab.machine.engine.ContainerStart(ctx, n.Container, client.ContainerStartOptions{}); err != nil {
			return false, err
		}
	}
	return !running, Wait(ctx, "the engine of "+n.Name, func(ctx context.Context) error {
		_, err := n.Engine.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
		if err == nil {
			return nil
		}
		if running, inspectErr := n.running(ctx); inspectErr == nil && !running {
			return finalError{fmt.Errorf("the node stopped:\n%s", n.engineLog(ctx))}
		}
		return err
	})
}

func (n *Node) running(ctx context.Context) (bool, error) {
	inspected, err := n.lab.machine.engine.ContainerInspect(ctx, n.Container, client.ContainerInspectOptions{})
	return err == nil && inspected.Container.State.Running, err
}

func (n *Node) engineLog(ctx context.Context) string {
	stream, err := n.lab.machine.engine.ContainerLogs(ctx, n.Container, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return err.Error()
	}
	defer stream.Close()
	var log strings.Builder
	if _, err := stdcopy.StdCopy(&log, &log, stream); err != nil {
		fmt.Fprintln(&log, err)
	}
	return lastLines(log.String())
}
