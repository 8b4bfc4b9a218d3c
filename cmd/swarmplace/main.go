// Command swarmplace places Docker Swarm services by live load.
package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/settings"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/keys"
)

// The exit codes.
const (
	exitOK = iota
	exitFailed
	exitBadInput
	exitNoFit
)

// noFit ends a command whose plan, already printed, has a refused service.
type noFit struct{ error }

var errNoFit = noFit{errors.New("the stack does not fit, so none of it was deployed")}

func main() {
	// With SIGPIPE caught, a closed pipe cannot kill a deploy while a service is narrowed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, out: render.NewOutput(stdout), err: render.NewOutput(stderr)}
	a.args = a.asPlugin(args)
	root := a.rootCommand()
	root.SetArgs(a.args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	a.err.Error(err)
	switch {
	case !a.started:
		a.err.Line("See `%s --help`.", command.CommandPath())
		return exitBadInput
	case errors.As(err, &noFit{}):
		return exitNoFit
	case badinput.Is(err):
		return exitBadInput
	}
	return exitFailed
}

// app is what the commands share.
type app struct {
	stdin      io.Reader
	out, err   render.Output
	engine     engineFlags
	configPath string
	// args is the command line, without dockerArgs, which are those before the plug-in's name.
	args, dockerArgs []string
	isPlugin         bool
	// agent is what the flags of the agent command fill in.
	agent *agentSettings
	// started says that the command line was accepted, so that an error is not one of usage.
	started bool
	quiet   bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "swarmplace",
		Short: "Place Docker Swarm services by live load",
		Long: `swarmplace deploys stacks as docker stack deploy does, but chooses each
replica's node by its size and its real load.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			a.started = true
			a.quiet, _ = command.Flags().GetBool("quiet") // most commands have no such flag
			if command.Name() != "agent" {
				// The agent reloads on this signal.
				ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGHUP)
				cobra.OnFinalize(stop)
				command.SetContext(ctx)
			}
			return badinput.Mark(a.applySettings(command))
		},
	}
	if a.isPlugin {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "docker " + pluginName}
	}
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "`file` of settings (default "+defaultConfigPath+")")
	root.SetIn(a.stdin)
	root.SetOut(a.out)
	root.SetErr(a.err)
	a.engine.register(root.PersistentFlags())

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Stacks:", a.deployCommand(), a.planCommand(), a.runCommand(), a.simulateCommand(), a.configCommand(), a.scaleCommand(), a.autoscaleCommand(), a.rollbackCommand(), a.removeCommand(), a.dataCommand())
	group("The cluster:", a.nodesCommand(), a.tasksCommand(), a.logsCommand(), a.eventsCommand(), a.explainCommand(), a.trafficCommand(), a.snapshotCommand(), a.strategyCommand())
	group("Moving what runs:", a.rebalanceCommand(), a.moveCommand(), a.drainCommand(), a.activateCommand(), a.maintainCommand(), a.decisionsCommand(), a.adviseCommand())
	group("Hosts:", a.initCommand(), a.rotateCommand(), a.agentCommand(), a.doctorCommand(), a.sweepCommand(), a.releaseCommand())
	root.AddCommand(a.versionCommand(), a.pluginMetadataCommand(), manCommand())
	return root
}

const defaultConfigPath = keys.DefaultDir + "/config.yml"

// sharedSettings hold for every command that has such a flag. Those that make one act, such as --apply, are never settings.
var sharedSettings = []string{
	"agent", "budget", "ceiling", "dir", "goal", "min-gain", "overcommit", "port", "require-live", "resolve-image", "settle", "socket", "strategy", "timeout",
}

// applySettings gives the flags that the command line left alone their values from the environment, and then from the file.
func (a *app) applySettings(command *cobra.Command) error {
	if slices.Contains([]string{"version", "completion", "help", "man", cobra.ShellCompRequestCmd}, topName(command)) {
		return nil
	}
	known := slices.Clone(sharedSettings)
	agentCommand, _, _ := command.Root().Find([]string{"agent"})
	agentCommand.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && !slices.Contains(known, flag.Name) {
			known = append(known, flag.Name)
		}
	})
	given, warnings, err := settings.Read(settings.Sources{
		Path: cmp.Or(a.configPath, os.Getenv("SWARMPLACE_CONFIG")), DefaultPath: defaultConfigPath, Environ: os.Environ(),
	}, known)
	// A simulation must give the same result on every host.
	if a.err.Warnings(warnings); err != nil || topName(command) == "simulate" {
		return err
	}
	for _, setting := range given {
		flag := command.Flags().Lookup(setting.Name)
		if flag == nil || flag.Changed || command != agentCommand && !slices.Contains(sharedSettings, setting.Name) {
			continue
		}
		if err := setting.Apply(flag); err != nil {
			return err
		}
	}
	return nil
}

func topName(command *cobra.Command) string {
	for command.HasParent() && command.Parent().HasParent() {
		command = command.Parent()
	}
	return command.Name()
}
