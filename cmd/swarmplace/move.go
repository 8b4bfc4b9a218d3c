package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

// errNotDrained ends a drain whose plan, already printed, leaves something on the node.
var errNotDrained = noFit{errors.New("not everything can move, so nothing was moved; --force drains the node all the same, which stops what is left")}

var errNotMoved = noFit{errors.New("the replica cannot go there, so nothing was moved")}

type moveFlags struct {
	options coordinator.MoveOptions
	source  source
	format  format
	timeout timeout
}

func (f *moveFlags) register(command *cobra.Command) {
	f.source.register(command)
	f.format.register(command)
	f.timeout.register(command)
	registerPlacement(command, &f.options.Placement)
	registerSettle(command, &f.options.Settle)
	command.Flags().BoolVar(&f.options.Apply, "apply", false, "make the moves")
}

func (f *moveFlags) registerDrain(command *cobra.Command) {
	registerRoom(command, &f.options.Request.MakeRoom)
	registerParallel(command, &f.options.Parallel)
	command.Flags().BoolVar(&f.options.Force, "force", false, "drain the node even if something cannot move")
	command.Flags().BoolVar(&f.options.WithData, "with-data", false, "also move held services, with their volumes")
	f.registerData(command, "let --with-data replace the stale copies that earlier moves have left")
}

func (f *moveFlags) registerData(command *cobra.Command, overwriteUsage string) {
	data := &f.options.Data
	data.StartTimeout = coordinator.DefaultStartTimeout
	command.Flags().BoolVar(&data.Overwrite, "overwrite", false, overwriteUsage)
	command.Flags().Var((*bitRate)(&data.BitsPerSec), "bandwidth", "the most that a copy of data sends, such as 100Mbit")
	command.Flags().Var((*span)(&data.StartTimeout), "start-timeout", "how long a service may take to turn healthy on its new copy")
}

func registerRoom(command *cobra.Command, makeRoom *bool) {
	command.Flags().BoolVar(makeRoom, "make-room", false, "let other services' replicas move, or yield, so that this fits")
}

func registerParallel(command *cobra.Command, moves *int) {
	*moves = coordinator.DefaultParallel
	command.Flags().Var((*count)(moves), "parallel", "the most moves that are under way at once")
}

func registerSettle(command *cobra.Command, settle *time.Duration) {
	*settle = 5 * time.Second
	command.Flags().Var((*span)(settle), "settle", "how long a new task must stay up to count as running")
}

func registerMinGain(command *cobra.Command, points *float64) {
	*points = 10
	command.Flags().Var((*percent)(points), "min-gain", "points of load that a move must take off the fuller node")
}

// count is a flag for a whole number from 1.
type count int

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (c *count) Type() string   { return "number" }

func (c *count) Set(text string) error {
	value, err := strconv.Atoi(text)
	if err != nil || value < 1 {
		return errors.New("give a whole number from 1")
	}
	*c = count(value)
	return nil
}

func (a *app) rebalanceCommand() *cobra.Command {
	var flags moveFlags
	command := &cobra.Command{
		Use:   "rebalance [STACK...]",
		Short: "Show the fewest moves that relieve nodes and restore rules; --apply makes them",
		Example: `  swarmplace rebalance
  swarmplace rebalance shop --apply --max-moves 2`,
		RunE: func(command *cobra.Command, stacks []string) error {
			flags.options.Stacks = stacks
			return a.move(command.Context(), &flags)
		},
	}
	flags.register(command)
	registerParallel(command, &flags.options.Parallel)
	registerMinGain(command, &flags.options.Request.MinGainPercent)
	command.Flags().Var((*count)(&flags.options.Request.MaxMoves), "max-moves", "make no more moves than this")
	return command
}

func (a *app) drainCommand() *cobra.Command {
	var flags moveFlags
	command := &cobra.Command{
		Use:   "drain NODE",
		Short: "Show how a node would be emptied; --apply does it, and sets the node to drain",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("name one node; `swarmplace nodes` lists them")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			flags.options.Drain = args[0]
			if flags.options.WithData && !command.Flags().Changed("timeout") {
				flags.timeout.span = 0 // a copy may rightly take hours
			}
			return a.move(command.Context(), &flags)
		},
	}
	flags.register(command)
	flags.registerDrain(command)
	return command
}

func (a *app) moveCommand() *cobra.Command {
	var flags moveFlags
	command := &cobra.Command{
		Use:     "move SERVICE FROM TO",
		Short:   "Show one replica's move between two nodes; --apply makes it",
		Example: "  swarmplace move shop_api small-1 big-1 --apply",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 3 || slices.Contains(args, "") {
				return errors.New("name a service, the node that a replica is on, and the node that it is to go to")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			flags.options.One = placement.Move{Service: args[0], From: args[1], To: args[2]}
			return a.move(command.Context(), &flags)
		},
	}
	flags.register(command)
	return command
}

func (a *app) activateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "activate NODE",
		Short: "Let a drained node take tasks again",
		Args:  cobra.ExactArgs(1),
	}
	return a.changes(command, func(ctx context.Context, c *coordinator.Coordinator, args []string) error {
		return c.Activate(ctx, args[0])
	})
}

func (a *app) move(ctx context.Context, flags *moveFlags) (err error) {
	if flags.options.Apply && flags.source.file != "" {
		return errFileIsReadOnly
	}
	ctx, cancel := flags.timeout.bound(ctx)
	defer cancel()
	options := flags.options
	options.Planned = func(result coordinator.MoveResult) {
		if flags.format == formatText {
			a.out.Moves(result.Plan)
			a.out.DataMoves(result.Data)
			a.out.Room(result.Room)
		}
		a.err.Warnings(render.MoveWarnings(result))
	}
	var result coordinator.MoveResult
	err = a.connected(ctx, flags.source, func(c *coordinator.Coordinator) (err error) {
		result, err = c.Move(ctx, options)
		return err
	})
	steps := len(result.Plan.Steps)
	if err != nil && result.Made < steps && (steps > 1 || len(result.Data) == 0) {
		made := slices.DeleteFunc(slices.Clone(result.WasMade), func(wasMade bool) bool { return !wasMade })
		err = fmt.Errorf("%w\n%d of %d moves were made", err, len(made), steps)
	}
	if planned := result.Plan.Strategy != ""; planned && flags.format == formatJSON {
		err = errors.Join(err, a.out.MovesJSON(result, err))
	}
	switch {
	case err != nil:
		return err
	case !result.Plan.Fits() && options.Drain == "":
		return errNotMoved
	case !result.Plan.Fits() && !options.Force:
		return errNotDrained
	case options.Apply && options.Drain != "":
		a.err.Line("%s is drained. `swarmplace activate %[1]s` brings it back.", options.Drain)
	case options.Apply && len(result.Data) > 0:
		move := result.Data[0]
		a.err.Line("%s is now the home of %s. The old copy stays on %s until `swarmplace data prune --apply`.", move.To, strings.Join(move.Services, ", "), move.From)
	case !options.Apply && flags.source.file == "" && (steps > 0 || options.Drain != ""):
		a.err.Line("Nothing was changed; --apply does it.")
	}
	return nil
}

func (a *app) decisionsCommand() *cobra.Command {
	var as format
	command := &cobra.Command{
		Use:   "decisions",
		Short: "List the moves that were made, proposed or held back, with their reasons",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.connected(command.Context(), source{}, func(c *coordinator.Coordinator) error {
				log, err := c.Decisions(command.Context())
				if err != nil {
					return err
				}
				return write(as, log, a.out.Decisions, a.out.DecisionsJSON)
			})
		},
	}
	as.register(command)
	return command
}
