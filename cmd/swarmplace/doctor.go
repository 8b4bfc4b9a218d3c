package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator"
)

func (a *app) doctorCommand() *cobra.Command {
	var (
		as      format
		options coordinator.DoctorOptions
		limit   timeout
	)
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host and the cluster, and say what to do about each fault",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := limit.bound(command.Context())
			defer cancel()
			findings := a.examine(ctx, options)
			if as == formatJSON {
				if err := a.out.FindingsJSON(findings); err != nil {
					return err
				}
			} else {
				a.out.Findings(findings)
			}
			if slices.ContainsFunc(findings, func(f coordinator.Finding) bool { return f.Severity == coordinator.Fault }) {
				return errors.New("there are faults; each is listed with its remedy")
			}
			return nil
		},
	}
	as.register(command)
	limit.register(command)
	command.Flags().BoolVar(&options.Fix, "fix", false, "clear what interrupted operations have left")
	command.Flags().IntVar(&options.Port, "port", agent.DefaultPort, "the agents' port")
	return command
}

func (a *app) examine(ctx context.Context, options coordinator.DoctorOptions) []coordinator.Finding {
	config, err := a.liveConfig()
	if err != nil {
		return []coordinator.Finding{{Check: "engine", Severity: coordinator.Fault, Message: err.Error(), Remedy: "do as that says"}}
	}
	defer config.Docker.Close()
	return coordinator.Doctor(ctx, config, options)
}
