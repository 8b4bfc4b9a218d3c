package memswarm

import (
	"net/http"

	engine "github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

func (s *Swarm) listNodes(r *http.Request) ([]engine.Node, error) {
	args, err := readFilters(r, "node.label")
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListNodes(r.Context(), &api.ListNodesRequest{Filters: &api.ListNodesRequest_Filters{
		IDPrefixes:   args.Get("id"),
		NamePrefixes: args.Get("name"),
		Labels:       labelMap(args.Get("label")),
		NodeLabels:   labelMap(args.Get("node.label")),
	}})
	if err != nil {
		return nil, err
	}
	return convertAll(found.Nodes, func(node *api.Node) engine.Node { return convert.NodeFromGRPC(*node) }), nil
}

func (s *Swarm) inspectNode(r *http.Request) (engine.Node, error) {
	node, err := fetch(s, "node", r.PathValue("id"), store.FindNodes)
	if err != nil {
		return engine.Node{}, err
	}
	return convert.NodeFromGRPC(*node), nil
}

func (s *Swarm) updateNode(r *http.Request) (string, error) {
	body, version, err := readUpdate[engine.NodeSpec](r)
	if err != nil {
		return "", err
	}
	spec, err := convert.NodeSpecToGRPC(body)
	if err != nil {
		return "", badRequest(err)
	}
	id, err := lookUp(s, "node", r.PathValue("id"), store.FindNodes)
	if err != nil {
		return "", err
	}
	_, err = overWire(r, s.control.UpdateNode, &api.UpdateNodeRequest{NodeID: id, NodeVersion: version, Spec: &spec})
	return id, err
}

func (s *Swarm) removeNode(r *http.Request) (string, error) {
	id, err := lookUp(s, "node", r.PathValue("id"), store.FindNodes)
	if err != nil {
		return "", err
	}
	_, err = s.control.RemoveNode(r.Context(), &api.RemoveNodeRequest{NodeID: id, Force: isSet(r, "force")})
	return id, err
}
