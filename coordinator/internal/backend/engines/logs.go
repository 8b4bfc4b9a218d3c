package engines

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// Logs implements [backend.Backend]. It merges the tasks' lines by time, a batch at a time.
func (b *Backend) Logs(ctx context.Context, name string, options backend.LogOptions, emit func(backend.LogLine)) error {
	// after has, for each task that has been read, the time of its last line.
	after, warned := map[string]time.Time{}, map[string]bool{}
	return b.watch(ctx, func(v view) (done bool, _ error) {
		s, names := v.State.Services[name], v.HostNames()
		if s == nil {
			return true, backend.NoSuchService(name)
		}
		var lines []backend.LogLine
		more := false
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				query := wire.LogQuery{TaskID: t.ID, After: options.Since, Tail: options.Tail}
				if last, begun := after[t.ID]; begun {
					query.After, query.Tail = last, -1
				}
				result, err := b.readLogs(ctx, t.HostID, query)
				if err != nil {
					if !warned[t.ID] && ctx.Err() == nil {
						b.notify(backend.Event{Notice: fmt.Sprintf("the logs on %s are missing: %v", names[t.HostID], err)})
					}
					warned[t.ID] = true
					continue
				}
				entry := backend.LogLine{Task: name, Node: names[t.HostID]}
				if slot.Number > 0 {
					entry.Task = fmt.Sprintf("%s.%d", name, slot.Number)
				}
				for _, line := range result.Lines {
					entry.At, entry.Text, after[t.ID] = line.At, line.Text, line.At
					lines = append(lines, entry)
				}
				if _, begun := after[t.ID]; !begun && options.Tail == 0 {
					after[t.ID] = time.Now()
				}
				more = more || result.More
			}
		}
		slices.SortStableFunc(lines, func(a, b backend.LogLine) int { return a.At.Compare(b.At) })
		for _, line := range lines {
			emit(line)
		}
		if done = !more && !options.Follow; done && len(warned) > 0 {
			return true, fmt.Errorf("the logs of %d tasks could not be read", len(warned))
		}
		return done, nil
	})
}

func (b *Backend) readLogs(ctx context.Context, hostID string, query wire.LogQuery) (wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return agentapi.Post[wire.Result](ctx, b.agent, reconciler.LogsPath, reconciler.LogsRequest{HostID: hostID, Query: query})
}
