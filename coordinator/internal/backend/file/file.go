// Package file is the backend for a cluster file. It can be planned on, and not changed.
package file

import (
	"context"
	"slices"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/clusterfile"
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

// Observe implements [backend.Backend].
func (b *Backend) Observe(context.Context) (backend.View, error) { return b, nil }

// Lock implements [backend.Backend].
func (*Backend) Lock(context.Context, string, backend.Scope) (backend.Lock, error) {
	return nil, errNotLive
}

// Record implements [backend.Backend].
func (*Backend) Record(context.Context, ...autopilot.Decision) error { return errNotLive }

// Logs implements [backend.Backend].
func (*Backend) Logs(context.Context, string, backend.LogOptions, func(backend.LogLine)) error {
	return errNotLive
}

// Sweeper implements [backend.Backend].
func (*Backend) Sweeper(string) backend.Sweeper { return nil }

// Close implements [backend.Backend].
func (*Backend) Close() {}

// Inventory implements [backend.View].
func (b *Backend) Inventory() backend.Inventory {
	inventory := backend.Inventory{Snapshot: b.snapshot, File: b.path, Held: map[string]bool{}}
	inventory.Nodes, inventory.Services = slices.Clone(inventory.Nodes), slices.Clone(inventory.Services)
	for _, home := range inventory.Homes {
		inventory.Held[home.Service] = true
	}
	stackOf := map[string]string{}
	for _, service := range inventory.Services {
		if service.Stack != "" {
			inventory.StackOf, stackOf[service.Name] = stackOf, service.Stack
		}
	}
	return inventory
}
