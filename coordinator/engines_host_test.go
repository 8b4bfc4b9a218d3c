package coordinator_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/logstream"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

const (
	plainMiB = 1 << 20
	// plainPause is how long a first health check takes, and how long an engine waits before a restart.
	plainPause = 500 * time.Millisecond
	// plainLogBatch is small, so that a few lines take several answers.
	plainLogBatch = 2
)

var plainSize = metrics.Usage{NanoCPUs: 4e9, MemoryBytes: 2048 * plainMiB}

// plainContainer does what its environment says:
//
//	EXIT_AFTER=2s  exits after this long, with EXIT_CODE or 0
//	UNHEALTHY=1    fails its health check; UNHEALTHY=name does so on one host
//	PRINT=a,b      prints these lines, a millisecond apart, when it starts
//	BUSY=1         cannot be removed
type plainContainer struct {
	wire.Run
	host             string
	created, started time.Time
	// endedBeforeBoot says that the engine has started since it stopped.
	isStopped, endedBeforeBoot bool
	lines                      []logstream.Line
}

func (c *plainContainer) service() string { return c.Config.Labels[wire.ServiceLabel] }

func (c *plainContainer) env(name string) string {
	for _, pair := range c.Config.Env {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}

func (c *plainContainer) start() {
	c.started, c.isStopped, c.endedBeforeBoot = time.Now(), false, false
	for i, text := range strings.FieldsFunc(c.env("PRINT"), func(r rune) bool { return r == ',' }) {
		c.lines = append(c.lines, logstream.Line{At: c.started.Add(time.Duration(i) * time.Millisecond), Text: text})
	}
}

func (c *plainContainer) state() wire.ContainerState {
	s := wire.ContainerState{State: container.StateRunning, Age: time.Since(c.created), Up: time.Since(c.started)}
	if c.isStopped {
		s.State, s.EndedBeforeEngine = container.StateExited, c.endedBeforeBoot
		return s
	}
	if life, err := time.ParseDuration(c.env("EXIT_AFTER")); err == nil && s.Up >= life {
		s.ExitCode, _ = strconv.Atoi(c.env("EXIT_CODE"))
		policy, round := c.HostConfig.RestartPolicy, life+plainPause
		mayRetry := policy.MaximumRetryCount == 0 || int((s.Up+plainPause)/round) <= policy.MaximumRetryCount
		if !policy.IsUnlessStopped() && (!policy.IsOnFailure() || s.ExitCode == 0 || !mayRetry) {
			s.State = container.StateExited
			return s
		}
		if s.Restarts, s.Up = int(s.Up/round), s.Up%round; s.Up >= life {
			s.State = container.StateRestarting
		}
	}
	switch unhealthy := c.env("UNHEALTHY"); {
	case c.Config.Healthcheck == nil:
	case s.Up < plainPause:
		s.Health = container.Starting
	case unhealthy == "1" || unhealthy == c.host:
		s.Health = container.Unhealthy
	default:
		s.Health = container.Healthy
	}
	return s
}

func (c *plainContainer) runs() bool { return c.state().State != container.StateExited }

// plainHost is an engine with its agent. It answers as package runner does. The cluster's mutex guards it.
type plainHost struct {
	name string
	// isCutOff leaves its containers running, and isOff does not.
	isCutOff, isOff, isInSwarm bool
	// outsideBytes is memory that no task accounts for.
	outsideBytes int64
	missingPaths []string
	// maxNetworks, if set, is how many its address pools allow.
	maxNetworks *int

	held   wire.Stamp
	sealed []byte
	// containers is keyed by task ID.
	containers                map[string]*plainContainer
	networks, volumes, images map[string]bool
}

func (h *plainHost) id() string { return "id-" + h.name }

func (h *plainHost) pull(image, login string) error {
	switch {
	case h.images[image]:
	case strings.HasPrefix(image, "absent"):
		return fmt.Errorf("pull %s: manifest unknown", image)
	case strings.HasPrefix(image, "private") && login != "sesame":
		return fmt.Errorf("pull %s: unauthorized", image)
	}
	h.images[image] = true
	return nil
}

func (h *plainHost) do(c *wire.Command) (*wire.Result, error) {
	var keepErr, err error
	isStale := h.held.Lineage != c.Stamp.Lineage || h.held.Generation > c.Stamp.Generation
	if c.Keep != nil && h.held.Lineage != "" && isStale {
		keepErr = errors.New("this host holds a later state, or another cluster's")
	} else if c.Keep != nil {
		h.held, h.sealed = c.Stamp, c.Keep
	}
	result := &wire.Result{Held: h.held}
	switch {
	case c.Fetch:
		result.State = h.sealed
	case c.Survey:
		result.Survey = h.survey()
	case c.Logs != nil:
		result.Lines, result.More = h.logs(c.Logs)
	case c.Keep != nil:
	case h.held.Lineage == "" || isStale:
		result.Later = true
	case c.Run != nil:
		result.Later, err = h.run(c.Run)
	case c.RemoveNetwork != "":
		delete(h.networks, c.RemoveNetwork)
	default:
		err = h.change(c)
	}
	return result, errors.Join(keepErr, err)
}

func (h *plainHost) change(c *wire.Command) error {
	switch found := h.containers[cmp.Or(c.Stop, c.Restart, c.Remove)]; {
	case found == nil:
	case c.Stop != "":
		found.isStopped = true
	case c.Restart != "":
		found.start()
	case found.env("BUSY") != "":
		return errors.New("device or resource busy")
	default:
		delete(h.containers, c.Remove)
	}
	return nil
}

func (h *plainHost) run(run *wire.Run) (later bool, err error) {
	if err := h.pull(run.Config.Image, run.Login); err != nil {
		return false, err
	}
	for id, other := range h.containers {
		if id == run.TaskID || !other.runs() {
			continue
		}
		isTwin := other.service() == run.Config.Labels[wire.ServiceLabel] &&
			other.Config.Labels[wire.SlotLabel] == run.Config.Labels[wire.SlotLabel]
		if isTwin && run.Exclusive {
			return true, nil
		}
		for port, bindings := range run.HostConfig.PortBindings {
			if slices.Equal(other.HostConfig.PortBindings[port], bindings) {
				return false, errors.New("port is already allocated")
			}
		}
	}
	for _, network := range run.Networks {
		if network.Create == nil {
			return false, fmt.Errorf("the external network %s does not exist on this host", network.Name)
		}
		h.networks[network.Name] = true
	}
	for _, m := range run.HostConfig.Mounts {
		if m.Type == mount.TypeVolume {
			h.volumes[m.Source] = true
		}
	}
	if h.containers[run.TaskID] == nil {
		h.containers[run.TaskID] = &plainContainer{Run: *run, host: h.name, created: time.Now(), isStopped: true}
	}
	if own := h.containers[run.TaskID]; !own.runs() {
		own.start()
	}
	return false, nil
}

func (h *plainHost) survey() *wire.Survey {
	survey := &wire.Survey{Containers: map[string]wire.ContainerState{}, Networks: slices.Sorted(maps.Keys(h.networks))}
	survey.Description = swarm.NodeDescription{
		Hostname: h.name, Platform: swarm.Platform{OS: "linux", Architecture: "x86_64"},
		Resources: swarm.Resources{NanoCPUs: plainSize.NanoCPUs, MemoryBytes: plainSize.MemoryBytes},
	}
	if h.maxNetworks != nil {
		survey.SpareNetworks = new(max(0, *h.maxNetworks-len(h.networks)))
	}
	for id, c := range h.containers {
		survey.Containers[id] = c.state()
	}
	return survey
}

func (h *plainHost) logs(query *wire.LogQuery) (lines []logstream.Line, more bool) {
	if c := h.containers[query.TaskID]; c != nil {
		lines = slices.DeleteFunc(slices.Clone(c.lines), func(line logstream.Line) bool { return !line.At.After(query.After) })
	}
	if query.Tail >= 0 {
		lines = lines[max(0, len(lines)-query.Tail):]
	}
	return lines[:min(len(lines), plainLogBatch)], len(lines) > plainLogBatch
}

func (h *plainHost) load() wire.NodeLoad {
	load := wire.NodeLoad{NodeID: h.id(), Name: h.name}
	load.Capacity, load.Used.MemoryBytes = plainSize, h.outsideBytes
	load.Volumes = slices.Sorted(maps.Keys(h.volumes))
	for _, id := range slices.Sorted(maps.Keys(h.containers)) {
		if c := h.containers[id]; c.runs() {
			use := wire.ContainerLoad{Running: c.state().Up, Used: metrics.Usage{MemoryBytes: 8 * plainMiB}}
			use.ID, use.TaskID, use.Service, use.Image = id, id, c.service(), c.Config.Image
			load.Containers = append(load.Containers, use)
			load.Used.MemoryBytes += use.Used.MemoryBytes
		}
	}
	return load
}
