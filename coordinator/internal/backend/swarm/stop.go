package swarm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// stoppedLabel is written together with a count of zero, and says how to undo that. So any sweep can start the service again.
const stoppedLabel = "swarmplace.stopped"

const stoppedVersion = 1

// stopped is the value of stoppedLabel.
type stopped struct {
	Version  int    `json:"version"`
	Replicas uint64 `json:"replicas"`
	// HeldTo is the node that the spec's hold names, if it has one.
	HeldTo string `json:"held_to,omitempty"`
}

func isStopped(spec *api.ServiceSpec) bool { return spec != nil && spec.Labels[stoppedLabel] != "" }

// needsStarting reports whether a stop is still in a service's spec, or in its rollback target where a write would do no harm.
func (s *State) needsStarting(service *api.Service) bool {
	return s.stopped[service.ID] || isStopped(service.PreviousSpec) && !swarmrules.HasNewVersion(service, s.tasks[service.ID])
}

// Stop implements [backend.Lock].
func (l *Lock) Stop(ctx context.Context, volumes map[string][]string, home string) error {
	// What starts them again goes by the record, so a service that another tool deployed needs one.
	if err := l.recordHomes(ctx, volumes, home); err != nil {
		return err
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(volumes)), func(name string) bool { return l.service(name) == nil })
	for _, name := range names {
		if err := l.lease.Check(ctx); err != nil {
			return err
		}
		record := stopped{Version: stoppedVersion}
		if l.isHeld(name) {
			record.HeldTo = l.homes[name].NodeID
		}
		l.setUnfinished(name, true)
		err := l.backend.updateService(ctx, name, func(current *api.Service, raw rawSpec) error {
			record.Replicas = servicespec.Replicas(&current.Spec)
			encoded, err := json.Marshal(record)
			return errors.Join(err, raw.set(string(encoded), "Labels", stoppedLabel), raw.set(0, "Mode", "Replicated", "Replicas"))
		})
		if err != nil {
			return fmt.Errorf("stop %s: %w", name, err)
		}
	}
	for {
		state, err := l.backend.observe(ctx)
		if err != nil || !slices.ContainsFunc(names, state.isStillStopping) {
			return err
		}
		if err := backend.Pause(ctx, awaitInterval); err != nil {
			return err
		}
	}
}

// Rehome implements [backend.Lock]. It is one write, and the holds follow it as the services start.
func (l *Lock) Rehome(ctx context.Context, volumes map[string][]string, node string) error {
	state, err := l.backend.observe(ctx)
	if err != nil {
		return err
	}
	for name := range volumes {
		if service := state.service(name); service != nil && (!state.stopped[service.ID] || servicespec.Replicas(&service.Spec) > 0) {
			return fmt.Errorf("%s %w", name, backend.ErrStartedMeanwhile)
		}
	}
	if err := l.lease.Check(ctx); err != nil {
		return err
	}
	return l.recordHomes(ctx, volumes, node)
}

// startAgain undoes a stop, at the home that is on record now. Its second write takes the stop out of the rollback target.
func (l *Lock) startAgain(ctx context.Context, state *State, service *api.Service) error {
	if state.homesError != nil {
		return state.homesError
	}
	start := func(current *api.Service, raw rawSpec) error {
		var record stopped
		switch err := json.Unmarshal([]byte(current.Spec.Labels[stoppedLabel]), &record); {
		case !isStopped(&current.Spec):
			return errSkip
		case err != nil || record.Version > stoppedVersion:
			return fmt.Errorf("its label %s cannot be read; upgrade swarmplace, or remove the label and scale the service", stoppedLabel)
		}
		spec := servicespec.Clone(&current.Spec)
		if delete(spec.Labels, stoppedLabel); servicespec.Replicas(&spec) == 0 {
			spec.Mode.Replicated = &api.ReplicatedService{Replicas: &record.Replicas}
		}
		if home, isRecorded := state.homes[spec.Name]; isRecorded {
			rules := &api.Placement{}
			if spec.TaskTemplate.Placement != nil {
				rules = spec.TaskTemplate.Placement
			}
			rules.Constraints = append(withoutLast(rules.Constraints, holdConstraint(record.HeldTo)), holdConstraint(home.NodeID))
			spec.TaskTemplate.Placement = rules
		}
		return raw.setSteering(&spec)
	}
	if err := l.backend.updateService(ctx, service.ID, start); err != nil {
		return err
	}
	return l.backend.updateService(ctx, service.ID, func(current *api.Service, _ rawSpec) error {
		if !isStopped(current.PreviousSpec) {
			return errSkip
		}
		return nil
	})
}
