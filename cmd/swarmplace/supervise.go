package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/keys"
)

// supervise runs the agent until ctx ends, and starts it afresh on SIGHUP if the new settings are sound.
func (a *app) supervise(ctx context.Context) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	for before := (*app)(nil); ; {
		switch next, err := a.runUntilReloaded(ctx, hangUps); {
		case err != nil && before != nil && ctx.Err() == nil:
			// Only a try shows whether an address can be listened on.
			before.logger().Error("going back to the settings before", "error", err)
			a, before = before, nil
		case err != nil || next == nil:
			return err
		default:
			a, before = next, a
		}
	}
}

// runUntilReloaded returns the settings to go on with, or none if the agent has ended.
func (a *app) runUntilReloaded(ctx context.Context, hangUps <-chan os.Signal) (*app, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- a.runAgent(ctx) }()
	for {
		select {
		case err := <-ended:
			return nil, err
		case <-hangUps:
		}
		next, err := a.reread()
		if err != nil {
			a.logger().Error("the settings stay as they were", "error", err)
			continue
		}
		tellSystemd(daemon.SdNotifyReloading)
		next.logger().Info("reloading")
		stop()
		return next, <-ended
	}
}

// reread parses the command line again, over the file as it is now.
func (a *app) reread() (*app, error) {
	next := &app{stdin: a.stdin, out: a.out, err: a.err, args: a.args, dockerArgs: a.dockerArgs}
	command, flags, err := next.rootCommand().Find(a.args)
	if err == nil {
		err = command.ParseFlags(flags)
	}
	if err == nil {
		err = next.applySettings(command)
	}
	if err != nil {
		return nil, err
	}
	serve, err := next.newAgent()
	if err != nil {
		return nil, err
	}
	return next, serve.Docker.Close()
}

// newAgent returns all that is needed to run one, or what is wrong with the settings.
func (a *app) newAgent() (coordinator.ServeConfig, error) {
	config, serve := a.agent.config, a.agent.serve
	docker, err := a.docker()
	if err == nil {
		docker, err = engineapi.Passive(docker, dockerHeaders())
	}
	if err != nil {
		return serve, err
	}
	config.Engine, config.KeyPath, config.Logger = docker, filepath.Join(a.engine.dir, keys.AgentFile), a.logger()
	if a.agent.coordinates {
		config.OperatorKeyPath = a.operatorKey()
	}
	serve.Docker, serve.Socket, serve.StateDir, serve.OperatorKeyPath, serve.Logger = docker, a.engine.socket, config.StateDir, config.OperatorKeyPath, config.Logger
	if err = serve.Web.Validate(); err == nil {
		serve.Agent, err = agent.New(config)
	}
	if err != nil {
		return serve, errors.Join(badinput.Mark(err), docker.Close())
	}
	return serve, nil
}

func (a *app) runAgent(ctx context.Context) error {
	serve, err := a.newAgent()
	if err != nil {
		return err
	}
	defer serve.Docker.Close()
	serve.Ready = func() { tellSystemd(daemon.SdNotifyReady) }
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve.Agent.Run(ctx) })
	group.Go(func() error { return coordinator.Serve(ctx, serve) })
	group.Go(func() error {
		a.feedWatchdog(ctx, serve.Agent)
		return nil
	})
	return group.Wait()
}

// feedWatchdog stops if the socket does not answer, or sampling hangs. An engine that is away is no reason.
func (a *app) feedWatchdog(ctx context.Context, host *agent.Agent) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(limit / 4):
		}
		_, _, hasSample := host.Link().Sample()
		if runs, err := coordinator.CheckAgent(ctx, a.engine.socket); err == nil || runs && !hasSample {
			tellSystemd(daemon.SdNotifyWatchdog)
		}
	}
}

func tellSystemd(state string) {
	_, _ = daemon.SdNotify(false, state) // if it is not heard, systemd says so
}

// logger leaves times to the journal, and gives it each line's priority.
func (a *app) logger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(a.agent.logLevel)) // the flag takes no other
	options, out := &slog.HandlerOptions{Level: level}, io.Writer(a.err)
	if isJournal, _ := journal.StderrIsJournalStream(); isJournal {
		out = prioritised{out}
		options.ReplaceAttr = func(_ []string, attribute slog.Attr) slog.Attr {
			if attribute.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attribute
		}
	}
	if a.agent.logFormat == formatJSON {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// prioritised starts each of slog's lines, whose first field is the level, with the journal's code for that.
type prioritised struct{ io.Writer }

func (p prioritised) Write(line []byte) (int, error) {
	const levelWithin = len(`{"level":"ERROR"`)
	priority := journal.PriInfo
	for level, code := range map[string]journal.Priority{"ERROR": journal.PriErr, "WARN": journal.PriWarning, "DEBUG": journal.PriDebug} {
		if bytes.Contains(line[:min(len(line), levelWithin)], []byte(level)) {
			priority = code
		}
	}
	_, err := fmt.Fprintf(p.Writer, "<%d>%s", priority, line)
	return len(line), err
}
