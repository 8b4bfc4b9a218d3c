package memswarm

import (
	"net/http"

	engine "github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

func (s *Swarm) listSecrets(r *http.Request) ([]engine.Secret, error) {
	args, err := readFilters(r)
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListSecrets(r.Context(), &api.ListSecretsRequest{Filters: &api.ListSecretsRequest_Filters{
		IDPrefixes:   args.Get("id"),
		NamePrefixes: args.Get("name"),
		Labels:       labelMap(args.Get("label")),
	}})
	if err != nil {
		return nil, err
	}
	return convertAll(found.Secrets, convert.SecretFromGRPC), nil
}

func (s *Swarm) inspectSecret(r *http.Request) (engine.Secret, error) {
	secret, err := fetch(s, "secret", r.PathValue("id"), store.FindSecrets)
	if err != nil {
		return engine.Secret{}, err
	}
	secret.Spec.Data = nil
	return convert.SecretFromGRPC(secret), nil
}

func (s *Swarm) createSecret(r *http.Request) (string, error) {
	body, err := readBody[engine.SecretSpec](r)
	if err != nil {
		return "", err
	}
	spec := convert.SecretSpecToGRPC(body)
	created, err := overWire(r, s.control.CreateSecret, &api.CreateSecretRequest{Spec: &spec})
	if err != nil {
		return "", err
	}
	return created.Secret.ID, nil
}

func (s *Swarm) updateSecret(r *http.Request) (string, error) {
	body, version, err := readUpdate[engine.SecretSpec](r)
	if err != nil {
		return "", err
	}
	id, err := lookUp(s, "secret", r.PathValue("id"), store.FindSecrets)
	if err != nil {
		return "", err
	}
	spec := convert.SecretSpecToGRPC(body)
	_, err = overWire(r, s.control.UpdateSecret, &api.UpdateSecretRequest{SecretID: id, SecretVersion: version, Spec: &spec})
	return id, err
}

func (s *Swarm) removeSecret(r *http.Request) (string, error) {
	id, err := lookUp(s, "secret", r.PathValue("id"), store.FindSecrets)
	if err != nil {
		return "", err
	}
	_, err = s.control.RemoveSecret(r.Context(), &api.RemoveSecretRequest{SecretID: id})
	return id, err
}
