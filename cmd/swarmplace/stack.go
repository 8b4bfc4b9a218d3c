package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/dockerrun"
)

// stackArguments is "FILE [STACK]" or "-c FILE... [STACK]".
type stackArguments struct {
	files, envFiles, profiles []string
}

func (s *stackArguments) register(command *cobra.Command) {
	command.Flags().StringSliceVarP(&s.files, "compose-file", "c", nil, "stack `file`, or - for standard input; repeat it to merge several")
	command.Flags().StringArrayVar(&s.envFiles, "env-file", nil, "`file` of variables to substitute, in place of .env; the environment outranks it")
	command.Flags().StringSliceVar(&s.profiles, "profile", nil, "Compose `profile` whose services to include")
	command.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(s.files) == 0 && len(args) == 0:
			return errors.New("name a stack file, as in `swarmplace " + command.Name() + " stack.yml`")
		case len(s.files) == 0 && len(args) > 2 || len(s.files) > 0 && len(args) > 1:
			return errors.New("too many arguments; give FILE [STACK], or -c for each of several files and then STACK")
		}
		return nil
	}
}

func (a *app) loadStack(s stackArguments, args []string) (*compose.Stack, error) {
	options := compose.Options{Files: s.files, Stdin: a.stdin, Environ: os.Environ(), EnvFiles: s.envFiles, Profiles: s.profiles}
	if len(options.Files) == 0 {
		options.Files, args = args[:1], args[1:]
	}
	if len(args) > 0 {
		options.Name = args[0]
	}
	stack, err := compose.Load(options)
	return stack, badinput.Mark(err)
}

// loadDeployable also refuses a stack that can be printed but not deployed.
func (a *app) loadDeployable(s stackArguments, args []string) (*compose.Stack, error) {
	stack, err := a.loadStack(s, args)
	if err == nil {
		_, err = stack.Wanted()
	}
	// Docker would refuse, and a forgotten name deploys a second copy.
	showsName := func(typed string) bool { return strings.HasPrefix(filepath.Base(typed), stack.Name) }
	if err == nil && !slices.ContainsFunc(slices.Concat(args, s.files), showsName) {
		a.err.Line("The stack is %s. For another name, add it after the file.", stack.Name)
	}
	return stack, badinput.Mark(err)
}

func (a *app) configCommand() *cobra.Command {
	var arguments stackArguments
	command := &cobra.Command{
		Use:   "config FILE [STACK]",
		Short: "Print a stack as resolved, without an engine",
		RunE: func(_ *cobra.Command, args []string) error {
			if slices.Equal(arguments.files, []string{"-"}) && len(args) == 0 || slices.Equal(args, []string{"-"}) {
				args = append(args, "stdin") // the name does not show in what is printed
			}
			stack, err := a.loadStack(arguments, args)
			if err != nil {
				return err
			}
			a.err.Warnings(stack.Warnings)
			text, err := stack.YAML()
			if err == nil {
				_, err = a.out.Write(text)
			}
			return err
		},
	}
	arguments.register(command)
	return command
}

func (a *app) runCommand() *cobra.Command {
	var (
		flags     deployFlags
		container dockerrun.Flags
	)
	command := &cobra.Command{
		Use:   "run [FLAGS] IMAGE [ARGUMENT...]",
		Short: "Place one container on a cluster of plain engines",
		Long: `Place one container, with the common flags of docker run, and wait until it runs.
It always runs in the background; ps, logs and rm take its name.`,
		Example: `  swarmplace run --name db -m 1G -e constraint:storage==ssd postgres:17
  swarmplace run -p 80:80 -e 'affinity:container!=~db' nginx:1.27`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name an image")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			if _, err := container.Stack(args, dockerrun.Cluster{}); err != nil {
				return badinput.Mark(err)
			}
			// With docker run, -d returns once the container has started.
			flags.options.Detach = false
			return a.carryOut(command.Context(), &flags, func(ctx context.Context, c *coordinator.Coordinator) (coordinator.Result, error) {
				cluster, err := c.Observe(ctx)
				if err != nil {
					return coordinator.Result{}, err
				}
				if !cluster.Snapshot.Plain {
					return coordinator.Result{}, badinput.Errorf("run is for plain engines, and this is a Swarm; put the service in a stack file, and deploy that")
				}
				stack, err := container.Stack(args, dockerrun.Cluster{Snapshot: cluster.Snapshot, Labels: cluster.ContainerLabels})
				if err == nil && slices.Contains(cluster.Stacks, stack.Name) {
					err = errors.New("a stack has the name " + stack.Name + "; choose another")
				}
				if err != nil {
					return coordinator.Result{}, badinput.Mark(err)
				}
				return c.Deploy(ctx, stack, flags.options)
			})
		},
	}
	flags.registerChange(command)
	flags.source.registerLive(command)
	container.Register(command.Flags())
	command.Flags().Lookup("detach").Usage = "accepted, since the container always runs in the background"
	command.Flags().SetInterspersed(false)
	return command
}
