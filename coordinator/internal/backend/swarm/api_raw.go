package swarm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/engineapi"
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
	return b.writeService(ctx, id, serviceWrite{}, edit)
}

// serviceWrite is what an update has besides its spec.
type serviceWrite struct {
	// login, if set, replaces the service's registry login.
	login string
	// rollsBack has Swarm take the spec before, as it is stored, in place of the one that is sent.
	rollsBack bool
}

func (b *Backend) writeService(ctx context.Context, id string, write serviceWrite, edit func(*api.Service, rawSpec) error) error {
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
		err = b.postSpec(ctx, found.Service.ID, found.Service.Version, raw.Spec, write)
		if !store.IsOutOfSequence(err) || attempt == conflictRetries {
			return err
		}
	}
}

// maxReplyBytes bounds the engine's answer to an update, which is a few warnings.
const maxReplyBytes = 1 << 20

func (b *Backend) postSpec(ctx context.Context, id string, version api.Version, spec rawSpec, write serviceWrite) error {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	path := fmt.Sprintf("/services/%s/update?version=%s", url.PathEscape(id), version)
	if write.rollsBack {
		path += "&rollback=previous"
	}
	body, err := b.docker.Do(ctx, http.MethodPost, path, encoded, write.login)
	if err != nil {
		return err
	}
	defer body.Close()
	var reply struct{ Warnings []string }
	_ = json.NewDecoder(io.LimitReader(body, maxReplyBytes)).Decode(&reply) // the status says enough without it
	for _, warning := range reply.Warnings {
		b.noticef("%s", warning)
	}
	return nil
}

// unread stands for a field that is not worth decoding.
type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

// listTasks returns every task, without its networks. They are most of a large Swarm's state, and the
// client would hold the whole answer and a spec for each. Here equal specs share memory, so none may be changed.
func (b *Backend) listTasks(ctx context.Context, _ struct{}) (tasks []api.Task, err error) {
	body, err := b.docker.Do(ctx, http.MethodGet, "/tasks", nil, "")
	if err != nil {
		return nil, err
	}
	defer body.Close()
	decoder, specs := json.NewDecoder(body), map[string]api.TaskSpec{}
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
			if err := engineapi.Unmarshal(entry.Spec, &spec); err != nil {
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
	_, err = io.Copy(io.Discard, body) // so that the connection is kept
	return tasks, err
}
