package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/placement"
)

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

// choose adds such a flag. Its default is the first of allowed.
func choose[T ~string](command *cobra.Command, value *T, name, usage string, allowed ...T) {
	*value = allowed[0]
	c := choice[T]{value, allowed}
	command.Flags().Var(c, name, usage+": "+strings.Join(c.words(), ", "))
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.words(), cobra.ShellCompDirectiveNoFileComp))
}

func (c choice[T]) words() []string {
	words := make([]string, len(c.allowed))
	for i, word := range c.allowed {
		words[i] = string(word)
	}
	return words
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "name" }

func (c choice[T]) Set(text string) error {
	if !slices.Contains(c.allowed, T(text)) {
		return fmt.Errorf("use one of %s", strings.Join(c.words(), ", "))
	}
	*c.value = T(text)
	return nil
}

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) register(command *cobra.Command) {
	choose(command, f, "format", "output format", formatText, formatJSON)
}

// percent is a flag from 1 to 100, with or without its sign.
type percent float64

func (p *percent) String() string { return strconv.FormatFloat(float64(*p), 'f', -1, 64) }
func (p *percent) Type() string   { return "percent" }

func (p *percent) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil || !(value >= 1 && value <= 100) {
		return fmt.Errorf("give a percentage from 1 to 100, such as %s", p)
	}
	*p = percent(value)
	return nil
}

// bitRate is a flag such as 100Mbit. Zero is none.
type bitRate int64

func (r *bitRate) Type() string { return "rate" }

func (r *bitRate) String() string {
	if *r == 0 {
		return ""
	}
	return units.ExactBitRate(int64(*r))
}

// minBitRate carries a frame of a copy well before the other side gives up on it.
const minBitRate = 100_000

func (r *bitRate) Set(text string) error {
	value, err := units.ParseBitRate(text)
	if err == nil && value < minBitRate {
		err = errors.New("give at least 100kbit, with its unit")
	}
	*r = bitRate(value)
	return err
}

// span is a flag for a duration that cannot be negative.
type span time.Duration

func (s *span) String() string { return time.Duration(*s).String() }
func (s *span) Type() string   { return "duration" }

func (s *span) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return fmt.Errorf("give a duration such as 30s or 5m")
	}
	*s = span(value)
	return nil
}

const defaultTimeout = 10 * time.Minute

// timeout bounds a command. Zero means no bound.
type timeout struct{ span }

func (t *timeout) register(command *cobra.Command) {
	t.span = span(defaultTimeout)
	command.Flags().Var(&t.span, "timeout", "give up after this long; 0s means never")
}

// withoutDefault is for a command that may rightly take hours.
func (t *timeout) withoutDefault(command *cobra.Command) {
	t.span, command.Flags().Lookup("timeout").DefValue = 0, "0s"
}

func (t *timeout) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if t.span == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, time.Duration(t.span), fmt.Errorf("timed out after %s (see --timeout)", &t.span))
}

func registerCeiling(command *cobra.Command, options *placement.Options) {
	options.CeilingPercent = 80
	command.Flags().Var((*percent)(&options.CeilingPercent), "ceiling", "load to stay under where possible; 10 points less on managers")
}

// write prints a value in the chosen format.
func write[T any](as format, value T, text func(T), json func(T) error) error {
	if as == formatJSON {
		return json(value)
	}
	text(value)
	return nil
}

// band is a flag such as 20-80.
type band placement.Band

func (b *band) Type() string { return "min-max" }

func (b *band) String() string {
	if *b == (band{}) {
		return ""
	}
	return fmt.Sprintf("%v-%v", b.MinPercent, b.MaxPercent)
}

func (b *band) Set(text string) error {
	low, high, _ := strings.Cut(strings.ReplaceAll(text, "%", ""), "-")
	var lowErr, highErr error
	b.MinPercent, lowErr = strconv.ParseFloat(low, 64)
	b.MaxPercent, highErr = strconv.ParseFloat(high, 64)
	if lowErr != nil || highErr != nil || b.MaxPercent == 0 {
		return fmt.Errorf("give two percentages, such as 20-80")
	}
	return nil
}

func registerPlacement(command *cobra.Command, options *placement.Options) {
	registerCeiling(command, options)
	flags := command.Flags()
	choose(command, &options.Strategy, "strategy", "how to choose among the feasible nodes (default: the cluster's, else auto)", placement.Strategies()...)
	options.Strategy, flags.Lookup("strategy").DefValue = "", ""
	choose(command, &options.Goal, "goal", "what auto optimises", placement.Balance, placement.Pack)
	flags.Func("budget", "search for this `duration` on all cores, instead of a fixed number of steps; 0s means not at all", func(text string) error {
		options.Budget = new(time.Duration)
		return (*span)(options.Budget).Set(text)
	})
	flags.Uint64Var(&options.Seed, "seed", 1, "seed for the strategies that use randomness")
	flags.BoolVar(&options.Overcommit, "overcommit", false, "place replicas even where their memory or disk demand is not free")
	flags.Var((*band)(&options.SAPSO.CPUBand), "cpu-band", "sa-pso and hybrid: CPU load to stay between (default 20-80)")
	flags.Var((*band)(&options.SAPSO.MemoryBand), "memory-band", "sa-pso and hybrid: memory load to stay between (default 30-80)")
	flags.IntVar(&options.SAPSO.Particles, "particles", 0, "sa-pso and hybrid: size of the swarm (default: by the number of nodes)")
	flags.IntVar(&options.SAPSO.Iterations, "iterations", 0, "sa-pso and hybrid: steps per replica (default 50)")
	flags.Float64Var(&options.SAPSO.Temperature, "temperature", 0, "sa-pso and hybrid: temperature at which annealing starts")
	command.PreRunE = func(*cobra.Command, []string) error { return badinput.Mark(options.Validate()) }
}

func registerSince(command *cobra.Command, since *time.Time) {
	command.Flags().Func("since", "start at this `time`, such as 10m, 2026-01-02 or 2026-01-02T15:04:05Z", func(text string) error {
		if ago, err := time.ParseDuration(text); err == nil {
			*since = time.Now().Add(-ago)
			return nil
		}
		if days, err := model.ParseDuration(text); err == nil {
			*since = time.Now().Add(-time.Duration(days))
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", time.DateOnly} {
			if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				*since = at
				return nil
			}
		}
		return errors.New("give a duration such as 10m or 2d, or a time such as 2026-01-02T15:04:05Z")
	})
}
