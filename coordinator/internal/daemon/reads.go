package daemon

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
)

// inTurn makes the jobs take turns to read the cluster, and gives them the load without a copy.
// At 20,000 tasks a read takes some 50 MiB, and the jobs' timers often fire together.
func (d *Daemon) inTurn(connect connectFunc) connectFunc {
	return func(ctx context.Context) (*operate.Executor, error) {
		e, err := connect(ctx)
		if err != nil {
			return nil, err
		}
		e.Backend, e.OwnLoad = readInTurn{e.Backend, d.reading}, d.history.load
		return e, nil
	}
}

type readInTurn struct {
	backend.Backend
	turn *semaphore.Weighted
}

func (b readInTurn) Read(ctx context.Context) (backend.View, error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.turn.Release(1)
	return b.Backend.Read(ctx)
}
