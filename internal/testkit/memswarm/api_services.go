package memswarm

import (
	"errors"
	"net/http"

	engine "github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/api/defaults"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// RegistryLogin returns the login stored with a service, which the API never shows.
func (s *Swarm) RegistryLogin(service string) string {
	found, err := fetch(s, "service", service, store.FindServices)
	s.check(err)
	if err != nil || found.Spec.Task.GetContainer().PullOptions == nil {
		return ""
	}
	return found.Spec.Task.GetContainer().PullOptions.RegistryAuth
}

func (s *Swarm) listServices(r *http.Request) ([]engine.Service, error) {
	args, err := readFilters(r)
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListServices(r.Context(), &api.ListServicesRequest{Filters: &api.ListServicesRequest_Filters{
		IDPrefixes:   args.Get("id"),
		NamePrefixes: args.Get("name"),
		Labels:       labelMap(args.Get("label")),
	}})
	if err != nil {
		return nil, err
	}
	services := make([]engine.Service, len(found.Services))
	for i, service := range found.Services {
		if services[i], err = convert.ServiceFromGRPC(*service); err != nil {
			return nil, err
		}
		if isSet(r, "status") {
			if services[i].ServiceStatus, err = s.countTasks(r, service.ID); err != nil {
				return nil, err
			}
		}
	}
	return services, nil
}

func (s *Swarm) countTasks(r *http.Request, id string) (*engine.ServiceStatus, error) {
	found, err := s.control.ListServiceStatuses(r.Context(), &api.ListServiceStatusesRequest{Services: []string{id}})
	if err != nil {
		return nil, err
	}
	counts := found.Statuses[0]
	return &engine.ServiceStatus{
		DesiredTasks:   counts.DesiredTasks,
		RunningTasks:   counts.RunningTasks,
		CompletedTasks: counts.CompletedTasks,
	}, nil
}

func (s *Swarm) inspectService(r *http.Request) (engine.Service, error) {
	service, err := fetch(s, "service", r.PathValue("id"), store.FindServices)
	if err != nil {
		return engine.Service{}, err
	}
	if isSet(r, "insertDefaults") {
		service.Spec = *defaults.InterpolateService(&service.Spec)
	}
	return convert.ServiceFromGRPC(*service)
}

func (s *Swarm) createService(r *http.Request) (string, error) {
	body, err := readBody[engine.ServiceSpec](r)
	if err != nil {
		return "", err
	}
	spec, err := s.storedSpec(body, r.Header.Get(registry.AuthHeader))
	if err != nil {
		return "", err
	}
	created, err := overWire(r, s.control.CreateService, &api.CreateServiceRequest{Spec: spec})
	if err != nil {
		return "", err
	}
	return created.Service.ID, nil
}

func (s *Swarm) updateService(r *http.Request) (string, error) {
	body, version, err := readUpdate[engine.ServiceSpec](r)
	if err != nil {
		return "", err
	}
	spec, err := s.storedSpec(body, r.Header.Get(registry.AuthHeader))
	if err != nil {
		return "", err
	}
	current, err := fetch(s, "service", r.PathValue("id"), store.FindServices)
	if err != nil {
		return "", err
	}
	if container := spec.Task.GetContainer(); container.PullOptions == nil {
		source := &current.Spec
		if r.URL.Query().Get("registryAuthFrom") == "previous-spec" {
			source = current.PreviousSpec
		}
		if source == nil {
			return "", refusal{http.StatusInternalServerError, "service does not have a previous spec"}
		}
		container.PullOptions = source.Task.GetContainer().PullOptions
	}
	request := &api.UpdateServiceRequest{ServiceID: current.ID, ServiceVersion: version, Spec: spec}
	if r.URL.Query().Get("rollback") == "previous" {
		request.Rollback = api.UpdateServiceRequest_PREVIOUS
	}
	_, err = overWire(r, s.control.UpdateService, request)
	return current.ID, err
}

// storedSpec returns a spec as SwarmKit takes it, with networks by ID and the login inside.
func (s *Swarm) storedSpec(body engine.ServiceSpec, login string) (*api.ServiceSpec, error) {
	for i, attachment := range body.TaskTemplate.Networks {
		id, err := lookUp(s, "network", attachment.Target, store.FindNetworks)
		if err != nil {
			return nil, err
		}
		body.TaskTemplate.Networks[i].Target = id
	}
	spec, err := convert.ServiceSpecToGRPC(body)
	if err != nil {
		return nil, badRequest(err)
	}
	container := spec.Task.GetContainer()
	if container == nil {
		return nil, badRequest(errors.New("the service has no container spec"))
	}
	if login != "" {
		container.PullOptions = &api.ContainerSpec_PullOptions{RegistryAuth: login}
	}
	return &spec, nil
}

func (s *Swarm) removeService(r *http.Request) (string, error) {
	id, err := lookUp(s, "service", r.PathValue("id"), store.FindServices)
	if err != nil {
		return "", err
	}
	_, err = s.control.RemoveService(r.Context(), &api.RemoveServiceRequest{ServiceID: id})
	return id, err
}
