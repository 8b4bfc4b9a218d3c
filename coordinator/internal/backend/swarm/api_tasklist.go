package swarm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	api "github.com/moby/moby/api/types/swarm"
)

// unread stands for a field that is not worth decoding.
type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

// listTasks returns every task, without its networks. They are most of a large Swarm's state, and the
// client would hold the whole answer and a spec for each. Here equal specs share memory, so none may be changed.
func (b *Backend) listTasks(ctx context.Context) (tasks []api.Task, err error) {
	response, err := b.raw.do(ctx, http.MethodGet, "/tasks", nil, "")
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
