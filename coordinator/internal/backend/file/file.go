// Package file is the backend for a cluster file. It can be planned on, and not changed.
package file

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/clusterfile"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

var errNotLive = badinput.Errorf("a cluster file can only be planned on; this needs a live cluster")

// Backend is a cluster file that has been read. It is its own only view.
type Backend struct {
	path     string
	snapshot placement.Snapshot
}

// Open reads the cluster file at path.
func Open(path string) (*Backend, error) {
	snapshot, err := clusterfile.Read(path)
	return &Backend{path, snapshot}, badinput.Mark(err)
}

// Read implements [backend.Backend].
func (b *Backend) Read(context.Context) (backend.View, error) { return b, nil }

// Lock implements [backend.Backend].
func (*Backend) Lock(context.Context, string, backend.Scope) (backend.Lock, error) {
	return nil, errNotLive
}

// Record implements [backend.Backend].
func (*Backend) Record(context.Context, ...autopilot.Decision) error { return errNotLive }

// RecordCopies implements [backend.Backend].
func (*Backend) RecordCopies(context.Context, ...backend.Copy) error { return errNotLive }

// RecordMaintenance implements [backend.Backend].
func (*Backend) RecordMaintenance(context.Context, backend.Maintenance) error { return errNotLive }

// RecordEvents implements [backend.Backend].
func (*Backend) RecordEvents(context.Context, func(*eventlog.Log)) error { return errNotLive }

// Logs implements [backend.Backend].
func (*Backend) Logs(context.Context, string, backend.LogOptions, func(backend.LogLine)) error {
	return errNotLive
}

// Sweeper implements [backend.Backend].
func (*Backend) Sweeper(string) backend.Sweeper { return nil }

// Close implements [backend.Backend].
func (*Backend) Close() {}

// Afterwards implements [backend.View]. Nothing is under way in a file.
func (b *Backend) Afterwards() (backend.View, []string) { return b, nil }

// Inventory implements [backend.View].
func (b *Backend) Inventory() backend.Inventory {
	inventory := backend.Inventory{Snapshot: b.snapshot, File: b.path, Held: map[string]bool{}}
	inventory.Nodes, inventory.Services = slices.Clone(inventory.Nodes), slices.Clone(inventory.Services)
	inventory.WritableBinds = map[string][]string{}
	for _, service := range inventory.Services {
		// A file does not say which bind mounts are read-only.
		if service.LocalData {
			inventory.WritableBinds[service.Name] = service.Binds
		}
	}
	for _, home := range inventory.Homes {
		inventory.Held[home.Service] = true
	}
	return inventory
}

// Resolve implements [backend.View]. The file stands in for the registry and for the usage history.
func (b *Backend) Resolve(_ context.Context, request backend.Request) (backend.Target, diff.Stack, error) {
	if request.Scale != nil && request.DryRun {
		return target(nil), b.scaled(request.Scale), nil
	}
	if request.Stack == nil {
		return nil, diff.Stack{}, errNotLive
	}
	models, err := request.Stack.Wanted()
	if err == nil && b.snapshot.Plain {
		err = backend.CheckPlain(request.Stack)
	}
	if err != nil {
		return nil, diff.Stack{}, badinput.Mark(err)
	}
	stack, warnings := diff.Stack{Name: request.Stack.Name, Prune: request.Prune}, request.Stack.Warnings
	if b.snapshot.Plain {
		warnings = request.Stack.PlainWarnings()
		for i, spec := range request.Stack.Services {
			models[i], _ = servicespec.PlainModel(spec, request.Stack.Networks) // its labels have been accepted
		}
	}
	running := map[string]placement.Service{}
	for _, service := range b.snapshot.Services {
		running[service.Name] = service
	}
	for _, model := range models {
		wanted := diff.Service{Model: model}
		if before, runs := running[model.Name]; runs {
			if warning := backend.KeepYield(&model, &before); warning != "" {
				warnings = append(slices.Clip(warnings), warning)
			}
			wanted = b.beside(model, before)
		}
		stack.Services = append(stack.Services, wanted)
	}
	return target(warnings), stack, nil
}

func (b *Backend) scaled(counts map[string]uint64) (stack diff.Stack) {
	for _, running := range b.snapshot.Services {
		if count, isScaled := counts[running.Name]; isScaled {
			wanted := running
			wanted.Replicas, wanted.Running, wanted.Yielded = int(count), nil, nil
			stack.Services = append(stack.Services, diff.Service{Model: wanted, Wanted: fieldsOf(wanted), Running: fieldsOf(running)})
		}
	}
	return stack
}

func (b *Backend) beside(wanted, running placement.Service) diff.Service {
	// A snapshot leaves a service's remote volumes out, and lists its plugin volumes separately.
	for _, volume := range wanted.Volumes {
		if slices.Contains(running.PluginVolumes, volume) && !wanted.AllLocal {
			wanted.PluginVolumes = append(wanted.PluginVolumes, volume)
		}
	}
	wanted.Volumes = slices.DeleteFunc(slices.Clone(wanted.Volumes), func(volume string) bool {
		isRemote := func(node placement.Node) bool { return slices.Contains(node.RemoteVolumes, volume) }
		return !wanted.AllLocal && !slices.Contains(running.Volumes, volume) && slices.ContainsFunc(b.snapshot.Nodes, isRemote)
	})
	wanted.History = running.History
	// A snapshot writes what the agents have found as a label.
	if running.Data == placement.DataShared && backend.HasSharedData(&wanted, b.snapshot.Nodes) {
		wanted.Data = placement.DataShared
	}
	if running.Image = cmp.Or(running.Image, wanted.Image); sameImage(running.Image, wanted.Image) {
		wanted.Image, wanted.Platforms = running.Image, running.Platforms
		// The image may declare a volume of its own.
		wanted.LocalData = wanted.LocalData || running.LocalData && slices.Equal(wanted.Binds, running.Binds)
	}
	return diff.Service{Model: wanted, Wanted: fieldsOf(wanted), Running: fieldsOf(running)}
}

// fieldsOf returns as much of a spec as a cluster file holds.
func fieldsOf(s placement.Service) servicespec.Fields {
	return servicespec.Fields{
		"TaskTemplate.ContainerSpec.Image":    s.Image,
		"TaskTemplate.ContainerSpec.Mounts":   fmt.Sprint(s.Volumes, s.Binds),
		"TaskTemplate.Resources.Reservations": fmt.Sprintf("%+v", s.Reserved),
		"TaskTemplate.Resources.Limits":       fmt.Sprint(s.Limit.NanoCPUs, s.Limit.MemoryBytes),
		servicespec.PlacementFields:           fmt.Sprint(s.Constraints, s.Spread, s.MaxPerNode),
		"EndpointSpec.Ports":                  fmt.Sprint(s.HostPorts),
		"UpdateConfig.Order":                  fmt.Sprint(s.StartFirst),
		"Mode.Replicated":                     fmt.Sprint(s.Replicas),
		"Labels":                              fmt.Sprint(labels.Of(s)),
	}
}

// sameImage compares a running image, which may be pinned to a digest, with a wanted one.
func sameImage(running, wanted string) bool {
	if !strings.Contains(wanted, "@") {
		running, _, _ = strings.Cut(running, "@")
	}
	return placement.ImageKey(running) == placement.ImageKey(wanted)
}

// target is the warnings about a stack.
type target []string

// Prepare implements [backend.Target]. There is no deployment, since there is no lock to apply one under.
func (t target) Prepare(_ context.Context, d diff.Diff, _ placement.Plan) (backend.Deployment, backend.Summary, error) {
	return nil, backend.Summary{Diff: d, Warnings: t, Writes: true}, nil
}
