package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const (
	stackName = "demo"
	stackFile = "stack.yml"
	busyNode  = "small-1"
	// settleTime lets the agents' smoothed figures catch up with a change in load.
	settleTime = 20 * time.Second
)

var outsideLoad = lab.Load{CPUs: 0.45, MemoryBytes: 1300 * lab.MiB}

// An outcome is the state of the cluster after one way of deploying.
type outcome struct {
	title    string
	replicas map[string]int
	loads    []lab.NodeLoad
}

func demo(ctx context.Context) (err error) {
	options, err := lab.OptionsFromEnv()
	if err != nil {
		return err
	}
	if options.NoAgents {
		return errors.New("the demo measures load with the agents; unset SWARMPLACE_LAB_AGENTS")
	}
	l, err := lab.Up(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	docker, err := trial(ctx, l, "docker stack deploy", "docker", "stack", "deploy", "-c", stackFile, stackName)
	if err != nil {
		return err
	}
	placed, err := trial(ctx, l, "swarmplace deploy", "swarmplace", "deploy", stackFile, stackName)
	if err != nil {
		return err
	}
	return errors.Join(docker.print(os.Stdout), placed.print(os.Stdout))
}

// trial gives each command the same start: an empty cluster with one busy node.
func trial(ctx context.Context, l *lab.Lab, title string, command ...string) (outcome, error) {
	stack, err := os.ReadFile(filepath.Join(l.Root, "compose", "lab", "demo-stack.yml"))
	if err != nil {
		return outcome{}, err
	}
	if err := l.Reset(ctx); err != nil {
		return outcome{}, err
	}
	if err := l.Manager.WriteFile(ctx, stackFile, stack); err != nil {
		return outcome{}, err
	}
	fmt.Printf("\nHolding %.2f CPU and %d MiB on %s, outside Swarm.\n", outsideLoad.CPUs, outsideLoad.MemoryBytes/lab.MiB, busyNode)
	if _, err := l.Node(busyNode).Hold(ctx, outsideLoad); err != nil {
		return outcome{}, err
	}
	if err := settle(ctx); err != nil {
		return outcome{}, err
	}

	fmt.Println("$", title)
	result, err := l.Manager.Run(ctx, command...)
	if err != nil {
		return outcome{}, err
	}
	fmt.Print(result.Stderr, result.Stdout)
	if result.ExitCode != 0 {
		return outcome{}, fmt.Errorf("%s exited with code %d", title, result.ExitCode)
	}
	replicas, err := l.WaitStack(ctx, stackName)
	if err != nil {
		return outcome{}, err
	}
	if err := settle(ctx); err != nil {
		return outcome{}, err
	}
	loads, err := l.Loads(ctx)
	if err != nil {
		return outcome{}, err
	}
	return outcome{title, replicas, loads}, l.Reset(ctx)
}

func settle(ctx context.Context) error {
	fmt.Printf("Measuring for %s.\n", settleTime)
	select {
	case <-time.After(settleTime):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o outcome) print(w io.Writer) error {
	fmt.Fprintf(w, "\nMeasured after %s:\n", o.title)
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NODE\tREPLICAS\tCPU\tMEMORY")
	for _, node := range o.loads {
		fmt.Fprintf(table, "%s\t%d\t", node.Name, o.replicas[node.Name])
		if node.Stale {
			fmt.Fprintln(table, "unknown\tunknown")
			continue
		}
		used, capacity := node.Used, node.Capacity
		fmt.Fprintf(table, "%3.0f%% of %.1f\t%3.0f%% of %d MiB\n",
			100*used.CPUs/capacity.CPUs, capacity.CPUs,
			100*float64(used.MemoryBytes)/float64(capacity.MemoryBytes), capacity.MemoryBytes/lab.MiB)
	}
	return table.Flush()
}
