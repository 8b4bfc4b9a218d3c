package swarm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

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
		!slices.ContainsFunc(t.stack.Services, func(spec api.ServiceSpec) bool { return spec.Name == service.Spec.Name })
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
