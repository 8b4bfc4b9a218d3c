package memswarm

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/identity"
	"github.com/moby/swarmkit/v2/manager/allocator/networkallocator"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// anyDriver accepts every network driver, since none is ever run.
type anyDriver struct{}

func (anyDriver) ValidateNetworkDriver(*api.Driver) error        { return nil }
func (anyDriver) ValidateIngressNetworkDriver(*api.Driver) error { return nil }
func (anyDriver) ValidateIPAMDriver(*api.Driver) error           { return nil }

func builtInNetworks() []*api.Network {
	networks := []*api.Network{{ID: identity.NewID(), Spec: api.NetworkSpec{
		Annotations:  api.Annotations{Name: "ingress"},
		DriverConfig: &api.Driver{Name: "overlay"},
		Ingress:      true,
	}}}
	for _, name := range []string{"bridge", "host"} {
		networks = append(networks, &api.Network{ID: identity.NewID(), Spec: api.NetworkSpec{
			Annotations:  api.Annotations{Name: name, Labels: map[string]string{networkallocator.PredefinedLabel: "true"}},
			DriverConfig: &api.Driver{Name: name},
		}})
	}
	return networks
}

// describeNetwork shows a network as if it had been allocated just as its spec asks.
func describeNetwork(n api.Network) network.Inspect {
	n.DriverState, n.IPAM = n.Spec.DriverConfig, n.Spec.IPAM
	return convert.BasicNetworkFromGRPC(n)
}

// listNetworks leaves out Swarm's stand-ins for bridge and host, as the engine does. There are no local networks.
func (s *Swarm) listNetworks(r *http.Request) ([]network.Inspect, error) {
	args, err := readFilters(r, "driver", "scope")
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListNetworks(r.Context(), &api.ListNetworksRequest{})
	if err != nil {
		return nil, err
	}
	networks := []network.Inspect{}
	for _, stored := range found.Networks {
		n := describeNetwork(*stored)
		matches := args.Match("id", n.ID) && args.Match("name", n.Name) && args.MatchKVList("label", n.Labels) &&
			args.ExactMatch("driver", n.Driver) && args.ExactMatch("scope", n.Scope)
		if matches && n.Labels[networkallocator.PredefinedLabel] == "" {
			networks = append(networks, n)
		}
	}
	return networks, nil
}

func (s *Swarm) inspectNetwork(r *http.Request) (network.Inspect, error) {
	stored, err := fetch(s, "network", r.PathValue("id"), store.FindNetworks)
	if err != nil {
		return network.Inspect{}, err
	}
	return describeNetwork(*stored), nil
}

func (s *Swarm) createNetwork(r *http.Request) (string, error) {
	body, err := readBody[network.CreateRequest](r)
	if err != nil {
		return "", err
	}
	body.Driver = cmp.Or(body.Driver, "overlay")
	spec := convert.BasicNetworkCreateToGRPC(body)
	created, err := overWire(r, s.control.CreateNetwork, &api.CreateNetworkRequest{Spec: &spec})
	if errors.Is(err, store.ErrNameConflict) {
		return "", refusal{http.StatusConflict, fmt.Sprintf("network with name %s already exists", body.Name)}
	}
	if err != nil {
		return "", err
	}
	return created.Network.ID, nil
}

func (s *Swarm) removeNetwork(r *http.Request) (string, error) {
	id, err := lookUp(s, "network", r.PathValue("id"), store.FindNetworks)
	if err != nil {
		return "", err
	}
	_, err = s.control.RemoveNetwork(r.Context(), &api.RemoveNetworkRequest{NetworkID: id})
	return id, err
}
