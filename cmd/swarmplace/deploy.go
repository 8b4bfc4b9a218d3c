package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	dockercli "github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/config"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
)

// deployFlags are the flags of deploy, which plan takes too so that one can stand in for the other.
type deployFlags struct {
	stack   stackArguments
	options coordinator.Options
	source  source
	format  format
	timeout timeout

	withRegistryAuth bool
}

// registerChange adds the flags of every command that changes services.
func (f *deployFlags) registerChange(command *cobra.Command) {
	f.format.register(command)
	f.timeout.register(command)
	registerPlacement(command, &f.options.Placement)
	registerSettle(command, &f.options.Settle)
	flags := command.Flags()
	flags.BoolVarP(&f.options.Detach, "detach", "d", false, "return once every task has its node, without waiting for it to run")
	flags.BoolP("quiet", "q", false, "show no progress")
	flags.BoolVar(&f.options.Replan, "replan", false, "let running replicas move to where a new plan would put them")
	registerRoom(command, &f.options.MakeRoom)
	registerParallel(command, &f.options.Parallel)
	flags.BoolVar(&f.options.AllowTwoWriters, "allow-two-writers", false, "permit a start-first update of a service that is held to its volume")
	flags.BoolVar(&f.withRegistryAuth, "with-registry-auth", false, "give Swarm your registry logins, so that the nodes can pull")
}

func (f *deployFlags) registerPrune(command *cobra.Command) {
	command.Flags().BoolVar(&f.options.Prune, "prune", false, "remove the stack's services that this version does not have")
}

func (f *deployFlags) register(command *cobra.Command) {
	f.stack.register(command)
	f.registerChange(command)
	f.registerPrune(command)
	command.Flags().BoolVar(&f.options.Reread, "reread", false, "replace the values that running services have from a misreading of the files")
	choose(command, &f.options.ResolveImage, "resolve-image", "when to ask the registry for an image's digest and platforms", "always", "changed", "never")
}

// readLogins gives the options the logins of the docker command, credential helpers included.
func (a *app) readLogins(f *deployFlags) {
	if f.withRegistryAuth {
		logins := config.LoadDefaultConfigFile(a.err)
		f.options.RegistryAuth = func(image string) (string, error) {
			token, err := dockercli.RetrieveAuthTokenFromImage(logins, image)
			if err != nil {
				return "", err
			}
			// Sent to Swarm, a login that is none would count as a new one, and bar the service from moves.
			if login, err := authconfig.Decode(token); err == nil && login.Username+login.Password+login.Auth+login.IdentityToken+login.RegistryToken == "" {
				return "", nil
			}
			return token, nil
		}
	}
}

func (a *app) deployCommand() *cobra.Command {
	var flags deployFlags
	command := &cobra.Command{
		Use:     "deploy FILE [STACK]",
		Aliases: []string{"up"},
		Short:   "Deploy a stack by live load, and wait until it runs",
		Example: `  swarmplace deploy stack.yml
  swarmplace deploy -c stack.yml -c production.yml --prune --with-registry-auth shop`,
		RunE: func(command *cobra.Command, args []string) error {
			stack, err := a.loadDeployable(flags.stack, args)
			if err != nil {
				return err
			}
			return a.carryOut(command.Context(), &flags, func(ctx context.Context, c *coordinator.Coordinator) (coordinator.Result, error) {
				return c.Deploy(ctx, stack, flags.options)
			})
		},
	}
	flags.register(command)
	flags.source.registerLive(command)
	return command
}

// carryOut runs an operation that has a plan, and prints the plan and what came of it.
func (a *app) carryOut(ctx context.Context, flags *deployFlags, operation func(context.Context, *coordinator.Coordinator) (coordinator.Result, error)) error {
	ctx, cancel := flags.timeout.bound(ctx)
	defer cancel()
	a.readLogins(flags)
	flags.options.Planned = func(result coordinator.Result) { a.showPlan(flags, result) }
	return a.connected(ctx, flags.source, func(c *coordinator.Coordinator) error {
		result, err := operation(ctx, c)
		a.err.Warnings(render.Drifts(result))
		return a.conclude(flags, result, err)
	})
}

// showPlan prints what is due before a plan is applied. JSON waits for the outcome.
func (a *app) showPlan(flags *deployFlags, result coordinator.Result) {
	if flags.format == formatText && (!a.quiet || !result.Plan.Fits()) {
		a.out.Plan(result, flags.options.Explain)
	}
	a.err.Warnings(render.Warnings(result))
}

func (a *app) conclude(flags *deployFlags, result coordinator.Result, failure error) error {
	if planned := result.Plan.Strategy != ""; planned && flags.format == formatJSON {
		failure = errors.Join(failure, a.out.PlanJSON(result, failure))
	}
	if failure == nil && !result.Plan.Fits() {
		return errNoFit
	}
	return failure
}

func (a *app) removeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "rm STACK...",
		Aliases: []string{"remove", "down"},
		Short:   "Remove stacks, keeping their volumes, and wait until they are gone",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || slices.Contains(args, "") {
				return errors.New("name the stack to remove")
			}
			return nil
		},
	}
	command.Flags().BoolP("detach", "d", false, "accepted for scripts written for Docker; rm always waits")
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, stacks []string) error {
		var errs []error
		for _, stack := range stacks {
			found, err := c.Remove(ctx, stack)
			if errs = append(errs, err); !found && err == nil {
				a.err.Warnings([]string{"there is no stack named " + stack + ", so nothing was removed"})
			}
		}
		return errors.Join(errs...)
	})
}

func (a *app) planCommand() *cobra.Command {
	var flags deployFlags
	command := &cobra.Command{
		Use:   "plan FILE [STACK]",
		Short: "Show what deploy would do, and why, without changing anything",
		Example: `  swarmplace plan stack.yml --explain
  swarmplace plan stack.yml --cluster cluster.yml`,
		RunE: func(command *cobra.Command, args []string) error {
			stack, err := a.loadDeployable(flags.stack, args)
			if err != nil {
				return err
			}
			ctx, cancel := flags.timeout.bound(command.Context())
			defer cancel()
			a.readLogins(&flags)
			a.quiet = false
			return a.connected(ctx, flags.source, func(c *coordinator.Coordinator) error {
				result, err := c.Plan(ctx, stack, flags.options)
				if err != nil {
					return err
				}
				a.showPlan(&flags, result)
				return a.conclude(&flags, result, nil)
			})
		},
	}
	flags.register(command)
	flags.source.register(command)
	command.Flags().BoolVar(&flags.options.Explain, "explain", false, "give each node's score for each service, or the rule that rules it out")
	return command
}

func (a *app) rollbackCommand() *cobra.Command {
	var flags deployFlags
	var service string
	command := &cobra.Command{
		Use:   "rollback STACK",
		Short: "Return a stack to the version before its last change",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.carryOut(command.Context(), &flags, func(ctx context.Context, c *coordinator.Coordinator) (coordinator.Result, error) {
				if command.Flags().Changed("service") {
					return c.RollbackService(ctx, args[0], service, flags.options)
				}
				return c.Rollback(ctx, args[0], flags.options)
			})
		},
	}
	command.Flags().StringVar(&service, "service", "", "roll back only the service of this `name`")
	flags.registerChange(command)
	flags.registerPrune(command)
	flags.source.registerLive(command)
	return command
}

func (a *app) scaleCommand() *cobra.Command {
	var flags deployFlags
	replicas := map[string]uint64{}
	command := &cobra.Command{
		Use:   "scale SERVICE=REPLICAS...",
		Short: "Set services' replica counts, placing the new replicas",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a service and its count, as in `swarmplace scale shop_web=4`")
			}
			for _, arg := range args {
				name, number, _ := strings.Cut(arg, "=")
				count, err := strconv.ParseUint(number, 10, 31)
				if _, twice := replicas[name]; err != nil || name == "" || twice {
					return fmt.Errorf("%q is not SERVICE=REPLICAS with a whole number, or names a service a second time", arg)
				}
				replicas[name] = count
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			return a.carryOut(command.Context(), &flags, func(ctx context.Context, c *coordinator.Coordinator) (coordinator.Result, error) {
				return c.Scale(ctx, replicas, flags.options)
			})
		},
	}
	flags.registerChange(command)
	flags.source.registerLive(command)
	return command
}
