package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
)

// Most changes end within seconds, but each new plan takes a turn from the other commands.
const firstRoomGap, longestRoomGap = 500 * time.Millisecond, 5 * time.Second

// roomWait holds an operation back while changes that are under way have the room that it needs.
type roomWait[R any] struct {
	op operation[R]
	// holders names the services of those changes, and pulls has the images that the operation will then need.
	holders  []string
	pulls    []pull
	isPulled bool
	// gap is the last pause.
	gap time.Duration
}

// isDue reports whether the operation must wait, and plan again, rather than go ahead with p or be refused.
func (w *roomWait[R]) isDue(ctx context.Context, view backend.View, p planned[R]) bool {
	if w.holders, w.pulls = p.starves, p.pulls; len(w.holders) > 0 || !p.lacksRoom {
		return len(w.holders) > 0
	}
	later, holders := view.Afterwards()
	if len(holders) == 0 {
		return false
	}
	then, err := w.op.plan(ctx, later)
	w.holders, w.pulls = holders, then.pulls
	return err == nil && !then.lacksRoom
}

// pause uses the first wait to pull the images, if the operation's first plan was refused and so pulled none.
func (w *roomWait[R]) pause(ctx context.Context, e *Executor) error {
	names := strings.Join(w.holders, ", ")
	if w.gap == 0 {
		e.noticef("waiting for room, which is short during the changes to %s", names)
	}
	if !w.isPulled {
		if err := e.pullFirst(ctx, w.pulls); err != nil {
			return err
		}
	}
	w.isPulled, w.gap = true, min(max(firstRoomGap, 2*w.gap), longestRoomGap)
	if err := backend.Pause(ctx, w.gap); err != nil {
		return fmt.Errorf("waiting for room, which is short during the changes to %s: %w", names, err)
	}
	return nil
}
