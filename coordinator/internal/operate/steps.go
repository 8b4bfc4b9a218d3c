package operate

import (
	"context"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/placement"
)

// applyDeployment creates, updates, scales and prunes services.
type applyDeployment struct{ backend.Deployment }

func (s applyDeployment) run(ctx context.Context, _ *Executor, _ backend.Lock) error {
	return s.Apply(ctx)
}

type setAvailability struct {
	nodeID string
	to     placement.Availability
}

func (s setAvailability) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.SetAvailability(ctx, s.nodeID, s.to)
}

type setStrategy placement.Strategy

func (s setStrategy) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.SetStrategy(ctx, placement.Strategy(s))
}

// setHome makes node the home of volumes, which is keyed by service.
type setHome struct {
	volumes map[string][]string
	node    string
}

func (s setHome) run(ctx context.Context, _ *Executor, lock backend.Lock) error {
	return lock.Adopt(ctx, s.volumes, s.node)
}

type removeStack struct {
	name     string
	wasFound bool
}

func (s *removeStack) run(ctx context.Context, _ *Executor, lock backend.Lock) (err error) {
	s.wasFound, err = lock.Remove(ctx, s.name)
	return err
}

type releaseStack struct {
	name   string
	unheld []backend.Pin
}

func (s *releaseStack) run(ctx context.Context, _ *Executor, lock backend.Lock) (err error) {
	s.unheld, err = lock.Release(ctx, s.name)
	return err
}

type recordCopies []backend.Copy

func (s recordCopies) run(ctx context.Context, e *Executor, _ backend.Lock) error {
	return e.Backend.RecordCopies(ctx, s...)
}

// stepFunc is a series of writes with other work in between.
type stepFunc func(context.Context, backend.Lock) error

func (s stepFunc) run(ctx context.Context, _ *Executor, lock backend.Lock) error { return s(ctx, lock) }
