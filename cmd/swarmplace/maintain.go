package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/placement"
)

var errNotMaintained = noFit{errors.New("not every step can be taken, so nothing was changed; --make-room, --with-data or --force may help")}

func (a *app) maintainCommand() *cobra.Command {
	var flags moveFlags
	var line string
	options := coordinator.MaintainOptions{Steady: 20 * time.Second, NodeTimeout: 15 * time.Minute}
	command := &cobra.Command{
		Use:   "maintain NODE... --exec COMMAND",
		Short: "Show how nodes would be drained and patched in turn; --apply does it",
		Long: `For one node after another: drain it, run COMMAND, wait until the node is ready, activate it, and refill it.
COMMAND runs in a shell on this host, with SWARMPLACE_NODE and SWARMPLACE_NODE_ADDRESS set.
A run stops at its first failure, and the same command goes on from there.`,
		Example: `  swarmplace maintain --all --exec 'ssh "$SWARMPLACE_NODE_ADDRESS" "sudo apt-get -y upgrade && sudo reboot"' --apply`,
		RunE: func(command *cobra.Command, nodes []string) error {
			options.Nodes, options.Moves = nodes, flags.options
			options.Hostname, _ = os.Hostname() // without it, the engine's own node still comes last
			if line != "" {
				options.Exec = func(ctx context.Context, node placement.Node) error { return a.runFor(ctx, node, line) }
			}
			return a.maintain(command.Context(), &flags, options)
		},
	}
	flags.register(command)
	flags.timeout.withoutDefault(command)
	flags.registerDrain(command)
	set := command.Flags()
	set.Lookup("apply").Usage = "do it"
	set.BoolVar(&options.All, "all", false, "take every node")
	set.StringVar(&line, "exec", "", "shell `command` to run here for each node, once it is drained")
	set.BoolVar(&options.Restart, "restart", false, "start again from the first node, even if an earlier run has not ended")
	set.Var((*span)(&options.Steady), "steady", "how long a node must stay ready after the command, which may have begun a reboot")
	set.Var((*span)(&options.NodeTimeout), "node-timeout", "how long to wait for a node, or for its services; 0s means for ever")
	return command
}

// runFor sends the command's output to standard error, which keeps standard output for the plan.
func (a *app) runFor(ctx context.Context, node placement.Node, line string) error {
	shell := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	if runtime.GOOS == "windows" {
		shell = exec.CommandContext(ctx, "cmd", "/C", line)
	}
	shell.Env = append(os.Environ(), "SWARMPLACE_NODE="+node.Name, "SWARMPLACE_NODE_ADDRESS="+node.Address)
	shell.Stdin, shell.Stdout, shell.Stderr = a.stdin, a.err.Writer, a.err.Writer
	return shell.Run()
}

func (a *app) maintain(ctx context.Context, flags *moveFlags, options coordinator.MaintainOptions) error {
	if options.Moves.Apply && flags.source.file != "" {
		return errFileIsReadOnly
	}
	ctx, cancel := flags.timeout.bound(ctx)
	defer cancel()
	options.Planned = func(result coordinator.MaintainResult) {
		if flags.format == formatText {
			a.out.Maintenance(result)
		}
		a.err.Warnings(result.Warnings)
	}
	var result coordinator.MaintainResult
	err := a.connected(ctx, flags.source, func(c *coordinator.Coordinator) (err error) {
		result, err = c.Maintain(ctx, options)
		return err
	})
	if len(result.Steps) > 0 && flags.format == formatJSON {
		err = errors.Join(err, a.out.MaintenanceJSON(result, err))
	}
	switch {
	case err != nil:
		return err
	case !result.Fits():
		return errNotMaintained
	case options.Moves.Apply:
		a.err.Line("Every node is done.")
	case flags.source.file == "":
		a.err.Line("Nothing was changed; --apply does it.")
	}
	return nil
}

var errFileIsReadOnly = badinput.Errorf("a cluster file cannot be changed; leave out --apply, or --cluster")
