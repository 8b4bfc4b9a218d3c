package memswarm

import (
	"errors"
	"net/http"
	"strings"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// StoreAsOlderEngine makes a service and its tasks look as if an engine before 25 had stored them, and had since
// been upgraded. Such an engine left out a health check's start interval and the options of a tmpfs.
func (s *Swarm) StoreAsOlderEngine(name string) {
	age := func(spec *api.ContainerSpec) {
		if spec.Healthcheck != nil {
			spec.Healthcheck.StartInterval = nil
		}
		for _, mount := range spec.Mounts {
			if mount.TmpfsOptions != nil {
				mount.TmpfsOptions.Options = ""
			}
		}
	}
	id, err := lookUp(s, "service", name, store.FindServices)
	s.check(errors.Join(err, s.store.Update(func(tx store.Tx) error {
		tasks, err := store.FindTasks(tx, store.ByServiceID(id))
		for _, task := range tasks {
			age(task.Spec.GetContainer())
			err = errors.Join(err, store.UpdateTask(tx, task))
		}
		service := store.GetService(tx, id)
		age(service.Spec.Task.GetContainer())
		return errors.Join(err, store.UpdateService(tx, service))
	})))
}

// Reword replaces text in the API's answers from now on, to give what another version of the engine would.
// It takes pairs of old and new text.
func (s *Swarm) Reword(pairs ...string) { s.wording.Store(strings.NewReplacer(pairs...)) }

// rewordedWriter relies on getting each document in one piece.
type rewordedWriter struct {
	http.ResponseWriter
	wording *strings.Replacer
}

func (w rewordedWriter) Write(document []byte) (int, error) {
	_, err := w.wording.WriteString(w.ResponseWriter, string(document))
	return len(document), err
}
