package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// A spec that an older engine stored cannot be told from the outside; see [swarmrules.MayStoreDifferently]. So a
// trial write finds out. Only a rollback restores the stored form, and it leaves the trial as the spec before.

const olderEngineBar = "an older engine stored it, so Swarm restarts all its tasks at its next change, whichever tool makes that"

// hasFailedTrial reports whether a service is known to be stored in an older engine's form.
func hasFailedTrial(service *api.Service) bool {
	if steering.IsSteered(&service.Spec) || !steering.IsTrial(service.PreviousSpec) || !swarmrules.IsHalted(service) {
		return false
	}
	// Someone may have rolled back a trial that would have passed. With no task to remove, Swarm does not monitor a rollback.
	status, monitor := service.UpdateStatus, swarmrules.DefaultMonitor
	if config := service.Spec.RollbackConfig; config != nil {
		monitor = cmp.Or(config.Monitor, monitor)
	}
	return status.StartedAt == nil || status.CompletedAt == nil || status.CompletedAt.Sub(*status.StartedAt) >= monitor
}

// restartsAtAnyWrite makes the trial, where there is a doubt. If it returns true, the service is as it
// was. Otherwise it may be open but steered, for the next goal to go on from.
func (s *steered) restartsAtAnyWrite(ctx context.Context, state *State, service *api.Service, model *placement.Service) (bool, error) {
	b, tasks, engines := s.lock.backend, state.tasks[service.ID], swarmrules.ManagerVersions(state.nodes)
	if hasFailedTrial(service) {
		return true, nil
	}
	passedUnder, _ := b.passedTrial.Load(service.ID)
	mayDiffer := slices.ContainsFunc(engines, func(version string) bool { return swarmrules.MayStoreDifferently(&service.Spec, version) })
	canBeTried := service.Spec.Mode.Replicated != nil && len(tasks.Live()) > 0 && swarmrules.IsSettled(service, tasks)
	if passedUnder == fmt.Sprint(engines) || !canBeTried || !mayDiffer {
		return false, nil
	}
	trial := &steering.Trial{Exclusive: model.KeepsData() || model.UsesSlot || len(tasks.Live()) == 1 && !model.StartFirst}
	if err := s.run(ctx, trial); err != nil {
		return false, err
	}
	if !trial.Restarts {
		b.passedTrial.Store(service.ID, fmt.Sprint(engines))
		return false, nil
	}
	err := b.undoTrial(ctx, service.ID)
	s.hasWritten, s.wasSteered, s.journal = false, false, ""
	s.lock.setUnfinished(s.name, err != nil)
	return true, err
}

func (b *Backend) undoTrial(ctx context.Context, id string) error {
	err := b.writeService(ctx, id, serviceWrite{rollsBack: true}, func(service *api.Service, _ rawSpec) error {
		if !steering.IsTrial(&service.Spec) || steering.IsSteered(service.PreviousSpec) {
			return errForeignUpdate
		}
		return nil
	})
	if err != nil && !errors.Is(err, errForeignUpdate) {
		return fmt.Errorf("undo a trial write: %w", err)
	}
	return err
}
