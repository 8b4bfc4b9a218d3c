package swarm

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// journalFormat1 is what a holder of a lock of format 1 recorded in it.
type journalFormat1 struct {
	// Scales lists the services whose count was rising in steps. At From, a service is untouched.
	Scales []struct {
		Service string `json:"service"`
		// Token tells the spec that the operation wrote from anyone else's.
		Token string `json:"token"`
		From  uint64 `json:"from"`
		To    uint64 `json:"to"`
	} `json:"scales"`
	// Move had its source closed over the old task, and an update config of its own.
	Move *struct {
		ServiceID    string            `json:"service_id"`
		UpdateConfig *api.UpdateConfig `json:"update_config"`
	} `json:"move"`
}

// isMovingFormat1 knows a move's spec by its update delay.
func isMovingFormat1(spec *api.ServiceSpec) bool {
	return spec != nil && spec.UpdateConfig != nil && spec.UpdateConfig.Delay == 24*time.Hour
}

// recoverFormat1 opens the gates of an operation that held a lock of format 1, undoes its move, and completes its scalings.
func (l *Lock) recoverFormat1(ctx context.Context, state *State) error {
	var journal journalFormat1
	if err := json.Unmarshal([]byte(l.lease.Journal), &journal); err != nil {
		l.backend.noticef("the interrupted operation's journal is unreadable, so check its services: %v", err)
	}
	refused, err := l.backend.relabel(ctx, slices.Sorted(maps.Keys(state.nodeNames)), func(_ string, labels map[string]string) {
		maps.DeleteFunc(labels, isSteeringLabel)
	})
	if err != nil {
		return err
	}
	for _, scale := range journal.Scales {
		err := l.backend.updateService(ctx, scale.Service, func(service *api.Service, raw rawSpec) error {
			token := steering.Token(service.Spec.TaskTemplate.Placement, steering.OldGatePrefix+scale.Service)
			if replicas := servicespec.Replicas(&service.Spec); token != scale.Token || replicas <= scale.From || replicas >= scale.To {
				return errSkip
			}
			return raw.set(scale.To, "Mode", "Replicated", "Replicas")
		})
		if err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("bring %s to its %d replicas: %w", scale.Service, scale.To, err)
		}
	}
	if journal.Move == nil {
		return nil
	}
	service := find(state.services, func(s *api.Service) bool { return s.ID == journal.Move.ServiceID })
	switch {
	case service == nil || !isMovingFormat1(&service.Spec) && !isMovingFormat1(service.PreviousSpec):
		return nil
	case !isMovingFormat1(&service.Spec):
		return l.backend.updateService(ctx, service.ID, func(*api.Service, rawSpec) error { return nil })
	}
	s := l.steer(state, service)
	s.adjust = func(spec api.ServiceSpec) api.ServiceSpec {
		if spec.UpdateConfig = journal.Move.UpdateConfig; len(refused) > 0 {
			return steering.WithoutHandles(spec)
		}
		return spec
	}
	if err := s.run(ctx, &steering.Withdraw{}); err != nil {
		return fmt.Errorf("undo the move of %s: %w", service.Spec.Name, err)
	}
	return nil
}
