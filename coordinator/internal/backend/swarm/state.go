package swarm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/network"
	api "github.com/moby/moby/api/types/swarm"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// State is everything that Swarm holds, read with one call for each kind of object.
type State struct {
	backend *Backend
	// heldBy is nil if the state was read without the lock.
	heldBy   *Lock
	nodes    []api.Node
	services []api.Service
	networks []network.Summary
	secrets  []api.Secret
	configs  []api.Config
	// tasks is keyed by service ID.
	tasks map[string]swarmrules.TaskList
	// removed holds the tasks that a scale-down has taken from their services, and that have yet to stop.
	removed swarmrules.TaskList
	// steered holds the specs that Swarm has for the services being steered, by ID. In services they are clean.
	steered map[string]api.ServiceSpec
	// stopped has the IDs of the services that are stopped for a move of their data. In services they are without the label.
	stopped map[string]bool
	// nodeNames is keyed by node ID, and nodeIDs by name.
	nodeNames, nodeIDs map[string]string

	homes homes
	// homesError says why homes could not be read.
	homesError error
	// histories holds those that have been needed, by stack.
	histories map[string]history
}

// Read implements [backend.Backend].
func (b *Backend) Read(ctx context.Context) (backend.View, error) { return b.observe(ctx) }

// observe outlasts an election, which the time-out of one look may not.
func (b *Backend) observe(ctx context.Context) (*State, error) {
	for began := time.Now(); ; {
		state, err := b.look(ctx)
		if b.docker.OnElection == nil || !engineapi.HasLostLeader(err) || ctx.Err() != nil || time.Since(began) > engineapi.ElectionLimit {
			return state, err
		}
	}
}

func (b *Backend) look(ctx context.Context) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	nodes := list(ctx, group, "nodes", b.docker.NodeList)
	services := list(ctx, group, "services", b.docker.ServiceList)
	secrets := list(ctx, group, "secrets", b.docker.SecretList)
	configs := list(ctx, group, "configs", b.docker.ConfigList)
	networks := list(ctx, group, "networks", b.docker.NetworkList)
	tasks := list(ctx, group, "tasks", b.listTasks)
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s := State{backend: b, nodes: nodes.Items, services: services.Items, networks: networks.Items}
	s.secrets, s.configs = secrets.Items, configs.Items
	slices.SortFunc(s.services, func(a, b api.Service) int { return cmp.Compare(a.Spec.Name, b.Spec.Name) })
	s.tasks = swarmrules.TasksByService(*tasks, s.services)
	for _, task := range *tasks {
		if task.DesiredState == api.TaskStateRemove && !swarmrules.HasEnded(&task) {
			s.removed = append(s.removed, new(task))
		}
	}
	s.steered, s.stopped = map[string]api.ServiceSpec{}, map[string]bool{}
	for i := range s.services {
		if service := &s.services[i]; isStopped(&service.Spec) {
			s.stopped[service.ID] = true
			delete(service.Spec.Labels, stoppedLabel)
		}
		if service := &s.services[i]; steering.IsSteered(&service.Spec) {
			s.steered[service.ID] = service.Spec
			service.Spec, _ = steering.Clean(service.Spec) // a journal that cannot be read is listed among the leftovers
		}
	}
	s.homes, s.homesError = homesRecord.Read(s.configs)
	s.histories = map[string]history{}
	s.nodeNames = servicespec.NameNodes(s.nodes)
	s.nodeIDs = make(map[string]string, len(s.nodes))
	for id, name := range s.nodeNames {
		s.nodeIDs[name] = id
	}
	return &s, nil
}

// list makes one of Docker's list calls in group, with no options. The result is there once the group has ended.
func list[O, R any](ctx context.Context, group *errgroup.Group, what string, call func(context.Context, O) (R, error)) *R {
	result := new(R)
	group.Go(func() (err error) {
		if *result, err = call(ctx, *new(O)); err != nil {
			return fmt.Errorf("list the Swarm's %s: %w", what, err)
		}
		return nil
	})
	return result
}

// stored returns a service with the spec that Swarm has for it now.
func (s *State) stored(service *api.Service) *api.Service {
	spec, isSteered := s.steered[service.ID]
	if !isSteered {
		return service
	}
	stored := *service
	stored.Spec = spec
	return &stored
}

func (s *State) asStored() []api.Service {
	if len(s.steered) == 0 {
		return s.services
	}
	services := slices.Clone(s.services)
	for i := range services {
		services[i] = *s.stored(&services[i])
	}
	return services
}

func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

func (s *State) service(name string) *api.Service {
	i, found := slices.BinarySearchFunc(s.services, name, func(x api.Service, name string) int { return cmp.Compare(x.Spec.Name, name) })
	if !found {
		return nil
	}
	return &s.services[i]
}

func (s *State) spec(name string) *api.ServiceSpec {
	if service := s.service(name); service != nil {
		return &service.Spec
	}
	return nil
}

func (s *State) isReady(nodeID string) bool {
	return find(s.nodes, func(x *api.Node) bool { return x.ID == nodeID && x.Status.State == api.NodeStateReady }) != nil
}

func (s *State) secret(name string) *api.Secret {
	return find(s.secrets, func(x *api.Secret) bool { return x.Spec.Name == name })
}

func (s *State) config(name string) *api.Config {
	return find(s.configs, func(x *api.Config) bool { return x.Spec.Name == name })
}

// network finds a network by name or ID, preferring one that spans the Swarm.
func (s *State) network(name string) *network.Summary {
	named := func(x *network.Summary) bool { return x.Name == name || x.ID == name }
	return cmp.Or(find(s.networks, func(x *network.Summary) bool { return named(x) && x.Scope == swarmScope }), find(s.networks, named))
}

const swarmScope = "swarm"

func (s *State) networkDrivers() map[string]string {
	drivers := make(map[string]string, 2*len(s.networks))
	for _, n := range s.networks {
		if n.Scope == swarmScope {
			drivers[n.ID], drivers[n.Name] = n.Driver, n.Driver
		}
	}
	// The list leaves out Swarm's stand-in for the host's network.
	for i := range s.services {
		for _, attachment := range s.services[i].Spec.TaskTemplate.Networks {
			drivers[attachment.Target] = cmp.Or(drivers[attachment.Target], "host")
		}
	}
	return drivers
}
