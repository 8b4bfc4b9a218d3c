package memswarm

import (
	"net/http"

	engine "github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

func (s *Swarm) listConfigs(r *http.Request) ([]engine.Config, error) {
	args, err := readFilters(r)
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListConfigs(r.Context(), &api.ListConfigsRequest{Filters: &api.ListConfigsRequest_Filters{
		IDPrefixes:   args.Get("id"),
		NamePrefixes: args.Get("name"),
		Labels:       labelMap(args.Get("label")),
	}})
	if err != nil {
		return nil, err
	}
	return convertAll(found.Configs, convert.ConfigFromGRPC), nil
}

func (s *Swarm) inspectConfig(r *http.Request) (engine.Config, error) {
	config, err := fetch(s, "config", r.PathValue("id"), store.FindConfigs)
	if err != nil {
		return engine.Config{}, err
	}
	return convert.ConfigFromGRPC(config), nil
}

func (s *Swarm) createConfig(r *http.Request) (string, error) {
	body, err := readBody[engine.ConfigSpec](r)
	if err != nil {
		return "", err
	}
	spec := convert.ConfigSpecToGRPC(body)
	created, err := overWire(r, s.control.CreateConfig, &api.CreateConfigRequest{Spec: &spec})
	if err != nil {
		return "", err
	}
	return created.Config.ID, nil
}

func (s *Swarm) updateConfig(r *http.Request) (string, error) {
	body, version, err := readUpdate[engine.ConfigSpec](r)
	if err != nil {
		return "", err
	}
	id, err := lookUp(s, "config", r.PathValue("id"), store.FindConfigs)
	if err != nil {
		return "", err
	}
	spec := convert.ConfigSpecToGRPC(body)
	_, err = overWire(r, s.control.UpdateConfig, &api.UpdateConfigRequest{ConfigID: id, ConfigVersion: version, Spec: &spec})
	return id, err
}

func (s *Swarm) removeConfig(r *http.Request) (string, error) {
	id, err := lookUp(s, "config", r.PathValue("id"), store.FindConfigs)
	if err != nil {
		return "", err
	}
	_, err = s.control.RemoveConfig(r.Context(), &api.RemoveConfigRequest{ConfigID: id})
	return id, err
}
