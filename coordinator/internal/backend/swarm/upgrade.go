package swarm

import (
	"context"
	"errors"
	"fmt"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
)

// A spec that an older engine stored cannot be told from the outside; see [swarmrules.MayStoreDifferently]. So a
// trial write finds out. Only a rollback restores the stored form, and it leaves the trial as the spec before.

const olderEngineBar = "an older engine stored it, so Swarm restarts all its tasks at its next change, whichever tool makes that"

// hasFailedTrial reports whether a service is known to be stored in an older engine's form.
func hasFailedTrial(service *api.Service) bool {
	return !steering.IsSteered(&service.Spec) && steering.IsTrial(service.PreviousSpec) && swarmrules.IsHalted(service)
}

// restartsAtAnyWrite makes the trial, where there is a doubt. If it returns true, the service is as it
// was. Otherwise it may be open but steered, for the next goal to go on from.
func (s *steered) restartsAtAnyWrite(ctx context.Context, service *api.Service, tasks swarmrules.TaskList) (bool, error) {
	b := s.lock.backend
	if hasFailedTrial(service) {
		return true, nil
	}
	_, hasPassed := b.passedTrial.Load(service.ID)
	canBeTried := service.Spec.Mode.Replicated != nil && len(tasks.Live()) > 0 && swarmrules.IsSettled(service, tasks)
	if hasPassed || !canBeTried || !swarmrules.MayStoreDifferently(&service.Spec, b.engineVersion) {
		return false, nil
	}
	trial := &steering.Trial{}
	if err := s.run(ctx, trial); err != nil {
		return false, err
	}
	if !trial.Restarts {
		b.passedTrial.Store(service.ID, true)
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
