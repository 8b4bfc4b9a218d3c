package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

const project = "swarmplace-lab"

// ErrNoEngine means that this machine has no Docker engine that can host the lab.
var ErrNoEngine = errors.New("the lab needs a running Docker engine on this Linux machine")

// machine is the host's own engine and the lab's locked folder on the host.
type machine struct {
	engine *client.Client
	dir    string
	lock   *os.File
	log    io.Writer
}

func openMachine(ctx context.Context, log io.Writer) (*machine, error) {
	engine, err := localEngine(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	m := &machine{engine: engine, dir: filepath.Join(os.TempDir(), project), log: log}
	m.lock, err = lockDir(ctx, m.dir, func() { m.say("waiting for another process to finish with the lab") })
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	return m, nil
}

func localEngine(ctx context.Context) (*client.Client, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("this is " + runtime.GOOS)
	}
	engine, err := client.New(client.WithHostFromEnv())
	if err != nil {
		return nil, err
	}
	// Nodes share a folder with this process, so the engine cannot be remote, nor a node's.
	if host := engine.DaemonHost(); !strings.HasPrefix(host, "unix://") || strings.Contains(host, "/"+project+"/") {
		return nil, fmt.Errorf("DOCKER_HOST is %s; unset it", host)
	}
	_, err = engine.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	return engine, err
}

func (m *machine) close() error {
	return errors.Join(m.lock.Close(), m.engine.Close())
}

func (m *machine) say(message string) {
	fmt.Fprintln(m.log, "lab:", message)
}

// command prepares a program whose Docker calls reach the same engine as ours.
func (m *machine) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "DOCKER_HOST="+m.engine.DaemonHost())
	return cmd
}

// output runs cmd and puts what it printed into any error.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, lastLines(stdout.String()+stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// lastLines keeps about a screenful of a log for an error message.
func lastLines(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}

func projectFilter() client.Filters {
	return client.Filters{}.Add("label", "com.docker.compose.project="+project)
}

func (m *machine) containers(ctx context.Context) ([]container.Summary, error) {
	list, err := m.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: projectFilter()})
	return list.Items, err
}

// removeCluster goes by Compose's labels, so it also removes what an older compose.yml made.
func (m *machine) removeCluster(ctx context.Context) error {
	if err := removeContainers(ctx, m.engine, projectFilter()); err != nil {
		return err
	}
	return errors.Join(removeNetworks(ctx, m.engine, projectFilter()), removeVolumes(ctx, m.engine, projectFilter()))
}

func (m *machine) removeAll(ctx context.Context) error {
	m.say("removing the lab")
	if err := m.removeCluster(ctx); err != nil {
		return err
	}
	images, err := m.engine.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("reference", imageName)})
	if err != nil {
		return err
	}
	for _, image := range images.Items {
		for _, tag := range image.RepoTags {
			if !strings.HasPrefix(tag, imageName+":") {
				continue
			}
			if _, err := m.engine.ImageRemove(ctx, tag, client.ImageRemoveOptions{PruneChildren: true}); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(m.dir)
}
