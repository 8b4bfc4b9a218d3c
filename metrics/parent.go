package metrics

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// configuredParent returns the engine's cgroup-parent setting, which its API does not give.
func (s *Sampler) configuredParent() string {
	flags := pflag.NewFlagSet("dockerd", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	fromFlag, file := flags.String("cgroup-parent", "", ""), flags.String("config-file", "/etc/docker/daemon.json", "")
	pid := s.files.text(path.Join(s.root, "run/docker.pid"))
	var settings struct {
		Parent string `json:"cgroup-parent"`
	}
	// The engine would not have started on flags or a file that cannot be parsed.
	_ = flags.Parse(strings.Split(s.files.text(path.Join(s.proc, pid, "cmdline")), "\x00"))
	_ = json.Unmarshal([]byte(s.files.text(path.Join(s.root, *file))), &settings)
	return cmp.Or(*fromFlag, settings.Parent)
}

// cgroupOfParent returns the path of a cgroup-parent. In a slice's name, each dash is a level.
func cgroupOfParent(parent string) string {
	name, isSlice := strings.CutSuffix(parent, ".slice")
	if !isSlice || strings.Contains(parent, "/") {
		return path.Join("/", parent)
	}
	levels, cgroup := strings.Split(name, "-"), ""
	for i := range levels {
		cgroup += "/" + strings.Join(levels[:i+1], "-") + ".slice"
	}
	return cgroup
}

// findParent notes where the engine will put containers, for as long as none runs to show it.
func (s *Sampler) findParent(ctx context.Context) {
	s.idleSlice = Usage{}
	parent := s.configuredParent()
	if parent == "" {
		return
	}
	s.parent = cgroupOfParent(parent)
	if strings.HasSuffix(parent, ".slice") && s.root == "/" && !s.hasParentCgroup() {
		s.idleSlice = sliceLimits(ctx, strings.Split(s.parent, "/")[1:])
	}
}

func (s *Sampler) hasParentCgroup() bool {
	group, err := s.tree.at(cpuCounter, s.parent)
	return err == nil && exists(group.dir)
}

const systemdTimeout = 5 * time.Second

// sliceLimits asks systemd for the tightest limits of the slices. It makes a slice's cgroup only for the first container.
func sliceLimits(ctx context.Context, slices []string) Usage {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	arguments := append([]string{"show", "--property=MemoryMax,CPUQuotaPerSecUSec", "--"}, slices...)
	printed, _ := exec.CommandContext(ctx, "systemctl", arguments...).Output() // the limits then show with the first container
	return parseSliceLimits(string(printed))
}

// parseSliceLimits leaves at zero what is "infinity".
func parseSliceLimits(printed string) (limits Usage) {
	for line := range strings.Lines(printed) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "MemoryMax":
			if bytes, err := strconv.ParseInt(value, 10, 64); err == nil {
				limits.MemoryBytes = min(cmp.Or(limits.MemoryBytes, bytes), bytes)
			}
		case "CPUQuotaPerSecUSec":
			if quota, err := time.ParseDuration(strings.NewReplacer(" ", "", "min", "m").Replace(value)); err == nil {
				limits.NanoCPUs = min(cmp.Or(limits.NanoCPUs, quota.Nanoseconds()), quota.Nanoseconds())
			}
		}
	}
	return limits
}

// withinIdleSlice fits a reading of the whole host to a slice in which nothing has run yet.
func (s *Sampler) withinIdleSlice(resource Resource, r reading) reading {
	limit := *s.idleSlice.field(resource)
	if limit == 0 || limit >= r.capacity || errors.Join(r.capacityErr, r.usedErr) != nil || s.hasParentCgroup() {
		return r
	}
	// No more is free in it than on the host.
	return reading{capacity: limit, used: max(limit-(r.capacity-r.used), 0)}
}
