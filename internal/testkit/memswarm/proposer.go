package memswarm

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state"
)

// proposer stands in for Raft. It numbers the store's commits and passes them to the journal.
type proposer struct {
	commits atomic.Uint64
	journal *journal
}

func (p *proposer) ProposeValue(_ context.Context, actions []api.StoreAction, commit func()) error {
	p.commits.Add(1)
	p.journal.record(actions)
	commit()
	return nil
}

func (p *proposer) GetVersion() *api.Version { return &api.Version{Index: p.commits.Load() + 1} }

func (*proposer) ChangesBetween(_, _ api.Version) ([]state.Change, error) {
	return nil, errors.ErrUnsupported
}
