package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	recordEvery = 5 * time.Second
	// saveEvery is the most history that a crash can lose.
	saveEvery = 5 * time.Minute
)

// recorder keeps the usage history. Every manager's agent hears every report and
// keeps its own, so a change of leader hands nothing over.
type recorder struct {
	agent agentlink.Link
	log   *slog.Logger
	book  *history.Book
	// path is empty if the file there must be left as it is.
	path    string
	trends  trends
	summary atomic.Pointer[wire.History]
}

func newRecorder(config ServeConfig, link agentlink.Link) *recorder {
	r := &recorder{agent: link, log: config.Logger, path: filepath.Join(cmp.Or(config.StateDir, agent.DefaultStateDir), history.FileName)}
	var err error
	switch r.book, err = history.Load(r.path); {
	case errors.Is(err, history.ErrDamaged):
		r.log.Warn("the usage history starts afresh", "error", err)
	case err != nil:
		r.log.Error("the usage history is kept in memory alone", "error", err)
		r.path = ""
	}
	r.summary.Store(new(r.book.Summary()))
	return r
}

func (r *recorder) run(ctx context.Context) {
	recording, saving := time.NewTicker(recordEvery), time.NewTicker(saveEvery)
	defer recording.Stop()
	defer saving.Stop()
	for unsaved := false; ; {
		select {
		case <-recording.C:
			if nodes := r.agent.Load().Nodes; len(nodes) > 0 {
				r.book.Record(nodes, recordEvery)
				r.trends.record(nodes)
				r.summary.Store(new(r.book.Summary()))
				unsaved = r.path != ""
			}
			continue
		case <-saving.C:
		case <-ctx.Done():
		}
		if unsaved {
			err := r.book.Save(r.path)
			if unsaved = err != nil; unsaved {
				r.log.Warn("cannot save the usage history; it is still served", "error", err)
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// load is the agent's, with the history.
func (r *recorder) load() wire.ClusterLoad {
	load := r.agent.Load()
	load.History = *r.summary.Load()
	return load
}
