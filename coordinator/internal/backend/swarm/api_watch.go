package swarm

import (
	"context"
	"fmt"
	"time"

	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// outageTolerance is how long reads may fail before an operation gives up. A
// change of leader takes a few seconds.
const outageTolerance = 30 * time.Second

// view is the services of an operation, and their tasks, at one moment. Both are keyed by service ID.
type view struct {
	services map[string]*api.Service
	tasks    map[string]swarmrules.TaskList
}

// watcher polls, since Docker has no events for tasks.
type watcher struct {
	docker client.APIClient
	// took is how long the last look took.
	took time.Duration
}

// look waits for interval, or longer if the manager is slow, and reads the given services.
func (w *watcher) look(ctx context.Context, interval time.Duration, serviceIDs []string) (view, error) {
	for failingSince := time.Now(); ; interval = time.Second {
		if err := backend.Pause(ctx, max(interval, min(w.took, time.Second))); err != nil {
			return view{}, err
		}
		started := time.Now()
		v, err := w.read(ctx, serviceIDs)
		w.took = time.Since(started)
		if err == nil {
			return v, nil
		}
		if time.Since(failingSince) > outageTolerance {
			return view{}, fmt.Errorf("lost touch with the Swarm manager: %w", err)
		}
	}
}

func (w *watcher) read(ctx context.Context, serviceIDs []string) (view, error) {
	v := view{services: map[string]*api.Service{}}
	if len(serviceIDs) == 0 {
		return v, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	services, err := w.docker.ServiceList(ctx, client.ServiceListOptions{Filters: client.Filters{}.Add("id", serviceIDs...)})
	if err != nil || len(services.Items) == 0 {
		return v, err
	}
	// The engine refuses a filter that names a service which is gone.
	existing := client.Filters{}
	for i := range services.Items {
		v.services[services.Items[i].ID] = &services.Items[i]
		existing.Add("service", services.Items[i].ID)
	}
	tasks, err := w.docker.TaskList(ctx, client.TaskListOptions{Filters: existing})
	v.tasks = swarmrules.TasksByService(tasks.Items, services.Items)
	return v, err
}
