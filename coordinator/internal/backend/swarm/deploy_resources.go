package swarm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// checkAgainstCluster finds what Swarm would refuse only once part of the stack was deployed.
func (t *target) checkAgainstCluster() error {
	problems := t.checkNetworks()
	for _, spec := range t.stack.Configs {
		if current := t.state.config(spec.Name); current != nil && !bytes.Equal(current.Spec.Data, spec.Data) {
			problems = append(problems, immutable("config", spec.Name))
		}
	}
	for i := range t.stack.Services {
		spec := &t.stack.Services[i]
		if err := errors.Join(t.checkReferences(spec), t.checkPorts(spec)); err != nil {
			problems = append(problems, fmt.Errorf("service %s: %w", spec.Name, err))
		}
	}
	return errors.Join(problems...)
}

func immutable(kind, name string) error {
	return fmt.Errorf("the content of %s %s has changed, which Swarm does not allow; give it a new name, such as %s_v2", kind, name, name)
}

func (t *target) checkNetworks() []error {
	var problems []error
	for _, name := range t.stack.ExternalNetworks {
		switch found := t.state.network(name); {
		case !container.NetworkMode(name).IsUserDefined():
		case found == nil:
			problems = append(problems, fmt.Errorf("the external network %s does not exist; create it with `docker network create -d overlay %s`", name, name))
		case found.Scope != swarmScope:
			problems = append(problems, fmt.Errorf("the external network %s has scope %s; services need one with scope swarm, such as an overlay", name, found.Scope))
		}
	}
	for _, found := range t.state.networks {
		if _, wanted := t.stack.Networks[found.Name]; wanted && servicespec.Stack(found.Labels) != t.stack.Name {
			problems = append(problems, fmt.Errorf("the network %s exists but is not this stack's; mark it `external: true`, or rename it", found.Name))
		}
	}
	return problems
}

func (t *target) checkReferences(spec *api.ServiceSpec) error {
	if servicespec.Image(&spec.TaskTemplate) == "" {
		return errors.New("it has no image; build and push one, and name it under `image:`")
	}
	for _, secret := range spec.TaskTemplate.ContainerSpec.Secrets {
		declared := slices.ContainsFunc(t.stack.Secrets, func(s api.SecretSpec) bool { return s.Name == secret.SecretName })
		if !declared && t.state.secret(secret.SecretName) == nil {
			return fmt.Errorf("the external secret %s does not exist; create it with `docker secret create`", secret.SecretName)
		}
	}
	for _, config := range spec.TaskTemplate.ContainerSpec.Configs {
		declared := slices.ContainsFunc(t.stack.Configs, func(c api.ConfigSpec) bool { return c.Name == config.ConfigName })
		if !declared && t.state.config(config.ConfigName) == nil {
			return fmt.Errorf("the external config %s does not exist; create it with `docker config create`", config.ConfigName)
		}
	}
	return nil
}

// checkPorts applies Swarm's rule that a port on the routing mesh belongs to one service alone.
func (t *target) checkPorts(spec *api.ServiceSpec) error {
	if spec.EndpointSpec == nil {
		return nil
	}
	for _, port := range spec.EndpointSpec.Ports {
		for i := range t.state.services {
			other := &t.state.services[i]
			clashes := slices.ContainsFunc(other.Endpoint.Ports, func(p api.PortConfig) bool { return clash(port, p) })
			if clashes && other.Spec.Name != spec.Name && !t.isPruned(other) {
				return fmt.Errorf("port %d is published by the service %s; choose another, or free it first", port.PublishedPort, other.Spec.Name)
			}
		}
	}
	return nil
}

func (t *target) isPruned(service *api.Service) bool {
	return t.request.Prune && t.stack.Name != "" && servicespec.Stack(service.Spec.Labels) == t.stack.Name &&
		!slices.ContainsFunc(t.stack.Services, func(s api.ServiceSpec) bool { return s.Name == service.Spec.Name })
}

func clash(a, b api.PortConfig) bool {
	bothOnHost := servicespec.IsHostMode(a) && servicespec.IsHostMode(b)
	return a.PublishedPort != 0 && a.PublishedPort == b.PublishedPort && servicespec.Protocol(a) == servicespec.Protocol(b) && !bothOnHost
}

// checkSecrets fails if a secret's content differs from the one in the Swarm.
//
// Swarm never returns a secret, but it compares the content of an update before
// the version. An update at a version that cannot exist is therefore always
// refused, and the kind of refusal is the answer.
func (d *Deployment) checkSecrets(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, spec := range d.stack.Secrets {
		current := d.state.secret(spec.Name)
		if current == nil {
			continue
		}
		_, err := d.backend.docker.SecretUpdate(ctx, current.ID, client.SecretUpdateOptions{Version: api.Version{Index: math.MaxInt64}, Spec: spec})
		switch {
		case err == nil || store.IsOutOfSequence(err):
		case strings.Contains(err.Error(), "only updates to Labels are allowed"):
			return badinput.Mark(immutable("secret", spec.Name))
		default:
			return fmt.Errorf("compare the secret %s: %w", spec.Name, err)
		}
	}
	return nil
}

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
