package main

import (
	"fmt"
	"strings"
	_ "time/tzdata" // quiet hours follow TZ in an image that has no zones

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

// agentSettings are the agent command's flags.
type agentSettings struct {
	config      agent.Config
	serve       coordinator.ServeConfig
	coordinates bool
	logFormat   format
	logLevel    string
}

func (a *app) agentCommand() *cobra.Command {
	a.agent = &agentSettings{serve: coordinator.ServeConfig{Policy: autopilot.DefaultPolicy()}}
	config, serve := &a.agent.config, &a.agent.serve
	command := &cobra.Command{
		Use:   "agent",
		Short: "Measure this host and report its load, until stopped",
		Long: `Measure this host and report its load to the managers, until stopped.
On a Swarm node it needs no flags, only the agent.key that init made.
Hosts that are in no Swarm form a cluster with --join, and one adds --coordinator.
SIGHUP makes it read its settings and keys again.`,
		Example: "  swarmplace agent --capacity network=100Mbit,disk-io=200M",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.supervise(command.Context()) },
	}
	flags := command.Flags()
	flags.StringVar(&config.StateDir, "state-dir", agent.DefaultStateDir, "`folder` for the agent's own state")
	flags.StringVar(&config.BindAddr, "bind", "", "IP `address` to listen on (default: all)")
	flags.StringVar(&config.AdvertiseAddr, "advertise", "", "IP `address` for other agents to gossip with (default: the node's Swarm address)")
	flags.IntVar(&config.Port, "port", agent.DefaultPort, "TCP and UDP port, the same on every host")
	flags.StringSliceVar(&config.Join, "join", nil, "`host` of another agent to gossip with; off a Swarm, these form the cluster")
	flags.BoolVar(&a.agent.coordinates, "coordinator", false, "coordinate a cluster of plain engines; needs operator.key")
	flags.StringToStringVar(&config.Labels, "label", nil, "node label of a plain engine, as `key=value`")
	serve.Grace = coordinator.DefaultGrace
	flags.Var((*span)(&serve.Grace), "grace", "how long a plain engine may be silent before its stateless replicas start elsewhere")
	flags.DurationVar(&config.Interval, "interval", agent.DefaultInterval, "time between samples")
	flags.StringVar(&config.HostRoot, "host-root", "", "`folder` where the host's root is mounted, for an agent in a container")
	flags.BoolVar(&config.Traffic, "traffic", false, "measure the traffic between services; needs CAP_SYS_ADMIN, CAP_NET_ADMIN and CAP_SYS_PTRACE")
	flags.Var((*capacity)(&config.Capacity), "capacity", "override what is detected: cpus, memory, network, disk or disk-io")
	flags.StringVar(&serve.Web.Address, "listen", "127.0.0.1:7948", "`address` of the dashboard, /metrics and /healthz; empty for none")
	flags.StringVar(&serve.Web.PasswordPath, "password-file", "", "`file` with their password, which any address but loopback needs")
	flags.StringVar(&serve.Web.CertPath, "tls-cert", "", "`file` with a certificate to serve them over TLS")
	flags.StringVar(&serve.Web.KeyPath, "tls-key", "", "`file` with its key")
	choose(command, &a.agent.logFormat, "log-format", "form of the log", formatText, formatJSON)
	choose(command, &a.agent.logLevel, "log-level", "least that is logged", "info", "debug", "warn", "error")
	flags.BoolVar(&serve.RestoreHolds, "restore-holds", false, "hold a service to its data again when another tool has erased the hold")
	registerAutomatic(command, serve)
	return command
}

func registerAutomatic(command *cobra.Command, serve *coordinator.ServeConfig) {
	flags, policy := command.Flags(), &serve.Policy
	choose(command, &serve.Rebalance, "rebalance", "what the leader's agent does about imbalance", coordinator.RebalanceReport, coordinator.RebalanceOn, coordinator.RebalanceOff)
	choose(command, &serve.Autoscale, "autoscale", "what the leader's agent does for services with a swarmplace.scale label", coordinator.RebalanceOn, coordinator.RebalanceReport, coordinator.RebalanceOff)
	registerShrinkAfter(command, &serve.ShrinkAfter)
	registerCeiling(command, &policy.Options)
	registerMinGain(command, &policy.MinGainPercent)
	choose(command, &policy.Options.Goal, "goal", "what automatic moves aim at", placement.Balance, placement.Pack)
	flags.Var((*span)(&policy.Sustain), "sustain", "how long a cause must last before an automatic move")
	flags.Var((*span)(&policy.CoolDown), "cool-down", "how long a service is left alone after a move")
	flags.Var((*count)(&policy.MovesPerHour), "moves-per-hour", "the most automatic moves in any hour")
	flags.Var(&policy.Quiet, "quiet-hours", "local times between which nothing moves automatically, such as 08:00-18:00")
}

// capacity is a flag of RESOURCE=AMOUNT pairs.
type capacity metrics.Usage

func (c *capacity) String() string { return "" }
func (c *capacity) Type() string   { return "resource=amount" }

func (c *capacity) Set(text string) error {
	resources := map[string]placement.Resource{
		"cpus": placement.CPU, "memory": placement.Memory, "network": placement.Network,
		"disk": placement.Disk, "disk-io": placement.DiskIO, "disk_io": placement.DiskIO,
	}
	for pair := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(pair, "=")
		resource, known := resources[strings.TrimSpace(name)]
		if !known {
			return fmt.Errorf("%q is not a resource; use cpus, memory, network, disk or disk-io", name)
		}
		amount, err := labels.ParseAmount(resource, value)
		if err != nil {
			return err
		}
		if amount == 0 {
			return fmt.Errorf("%s must be above zero; leave it out to have it detected", name)
		}
		(*placement.Resources)(c).Set(resource, amount)
	}
	return nil
}
