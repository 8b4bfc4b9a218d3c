package swarm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/moby/moby/api/types/registry"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
)

// rawSpec is a service's spec as the engine sent it. A typed client drops the
// fields that are newer than itself, and writing a spec back without them would
// change the service and restart its tasks.
type rawSpec map[string]json.RawMessage

// set replaces the field at path with value, and leaves every other byte alone.
func (s rawSpec) set(value any, path ...string) error {
	if len(path) > 1 {
		inner := rawSpec{}
		if encoded := s[path[0]]; len(encoded) > 0 && string(encoded) != "null" {
			if err := json.Unmarshal(encoded, &inner); err != nil {
				return err
			}
		}
		if err := inner.set(value, path[1:]...); err != nil {
			return err
		}
		value = inner
	}
	encoded, err := json.Marshal(value)
	s[path[0]] = encoded
	return err
}

// errSkip, returned by an edit, means that the service needs no update after all.
var errSkip = errors.New("no update needed")

// updateService reads a service, lets edit change its spec, and writes it back
// at the version read. It starts again if the service changed in between.
func (b *Backend) updateService(ctx context.Context, id string, edit func(*api.Service, rawSpec) error) error {
	return b.updateWithLogin(ctx, id, "", edit)
}

// updateWithLogin also replaces the service's registry login, unless login is empty.
func (b *Backend) updateWithLogin(ctx context.Context, id, login string, edit func(*api.Service, rawSpec) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		found, err := b.docker.ServiceInspect(ctx, id, client.ServiceInspectOptions{})
		if err != nil {
			return err
		}
		var raw struct{ Spec rawSpec }
		if err := json.Unmarshal(found.Raw, &raw); err != nil {
			return err
		}
		if err := edit(&found.Service, raw.Spec); errors.Is(err, errSkip) {
			return nil
		} else if err != nil {
			return err
		}
		err = b.postSpec(ctx, found.Service.ID, found.Service.Version, raw.Spec, login)
		if !store.IsOutOfSequence(err) || attempt == conflictRetries {
			return err
		}
	}
}

// newRawClient is for the requests that must not pass through the Docker client's types.
func newRawClient(docker client.APIClient) *http.Client {
	dial := docker.Dialer() // it speaks TLS or ssh itself where the host needs that
	return &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: parallelCalls,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(context.WithoutCancel(ctx))
		},
	}}
}

// do gives a request the host, the base path and the headers that a proxy in front of the engine may need.
func (b *Backend) do(ctx context.Context, method, path string, body []byte, login string) (*http.Response, error) {
	base, isTCP := strings.CutPrefix(b.docker.DaemonHost(), "tcp://")
	if !isTCP {
		base = client.DummyHost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+strings.TrimSuffix(base, "/")+"/v"+b.docker.ClientVersion()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for name, value := range b.headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/json")
	if login != "" {
		request.Header.Set(registry.AuthHeader, login)
	}
	return b.raw.Do(request)
}

// maxReplyBytes bounds the engine's answer to an update, which is a message or a few warnings.
const maxReplyBytes = 1 << 20

func (b *Backend) postSpec(ctx context.Context, id string, version api.Version, spec rawSpec, login string) error {
	body, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	response, err := b.do(ctx, http.MethodPost, fmt.Sprintf("/services/%s/update?version=%s", url.PathEscape(id), version), body, login)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	warnings, err := readReply(response)
	for _, warning := range warnings {
		b.noticef("%s", warning)
	}
	return err
}

func readReply(response *http.Response) (warnings []string, err error) {
	var reply struct {
		Message  string
		Warnings []string
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&reply) // the status says enough without it
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the engine answered %s: %s", response.Status, reply.Message)
	}
	return reply.Warnings, nil
}

// unread stands for a field that is not worth decoding.
type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

// listTasks returns every task, without its networks. They are most of a large Swarm's state, and the
// client would hold the whole answer and a spec for each. Here equal specs share memory, so none may be changed.
func (b *Backend) listTasks(ctx context.Context, _ struct{}) (tasks []api.Task, err error) {
	response, err := b.do(ctx, http.MethodGet, "/tasks", nil, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		_, err := readReply(response)
		return nil, err
	}
	decoder, specs := json.NewDecoder(response.Body), map[string]api.TaskSpec{}
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return nil, err
	}
	for decoder.More() {
		var entry struct {
			api.Task
			Spec                json.RawMessage
			NetworksAttachments unread
		}
		if err := decoder.Decode(&entry); err != nil {
			return nil, err
		}
		spec, isKnown := specs[string(entry.Spec)]
		if !isKnown {
			if err := json.Unmarshal(entry.Spec, &spec); err != nil {
				return nil, err
			}
			specs[string(entry.Spec)] = spec
		}
		entry.Task.Spec = spec
		tasks = append(tasks, entry.Task)
	}
	// A list that was cut short must not pass for a whole one.
	if _, err := decoder.Token(); err != nil {
		return nil, fmt.Errorf("the answer broke off: %w", err)
	}
	_, err = io.Copy(io.Discard, response.Body) // so that the connection is kept
	return tasks, err
}
