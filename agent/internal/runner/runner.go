// Package runner carries out the coordinator's commands on a plain engine. It
// finds containers and networks by swarmplace's labels alone, so it can touch no others.
package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/logstream"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// Engine is the part of a Docker client that a runner uses.
type Engine interface {
	client.ContainerAPIClient
	client.NetworkAPIClient
}

// Runner acts on one engine for one cluster. It is safe for concurrent use.
type Runner struct {
	engine   Engine
	cluster  string
	stateDir string
	pull     func(ctx context.Context, image, login string) error

	// starting is held from the check of what else runs until the start, and while a network is made or removed.
	starting sync.Mutex
	mu       sync.Mutex
	held     wire.Stamp
	// inspected is keyed by container ID.
	inspected map[string]inspection
}

// New reads the stamp of the state that stateDir holds. pull fetches an image unless the engine has it.
func New(engine Engine, cluster, stateDir string, pull func(ctx context.Context, image, login string) error) (*Runner, error) {
	stateDir, err := filepath.Abs(stateDir)
	if err != nil {
		return nil, err
	}
	r := &Runner{engine: engine, cluster: cluster, stateDir: stateDir, pull: pull}
	kept, err := r.readKept()
	r.held = kept.Stamp
	return r, err
}

var errLater = errors.New("not now")

// Do returns a result even with an error. pools are the engine's own.
func (r *Runner) Do(ctx context.Context, c *wire.Command, pools []system.NetworkAddressPool) (*wire.Result, error) {
	result := &wire.Result{}
	var errs []error
	if c.Keep != nil {
		errs = append(errs, r.keep(c.Stamp, c.Keep))
	}
	result.Held = r.stamp()
	var err error
	switch {
	case c.Fetch:
		var kept keptState
		kept, err = r.readKept()
		result.Held, result.State = kept.Stamp, kept.Sealed
	case c.Survey:
		result.Survey, err = r.survey(ctx, pools)
	case c.Logs != nil:
		err = r.logs(ctx, c.Logs, result)
	case c.Keep == nil:
		err = r.change(ctx, c)
	}
	if result.Later = errors.Is(err, errLater); result.Later {
		err = nil
	}
	return result, errors.Join(append(errs, err)...)
}

func (r *Runner) change(ctx context.Context, c *wire.Command) error {
	if held := r.stamp(); held.Lineage == "" || held.Lineage != c.Stamp.Lineage || held.Generation > c.Stamp.Generation {
		return errLater
	}
	switch {
	case c.Run != nil:
		return r.run(ctx, c.Run)
	case c.Stop != "":
		return r.each(ctx, c.Stop, r.stop)
	case c.Restart != "":
		return r.each(ctx, c.Restart, func(ctx context.Context, id string) error {
			_, err := r.engine.ContainerRestart(ctx, id, client.ContainerRestartOptions{})
			return err
		})
	case c.Remove != "":
		return r.remove(ctx, c.Remove)
	case c.RemoveNetwork != "":
		return r.removeNetwork(ctx, c.RemoveNetwork)
	}
	return errors.New("this agent does not know the command; upgrade swarmplace here")
}

// ours picks this cluster's containers or networks that also have the given labels.
func (r *Runner) ours(labels ...string) client.Filters {
	return client.Filters{}.Add("label", wire.ClusterLabel+"="+r.cluster).Add("label", labels...)
}

func (r *Runner) find(ctx context.Context, labels ...string) ([]container.Summary, error) {
	list, err := r.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: r.ours(labels...)})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return list.Items, nil
}

// each acts on a task's container, if it has one.
func (r *Runner) each(ctx context.Context, taskID string, act func(ctx context.Context, containerID string) error) error {
	found, err := r.find(ctx, wire.TaskLabel+"="+taskID)
	for _, c := range found {
		if failure := act(ctx, c.ID); !errdefs.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (r *Runner) stop(ctx context.Context, id string) error {
	_, err := r.engine.ContainerStop(ctx, id, client.ContainerStopOptions{})
	return err
}

// remove takes anonymous volumes along, as Swarm does, and leaves named ones.
func (r *Runner) remove(ctx context.Context, taskID string) error {
	err := r.each(ctx, taskID, func(ctx context.Context, id string) error {
		if err := r.stop(ctx, id); err != nil {
			return err
		}
		_, err := r.engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return err
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(r.filesOf(taskID))
}

func (r *Runner) removeNetwork(ctx context.Context, name string) error {
	r.starting.Lock()
	defer r.starting.Unlock()
	list, err := r.engine.NetworkList(ctx, client.NetworkListOptions{Filters: r.ours()})
	for _, network := range list.Items {
		if network.Name == name {
			_, err = r.engine.NetworkRemove(ctx, network.ID, client.NetworkRemoveOptions{})
		}
	}
	return err
}

// maxLogBytes is how much output one answer carries.
const maxLogBytes = 1 << 20

func (r *Runner) logs(ctx context.Context, query *wire.LogQuery, result *wire.Result) error {
	return r.each(ctx, query.TaskID, func(ctx context.Context, id string) error {
		found, err := r.engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		if err != nil {
			return err
		}
		ctx, enough := context.WithCancel(ctx)
		defer enough()
		since := query.After
		if !since.IsZero() {
			since = since.Add(time.Nanosecond)
		}
		stream, err := r.engine.ContainerLogs(ctx, id, logstream.Options(since, query.Tail))
		if err != nil {
			return err
		}
		defer stream.Close()
		const lineOverheadBytes = 64
		size := 0
		err = logstream.Read(stream, found.Container.Config.Tty, func(line logstream.Line) {
			// The next query starts after the last line's time, so lines of the same time stay together.
			if result.More = result.More || size > maxLogBytes && line.At.After(result.Lines[len(result.Lines)-1].At); result.More {
				enough()
				return
			}
			result.Lines, size = append(result.Lines, line), size+len(line.Text)+lineOverheadBytes
		})
		if result.More {
			return nil
		}
		return err
	})
}
