package swarm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

// resourceWrite creates or relabels a network, a secret or a config.
type resourceWrite struct {
	what string
	do   func(context.Context) error
}

// resourceWrites lists what the stack's networks, secrets and configs still need.
// As with Docker, a network that exists is left as it is.
func (d *Deployment) resourceWrites() []resourceWrite {
	docker, state := d.backend.docker, d.state
	var writes []resourceWrite
	var mu sync.Mutex // guards the lists in state
	add := func(what string, do func(context.Context) error) { writes = append(writes, resourceWrite{what, do}) }

	for _, name := range slices.Sorted(maps.Keys(d.stack.Networks)) {
		if state.network(name) == nil {
			add("create network "+name, func(ctx context.Context) error {
				_, err := docker.NetworkCreate(ctx, name, d.stack.Networks[name])
				return err
			})
		}
	}
	for _, spec := range d.stack.Secrets {
		switch current := state.secret(spec.Name); {
		case current == nil:
			add("create secret "+spec.Name, func(ctx context.Context) error {
				created, err := docker.SecretCreate(ctx, client.SecretCreateOptions{Spec: spec})
				mu.Lock()
				defer mu.Unlock()
				state.secrets = append(state.secrets, api.Secret{ID: created.ID, Spec: spec})
				return err
			})
		case !maps.Equal(current.Spec.Labels, spec.Labels):
			add("relabel secret "+spec.Name, func(ctx context.Context) error {
				_, err := docker.SecretUpdate(ctx, current.ID, client.SecretUpdateOptions{Version: current.Version, Spec: spec})
				return err
			})
		}
	}
	for _, spec := range d.stack.Configs {
		switch current := state.config(spec.Name); {
		case current == nil:
			add("create config "+spec.Name, func(ctx context.Context) error {
				created, err := docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
				mu.Lock()
				defer mu.Unlock()
				state.configs = append(state.configs, api.Config{ID: created.ID, Spec: spec})
				return err
			})
		case !maps.Equal(current.Spec.Labels, spec.Labels):
			add("relabel config "+spec.Name, func(ctx context.Context) error {
				_, err := docker.ConfigUpdate(ctx, current.ID, client.ConfigUpdateOptions{Version: current.Version, Spec: spec})
				return err
			})
		}
	}
	return writes
}

func (d *Deployment) writeResources(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, write := range d.resourceWrites() {
		group.Go(func() error {
			if err := write.do(ctx); err != nil {
				return fmt.Errorf("%s: %w", write.what, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, c := range d.changes {
		d.state.linkResources(&c.spec)
	}
	return nil
}

// linkResources fills in the IDs of the secrets and configs that exist.
func (s *State) linkResources(spec *api.ServiceSpec) {
	container := spec.TaskTemplate.ContainerSpec
	for _, reference := range container.Secrets {
		if secret := s.secret(reference.SecretName); secret != nil {
			reference.SecretID = secret.ID
		}
	}
	for _, reference := range container.Configs {
		config := s.config(reference.ConfigName)
		if config == nil {
			continue
		}
		reference.ConfigID = config.ID
		if p := container.Privileges; reference.Runtime != nil && p != nil && p.CredentialSpec != nil {
			p.CredentialSpec.Config = config.ID
		}
	}
}

// findBuiltInNetworks adds Swarm's stand-ins for networks such as host. A stored
// spec names them by ID, and the list of networks leaves them out.
func (t *target) findBuiltInNetworks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, name := range t.stack.ExternalNetworks {
		if container.NetworkMode(name).IsUserDefined() {
			continue
		}
		// If this fails the service looks changed, and gets an update that restarts nothing.
		if found, err := t.backend.docker.NetworkInspect(ctx, name, client.NetworkInspectOptions{Scope: swarmScope}); err == nil {
			t.state.networks = append(t.state.networks, network.Summary{Network: found.Network.Network})
		}
	}
}
