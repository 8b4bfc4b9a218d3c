package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const (
	// Patience bounds every wait. It is long enough that only a real hang reaches it.
	Patience = 2 * time.Minute
	// pollInterval keeps the cost of asking small beside a node's CPU limit.
	pollInterval = 200 * time.Millisecond
	// memoryPollInterval is for conditions that cost no request.
	memoryPollInterval = 5 * time.Millisecond
)

// finalError ends a wait that can no longer succeed.
type finalError struct{ error }

// Wait calls check until it returns nil, for at most Patience or until the context
// ends. Its error names what was awaited and carries check's last complaint.
func Wait(ctx context.Context, what string, check func(context.Context) error) error {
	return poll(ctx, what, pollInterval, check)
}

func poll(ctx context.Context, what string, interval time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[finalError](err); ok {
			return fmt.Errorf("waiting for %s: %w", what, final.error)
		}
		// A check that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s (%w): %w", what, ctx.Err(), last)
		}
	}
}

// Running counts a service's running tasks by hostname, leaving out nodes with none.
// Tasks that Swarm has given up, such as those on a dead node, do not count.
func (l *Lab) Running(ctx context.Context, service string) (map[string]int, error) {
	counts, _, err := l.tasks(ctx, service)
	return counts, err
}

// tasks also describes the tasks that are not running.
func (l *Lab) tasks(ctx context.Context, service string) (running map[string]int, others []string, err error) {
	running = map[string]int{}
	if !l.IsSwarm() {
		containers, err := l.Containers(ctx, service)
		for name, ids := range containers {
			running[name] = len(ids)
		}
		return running, nil, err
	}
	tasks, err := l.Manager.Engine.TaskList(ctx, client.TaskListOptions{Filters: client.Filters{}.Add("service", service)})
	if err != nil {
		return nil, nil, err
	}
	names := map[string]string{}
	for _, n := range l.Nodes {
		names[n.ID] = n.Name
	}
	for _, task := range tasks.Items {
		if task.Status.State == swarm.TaskStateRunning && task.DesiredState == swarm.TaskStateRunning {
			running[names[task.NodeID]]++
		} else {
			others = append(others, fmt.Sprintf("%s on %q: %s", task.Status.State, names[task.NodeID], task.Status.Err))
		}
	}
	return running, others, nil
}

// WaitRunning waits until exactly so many of a service's tasks run, and returns Running's counts.
func (l *Lab) WaitRunning(ctx context.Context, service string, replicas int) (map[string]int, error) {
	var counts map[string]int
	err := Wait(ctx, fmt.Sprintf("%d tasks of %s", replicas, service), func(ctx context.Context) (err error) {
		var others []string
		if counts, others, err = l.tasks(ctx, service); err != nil {
			return err
		}
		total := 0
		for _, count := range counts {
			total += count
		}
		if total != replicas {
			return fmt.Errorf("running: %v; other tasks: %q", counts, others)
		}
		return nil
	})
	return counts, err
}

// WaitStack waits until a stack's replicated services run in full, and counts their tasks by hostname.
func (l *Lab) WaitStack(ctx context.Context, stack string) (map[string]int, error) {
	services, err := l.Manager.Engine.ServiceList(ctx, client.ServiceListOptions{
		Filters: client.Filters{}.Add("label", "com.docker.stack.namespace="+stack),
	})
	if err != nil {
		return nil, err
	}
	if len(services.Items) == 0 {
		return nil, fmt.Errorf("stack %s has no services", stack)
	}
	total := map[string]int{}
	for _, service := range services.Items {
		replicated := service.Spec.Mode.Replicated
		if replicated == nil {
			continue
		}
		counts, err := l.WaitRunning(ctx, service.Spec.Name, int(*replicated.Replicas))
		if err != nil {
			return nil, err
		}
		for name, count := range counts {
			total[name] += count
		}
	}
	return total, nil
}

// WaitState waits until the manager sees the node in this state.
func (n *Node) WaitState(ctx context.Context, state swarm.NodeState) error {
	return Wait(ctx, fmt.Sprintf("%s to be %s", n.Name, state), func(ctx context.Context) error {
		seen, err := n.lab.Manager.Engine.NodeInspect(ctx, n.ID, client.NodeInspectOptions{})
		if err == nil && seen.Node.Status.State != state {
			err = fmt.Errorf("it is %s", seen.Node.Status.State)
		}
		return err
	})
}
