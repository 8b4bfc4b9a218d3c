package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func (a *app) logsCommand() *cobra.Command {
	var timestamps bool
	options := coordinator.LogOptions{Tail: -1}
	command := &cobra.Command{
		Use:   "logs SERVICE",
		Short: "Print what a service's tasks have printed, from all nodes",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			err := a.connected(ctx, source{}, func(c *coordinator.Coordinator) error {
				return c.Logs(ctx, args[0], options, func(line coordinator.LogLine) {
					// A task's output goes through as it is, as it does with docker logs.
					if timestamps {
						fmt.Fprint(a.out, line.At.Format(time.RFC3339Nano), " ")
					}
					fmt.Fprintf(a.out, "%s@%s | %s\n", line.Task, wire.Text(line.Node), line.Text)
				})
			})
			if options.Follow && ctx.Err() != nil {
				return nil //nolint:nilerr // An interrupt is how following ends.
			}
			return err
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "keep printing until interrupted")
	flags.BoolVarP(&timestamps, "timestamps", "t", false, "start each line with its time")
	flags.FuncP("tail", "n", "start with this `number` of each task's last lines (default: all)", func(text string) (err error) {
		if options.Tail, err = strconv.Atoi(strings.Replace(text, "all", "-1", 1)); err != nil {
			return errors.New("give a number of lines, or all")
		}
		return nil
	})
	flags.Func("since", "start at this `time`, such as 10m or 2026-01-02T15:04:05Z", func(text string) (err error) {
		if ago, err := time.ParseDuration(text); err == nil {
			options.Since = time.Now().Add(-ago)
		} else if options.Since, err = time.Parse(time.RFC3339, text); err != nil {
			return errors.New("give a duration such as 10m, or a time such as 2026-01-02T15:04:05Z")
		}
		return nil
	})
	return command
}
