package memswarm

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/filters"
	"github.com/moby/swarmkit/v2/api"
)

func readBody[T any](r *http.Request) (body T, err error) {
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return body, badRequest(err)
	}
	return body, nil
}

// readUpdate returns the body of an update, and the version that its sender had read.
func readUpdate[T any](r *http.Request) (body T, version *api.Version, err error) {
	index, err := strconv.ParseUint(r.URL.Query().Get("version"), 10, 64)
	if err != nil {
		return body, nil, badRequest(fmt.Errorf("invalid version: %w", err))
	}
	body, err = readBody[T](r)
	return body, &api.Version{Index: index}, err
}

func isSet(r *http.Request, option string) bool {
	value := r.URL.Query().Get(option)
	return value == "1" || value == "true"
}

// readFilters accepts id, name and label, and the extra filters named.
func readFilters(r *http.Request, extra ...string) (filters.Args, error) {
	accepted := map[string]bool{"id": true, "name": true, "label": true}
	for _, name := range extra {
		accepted[name] = true
	}
	args, err := filters.FromJSON(r.URL.Query().Get("filters"))
	if err == nil {
		err = args.Validate(accepted)
	}
	if err != nil {
		return args, badRequest(err)
	}
	return args, nil
}

func labelMap(pairs []string) map[string]string {
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		labels[name] = value
	}
	return labels
}

type message[T any] interface {
	*T
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// overWire calls SwarmKit with a request that has been through protobuf, which turns empty lists and maps
// into nil. SwarmKit compares specs with reflect.DeepEqual, so the difference would restart tasks.
func overWire[T, R any, M message[T]](r *http.Request, method rpc[M, R], request M) (response R, err error) {
	encoded, err := request.Marshal()
	if err != nil {
		return response, err
	}
	received := M(new(T))
	if err := received.Unmarshal(encoded); err != nil {
		return response, err
	}
	return method(r.Context(), received)
}

type rpc[M, R any] = func(context.Context, M) (R, error)

func convertAll[From, To any](objects []From, convert func(From) To) []To {
	converted := make([]To, len(objects))
	for i, object := range objects {
		converted[i] = convert(object)
	}
	return converted
}
