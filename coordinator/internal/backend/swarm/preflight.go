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
	"github.com/moby/moby/api/types/network"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// checkAgainstCluster finds what Swarm would refuse only once part of the stack was deployed.
func (d *Deployment) checkAgainstCluster() error {
	problems := d.checkNetworks()
	for _, spec := range d.stack.Configs {
		if current := d.state.config(spec.Name); current != nil && !bytes.Equal(current.Spec.Data, spec.Data) {
			problems = append(problems, immutable("config", spec.Name))
		}
	}
	for i := range d.stack.Services {
		spec := &d.stack.Services[i]
		if err := errors.Join(d.checkIdentity(spec), d.checkReferences(spec), d.checkPorts(spec)); err != nil {
			problems = append(problems, fmt.Errorf("service %s: %w", spec.Name, err))
		}
	}
	return errors.Join(problems...)
}

func immutable(kind, name string) error {
	return fmt.Errorf("the content of %s %s has changed, which Swarm does not allow; give it a new name, such as %s_v2", kind, name, name)
}

func (d *Deployment) checkNetworks() []error {
	var problems []error
	for _, name := range d.stack.ExternalNetworks {
		switch found := d.state.network(name); {
		case !container.NetworkMode(name).IsUserDefined():
		case found == nil:
			problems = append(problems, fmt.Errorf("the external network %s does not exist; create it with `docker network create -d overlay %s`", name, name))
		case found.Scope != swarmScope:
			problems = append(problems, fmt.Errorf("the external network %s has scope %s; services need one with scope swarm, such as an overlay", name, found.Scope))
		}
	}
	for _, found := range d.state.networks {
		if _, wanted := d.stack.Networks[found.Name]; wanted && servicespec.Stack(found.Labels) != d.stack.Name {
			problems = append(problems, fmt.Errorf("the network %s exists but is not this stack's; mark it `external: true`, or rename it", found.Name))
		}
	}
	return problems
}

func (d *Deployment) checkIdentity(spec *api.ServiceSpec) error {
	if servicespec.Image(&spec.TaskTemplate) == "" {
		return errors.New("it has no image; build and push one, and name it under `image:`")
	}
	current := d.state.service(spec.Name)
	switch {
	case current == nil:
		return nil
	case servicespec.Stack(current.Spec.Labels) != servicespec.Stack(spec.Labels):
		return errors.New("a service of that name exists outside this stack; remove it, or rename one of them")
	case servicespec.IsGlobal(spec) != servicespec.IsGlobal(&current.Spec) || servicespec.IsJob(spec) != servicespec.IsJob(&current.Spec):
		return fmt.Errorf("its mode has changed, which Swarm does not allow; run `docker service rm %s` first", spec.Name)
	}
	return nil
}

func (d *Deployment) checkReferences(spec *api.ServiceSpec) error {
	for _, secret := range spec.TaskTemplate.ContainerSpec.Secrets {
		declared := slices.ContainsFunc(d.stack.Secrets, func(s api.SecretSpec) bool { return s.Name == secret.SecretName })
		if !declared && d.state.secret(secret.SecretName) == nil {
			return fmt.Errorf("the external secret %s does not exist; create it with `docker secret create`", secret.SecretName)
		}
	}
	for _, config := range spec.TaskTemplate.ContainerSpec.Configs {
		declared := slices.ContainsFunc(d.stack.Configs, func(c api.ConfigSpec) bool { return c.Name == config.ConfigName })
		if !declared && d.state.config(config.ConfigName) == nil {
			return fmt.Errorf("the external config %s does not exist; create it with `docker config create`", config.ConfigName)
		}
	}
	return nil
}

// checkPorts applies Swarm's rule that a port on the routing mesh belongs to one service alone.
func (d *Deployment) checkPorts(spec *api.ServiceSpec) error {
	if spec.EndpointSpec == nil {
		return nil
	}
	for _, port := range spec.EndpointSpec.Ports {
		for i := range d.state.services {
			other := &d.state.services[i]
			if goes := d.options.Prune && d.isLeftOver(other); !goes && other.Spec.Name != spec.Name && slices.ContainsFunc(other.Endpoint.Ports, func(p api.PortConfig) bool { return clash(port, p) }) {
				return fmt.Errorf("port %d is published by the service %s; choose another, or free it first", port.PublishedPort, other.Spec.Name)
			}
		}
	}
	return nil
}

func clash(a, b api.PortConfig) bool {
	protocol := func(p api.PortConfig) network.IPProtocol {
		if p.Protocol == "" {
			return network.TCP
		}
		return p.Protocol
	}
	bothOnHost := a.PublishMode == api.PortConfigPublishModeHost && b.PublishMode == api.PortConfigPublishModeHost
	return a.PublishedPort != 0 && a.PublishedPort == b.PublishedPort && protocol(a) == protocol(b) && !bothOnHost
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
